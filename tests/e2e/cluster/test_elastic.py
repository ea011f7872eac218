"""Nodes that go and come while the run goes on."""

import re
import signal
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from harness import TOY, python, weights
from nodes import all_end

GLOBAL_BATCH = 24
ENDLESS = [TOY, "steps=10000000", "says_samples=1"]


def start(cluster, node, size, *options, trainer=ENDLESS, **popen):
    """A test that begins with fewer nodes than the most gives a last call of its own."""
    waits = ["--rdzv-conf", "last_call_timeout=1h", "--checkpoint-every", 10]
    return cluster.start(node, "-n", 1, *waits, *options, "--", *trainer, nodes=size, **popen)


def start_short(cluster, count, size, *options, **more):
    return [start(cluster, node, size, "--rdzv-conf", "last_call_timeout=0", *options, **more) for node in range(count)]


def members(box):
    return [[member["node"] for member in attempt["members"]] for attempt in box.events("attempt")]


def trains_on(box, head, nodes):
    """Waits until these nodes have saved a step of their own."""

    def has_saved():
        attempts = box.events("attempt")
        saved = {event["snapshot"]["attempt"] for event in box.events("checkpoint")}
        return attempts and [one["node"] for one in attempts[-1]["members"]] == nodes and len(attempts) in saved

    head.until(has_saved)


def samples_by_step(jobs):
    """For each step, what each attempt has drawn for it on all ranks together. A dying one may have drawn a part."""
    drawn = defaultdict(lambda: defaultdict(list))
    for job in jobs:
        for port, step, samples in re.findall(r"^port (\d+) step (\d+) samples (.*)\n", job.out, re.MULTILINE):
            drawn[int(step)][port] += map(int, samples.split())
    return {
        step: [sorted(one) for one in by_port.values() if len(one) >= GLOBAL_BATCH] for step, by_port in drawn.items()
    }


def stop_and_compare(box, jobs):
    """Every step must have had the samples, and the last the weights, of one process with no supervisor."""
    running = [job for job in jobs if job.running]
    jobs[0].send(signal.SIGTERM)
    all_end(running, 75)
    last = box.saved_step()
    alone = box.start(TOY, "pace=0", "run_dir=alone", f"steps={last}", "says_samples=1").ends()
    found = samples_by_step(jobs)
    for step, [expected] in samples_by_step([alone]).items():
        assert found[step] and all(samples == expected for samples in found[step]), step
    assert not box.status()["changes_results"]
    assert weights(box.supervise("-n", 1, "--", TOY, f"steps={last}").ends().out) == weights(alone.out)


def lost_no_step(box, job):
    """Whether the latest attempt began where the ranks of the one before had left."""
    restored = box.events("restored")[-1]["step"]
    return restored == int(re.findall(r"rank 0 leaves at (\d+)", job.out)[-1]) > 0


@pytest.mark.parametrize("numbered", [True, False])
def test_a_run_goes_from_three_nodes_to_two_to_three_with_the_same_samples(cluster, box, numbered):
    jobs = [start(cluster, node, "2:3", numbered=numbered) for node in range(3)]
    trains_on(box, jobs[0], [0, 1, 2])
    jobs[1].send(signal.SIGKILL)
    trains_on(box, jobs[0], [0, 2])
    assert box.status()["nodes"] == 2 and "(from disk, same samples)" in jobs[0].err
    jobs.append(start(cluster, 1, "2:3", numbered=numbered))
    trains_on(box, jobs[0], [0, 1, 2])
    assert lost_no_step(box, jobs[0]) and box.events("restored")[-1]["from_memory"]
    assert members(box) == [[0, 1, 2], [0, 2], [0, 1, 2]]
    assert box.causes() == ["peer-lost"]
    stop_and_compare(box, jobs)


def test_the_steps_that_a_loss_costs_are_counted_by_the_nodes_that_are_left(cluster, box):
    trainer = [TOY, "lockstep=0", "at=step:3:1:wait", "at=step:8:0:wait"]
    jobs = [start(cluster, node, "1:2", trainer=trainer) for node in range(2)]
    jobs[0].until(lambda: box.live().get("step") == 8)
    jobs[1].until_printed("fault wait")
    box.watched_for(jobs[0], 0.5)
    jobs[1].send(signal.SIGKILL)
    jobs[0].ends()
    assert box.status()["failures"][0]["step"] == 8


def test_a_spare_takes_the_place_of_a_node_that_falls_silent(cluster, box):
    jobs = [start(cluster, node, "2:2", "--node-timeout", "3s") for node in range(2)]
    trains_on(box, jobs[0], [0, 1])
    jobs.append(start(cluster, 2, "2:2", "--node-timeout", "3s"))
    jobs[2].until_printed("this node waits as a spare")
    assert members(box) == [[0, 1]]
    cluster.network.cut_off(1)
    jobs[1].ends(75)
    trains_on(box, jobs[0], [0, 2])
    assert box.events("resized") == []
    stop_and_compare(box, jobs)


def test_a_node_that_is_told_to_stop_leaves_alone_and_no_step_is_lost(cluster, box):
    jobs = [start(cluster, node, "2:3") for node in range(3)]
    trains_on(box, jobs[0], [0, 1, 2])
    jobs[2].send(signal.SIGTERM)
    assert "the run goes on without this node" in jobs[2].ends(75).err
    trains_on(box, jobs[0], [0, 1])
    assert lost_no_step(box, jobs[0]) and box.causes() == []
    stop_and_compare(box, jobs)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_the_end_of_a_spare_does_not_disturb_the_run(cluster, box, number):
    jobs = [start(cluster, node, "2:2", trainer=[TOY, "at=step:30:0:wait"]) for node in range(2)]
    jobs[0].until_printed("fault wait")
    spare = start(cluster, 2, "2:2")
    spare.until_printed("waits as a spare")
    spare.send(number)
    spare.ends({signal.SIGKILL: -signal.SIGKILL, signal.SIGTERM: 75, signal.SIGINT: 130}[number])
    last = start(cluster, 2, "2:2")
    last.until_printed("waits as a spare")
    box.go()
    all_end([*jobs, last])
    assert members(box) == [[0, 1]]


def test_a_node_with_a_hardware_fault_is_left_out(cluster, box):
    trainer = [TOY, "eval_every=20", "at=step:35:2:ecc:9"]
    jobs = all_end([start(cluster, node, "2:3", trainer=trainer) for node in range(3)])
    assert members(box) == [[0, 1, 2], [0, 1]] and box.causes() == ["hardware"]
    assert "left out" in jobs[2].err
    assert box.events("restored")[-1]["from_memory"]
    assert weights(jobs[0].out) == box.undisturbed()


def test_a_node_on_which_the_trainer_cannot_start_does_not_end_the_run(cluster, box):
    jobs = start_short(cluster, 2, "2:3")
    trains_on(box, jobs[0], [0, 1])
    jobs.append(start(cluster, 2, "2:3", trainer=[*ENDLESS, "at=setup:0:2:throw:9"]))
    jobs[2].until_printed("left out")
    trains_on(box, jobs[0], [0, 1])
    assert set(box.causes()) == {"program-error"}
    stop_and_compare(box, jobs)


def test_a_trainer_that_fails_on_fewer_nodes_is_stopped_to_be_run_again(cluster, box):
    trainer = ["sh", "-c", '[ $WORLD_SIZE = 3 ] && exec "$0" "$@"; echo "ValueError: 3 ranks" >&2; exit 1', *ENDLESS]
    jobs = [start(cluster, node, "2:3", trainer=trainer) for node in range(3)]
    trains_on(box, jobs[0], [0, 1, 2])
    jobs[2].send(signal.SIGKILL)
    assert "fails on fewer nodes" in all_end(jobs[:2], 75)[0].err


@pytest.mark.parametrize("lost", [0, 1])
def test_below_the_minimum_or_without_node_0_the_others_exit_with_75(cluster, box, lost):
    jobs = start_short(cluster, 2, "2:3")
    trains_on(box, jobs[0], [0, 1])
    jobs[lost].send(signal.SIGKILL)
    assert ("--nnodes needs at least 2" if lost else "node 0 (host0) was lost") in jobs[1 - lost].ends(75).err


def test_state_that_needs_its_ranks_is_never_resized(cluster, box):
    trainer = [*ENDLESS, "fixed_ranks=1"]
    jobs = [start(cluster, node, "1:2", trainer=trainer) for node in range(2)]
    trains_on(box, jobs[0], [0, 1])
    jobs[1].send(signal.SIGKILL)
    assert "only by as many ranks as saved it" in jobs[0].ends(75).err
    assert members(box) == [[0, 1]]


SHOWS_FLAGS = python("import os, signal, sys; print('with', os.environ['WORLD_SIZE'], *sys.argv[1:]); signal.pause()")
WRAPPED = [*SHOWS_FLAGS, "--batch_size", 8, "--gradient_accumulation_steps", 2]


def test_a_wrapped_trainer_keeps_its_global_batch_by_its_flags_and_the_run_is_marked(cluster, box):
    jobs = [start(cluster, node, "2:3", trainer=WRAPPED) for node in range(3)]
    jobs[0].until_printed("^with 3")
    jobs[2].send(signal.SIGKILL)
    for job in jobs[:2]:
        job.until_printed("^with 2 --batch_size 8 --gradient_accumulation_steps 3$")
    jobs[0].send(signal.SIGTERM)
    all_end(jobs[:2], 75)
    assert "can change results" in jobs[0].err and box.status()["changes_results"]


def test_keep_recipe_stops_a_run_that_cannot_vouch_for_another_size(cluster, box):
    jobs = [start(cluster, node, "2:3", "--keep-recipe", trainer=WRAPPED) for node in range(3)]
    jobs[0].until_printed("^with 3")
    jobs[2].send(signal.SIGKILL)
    assert "--keep-recipe forbids" in all_end(jobs[:2], 75)[0].err
    assert members(box) == [[0, 1, 2]] and not box.status()["changes_results"]


def test_a_node_with_other_settings_is_refused_and_the_run_goes_on(cluster, box):
    jobs = start_short(cluster, 2, "2:3", trainer=[TOY, "at=step:30:0:wait"])
    jobs[0].until_printed("fault wait")
    assert "its --nnodes is 2:3, not 1:3" in start(cluster, 2, "1:3").ends(125).err
    assert "its -n is 1, not 2" in start(cluster, 2, "2:3", "-n", 2).ends(125).err
    box.go()
    all_end(jobs)
    assert members(box) == [[0, 1]]


def test_a_node_that_leaves_an_observed_trainer_says_how_many_steps_that_costs(cluster, box):
    pytest.importorskip("torch")
    loop = Path(__file__).parents[1] / "hook/programs/loop.py"
    # The ranks do not cooperate, so only the first one trains.
    trainer = ["sh", "-c", f'[ $RANK = 0 ] || exec sleep 1000; exec "{sys.executable}" "{loop}"']
    jobs = [start(cluster, node, "1:2", trainer=trainer, env={"FAULT": "hang"}) for node in range(2)]
    jobs[0].until(lambda: box.live().get("step") == 7)
    jobs[1].send(signal.SIGTERM)
    jobs[1].ends(75)
    jobs[0].until_printed("3 steps lost: the trainer was at step 7, and its last checkpoint is of step 4")
    box.go()
    jobs[0].ends()
