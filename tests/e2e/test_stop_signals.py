"""A signal that would be fatal is a request to save and stop, and never a failure."""

import os
import signal

import pytest
from harness import TOY

# Schedulers and terminals may send these to every process of a job.
REQUESTS = [signal.SIGUSR2, signal.SIGXCPU, signal.SIGQUIT, signal.SIGHUP, signal.SIGPWR]
OTHERS = [signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF, signal.SIGIO, signal.SIGRTMIN + 3, signal.SIGABRT]
ENDLESS = [TOY, "steps=100000000"]


def heed_sigquit():
    # A shell's `&` ignores it, and the programs under test would inherit that.
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def assert_saved_and_stopped(box, job, number):
    job.ends(75)
    assert [event["signal"] for event in box.events("stopping")] == [number]
    assert f"leaves at {box.saved_step()}" in job.out
    assert box.causes() == []


@pytest.mark.parametrize("number", REQUESTS + OTHERS)
def test_a_signal_to_the_supervisor_saves_and_stops(box, number):
    job = box.supervise("--", *ENDLESS, preexec_fn=heed_sigquit)
    job.until_printed("^step")
    job.send(number)
    assert_saved_and_stopped(box, job, number)


@pytest.mark.parametrize("number", REQUESTS)
def test_a_signal_to_the_ranks_and_the_writer_saves_and_stops(box, number):
    job = box.supervise("-n", 2, "--checkpoint-every", 10, "--", *ENDLESS)
    job.until(box.saved_step)
    for pid in (job.writer(), job.rank(1)):
        os.kill(pid, number)
    assert_saved_and_stopped(box, job, number)
    assert "writer" not in job.err


def test_a_wrapped_trainer_gets_sigterm_and_keeps_its_batch(box):
    script = "trap 'touch saved; exit' TERM; echo start $*; until [ -e saved ]; do sleep 0.01; done"
    command = ["--", "sh", "-c", script, "train", "--batch-size", 64]
    job = box.supervise(*command)
    job.until_printed("^start")
    job.send(signal.SIGUSR2)
    job.ends(75)
    assert (box.path / "saved").exists()
    assert box.supervise(*command).ends().out == "start --batch-size 64\n"
    assert box.causes() == []


def test_a_signal_that_was_ignored_stays_ignored(box):
    job = box.supervise("--", *ENDLESS, preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN))
    job.until_printed("^step")
    job.send(signal.SIGUSR2)
    job.send(signal.SIGTERM)
    assert_saved_and_stopped(box, job, signal.SIGTERM)
