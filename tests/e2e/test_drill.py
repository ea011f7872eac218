"""`supervise drill`."""

import re
import signal
import sys

import pytest
from harness import SUPERVISE, TOY, wait_for

JOB = [TOY, "steps=200", "pace=1000"]
SAVES_BY_ITSELF = """
import argparse, json, os, pickle, time
parser = argparse.ArgumentParser()
parser.add_argument("--resume")
for flag in "--forget", "--pickle", "--finds-its-own": parser.add_argument(flag, action="store_true")
parser.add_argument("--say", default="total {total}")
args = parser.parse_args()
with open("starts", "a") as tally: start = tally.tell() + tally.write(".")
form, mode = (pickle, "b") if args.pickle else (json, "")
if args.finds_its_own and os.path.exists("out/step_4"): args.resume = "out/step_4"
step, total, _ = form.load(open(args.resume, "r" + mode)) if args.resume else (0, 0, 0)
total *= not args.forget
os.makedirs("out", exist_ok=True)
for step in range(step + 1, 5):
    total += step
    with open("part", "w" + mode) as file: form.dump([step, total, args.pickle and bool(args.resume)], file)
    os.rename("part", f"out/step_{step}")
    while start == 2: time.sleep(0.01)  # For the kill.
print(args.say.format(total=total, start=start))
"""


def drill(box, *arguments, code):
    return box.tool("drill", *arguments, code=code)


def test_a_sound_trainer_resumes_exactly_and_no_run_of_the_users_is_touched(box):
    box.supervise("--", TOY, "steps=5").ends()
    before = sorted(box.run_dir.rglob("*"))
    job = drill(box, "-n", 2, "--run-dir", "run", "--fresh", "--on-event", "touch told", "--", *JOB, code=0)
    assert job.out.startswith("resumes exactly: after 3 kills")
    assert "(from memory)" in job.out
    assert "in model, data" in job.out
    assert sorted(box.run_dir.rglob("*")) == before
    assert not (box.path / "told").exists()


@pytest.mark.parametrize(("steps", "kills"), [(2, "1 kill"), (3, "2 kills"), (40, "3 kills")])
@pytest.mark.parametrize("flags", [[], ["-n", 3, "--checkpoint-every", "1h"]])
def test_no_job_is_too_quick_for_the_kills(box, steps, kills, flags):
    job = drill(box, *flags, "--", TOY, f"steps={steps}", "pace=0", "lockstep=0", "eval_every=5", code=0)
    assert job.out.startswith(f"resumes exactly: after {kills},")


def test_state_that_is_not_restored_is_named(box):
    job = drill(box, "--", *JOB, "forget=1", code=1)
    assert job.out.startswith("does not resume correctly: two undisturbed runs agree")
    named = [line for line in job.out.splitlines() if " in " in line and "model" in line]
    assert len(named) == 1
    assert "weights" in named[0]
    assert " of 4096 elements; element " in named[0]
    [kept] = box.path.glob(".supervise/drill-*")
    assert box.status(kept / "killed")["restarts"] > 0


def test_state_that_is_not_even_tracked_shows_in_the_loss(box):
    job = drill(box, "--", *JOB, "untracked=1", code=1)
    assert re.search(r"\n  the last loss: \d+, not 201\n  hint: track all", job.out)


def test_a_trainer_that_never_repeats_itself_is_not_blamed_for_its_resume(box):
    job = drill(box, "--", *JOB, "unseeded=1", code=2)
    assert job.out.startswith("cannot tell: the trainer is not deterministic")
    assert "frozen" in job.out
    assert "weights" not in job.out


def test_a_trainer_that_fails_to_load_does_not_resume(box):
    job = drill(box, "--", *JOB, "at=load:0:0:throw:99", code=1)
    assert "after a kill, the job does not finish" in job.out
    assert "the label is out of range" in job.out


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--", TOY, "steps=1"], "a job of 1 step has no middle"),
        (["--", "sh", "-c", f"[ -e starts-0 ] && n=2; exec '{TOY}' steps=${{n:-50}}"], "cannot tell"),
        (["--", TOY, "at=step:5:0:throw"], "does not finish even undisturbed"),
        (["--", "true"], "--knob resume"),
    ],
)
def test_no_success_is_claimed_without_a_restore(box, arguments, said):
    job = drill(box, *arguments, code=2)
    assert job.out.startswith("cannot tell: ")
    assert said in job.out


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        ([], 0, "compared: the bytes of its last checkpoint, out/step_4"),
        (["--forget"], 1, "the last line of output: 'total 9', not 'total 10'"),
        (["--forget", "--say", "done"], 1, "out/step_4: its bytes differ"),
        (["--say", "took {start} s"], 0, "between undisturbed runs: the last line of output"),
        (["--pickle", "--say", "loss {total:.4f}"], 0, "compared: the last line of output, 'loss 10.0000'"),
        (["--pickle", "--forget", "--say", "done after 4 steps"], 2, "nothing that can be compared"),
        (["--finds-its-own"], 2, "resume by itself from out/step_4"),
    ],
)
def test_a_wrapped_trainer_is_judged_by_what_it_leaves(box, flags, code, said):
    (box.path / "t.py").write_text(SAVES_BY_ITSELF)
    job = drill(box, "--knob", "resume=--resume,from=out/step_*", "--", sys.executable, "t.py", *flags, code=code)
    assert said in job.out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_a_drill(box, number):
    job = box.start(SUPERVISE, "drill", "--", TOY, "steps=1000000")
    job.until(lambda: any("step 10" in log.read_text() for log in box.path.glob(".supervise/*/*.log")))
    job.send(number)
    job.ends(130 if number == signal.SIGINT else -number)
    wait_for(lambda: not box.processes())


def test_mistakes_are_refused_before_anything_runs(box):
    assert "not found" in drill(box, "--", "no-such-trainer", code=127).err
    assert "one node" in drill(box, "--nnodes", 2, "--", "true", code=125).err
    assert not (box.path / ".supervise").exists()
