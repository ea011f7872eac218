"""The LibTorch examples, as their users run them."""

import collections
import os
import random
import re
import signal
import time

import h5py
import hdf5plugin  # noqa: F401  (registers the zstd filter)
import numpy as np
import pytest
from harness import BUILD, weights
from safetensors.numpy import load_file

CHAR_LM, SPAN_TAGGER, BIENCODER, EMBEDDED = (
    BUILD / "bin" / name for name in ("char_lm", "span_tagger", "biencoder", "embedded")
)
SMALL = ["--width", 32, "--log-every", 1]

pytestmark = pytest.mark.skipif(not CHAR_LM.exists(), reason="the examples were built without LibTorch")


def losses(job):
    return [float(loss) for loss in re.findall(r"^(?:step|epoch) \d+ loss (\S+)", job.out, re.MULTILINE)]


def samples(job):
    """The samples of each step. A step that was repeated after a restart may add nothing."""
    seen = collections.defaultdict(set)
    for step, listed in re.findall(r"^samples of step (\d+): ([\d ]+)$", job.out, re.MULTILINE):
        seen[int(step)] |= set(listed.split())
    return seen


def parameters(box):
    box.tool("export", "run", "out.safetensors")
    return {
        name: value
        for name, value in load_file(box.path / "out.safetensors").items()
        if ":" not in name and not name.startswith("ranks/")
    }


def kill_after(job, rank, number, line):
    job.until_printed(line)
    os.kill(job.rank(rank), number)


def test_seeded_random_kills_end_on_the_undisturbed_weights(box):
    trainer = [CHAR_LM, *SMALL, "--steps", 150, "--eval-every", 20, "--batch-norm"]
    calm = box.supervise("-n", 2, "--", *trainer).ends()
    assert losses(calm)[-1] < losses(calm)[0] / 2

    chance = random.Random(2)
    job = box.supervise("--fresh", "-n", 2, "--no-adapt", "--checkpoint-every", 3, "--", *trainer)
    job.until_printed("earlier run")
    # The first kill comes before any snapshot. With one due every third step, later ones fall in and between them.
    for kills, steps in enumerate([0, 1, *(chance.randrange(2, 15) for _ in range(4))]):
        job.until(lambda kills=kills: len(box.events("attempt")) > kills)
        printed = len(losses(job))
        job.until(lambda goal=printed + steps: len(losses(job)) >= goal)
        time.sleep(chance.random() / 50)
        os.kill(job.rank(chance.randrange(2)), chance.choice([signal.SIGKILL, signal.SIGSEGV]))
    assert weights(job.ends().out) == weights(calm.out)
    assert box.status()["restarts"] == 6
    box.tool("verify", "run")


def test_adaptation_keeps_the_samples_and_the_weights_also_from_three_ranks_to_two(box):
    trainer = [CHAR_LM, *SMALL, "--dropout", 0, "--log-samples", "--global-batch", 16, "--micro-batch", 2]
    calm = box.supervise("-n", 3, "--", *trainer, "--steps", 40, "--eval-every", 20).ends()
    expected = parameters(box)

    # However late the kills come, the first attempt has not finished, and the second has trained nothing.
    (box.path / "halt").write_text("25")
    by_attempt = """case $TORCHELASTIC_RESTART_COUNT in
        0) export SUPERVISE_HALT=halt ;;
        1) echo waiting && exec sleep 1000 ;;
    esac
    exec "$@" --steps 40 --eval-every 20"""
    job = box.supervise("--fresh", "-n", 3, "--checkpoint-every", "1h", "--", "sh", "-c", by_attempt, "sh", *trainer)
    job.until_printed("earlier run")
    kill_after(job, 1, signal.SIGKILL, "^step 21 ")
    # Dying again with no progress, and the micro-batch at its floor, costs a rank.
    job.until_printed("^waiting", 3)
    os.kill(job.rank(2), signal.SIGKILL)
    job.ends()

    assert [attempt["ranks"] for attempt in box.events("attempt")] == [3, 3, 2]
    assert "micro_batch: 2 -> 1" in job.err
    assert samples(calm).items() <= samples(job).items()
    assert [len(batch) for batch in samples(calm).values()] == [16] * 40
    adapted = parameters(box)
    assert len(adapted) == len(expected) > 20
    assert max(np.abs(adapted[name] - expected[name]).max() for name in expected) < 1e-4


def test_h5py_finds_the_trainers_values_in_a_full_checkpoint(box):
    job = box.supervise("-n", 2, "--checkpoint-every", "1h", "--", CHAR_LM, *SMALL, "--steps", 5).ends()
    first = box.checkpoints()[0]
    assert (first["step"], first["full"]) == (5, True)
    block = ["before_attention.weight", "before_attention.bias", "before_mlp.weight", "before_mlp.bias", "qkv.weight"]
    block += [f"{layer}.{part}" for layer in ("project", "up", "down") for part in ("weight", "bias")]
    names = [
        "places",
        "embed.weight",
        *(f"{layer}.{name}" for layer in ("first", "second") for name in block),
        "head.weight",
        "head.bias",
    ]
    with h5py.File(box.run_dir / next(name for name in first["files"] if name.endswith(".h5"))) as file:
        values = (
            b"".join(file[f"model/{name}"][...].tobytes() for name in names) + file["ranks/0/model/mask"][...].tobytes()
        )
        assert file["model/optimizer:head.weight:exp_avg"].shape == (128, 32)
    digest = 0xCBF29CE484222325
    for byte in values:
        digest = (digest ^ byte) * 0x100000001B3 % 2**64
    assert f"{digest:016x}" == weights(job.out)


def test_case_a_a_long_document_in_epoch_5_is_survived_by_the_cap(box):
    job = box.supervise("--memory-limit", "600M", "--checkpoint-every", 20, "--", SPAN_TAGGER, "--epochs", 5).ends()
    status = box.status()
    assert [(f["cause"], f["phase"], f["epoch"]) for f in status["failures"]] == [("host-memory", "train", 5)]
    assert (status["knobs"], status["step"]) == ({"max_spans": 200}, 300)
    assert box.events("restored")[0]["step"] > 0
    assert losses(job)[-1] < losses(job)[0] / 2


def test_case_b_an_evaluation_gather_is_survived_by_evaluating_locally(box):
    job = box.supervise("-n", 2, "--memory-limit", "800M", "--", BIENCODER).ends()
    status = box.status()
    assert [(f["cause"], f["phase"], f["step"]) for f in status["failures"]] == [("host-memory", "eval", 60)]
    assert status["knobs"] == {"local_eval": 1}
    assert re.findall(r"eval after step (\d+).*\((\w+)\)", job.out) == [("60", "local"), ("120", "local")]
    assert len(losses(job)) == 6
    assert losses(job)[-1] < losses(job)[0] / 2


def test_an_embedded_supervisor_needs_no_binary_and_follows_its_own_policy(box):
    job = box.start(EMBEDDED, "--run-dir", "run", env={"PATH": "/nonexistent"})
    kill_after(job, 1, signal.SIGKILL, "^step 251")
    job.ends()
    assert "this model is tiny" in job.err
    assert (box.causes(), box.status()["knobs"]) == (["killed"], {})
    assert losses(job)[-1] < losses(job)[0] / 10

    # Under the `supervise` command it only trains.
    calm = box.supervise("--fresh", "-n", 2, "--", EMBEDDED).ends()
    assert weights(calm.out) == weights(job.out)
    assert not (box.path / ".supervise").exists()
