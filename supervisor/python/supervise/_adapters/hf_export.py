"""A checkpoint carries a recipe for its from_pretrained() folder, so that exporting needs no model class."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import importlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from supervise._errors import Error
from supervise._native import Checkpoint, Reader
from supervise._state import fsdp
from supervise._state.arrays import is_a
from supervise._state.generators import global_state, set_global_state
from supervise._state.kinds import tracked_parts
from supervise._state.load import nested
from supervise._state.tracking import Layout

ADAPTER_WEIGHTS = "adapter_model.safetensors"
MAX_PART_BYTES = 5 * 10**9


class Recipe:
    """A folder's text files, its file of weights, and the name in the state_dict() of each weight in that file.

    Some PEFT methods save weights that they compute, as prompt tuning does. The recipe holds those itself.
    """

    def __init__(self, model: Any, tokenizer: str) -> None:
        """`tokenizer` is what keep_tokenizer() has returned."""
        self._given, self._tokenizer = model, tokenizer
        self._recipe: dict[str, Any] = {}
        self._with_embeddings: bool | str = "auto"

    @functools.cached_property
    def _tracked(self) -> Any:
        """It gives the state_dict() of a sharded model without gathering that."""
        return tracked_parts("model", self._given, Layout.DATA_PARALLEL)[0]

    def get(self) -> dict[str, Any]:
        model = fsdp.unwrap(self._tracked.module)
        if not is_a(model, "peft", "PeftModel"):
            self._recipe = self._recipe or _for_whole_model(model, self._tracked.get())
        elif not self._recipe or self._recipe.get("computed") or hasattr(model.base_model, "rankallocator"):
            random_state = global_state()  # A prompt's encoder may have dropout.
            try:
                self._recipe = self._for_adapter(model)
            except Exception as error:  # Only export() needs the recipe, so training goes on without one.
                self._recipe = {"problem": repr(error)}
            set_global_state(random_state)
        return {**self._recipe, "tokenizer": self._tokenizer} if self._tokenizer else self._recipe

    def _for_adapter(self, model: Any) -> dict[str, Any]:
        def identity(tensor: Any) -> object:
            return id(tensor) if is_sharded else (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)

        state, torch = self._tracked.get(), importlib.import_module("torch")
        if is_sharded := self._tracked.is_sharded:  # PEFT would gather the shards, and only the names are needed.
            state = {name: torch.empty(one.shape, device="meta") for name, one in state.items() if torch.is_tensor(one)}
        names = {identity(tensor): name for name, tensor in state.items() if hasattr(tensor, "data_ptr")}
        select = importlib.import_module("peft").get_peft_model_state_dict
        with torch.no_grad():
            adapter = select(model, dict(state), model.active_adapter, save_embedding_layers=self._with_embeddings)
            if self._with_embeddings == "auto":  # PEFT may ask the Hub to decide, so it is asked only once.
                without = select(model, dict(state), model.active_adapter, save_embedding_layers=False)
                self._with_embeddings = len(adapter) > len(without)
        if is_sharded and not all(identity(one) in names for one in adapter.values()):
            raise ValueError("it computes some of them from shards")
        config = {**model.peft_config[model.active_adapter].to_dict(), "inference_mode": True}
        return {
            "files": {"adapter_config.json": json.dumps(config, indent=2, default=sorted)},
            "weights": ADAPTER_WEIGHTS,
            "names": {name: names[identity(one)] for name, one in adapter.items() if identity(one) in names},
            "computed": {name: one.detach().clone() for name, one in adapter.items() if identity(one) not in names},
        }


def _uncompiled(name: str) -> str:
    """torch.compile() adds to the names of a layer's weights, and from_pretrained() would pass those over."""
    return name.replace("_orig_mod.", "")


def _for_whole_model(model: Any, state: dict[str, Any]) -> dict[str, Any]:
    files = {}
    if is_a(getattr(model, "config", None), "transformers", "PretrainedConfig"):
        config = copy.deepcopy(model.config)
        config.architectures = [
            next(kind.__name__ for kind in type(model).__mro__ if not kind.__name__.startswith("FSDP"))
        ]
        setattr(config, "dtype" if hasattr(config, "dtype") else "torch_dtype", getattr(model, "dtype", None))
        files["config.json"] = config.to_json_string()
    if generation := getattr(model, "generation_config", None):
        files["generation_config.json"] = generation.to_json_string()
    # Before transformers 5 there is only a list of the weights that may be tied.
    ties = getattr(getattr(model, "config", None), "tie_word_embeddings", False)
    tied = getattr(model, "all_tied_weights_keys", getattr(model, "_tied_weights_keys", None) if ties else None) or ()
    names = {name: name for name in state if _uncompiled(name) not in tied}
    return {"files": files, "weights": "model.safetensors", "names": names}


def keep_tokenizer(tokenizer: Any, run_dir: str, *, writes: bool) -> str:
    """Returns the name of its archive in the run directory. It may take many megabytes, so snapshots only name it."""
    if not hasattr(tokenizer, "save_pretrained"):
        return ""
    traits = [getattr(tokenizer, name, None) for name in ("name_or_path", "chat_template", "special_tokens_map")]
    words = len(tokenizer) if hasattr(tokenizer, "__len__") else 0
    digest = hashlib.sha256(repr([type(tokenizer).__name__, words, traits]).encode()).hexdigest()
    archive = Path(run_dir) / f"supervise-tokenizer-{digest[:16]}.zip"
    if writes and not archive.exists():
        # Only export() needs it, and says so if it is not there.
        with contextlib.suppress(Exception), tempfile.TemporaryDirectory(dir=run_dir) as scratch:
            tokenizer.save_pretrained(f"{scratch}/files")
            os.replace(shutil.make_archive(f"{scratch}/all", "zip", f"{scratch}/files"), archive)
    return archive.name


def export(
    run_dir: str | os.PathLike[str], out: str | os.PathLike[str], step: int | None, max_part_bytes: int = MAX_PART_BYTES
) -> int:
    checkpoint, folder = Checkpoint(run_dir, step), Path(out)
    recipe: dict[str, Any] = {}

    def read_recipe(tracked: str, reader: Reader, scalars: dict[str, Any]) -> None:
        if tracked == "pretrained":
            recipe.update(nested(reader, scalars, lambda name, _: name))

    checkpoint.read(0, read_recipe)
    if not recipe:
        hint = "in a loop of your own, call supervise.huggingface.track_pretrained(); or export to a .safetensors file"
        raise Error(f"the checkpoint in {run_dir} does not say which transformers model it holds", hint)
    if "problem" in recipe:
        hint = "load the weights from supervise.load(run_dir) into the model, and call its save_pretrained()"
        raise Error(f"PEFT could not say which weights belong to the adapter: {recipe['problem']}", hint)
    folder.mkdir(parents=True, exist_ok=True)
    weights = [("model", saved, _uncompiled(name)) for name, saved in recipe["names"].items()]
    weights += [("pretrained", saved, name) for name, saved in recipe.get("computed", {}).items()]
    is_adapter = recipe["weights"] == ADAPTER_WEIGHTS  # PEFT reads no index.
    checkpoint.export(folder / Path(recipe["weights"]).name, weights, sys.maxsize if is_adapter else max_part_bytes)
    for name, text in recipe["files"].items():
        (folder / Path(name).name).write_text(text, encoding="utf-8")
    if name := recipe.get("tokenizer"):
        if (archive := Path(run_dir) / Path(name).name).exists():
            shutil.unpack_archive(archive, folder, "zip")
        else:
            print(f"supervise: warning: {folder} has no tokenizer, since {archive} is not there", file=sys.stderr)
    return checkpoint.step
