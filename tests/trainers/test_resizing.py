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


def lose_a_node(box, *command):
    """Returns the two nodes that are left, and a function that starts another."""
    place = "--nnodes", "2:3", "--master-port", free_ports(1)[0], "--rdzv-conf", "last_call_timeout=1h"

    def start(node):
        return box.supervise(*place, "--node-rank", node, "--checkpoint-every", 2, *command)

    (box.path / "gate-5").touch()
    head, other, lost = map(start, range(3))
    head.until(lambda: "at gate 5" in head.out and box.saved_step() > 0)
    lost.send(signal.SIGKILL)
    head.until(lambda: box.events("failure"))
    (box.path / "gate-5").unlink()
    return head, other, start


def lose_and_regain_a_node(box, *trainer):
    (box.path / "gate-7").touch()
    head, other, start = lose_a_node(box, "gated.py", *trainer)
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


def observed_baseline(box):
    (box.path / "observe.json").write_text(json.dumps(vars(TRAINERS[0]) | {"fault": None}))
    box.env |= {"OBSERVED": str(box.path), "PYTHONPATH": str(HERE / "observer")}
    plain = Run(box, unsupervised(box, "trl_script.py", "sft", ranks=3))
    (box.path / "observed.jsonl").unlink()
    shutil.rmtree(box.path / "out")
    assert len(plain.updates) == 12
    return plain


def test_every_update_of_trl_keeps_its_samples_and_its_rate(box):
    plain = observed_baseline(box)
    found = Run(box, lose_and_regain_a_node(box, "trl_script.py", "sft"))
    for column in ("samples", "rates"):
        assert found.column(column) == plain.column(column)
    assert found.drift_from(plain) < 1e-3


def test_a_script_that_makes_up_for_fewer_ranks_itself_is_left_to_it_and_the_run_is_marked(box):
    plain = observed_baseline(box)
    head, other, _ = lose_a_node(box, "gated.py", "trl_script.py", "sft", "--derived")
    found = Run(box, head.ends())
    other.ends()
    assert found.column("rates") == plain.column("rates")
    # An epoch's last update is padded to the number of ranks, so only the full ones have the same size.
    assert max(map(len, found.column("samples"))) == max(map(len, plain.column("samples")))
    assert box.status()["changes_results"]


def test_keep_recipe_does_not_resize_such_a_script(box):
    head, other, _ = lose_a_node(box, "--keep-recipe", "gated.py", "trl_script.py", "sft", "--derived")
    assert "derives its batch" in head.ends(75).err
    other.ends(75)
    assert box.saved_step() < 5 and not box.status()["changes_results"]


@pytest.mark.parametrize(("program", "options"), [(TRL, "fsdp"), (LIGHTNING, "fsdp2")])
def test_shards_are_cut_anew(box, program, options):
    plain = unsupervised(box, program, options, ranks=3)
    shutil.rmtree(box.path / "checkpoints", ignore_errors=True)
    found, expected = losses(lose_and_regain_a_node(box, program, options).out), losses(plain.out)
    # An evaluation on two ranks is padded otherwise, and the first loss logged after a resize is rank 0's alone.
    assert len(found) == len(expected) and found[-2:] == pytest.approx(expected[-2:], abs=1e-4)
