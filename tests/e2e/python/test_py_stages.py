"""A program that runs several trainings in turn gives each its own state, wherever it is killed."""

import sys

import pytest

pytest.importorskip("supervise")

# Each argument is NAME:STEPS. DIE is NAME:STEP.
PROGRAM = """
import os, signal, sys, time
from pathlib import Path
import supervise

def die_at(place):
    if os.environ.get("DIE") == place and worker.rank == 0 and not Path("died").exists():
        Path("died").touch()
        if "OOM" in os.environ:
            sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
        os.kill(os.getpid(), signal.SIGKILL)

for name, steps in (word.split(":") for word in sys.argv[1:]):
    worker, state = supervise.Worker(stage=name), {"owner": name[0], "sum": 0}
    batch = worker.micro_batch(8)
    worker.track(name[0], state, supervise.Layout.DATA_PARALLEL)
    first = worker.restore()
    for done in range(first, int(steps)):
        if "OOM" not in os.environ:
            worker.evaluate(lambda: die_at(f"{name}:{done}"))
        die_at(f"{name}:{done}")
        state["sum"] += done
        worker.step()
    assert worker.finish() == 0
    if worker.rank == 0:
        print(state["owner"], first, state["sum"], worker.superseded, batch, flush=True)
    if os.environ.get("WAIT") == name:
        time.sleep(600)
"""


def command(box, *stages):
    (box.path / "train.py").write_text(PROGRAM)
    return sys.executable, "train.py", *stages


def results(job):
    """For each stage that ended: whose state it had, where it began, its result, and whether it was superseded."""
    return [line.rsplit(maxsplit=1)[0].split("] ")[-1] for line in job.out.splitlines()]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_kill_in_the_last_stage_loads_the_results_of_the_others(box, ranks):
    options = "-n", ranks, "--no-adapt", "--keep-last", 2, "--checkpoint-every", 1
    job = box.supervise(*options, "--", *command(box, "a:4", "b:0", "c:9"), env={"DIE": "c:8"}).ends()
    *early, last = results(job)
    assert early == ["a 0 6 False", "b 0 0 False", "a 4 6 True", "b 0 0 True"]
    # With two ranks, the other may not have had its part in the last snapshot.
    assert last == "c 8 36 False" or (ranks == 2 and last.endswith(" 36 False"))
    assert box.status()["step"] == 13


def test_a_stage_that_the_program_skips_never_stands_in_for_the_next(box):
    box.supervise("--max-restarts", 0, "--", *command(box, "a:4")).ends()
    assert results(box.supervise("--", *command(box, "another:6")).ends()) == ["a 0 15 False"]


def test_an_unfinished_stage_may_change_its_name(box):
    box.start(*command(box, "a-monday:6"), env={"DIE": "a-monday:3"}).ends(-9)
    (box.run_dir,) = [journal.parent for journal in box.path.rglob("events.jsonl")]
    job = box.start(
        sys.executable, "-m", "supervise", "--run-dir", box.run_dir, "--no-adapt", "--", *command(box, "a-tuesday:6")
    )
    assert results(job.ends()) == ["a 3 15 False"]


def test_a_run_with_no_stages_is_the_first_stage(box):
    source = PROGRAM.replace("stage=name", "")
    box.supervise("--", sys.executable, "-c", source, "a:4").ends()
    assert results(box.supervise("--", *command(box, "a:6")).ends()) == ["a 4 15 False"]
    assert "`stage`" in box.supervise("--fresh", "--", sys.executable, "-c", source, "a:1", "b:1").ends(125).err


def test_a_superseded_stage_cannot_train_on(box):
    box.supervise("--", *command(box, "a:4", "b:4")).ends()
    assert "this stage cannot train on" in box.supervise("--", *command(box, "a:5", "b:4")).ends(1).err


def test_a_remedy_applies_to_its_own_stage(box):
    job = box.supervise("--", *command(box, "a:4", "b:4"), env={"DIE": "a:2", "OOM": "1"}).ends()
    assert [line.split()[-1] for line in job.out.splitlines()] == ["4", "8"]


def test_a_stop_between_two_stages_is_no_finish(box):
    job = box.supervise("--", *command(box, "a:4", "b:4"), env={"WAIT": "a"})
    job.until_printed("^a 0 6")
    job.send(15)
    job.ends(75)
    assert results(box.supervise("--", *command(box, "a:4", "b:4")).ends()) == ["a 4 6 False", "b 0 6 False"]


def test_stages_resume_with_no_supervisor(box):
    program = command(box, "a:4", "a:2", "b:6")
    assert results(box.start(*program, env={"DIE": "b:3"}).ends(-9)) == ["a 0 6 False", "a 0 1 False"]
    assert results(box.start(*program).ends()) == ["a 4 6 True", "a 2 1 True", "b 3 15 False"]
    assert results(box.start(*program).ends()) == ["a 0 6 False", "a 0 1 False", "b 0 15 False"]
