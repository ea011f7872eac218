"""Runs the trainers beside this file under `supervise`, and judges them. It exits 1 if any check fails."""

import argparse
import functools
import importlib.util
import json
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import supervise

SUPERVISE = [sys.executable, "-m", "supervise"]
TRAINERS = Path(__file__).with_name("trainers.py")
FINE_TUNE = Path(__file__).with_name("fine_tune.py")
TESTS = Path(__file__).resolve().parents[1]


class Run:
    def __init__(self, args, name, trainer, *options, succeeds=True):
        self.folder = Path(args.scratch, name)
        command = [
            *SUPERVISE,
            "--run-dir",
            self.folder,
            *options,
            "--",
            sys.executable,
            TRAINERS,
            args.device,
            *trainer,
        ]
        environment = os.environ | {"TRAINER_SCRATCH": args.scratch}
        ended = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, timeout=1800)
        self.log = ended.stdout + ended.stderr
        self.expect((ended.returncode == 0) == succeeds, f"it exited with {ended.returncode}")
        self.results = [json.loads(line) for line in ended.stdout.splitlines() if line.startswith('{"')]
        self.status = json.loads(subprocess.check_output([*SUPERVISE, "status", "--json", self.folder]))
        self.failures = {(failure["cause"], failure["phase"]) for failure in self.status["failures"]}

    def expect(self, condition, problem):
        if not condition:
            raise AssertionError(f"{problem}\n{self.log}")


def out_of_memory(args):
    return "device-memory" if args.device == "cuda" else "host-memory"


def training_memory(args):
    run = Run(args, "training", ["hungry_training"], "--checkpoint-every", 2)
    run.expect(run.failures == {(out_of_memory(args), "train")}, f"the failures were {run.failures}")
    run.expect(run.status["knobs"].get("micro_batch", 32) < 32, f"the knobs are {run.status['knobs']}")
    run.expect(run.results[-1]["resumed"] > 0, "it began again from step 0")
    return f"rescued with {run.status['knobs']}, from step {run.results[-1]['resumed']}"


def evaluation_memory(args):
    run = Run(args, "evaluation", ["hungry_evaluation"], "-n", 2)
    run.expect(run.failures == {(out_of_memory(args), "eval")}, f"the failures were {run.failures}")
    # Short of host memory, the snapshots' slots may go first.
    run.expect(run.status["knobs"].keys() - {"slots"} == {"local_eval"}, f"the knobs are {run.status['knobs']}")
    run.expect(run.results[-1]["resumed"] == 10, f"it lost steps: {run.results}")
    return "rescued by evaluating locally, with no step lost"


def rescue_in_step(args):
    calm, run = Run(args, "calm", ["one_long_batch", -1]), Run(args, "long", ["one_long_batch", 20])
    run.expect((run.status["rescues"], run.status["restarts"]) == (1, 0), f"the status is {run.status}")
    run.expect(math.isclose(run.results[0]["norm"], calm.results[0]["norm"], rel_tol=1e-5), "the weights differ")
    return f"one batch was done again in pieces, losing {run.status['rescue_seconds'] * 1e3:.0f} ms"


def failure_snapshot(args):
    for ranks, how in ((1, "raises"), (2, "is killed")):
        options = "-n", ranks, "--no-adapt", "--checkpoint-every", "1h"
        calm, run = (Run(args, f"{ranks} {one}", ["failing", one], *options) for one in ("not", how))
        run.expect(run.results[-1] == {**calm.results[-1], "resumed": 15}, f"a rank that {how}: {run.results}")
    return "a rank that raises, and one of two that is killed, lose no step and no bit"


def on_gpu_only(check):
    return functools.wraps(check)(lambda args: check(args) if args.device == "cuda" else "it needs a GPU")


@on_gpu_only
def device_assertion(args):
    run = Run(args, "assertion", ["bad_index"], "--checkpoint-every", 5, succeeds=False)
    run.expect({cause for cause, _ in run.failures} == {"program-error"}, f"the failures were {run.failures}")
    run.expect(not run.status["knobs"] and run.status["durable_step"], f"the status is {run.status}")
    output_of(args, *SUPERVISE, "verify", run.folder)
    return f"stopped after {run.status['restarts']} restarts, with step {run.status['durable_step']} on disk"


@on_gpu_only
def fragmentation(args):
    run = Run(args, "fragmented", ["fragmenting"])
    run.expect(run.status["knobs"] == {"expandable_segments": 1}, f"the knobs are {run.status['knobs']}")
    return "rescued with expandable segments"


@on_gpu_only
def crowded_gpu(args):
    hold = "import time, torch; held = torch.empty(torch.cuda.mem_get_info()[1] * 7 // 10, dtype=torch.uint8, device=0)"
    with subprocess.Popen([sys.executable, "-uc", f"{hold}; print(); time.sleep(20)"], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        run = Run(args, "crowded", ["needing", 0.5])
    run.expect("waiting" in run.log and not run.status["knobs"], f"it did not wait: {run.status}")
    gpu = run.results[-1]["gpu"]
    run.expect(gpu["used"] > gpu["total"] * 0.4, f"the status shows {gpu}")
    return f"waited for another process; the status shows {gpu['used'] >> 20} MiB of the GPU in use"


@on_gpu_only
def trainer_remedies(args):
    if importlib.util.find_spec("transformers") is None:
        return "it needs transformers"
    run = Run(args, "trainer", ["language_model"])
    run.expect("with gradient checkpointing" in run.log, "no batch was done again with gradient checkpointing")
    run.expect(run.status["knobs"] == {"eval_offload": 1}, f"the knobs are {run.status['knobs']}")
    return "gradient checkpointing within the step, and evaluation's logits moved off the GPU"


def exact_resume(args):
    calm = Run(args, "calm", ["exact"])
    run = Run(args, "killed", ["exact", 15, 32], "--no-adapt", "--checkpoint-every", 2)
    *resumes, last = run.results
    run.expect(run.status["restarts"] == 2 and resumes[-1]["resumed"] > 0, f"it did not resume: {resumes}")
    run.expect(last == calm.results[-1], f"it ended on {last}, not on {calm.results[-1]}")
    run.expect(all(resume["in_place"] for resume in resumes), "restore() replaced the parameters")
    spare = max(resume["spare_bytes"] for resume in resumes)
    run.expect(spare < 1 << 20, f"restore() held {spare} more bytes on the device than it kept")
    return f"the same bits after two kills; restore() needed {spare} spare bytes on the device"


def captured_graph(args):
    calm = Run(args, "calm", ["graphed"], "--checkpoint-every", 2)
    run = Run(args, "killed", ["graphed", 15], "--no-adapt", "--checkpoint-every", 2)
    run.expect(run.results[-1]["resumed"] > 0, f"it did not resume: {run.results}")
    run.expect(run.results[-1]["weights"] == calm.results[-1]["weights"], "the graph updated other memory")
    run.expect("supervise: warning" not in calm.log + run.log, "a slot was not pinned, or a kernel did not load")
    return "a graph from before restore() ends on the same bits, and captures beside the pinning of slots succeed"


def own_device(args):
    run = Run(args, "devices", ["elsewhere"], "--no-adapt")
    (results,) = run.results
    run.expect(results["devices"] == [results["home"]] * 2, f"state came back on other devices: {results}")
    return f"custom state came back on {results['home']}"


def deferred_loss(args):
    (results,) = (run := Run(args, "loss", ["unhurried"], "--checkpoint-every", 1000)).results
    run.expect(results["still_busy"] or args.device == "cpu", "step(loss) waited for the device")
    run.expect(results["loss"] == 3, f"the supervisor saw a loss of {results['loss']}")
    return "the supervisor saw the loss" + ", and step(loss) did not wait for it" * (args.device == "cuda")


def blocked_time(args):
    run = Run(args, "speed", ["speed", args.mib or (2048 if args.device == "cuda" else 128)], "--checkpoint-every", 20)
    (times,) = run.results
    copy, dcp = times["snapshot"] / times["copy"], times["snapshot"] / times["dcp"]
    summary = f"{times['snapshot'] * 1e3:.1f} ms on {times['device']}: {copy:.2f}x a pinned copy (at most 1.15), "
    summary += f"{dcp:.2f}x dcp.async_save with cached staging"
    if args.device == "cpu":
        return f"{summary}; the target is for a GPU"
    run.expect(copy <= 1.15, summary)
    return summary


def overlap(args):
    mib = args.mib or (2048 if args.device == "cuda" else 128)
    run = Run(args, "overlap", ["overlapped", mib], "--checkpoint-every", 10, "--keep-last", 99)
    (results,) = run.results
    # Only GPU tensors overlap, so on a CPU no snapshot is dropped.
    dropped = run.log.count("changed before the fence")
    run.expect(dropped == int(args.device == "cuda"), f"{dropped} snapshots were dropped for one early change")
    for checkpoint in json.loads(subprocess.check_output([*SUPERVISE, "ls", "--json", run.folder])):
        values = supervise.load(run.folder, step=checkpoint["step"], only=["state"])["state"].values()
        run.expect(all((value == checkpoint["step"]).all() for value in values), f"{checkpoint['step']} is torn")
    ratio = results["blocked"] / results["dcp"]
    summary = (
        f"{results['blocked'] * 1e3:.1f} ms: {ratio:.3f}x dcp.async_save (at most 0.1); {dropped} dropped, none torn"
    )
    run.expect(ratio <= 0.1 or args.device == "cpu", summary)
    return summary


def output_of(args, *command, folder=".", **variables):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"} if args.device == "cpu" else {}
    quiet = {
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "USE_HUB_KERNELS": "0",
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    }
    options = {"cwd": Path(args.scratch, folder), "env": os.environ | hidden | quiet | variables, "timeout": 1800}
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert ended.returncode == 0, f"{command} exited with {ended.returncode}\n{ended.stderr[-6000:]}"
    return ended.stdout


@functools.cache
def count_gpus():
    """In a process of its own, so that this one holds no GPU memory."""
    return int(subprocess.check_output([sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]))


def sharded(args):
    def zoo(launcher, *arguments):
        program = TESTS / "e2e/sharded/programs/zoo.py"
        output_of(args, *launcher, sys.executable, program, *arguments, SHARDED_DEVICE=args.device)

    def assert_same(file, expected):
        torch.testing.assert_close(torch.load(Path(args.scratch, file)), expected, rtol=0, atol=0)

    ranks, supervised = 4 if count_gpus() >= 4 else 2, [*SUPERVISE, "--run-dir", "run", "--"]
    zoo([], ranks, 4, "plain")
    undisturbed = torch.load(Path(args.scratch, "end-4.pt"))
    zoo(supervised, ranks, 4, "kill=1", "raise=4")
    assert_same("end-4.pt", undisturbed)
    zoo(supervised, fewer := ranks - 1, 5)
    assert_same("begin-4.pt", undisturbed)
    return f"{len(undisturbed)} layouts resume to the bit on {ranks} ranks, and load on {fewer}"


def with_frameworks(check):
    has_them = all(map(importlib.util.find_spec, ("trl", "peft", "deepspeed", "lightning")))
    return functools.wraps(check)(
        lambda args: check(args) if has_them else "it needs TRL, PEFT, DeepSpeed and Lightning"
    )


class Comparison:
    """Runs a script that knows no supervisor, in a folder of its own: alone, or attached."""

    def __init__(self, args, ranks, script, *arguments):
        self.args, self.ranks, self.name = args, ranks, " ".join([script.stem, *arguments, f"on {ranks}"])
        self.folder = Path(args.scratch, self.name.replace(" ", "-"))
        shutil.copytree(Path(args.scratch, "inputs"), self.folder)
        shares = args.device == "cuda" and ranks > count_gpus()
        self.command = [*[Path(__file__).with_name("share-gpu")] * shares, sys.executable, script, *arguments]

    def alone(self):
        torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"
        launcher = [*torchrun, f"--nproc-per-node={self.ranks}"] if self.ranks > 1 else []
        return output_of(self.args, *launcher, *self.command, folder=self.folder)

    def attached(self, *faults, options=("--checkpoint-every", 2)):
        launcher = *SUPERVISE, "--run-dir", "run", *["-n", self.ranks] * (self.ranks > 1), *options, "--"
        output = output_of(self.args, *launcher, *self.command, *faults, folder=self.folder)
        self.status = json.loads(output_of(self.args, *SUPERVISE, "status", "--json", self.folder / "run"))
        assert self.status["mode"] == "attached", f"{self.name} was {self.status['mode']}"
        assert self.status["restarts"] == 1 or "kill" not in faults, f"{self.name}: {self.status}"
        return output

    def weights(self):
        return torch.load(self.folder / "weights.pt")


def compare_all(args, compare, cases):
    """Runs several cases at once, since most of their time goes to imports, and reports all that fail."""
    Path(args.scratch, "inputs").mkdir()
    output_of(args, sys.executable, TESTS / "trainers/programs/make_language_model.py", folder="inputs")
    with ThreadPoolExecutor(max(1, os.cpu_count() // 2)) as pool:
        outcomes = [pool.submit(compare, Comparison(args, *case)) for case in cases]
    problems = [str(outcome.exception()) for outcome in outcomes if outcome.exception()]
    assert not problems, "\n".join(problems)
    return [outcome.result() for outcome in outcomes]


@with_frameworks
def stock_trainers(args):
    def compare(case):
        case.alone()
        undisturbed = case.weights()
        case.attached("kill", options=("--checkpoint-every", 2, *["--standby"] * (case.ranks == 1)))
        assert torch.equal(case.weights()["after"], undisturbed["after"]), f"{case.name} ended on other weights"

    cases = [(1, "sft", "fp16"), (1, "sft", "bf16", "lora"), (1, "sft", "bf16", "compile"), (2, "sft", "bf16")]
    cases += [(1, "lightning", "fp16"), (2, "lightning", "bf16")]
    cases = cases if args.device == "cuda" else [(1, "sft"), (2, "lightning")]
    compare_all(args, compare, [(ranks, FINE_TUNE, *options) for ranks, *options in cases])
    return f"{len(cases)} setups end on the bits of a run with no supervisor, after a kill"


@on_gpu_only
@with_frameworks
def stock_out_of_memory(args):
    def compare(case):
        case.alone()
        undisturbed = case.weights()
        case.attached("tight")
        was_short = case.status["rescues"] > 0 or case.status["restarts"] > 0
        assert was_short and not case.status["changes_results"], f"{case.name}: {case.status}"
        drift = (case.weights()["after"] - undisturbed["after"]).norm()
        drift /= (undisturbed["after"] - undisturbed["before"]).norm()
        assert drift < 1e-2, f"{case.name} drifted by {drift:.1e} of the distance trained"
        return f"{case.name}: {case.status['restarts']} restarts, a drift of {drift:.1e} of the distance trained"

    cases = [(ranks, FINE_TUNE, framework, "steady") for framework in ("sft", "lightning") for ranks in (1, 2)]
    return "; ".join(compare_all(args, compare, cases))


@with_frameworks
def sharded_trainers(args):
    def compare(case):
        theirs, ours = (
            re.findall(r"^weights .*", text, re.MULTILINE) for text in (case.alone(), case.attached("kill"))
        )
        assert ours == theirs != [], f"{case.name} ended on other weights after a kill"

    trainer, lightning = (TESTS / f"trainers/programs/sharded_{name}.py" for name in ("trainer", "lightning"))
    cases = [(2, trainer, setup) for setup in ("fsdp", "accelerate1", "accelerate2", "tp", "zero2", "zero3")]
    cases += [(2, trainer, setup, "bf16", "lora") for setup in ("accelerate1", "accelerate2")]
    # With FSDP2, the script fails on these options even with no supervisor.
    cases += [(2, trainer, "accelerate1", *more) for more in (["offload"], ["bf16", "recompute", "efficient", "save"])]
    cases += [(2, lightning, setup) for setup in ("fsdp1", "fsdp2", "tp")]
    compare_all(args, compare, cases)
    return f"{len(cases)} setups are attached, and end on the same bits after a kill"


@on_gpu_only
@with_frameworks
def slowdown(args):
    def compare(case):
        outputs = case.alone(), case.attached(options=())
        alone, attached = (json.loads(text.split("seconds of each step:")[1]) for text in outputs)
        return (
            f"the median step takes {statistics.median(alone) * 1e3:.1f} ms alone and "
            f"{statistics.median(attached) * 1e3:.1f} ms attached; {len(alone)} steps take {sum(alone):.2f} s and "
            f"{sum(attached):.2f} s; the slowest attached one took {max(attached):.2f} s"
        )

    return compare_all(args, compare, [(1, FINE_TUNE, "sft", "bf16", "large")])[0]


def main():
    results = training_memory, evaluation_memory, exact_resume, captured_graph, own_device, deferred_loss
    rescues = rescue_in_step, failure_snapshot, device_assertion, fragmentation, crowded_gpu, trainer_remedies
    frameworks = stock_trainers, stock_out_of_memory, sharded, sharded_trainers
    checks = {check.__name__: check for check in (*results, *rescues, *frameworks, blocked_time, overlap, slowdown)}
    parser = argparse.ArgumentParser(prog="tests/gpu/run", description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"by default all: {', '.join(checks)}")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--mib", type=int, help="the size of the state that is timed")
    args = parser.parse_args()
    if unknown := set(args.checks) - checks.keys():
        parser.error(f"there is no check {', '.join(unknown)}")
    if args.device == "cuda" and count_gpus() == 0:
        sys.exit("PyTorch finds no GPU; --device cpu runs what can be checked without one")
    failed = False
    for name in args.checks or checks:
        with tempfile.TemporaryDirectory() as args.scratch:
            try:
                print(f"ok      {name}: {checks[name](args)}", flush=True)
            except (AssertionError, subprocess.TimeoutExpired) as problem:
                print(f"FAILED  {name}: {problem}", flush=True)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
