"""A real model under FSDP2."""

import re
import sys
from pathlib import Path

import pytest

transformers = pytest.importorskip("transformers")
torch = pytest.importorskip("torch")
supervise = pytest.importorskip("supervise")

LLAMA = [sys.executable, Path(__file__).parent / "programs/llama.py"]


def losses(job):
    return {
        int(step): float(loss) for step, loss in re.findall(r"^step (\d+) loss (\S+)", job.ends().out, re.MULTILINE)
    }


def test_it_survives_kills_and_goes_from_two_ranks_to_three_to_one(box):
    plain = box.start(*LLAMA, "plain", 18)
    found = losses(box.supervise("--checkpoint-every", 2, "--", *LLAMA, 2, 8, 6))
    assert box.causes() == ["killed"]
    found |= losses(box.supervise("--checkpoint-every", 2, "--", *LLAMA, 3, 12))

    # The last start finds the newest checkpoint damaged.
    newest = box.checkpoints()[-1]
    data = box.run_dir / newest["files"][0]
    data.write_bytes(data.read_bytes()[:-1])
    job = box.supervise("--", *LLAMA, 1, 18)
    found |= losses(job)
    assert re.search(r"passing over a damaged checkpoint: .*\.h5 has \d+ bytes", job.err)
    assert 0 < box.events("restored")[-1]["step"] < 12
    assert found == pytest.approx(losses(plain), abs=1e-4)

    box.tool(
        "export",
        "run",
        "model",
        "--format",
        "pretrained",
        "--max-part-size",
        "40K",
        env={"SUPERVISE_PYTHON": sys.executable},
    )
    assert len(list((box.path / "model").glob("model-*.safetensors"))) > 1
    model = transformers.AutoModelForCausalLM.from_pretrained(box.path / "model")
    torch.testing.assert_close(dict(model.state_dict()), supervise.load(box.run_dir)["model"], rtol=0, atol=0)
    assert type(model).__name__ == model.config.architectures[0] == "LlamaForCausalLM"


def test_a_compiled_layer_is_exported_under_the_names_that_from_pretrained_reads(tmp_path):
    huggingface = pytest.importorskip("supervise.huggingface")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=11, **sizes))
    wanted = dict(model.state_dict())
    model.model.layers[0] = torch.compile(model.model.layers[0], backend="eager")
    with supervise.Worker(run_dir=tmp_path / "run") as worker:
        huggingface.track_pretrained(worker, model)
        worker.restore()
        worker.step()
        worker.finish()
    huggingface.export(tmp_path / "run", tmp_path / "model")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    torch.testing.assert_close(dict(loaded.state_dict()), wanted, rtol=0, atol=0)
