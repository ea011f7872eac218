"""The Worker in programs that import no framework."""

import os
import random
import signal
import sys
import threading

import numpy as np
import pytest
from harness import python

supervise = pytest.importorskip("supervise")

COUNTER = """
import os, random, signal, sys, time, supervise
{before}
worker = supervise.Worker(run_dir="run")
state = {{"sum": 0.0}}
worker.track("state", state, supervise.Layout.PER_RANK)
random.seed(worker.rank)
for done in range(worker.restore(), 300):
    state["sum"] += random.random()
    if done == 20:
        print("waiting", flush=True)
        while not os.path.exists("go"):
            time.sleep(0.01)
    time.sleep(0.002)
    worker.step({loss})
    if worker.stopping():
        break
code = worker.finish()
assert not {{"torch", "numpy"}} & sys.modules.keys()
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
sys.exit(code)
"""


def counter(before="", loss=1.0):
    return python(COUNTER.format(before=before, loss=loss))


def undisturbed_sum(rank=0):
    chance, total = random.Random(rank), 0.0
    for _ in range(300):
        total += chance.random()
    return total


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_and_exits_75_and_the_next_run_goes_on(box, number):
    job = box.start(*counter())
    job.until_printed("waiting")
    job.send(number)
    box.go()
    job.ends(75)
    assert 20 < box.saved_step() < 300
    box.start(*counter()).ends()
    assert supervise.load(box.run_dir)["state"] == {"sum": undisturbed_sum()}


def test_a_second_ctrl_c_is_a_keyboard_interrupt(box):
    job = box.start(*counter())
    job.until_printed("waiting")

    def interrupted():
        job.send(signal.SIGINT)
        return "KeyboardInterrupt" in job.err

    job.until(interrupted)
    job.ends(None)
    assert box.saved_step() == 0


def test_changed_results_are_recorded_with_no_supervisor_once_each_and_at_most_eight(box):
    source = """
import supervise
worker = supervise.Worker(run_dir="run")
worker.restore()
for step in range(20):
    worker.changed_results(f"reason {step // 2}")
    worker.step()
worker.finish()
"""
    box.start(*python(source)).ends()
    reasons = [f"reason {number}" for number in range(8)]
    assert [event["reason"] for event in box.events("changed_results")] == reasons
    assert box.status()["result_changes"] == reasons


def test_the_programs_own_handler_is_left_alone(box):
    job = box.start(*counter("signal.signal(signal.SIGTERM, lambda *_: print('mine', flush=True))"))
    job.until_printed("waiting")
    job.send(signal.SIGTERM)
    job.until_printed("mine")
    box.go()
    job.ends(0)


def test_ctrl_c_in_one_rank_stops_all_on_the_same_step(box):
    job = box.supervise("-n", 2, "--", *counter())
    job.until_printed("waiting", 2)
    os.kill(job.rank(1), signal.SIGINT)
    job.until_printed("(?i)stopping|saving")
    box.watched_for(job, 0.2)
    box.go()
    job.ends(None)
    assert box.status()["state"] == "stopped"
    box.supervise("-n", 2, "--", *counter()).ends()
    assert [supervise.load(box.run_dir, rank=rank)["state"]["sum"] for rank in (0, 1)] == [
        undisturbed_sum(rank) for rank in (0, 1)
    ]


def test_the_total_and_the_loss_reach_the_supervisor(box):
    source = COUNTER.format(before="", loss=0.25).replace("random.seed", "worker.total_steps(300), random.seed")
    job = box.supervise("--", *python(source))
    job.until(lambda: box.live().get("step") == 20)
    assert (box.live()["total_steps"], box.live()["loss"]) == (300, 0.25)
    box.go()
    job.ends()


def test_a_loss_that_stays_nan_is_divergence(box):
    box.go()
    job = box.supervise("--", *counter(loss="float('nan') if done > 100 else 1.0")).ends(None)
    assert job.process.returncode != 0
    assert set(box.causes()) == {"diverged"}


def test_a_mismatch_raised_in_python_reaches_the_supervisor(box):
    source = """
import sys, supervise
class Picky:
    state_dict = lambda self: {"a": 1}
    load_state_dict = lambda self, state: state["missing"]
worker = supervise.Worker()
worker.track("picky", Picky(), supervise.Layout.PER_RANK)
worker.restore(), worker.step(), sys.exit(worker.finish())
"""
    box.supervise("--", *python(source)).ends()
    job = box.supervise("--", *python(source + "#")).ends(None)
    assert job.process.returncode != 0
    assert "'picky' does not take the checkpoint's state: KeyError('missing')" in job.err


def test_misuse_is_named(tmp_path):
    with supervise.Worker(run_dir=tmp_path) as worker:
        with pytest.raises(RuntimeError, match="already has a Worker"):
            supervise.Worker(run_dir=tmp_path / "other")
        with pytest.raises(RuntimeError, match=r"Worker\.step\(\) cannot be called before restore"):
            worker.step()
        with pytest.raises(TypeError, match=r"must be a supervise\.Layout"):
            worker.track("a", {}, "data_parallel")
        with pytest.raises(TypeError, match="put it in a dict"):
            worker.track("a", 3, supervise.Layout.PER_RANK)
        with pytest.raises(ValueError, match="first >= floor"):
            worker.cap("spans", first=1, floor=2)
        sampler = supervise.Sampler(worker, samples=4, global_batch=2)
        with pytest.raises(TypeError, match="tracks itself"):
            worker.track("samples", sampler, supervise.Layout.DATA_PARALLEL)
        with pytest.raises(RuntimeError, match=r"before Worker\.restore"):
            sampler.next()
        assert (worker.cap("spans", first=9), worker.local_eval(), worker.eval_batch(4)) == (None, False, 4)
        assert worker.restore() == 0
        with pytest.raises(ZeroDivisionError):
            worker.evaluate(lambda: 1 / 0)
        assert worker.evaluate(lambda: "result") == "result"
        assert worker.finish() == 0
        with pytest.raises(RuntimeError, match="has finished"):
            sampler.next()
    with pytest.raises(supervise.Error, match="without a supervisor") as refusal:
        supervise.Worker(rank=0, ranks=2)
    assert "supervise -n" in refusal.value.hint


def test_other_threads_run_while_a_snapshot_is_copied(tmp_path):
    begun, seen = threading.Event(), []

    class Big:
        values = np.zeros(1 << 24)
        state_dict = lambda self: (begun.set(), {"values": self.values})[1]  # noqa: E731
        load_state_dict = None

    with supervise.Worker(run_dir=tmp_path, checkpoint_every=1) as worker:
        worker.track("big", Big(), supervise.Layout.PER_RANK)
        worker.restore()
        begun.clear()
        thread = threading.Thread(target=lambda: (begun.wait(), seen.append("thread")))
        thread.start()
        # With this, only a call that gives up the GIL lets another thread in.
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1000)
        worker.step()
        seen.append("step")
        sys.setswitchinterval(interval)
        thread.join()
    assert seen == ["thread", "step"]


@pytest.mark.parametrize("joined", [True, False])
def test_a_launcher_that_ends_the_survivors_of_a_dead_rank_is_no_stop(box, joined):
    source = f"""
import multiprocessing, os, signal, sys, supervise
first, linked = not os.path.exists("again"), multiprocessing.Event()
open("again", "w").close()
def train(rank):
    worker = supervise.Worker(rank=rank, ranks=2) if {joined} or rank == 0 or not first else None
    if first and rank == 1:
        linked.wait(), signal.raise_signal(signal.SIGKILL)
    if first:
        linked.set(), os.system("until test -e go; do sleep 0.01; done"), sys.exit(1)
    worker.restore(), worker.step(), sys.exit(worker.finish())
ranks = [multiprocessing.get_context("fork").Process(target=train, args=(rank,)) for rank in (0, 1)]
[rank.start() for rank in ranks], ranks[1].join()
if ranks[1].exitcode:
    ranks[0].terminate(), print("signalled"), ranks[0].join(), sys.exit("process 1 terminated with signal SIGKILL")
"""
    job = box.supervise("--", *python(source))
    job.until_printed("^signalled")
    box.watched_for(job, 0.2)
    box.go()
    job.ends(0)
    assert box.causes() == ["killed"]
