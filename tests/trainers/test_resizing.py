"""Unmodified trainers go from three nodes to two to three, each against a run that had no supervisor."""

import json
import shutil
import signal
import subprocess

import pytest
from catalog import TRAINERS
from harness import free_ports
from runs import HERE, Run
from test_sharded import LIGHTNING, TRL, losses, unsupervised


@pytest.fixture(autouse=True)
def project(box, environment):
    shutil.copytree(HERE / "programs", box.path, dirs_exist_ok=True)
    box.env |= environment("huggingface")
    subprocess.run(["python", "make_language_model.py"], cwd=box.path, env=box.env, check=True)


def lose_and_regain_a_node(box, *trainer):
    place = "--nnodes", "2:3", "--master-port", free_ports(1)[0], "--rdzv-conf", "last_call_timeout=1h"

    def start(node):
        return box.supervise(*place, "--node-rank", node, "--checkpoint-every", 2, "gated.py", *trainer)

    for gate in ("gate-5", "gate-7"):
        (box.path / gate).touch()
    head, other, lost = map(start, range(3))
    head.until(lambda: "at gate 5" in head.out and box.saved_step() > 0)
    lost.send(signal.SIGKILL)
    head.until(lambda: box.events("failure"))
    (box.path / "gate-5").unlink()
    head.until_printed("at gate 7")
    back = start(2)
    head.until_printed("has joined")
    (box.path / "gate-7").unlink()
    for job in (head, other, back):
        job.ends()
    assert [attempt["ranks"] for attempt in box.events("attempt")] == [3, 2, 3], head
    assert [event["from_memory"] for event in box.events("restored")] == [False, True], head
    status = box.status()
    assert (status["mode"], status["changes_results"]) == ("attached", False), head
    return head


def test_every_update_of_trl_keeps_its_samples_and_its_rate(box):
    (box.path / "observe.json").write_text(json.dumps(vars(TRAINERS[0]) | {"fault": None}))
    box.env |= {"OBSERVED": str(box.path), "PYTHONPATH": str(HERE / "observer")}
    plain = Run(box, unsupervised(box, "trl_script.py", "sft", ranks=3))
    (box.path / "observed.jsonl").unlink()
    shutil.rmtree(box.path / "out")
    found = Run(box, lose_and_regain_a_node(box, "trl_script.py", "sft"))
    assert len(plain.updates) == 12
    for column in ("samples", "rates"):
        assert found.column(column) == plain.column(column)
    assert found.drift_from(plain) < 1e-3


@pytest.mark.parametrize(("program", "options"), [(TRL, "fsdp"), (LIGHTNING, "fsdp2")])
def test_shards_are_cut_anew(box, program, options):
    plain = unsupervised(box, program, options, ranks=3)
    shutil.rmtree(box.path / "checkpoints", ignore_errors=True)
    found, expected = losses(lose_and_regain_a_node(box, program, options).out), losses(plain.out)
    # An evaluation on two ranks is padded otherwise, and the first loss logged after a resize is rank 0's alone.
    assert len(found) == len(expected) and found[-2:] == pytest.approx(expected[-2:], abs=1e-4)
