"""Two real ranks, in the plain loop and under each adapter."""

import importlib
import json
import os
import random
import re
import signal
import sys
import time
from pathlib import Path

import pytest
from harness import python, weights
from test_examples import samples

supervise = pytest.importorskip("supervise")
pytest.importorskip("torch")

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples/python"
# The module that takes long to import, and the option for the number of epochs.
FRAMEWORKS = {
    "huggingface": ("transformers.trainer", "num_train_epochs"),
    "lightning": ("lightning", "max_epochs"),
}


def forked(module, *script):
    return [sys.executable, HERE / "two_ranks.py", module, *script]


def afresh(box, *arguments):
    job = box.supervise("--fresh", *arguments)
    job.until_printed("earlier run")
    return job


def train_on(job, steps):
    """Waits until the newest attempt has begun so many steps, or is held before its end."""

    def begun():
        newest = job.out.rpartition("rank 0 is process")[2]
        return len(set(re.findall(r"^samples of step (\d+)", newest, re.MULTILINE))) >= steps or "held" in newest

    job.until(begun)


def kill_at_random(job, kills):
    chance = random.Random(5)
    for attempt in range(1, kills + 1):
        ranks = [job.until_printed(rf"^rank {rank} is process (\d+)", attempt) for rank in (0, 1)]
        train_on(job, chance.randrange(6, 12))
        time.sleep(chance.random() / 50)
        os.kill(int(chance.choice(ranks)), signal.SIGKILL)


def assert_resumed_exactly(job, box, calm):
    assert weights(job.ends().out) == weights(calm.out)
    assert box.status()["restarts"] == 2
    assert max(event["step"] for event in box.events("restored")) > 0


def assert_close(state, other):
    assert max((state[name] - other[name]).abs().max() for name in other) < 1e-4


def test_the_plain_loop_is_exact_after_kills_and_a_stop_and_keeps_its_samples_at_half_the_batch(box):
    script = [EXAMPLES / "char_lm.py", "--width", 8, "--steps", 80, "--eval-every", 20, "--log-samples"]
    script += ["--global-batch", 4, "--micro-batch", 2]
    calm = box.supervise("-n", 2, "--", sys.executable, *script).ends()

    box.env["HELD_AT"] = "50"
    trainer = forked("torch._dynamo", *script, "--loader-workers", 1)
    command = ["--no-adapt", "--checkpoint-every", 3, "--", *trainer]
    job = afresh(box, *command)
    kill_at_random(job, 2)
    survivor = job.until_printed(r"^rank 0 is process (\d+)", 3)
    train_on(job, 80)
    # As Slurm does it: to the ranks' loaders too.
    launcher = int(re.search(r"PPid:\s*(\d+)", Path(f"/proc/{survivor}/status").read_text())[1])
    for pid in box.processes().keys() - {launcher}:
        os.kill(pid, signal.SIGTERM)
    job.until_printed("saving and stopping")
    box.watched_for(job, 0.2)
    box.go()
    job.ends(75)
    assert box.saved_step() == max(samples(job))
    assert_resumed_exactly(box.supervise(*command), box, calm)

    (box.path / "go").unlink()
    job = afresh(box, "--checkpoint-every", 3, "--", *forked("torch._dynamo", *script))
    kill_at_random(job, 1)
    box.go()
    assert "micro_batch: 2 -> 1" in job.ends().err
    assert samples(job) == samples(calm)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_adapter_is_exact_after_kills_and_keeps_its_updates_under_remedies(box, framework, monkeypatch):
    module, epochs = FRAMEWORKS[framework]
    options = {epochs: 10, "dropout": 0}

    def trainer(**more):
        return forked(module, HERE / "trainers.py", framework, json.dumps(options | more))

    calm = box.supervise("--", *trainer()).ends()
    wanted = supervise.load(box.run_dir)["model"]

    job = afresh(box, "--no-adapt", "--checkpoint-every", 2, "--", *trainer(held_at=30))
    kill_at_random(job, 2)
    box.go()
    assert_resumed_exactly(job, box, calm)

    job = afresh(box, "--checkpoint-every", 1, "--", *trainer(refused_at=10, too_large_from=20)).ends()
    assert {(event["step"], event["rank"]) for event in box.events("rescued")} == {(9, 1)}
    assert (set(box.causes()), box.status()["knobs"]) == ({"device-memory"}, {"micro_batch": 2})
    assert box.events("restored")[0]["step"] == 19
    assert samples(job) == samples(calm)
    assert_close(supervise.load(box.run_dir)["model"], wanted)

    # The one rank that is left after a cut, here in the test's own process.
    trainers = importlib.import_module("trainers")
    monkeypatch.chdir(box.path)
    monkeypatch.setattr(os, "environ", os.environ | {"SUPERVISE_PLANNED_RANKS": "2"})
    alone, seen = trainers.recorder()
    model = trainers.train(framework, "alone", seen, **options)
    assert {step: set(map(str, batch)) for step, batch in alone.items() if step} == samples(calm)
    assert_close(model.state_dict(), wanted)


@pytest.mark.parametrize(
    ("framework", "more"),
    [("huggingface", {}), ("huggingface", {"mean_loss": "undeclared", "max_grad_norm": 0}), ("lightning", {})],
)
def test_an_adapter_keeps_the_updates_of_one_planned_rank_on_two(box, framework, more, monkeypatch):
    module, epochs = FRAMEWORKS[framework]
    options = {epochs: 1, "dropout": 0, **more}
    trainer = forked(module, HERE / "trainers.py", framework, json.dumps(options))
    job = box.supervise("--", "env", "SUPERVISE_PLANNED_RANKS=1", *trainer).ends()

    trainers = importlib.import_module("trainers")
    monkeypatch.chdir(box.path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    alone, seen = trainers.recorder()
    model = trainers.train(framework, "alone", seen, **options)
    assert {step: set(map(str, batch)) for step, batch in alone.items() if step} == samples(job)
    assert_close(model.state_dict(), supervise.load(box.run_dir)["model"])


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_resume_for_other_ranks_says_that_the_global_batch_changes(box, framework, monkeypatch, capfd):
    trainers, epochs = importlib.import_module("trainers"), FRAMEWORKS[framework][1]
    monkeypatch.chdir(box.path)
    for planned in (2, 1):
        monkeypatch.setattr(os, "environ", os.environ | {"SUPERVISE_PLANNED_RANKS": str(planned)})
        trainers.train(framework, "run", trainers.recorder()[1], **{epochs: 3 - planned})
    assert "ranks: 2 -> 1 (the epoch under way may skip or repeat samples" in capfd.readouterr().err


def test_ranks_that_are_left_learn_how_many_were_planned(box):
    source = """
import os, signal, sys, supervise
worker = supervise.Worker()
worker.micro_batch(1), worker.restore(), worker.step()
print("planned", os.environ.get("SUPERVISE_PLANNED_RANKS"), "running", worker.ranks)
if worker.rank == 1:
    signal.raise_signal(signal.SIGSEGV)
sys.exit(worker.finish())
"""
    job = box.supervise("-n", 2, "--", *python(source)).ends()
    assert set(re.findall(r"planned (\w+) running (\d)", job.out)) == {("None", "2"), ("2", "1")}


@pytest.mark.skipif("SUPERVISE_TEST_GPT2" not in os.environ, reason="it downloads a model: set SUPERVISE_TEST_GPT2")
def test_gpt2_is_fine_tuned_unattended_from_too_large_a_batch(box):
    limits = ["--memory-limit", "1200M", "--checkpoint-every", 1, "--keep-last", 9]
    job = box.supervise(*limits, "--", sys.executable, EXAMPLES / "finetune_gpt2.py", "--steps", 4).ends()
    print(job.err, job.out, box.events("checkpoint"))
    status = box.status()
    assert (status["step"], set(box.causes())) == (4, {"host-memory"})
    assert status["knobs"]["micro_batch"] < 32
    # The second is whole too, so that two checkpoints share no file.
    first, _, *later = (checkpoint["stored_bytes"] for checkpoint in box.events("checkpoint"))
    assert max(later) < 0.05 * first
    supervise.huggingface.export(box.run_dir, box.path / "exported")
    load = pytest.importorskip("transformers").AutoModelForCausalLM.from_pretrained
    assert_close(load(box.path / "exported").state_dict(), load(box.path / "finetuned").state_dict())
