"""The remedies that `supervise drill` rehearses, on the toy trainer and on a wrapped one."""

import re
import sys

import pytest
from harness import TOY

# It saves as Hugging Face's Trainer does: safetensors, a trainer_state.json and, with dropout, its generator.
WRAPPED = """
import argparse, json, os, random, shutil, struct, time
parser = argparse.ArgumentParser()
for flag in "--resume", "--flaw": parser.add_argument(flag, default="")
for flag in "--part", "--parts": parser.add_argument(flag, type=int, default=1)
args = parser.parse_args()
step, weights, log = 0, [0.0] * 8, []
random.seed(0)
if args.resume:
    step, weights, log, state = json.load(open(args.resume + "/all.json"))
    random.setstate((3, tuple(state), None))
if args.flaw == "crashes" and args.part < 8: raise ValueError("too small")
rate = 0.01 * args.part if args.flaw == "scales" else 0.1
for step in range(step + 1, 7):
    gradient = [0.0] * 8
    for part in range(1 if args.flaw == "drops" else args.parts):
        kept = random.randrange(2) if args.flaw == "dropout" else 1
        for sample in range(part * args.part, (part + 1) * args.part): gradient[sample] += kept * (sample + step)
    weights = [weight - rate * slope for weight, slope in zip(weights, gradient)]
    log.append({"step": step, "learning_rate": rate})
    os.makedirs("part")
    header = json.dumps({"w": {"dtype": "F32", "shape": [8], "data_offsets": [0, 32]}}).encode()
    with open("part/model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(header)) + header + struct.pack("<8f", *weights))
    files = {"all.json": [step, weights, log, random.getstate()[1]], "config.json": {},
             "trainer_state.json": {"global_step": step, "log_history": log}}
    if args.flaw == "dropout": files["rng_state.json"] = random.getstate()
    for name, value in files.items():
        with open("part/" + name, "w") as file: json.dump(value, file)
    shutil.rmtree(f"out/step_{step}", ignore_errors=True)
    os.renames("part", f"out/step_{step}")
    while step == 1 and not os.environ["SUPERVISE_HALT"].endswith("undisturbed.halt"): time.sleep(0.01)  # For the kill.
"""
KNOBS = ["--knob", "resume=--resume,from=out/step_*", "--knob", "batch=--part", "--knob", "accumulation=--parts"]


def findings(job):
    """What the drill found, by remedy and then by subject."""
    blocks = re.findall(r"^remedy (.*?) \(.*\n((?:  .*\n)+)", job.out, re.MULTILINE)
    return {remedy: dict(re.findall(r"^  (.+?): (.+?) \(", lines, re.MULTILINE)) for remedy, lines in blocks}


def test_each_remedy_is_rehearsed_and_only_what_was_seen_is_claimed(box):
    job = box.tool("drill", "-n", 2, "--", TOY, "steps=40", "pace=0")
    seen = {"samples": "kept", "learning rates": "not known", "weights": "kept"}
    assert findings(job) == {"micro_batch: 8 -> 4": seen, "ranks: 2 -> 1": seen}


def test_no_remedy_is_rehearsed_that_the_options_forbid(box):
    assert not findings(box.tool("drill", "--no-adapt", "--", TOY, "steps=40", "pace=0"))


def drill_wrapped(box, flaw, *options, code):
    (box.path / "t.py").write_text(WRAPPED)
    command = [sys.executable, "t.py", "--part", 8, "--parts", 1, "--flaw", flaw]
    return box.tool("drill", *options, "--", *command, code=code)


@pytest.mark.parametrize(
    ("flaw", "code", "rates", "weights"),
    [
        ("none", 0, "kept", "kept"),
        ("dropout", 0, "kept", "not known"),
        ("drops", 2, "kept", "not known"),
        ("scales", 1, "CHANGED", "not known"),
    ],
)
def test_a_wrapped_trainer_is_judged_by_its_checkpoints(box, flaw, code, rates, weights):
    [found] = findings(drill_wrapped(box, flaw, *KNOBS, code=code)).values()
    assert found == {"samples": "not known", "learning rates": rates, "weights": weights}


def test_a_remedy_that_breaks_the_trainer_does_not_pass(box):
    job = drill_wrapped(box, "crashes", *KNOBS, code=2)
    assert "it did not finish" in job.out


def test_a_remedy_that_is_known_to_change_results_is_shown_and_does_not_fail_the_drill(box):
    job = drill_wrapped(box, "scales", *KNOBS[:4], code=0)
    assert "(can change results: " in job.out
    assert [found["learning rates"] for found in findings(job).values()] == ["CHANGED"]
    assert not findings(drill_wrapped(box, "scales", *KNOBS[:4], "--keep-recipe", code=0))
