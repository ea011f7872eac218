"""Real Hugging Face and Lightning scripts survive a SIGKILL, a torn checkpoint and a refused allocation in one run."""

import importlib.util
import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
QUIET = {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": "", "PYTHONDONTWRITEBYTECODE": "1"}


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"No module named '{module}'")


def tear_and_kill(job, file):
    pid = int(job.until_printed(r"waiting (\d+)"))
    job.until(file.exists)
    os.truncate(file, file.stat().st_size // 2)
    (job.box.path / "killed").touch()
    os.kill(pid, signal.SIGKILL)


@needs("transformers")
def test_hugging_face_takes_the_same_steps_to_the_same_weights(box):
    from safetensors.numpy import load_file

    options = "--use_cpu --per_device_train_batch_size 8 --num_train_epochs 1 --save_steps 3 --report_to none"
    options += " --optim sgd --learning_rate 0.5 --disable_tqdm true"
    command = "-n", 2, "--", sys.executable, PROGRAMS / "hf_script.py", *options.split(), "--output_dir"
    box.tool("--run-dir", "calm-run", *command, "calm", env=QUIET)
    job = box.supervise("--no-attach", *command, "out", env=QUIET | {"FAULTS": "1"})
    tear_and_kill(job, box.path / "out/checkpoint-6/optimizer.pt")
    job.ends()

    assert box.causes() == ["killed", "host-memory"]
    assert "passing over out/checkpoint-6: optimizer.pt is cut short" in job.err
    assert re.findall(r"restarting from (\S+) \(same samples\)", job.err) == ["out/checkpoint-3", "out/checkpoint-9"]
    states = [json.loads((box.path / name / "trainer_state.json").read_text()) for name in ("calm", "out")]
    assert [(state["global_step"], state["train_batch_size"]) for state in states] == [(16, 8), (16, 2)]
    calm, rescued, earlier = (
        load_file(box.path / name / "model.safetensors") for name in ("calm", "out", "calm/checkpoint-12")
    )
    assert max(abs(calm[name] - rescued[name]).max() for name in calm) < 1e-5
    assert max(abs(calm[name] - earlier[name]).max() for name in calm) > 1e-3


@needs("transformers")
def test_hugging_face_is_not_resumed_past_its_last_step(box):
    options = "--use_cpu --max_steps 6 --save_steps 3 --lr_scheduler_type constant --report_to none --output_dir out"
    results = []
    for _ in range(2):
        box.supervise(
            "--no-attach", "--", sys.executable, PROGRAMS / "hf_script.py", *options.split(), env=QUIET
        ).ends()
        results.append((box.path / "out/model.safetensors").read_bytes())
    assert box.events("attempt")[-1]["resume"]["path"] == "out/checkpoint-3"
    assert results[0] == results[1]
    assert box.status()["step"] == 6


LIGHTNING_CONFIG = """
model: {batch_size: 8}
trainer:
  max_epochs: 7
  logger: false
  enable_progress_bar: false
  callbacks:
    - class_path: ModelCheckpoint
      init_args: {dirpath: saves, save_top_k: -1}
"""


@needs("lightning")
@pytest.mark.parametrize(
    "script",
    [
        pytest.param("lightning_script.py --batch-size 8", id="own flags"),
        pytest.param("lightning_cli.py fit --config fit.yaml", id="LightningCLI"),
    ],
)
def test_lightning_takes_the_same_steps_to_the_same_weights(box, script):
    name, *options = script.split()
    command = sys.executable, PROGRAMS / name, *options
    (box.path / "calm").mkdir()
    for folder in box.path, box.path / "calm":
        (folder / "fit.yaml").write_text(LIGHTNING_CONFIG)
    job = box.supervise("--no-attach", "--", *command, env=QUIET | {"FAULTS": "1"})
    tear_and_kill(job, box.path / "saves/epoch=2-step=6.ckpt")
    job.ends()

    assert box.causes() == ["killed", "host-memory"]
    assert re.findall(r"from step (\d+) with batch (\d+)", job.out) == [("0", "8"), ("4", "4"), ("10", "2")]
    calm = box.start(*command, env=QUIET, cwd=box.path / "calm").ends()
    expected, found = ([float(word) for word in re.findall("result (.*)", run.out)[0].split()] for run in (calm, job))
    assert found == pytest.approx(expected, abs=1e-5)
