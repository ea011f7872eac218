"""A checkpoint carries a recipe for its from_pretrained() folder, so that exporting needs no model class."""

from __future__ import annotations

import copy
import importlib
import json
import os
from pathlib import Path
from typing import Any

from supervise._errors import Error
from supervise._state.arrays import is_a
from supervise._state.generators import global_state, set_global_state
from supervise._state.load import load


class Recipe:
    """A folder's text files, its file of weights, and the name in the state_dict() of each weight in that file.

    Some PEFT methods save weights that they compute, as prompt tuning does. The recipe holds those itself.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._recipe: dict[str, Any] = {}
        self._with_embeddings: bool | str = "auto"

    def get(self) -> dict[str, Any]:
        model = self._model
        if not is_a(model, "peft", "PeftModel"):
            self._recipe = self._recipe or _for_whole_model(model)
        elif not self._recipe or self._recipe.get("computed") or hasattr(model.base_model, "rankallocator"):
            random_state = global_state()  # A prompt's encoder may have dropout.
            try:
                self._recipe = self._for_adapter()
            except Exception as error:  # Only export() needs the recipe, so training goes on without one.
                self._recipe = {"problem": repr(error)}
            set_global_state(random_state)
        return self._recipe

    def _for_adapter(self) -> dict[str, Any]:
        def identity(tensor: Any) -> object:
            return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype

        model, state = self._model, self._model.state_dict()
        names = {identity(tensor): name for name, tensor in state.items() if hasattr(tensor, "data_ptr")}
        select = importlib.import_module("peft").get_peft_model_state_dict
        with importlib.import_module("torch").no_grad():
            adapter = select(model, dict(state), model.active_adapter, save_embedding_layers=self._with_embeddings)
            if self._with_embeddings == "auto":  # PEFT may ask the Hub to decide, so it is asked only once.
                without = select(model, dict(state), model.active_adapter, save_embedding_layers=False)
                self._with_embeddings = len(adapter) > len(without)
        config = {**model.peft_config[model.active_adapter].to_dict(), "inference_mode": True}
        return {
            "files": {"adapter_config.json": json.dumps(config, indent=2, default=sorted)},
            "weights": "adapter_model.safetensors",
            "names": {name: names[identity(one)] for name, one in adapter.items() if identity(one) in names},
            "computed": {name: one.detach().clone() for name, one in adapter.items() if identity(one) not in names},
        }


def _for_whole_model(model: Any) -> dict[str, Any]:
    state = model.state_dict()
    files = {}
    if is_a(getattr(model, "config", None), "transformers", "PretrainedConfig"):
        config = copy.deepcopy(model.config)
        config.architectures = [type(model).__name__]
        setattr(config, "dtype" if hasattr(config, "dtype") else "torch_dtype", getattr(model, "dtype", None))
        files["config.json"] = config.to_json_string()
    if generation := getattr(model, "generation_config", None):
        files["generation_config.json"] = generation.to_json_string()
    # Before transformers 5 there is only a list of the weights that may be tied.
    ties = getattr(getattr(model, "config", None), "tie_word_embeddings", False)
    tied = getattr(model, "all_tied_weights_keys", getattr(model, "_tied_weights_keys", None) if ties else None) or ()
    return {"files": files, "weights": "model.safetensors", "names": {name: name for name in state if name not in tied}}


def export(run_dir: str | os.PathLike[str], out: str | os.PathLike[str], step: int | None) -> None:
    from safetensors.torch import save_file

    state = load(run_dir, step=step, only=["model", "pretrained"])
    recipe, folder = state["pretrained"], Path(out)
    if "problem" in recipe:
        hint = "load the weights from supervise.load(run_dir) into the model, and call its save_pretrained()"
        raise Error(f"PEFT could not say which weights belong to the adapter: {recipe['problem']}", hint)
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: state["model"][saved] for name, saved in recipe["names"].items()}
    weights.update(recipe.get("computed", {}))
    save_file(weights, folder / Path(recipe["weights"]).name, metadata={"format": "pt"})
    for name, text in recipe["files"].items():
        (folder / Path(name).name).write_text(text, encoding="utf-8")
