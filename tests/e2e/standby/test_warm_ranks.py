"""A rank that comes from a standby must be what a cold one would have been."""

import os
import re
import resource
import shutil
import signal
import sys
from pathlib import Path

import pytest
from harness import environment_of
from test_terminal import Terminal

EVERYTHING = """
import faulthandler, multiprocessing, random, resource, signal, traceback
import heavy
heavy.optimise()
def name_of_main(queue):
    queue.put(__name__)
if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    queue = context.SimpleQueue()
    context.Process(target=name_of_main, args=(queue,)).start()
    facts["random"] = random.random()
    facts["environment"] = dict(os.environ)
    facts["same"] = dict(
        argv=sys.argv, original=getattr(sys, "orig_argv", None), path=sys.path, flags=repr(sys.flags), file=__file__,
        spec=__spec__ and __spec__.name, main=sorted(name for name in globals() if name.startswith("__")),
        child=queue.get(), stack=traceback.format_stack(), faulthandler=faulthandler.is_enabled(),
        handlers=[repr(signal.getsignal(number)) for number in range(1, 32)],
        blocked=list(signal.pthread_sigmask(signal.SIG_BLOCK, [])), files=resource.getrlimit(resource.RLIMIT_NOFILE),
        leads=[os.getsid(0) == os.getpid(), os.getpgrp() == os.getpid()],
        types=repr([type(os.environ), type(sys.argv)]),
        streams=[(s.isatty(), s.seekable(), s.line_buffering, s.write_through)
                 for s in (sys.stdin, sys.stdout, sys.stderr)],
        proc={name: open("/proc/self/" + name).read() for name in ("cmdline", "comm", "oom_score_adj")},
        variables=sorted(os.environ), python_path=os.environ["PYTHONPATH"].split(":")[1:],
        site=getattr(sys, "customised", None),
    )
"""
COMMANDS = {
    "script": [sys.executable, "-u", "-X", "utf8", "project/train.py", "a b", "", "é"],
    "module": ["env", "GIVEN=1", sys.executable, "-OWignore", "-m", "project.train", "-m"],
    "shebang": ["project/train.py", "-I"],
}


@pytest.mark.parametrize("form", COMMANDS)
def test_a_warm_rank_sees_what_a_cold_one_sees(box, scene, form):
    scene.trainer(EVERYTHING, "project/train.py", first=f"#!{sys.executable}\n").chmod(0o755)
    scene.library("sitecustomize.py", "import sys; sys.customised = True")
    box.go()
    scene.job = box.tool("-n", 2, "--run-dir", "plain", "--", *COMMANDS[form])
    (box.path / "go").unlink()
    usual = scene.attempt(2)

    first = scene.run("--no-adapt", command=COMMANDS[form], ranks=2)
    standbys = scene.ready()
    scene.successors()
    second = scene.restart()
    successors = scene.ready()
    third = scene.restart()
    assert sorted(facts["pid"] for facts in second) == sorted(standbys)
    assert sorted(facts["pid"] for facts in third) == sorted(successors)
    for cold, hooked, warm, forked in zip(usual, first, second, third, strict=True):
        assert (forked["early"], forked["same"]) == (warm["early"], cold["same"])
        assert forked["environment"]["TORCHELASTIC_RESTART_COUNT"] == "2"
        assert (hooked["early"], warm["early"]) == ([], ["heavy", "heavy.lazy"])
        assert warm["same"] == hooked["same"] == cold["same"]
        assert warm["same"]["site"]
        assert warm["environment"]["TORCHELASTIC_RESTART_COUNT"] == "1"
        assert warm["environment"]["MASTER_PORT"] != hooked["environment"]["MASTER_PORT"]
        assert environment_of(forked["pid"])["RANK"] == str(forked["rank"])
    assert len({facts["random"] for facts in first + second + third}) == 6
    assert "cannot use the standby" not in scene.finish().err


def test_adapted_arguments_variables_and_ranks_stay_warm(box, scene):
    scene.trainer("import heavy\nfacts['now'] = os.environ['STEPS'], os.environ['WORLD_SIZE']")
    command = [sys.executable, "train.py", "--batch-size", "2"]
    box.env["STEPS"] = "1"
    scene.run("--knob", "accumulation=env:STEPS", command=command, ranks=2)
    scene.ready()
    scene.order("raise MemoryError")
    smaller = scene.attempt()[1]
    assert (smaller["early"], smaller["argv"][1:], smaller["now"]) == (["heavy"], ["--batch-size", "1"], ["2", "2"])
    scene.ready()
    scene.order("raise MemoryError")
    (alone,) = scene.attempt(ranks=1)
    assert (alone["early"], alone["argv"][2], alone["now"]) == (["heavy"], "2", ["2", "1"])
    scene.finish()


def test_a_warm_ranks_failures_read_as_a_cold_ones(box, scene):
    scene.run("--no-adapt", ranks=None)
    scene.restart()
    scene.ready()
    scene.order("import ctypes; ctypes.string_at(0)")
    assert scene.attempt()[0]["early"] == ["heavy"]
    scene.order("raise KeyError('lost')")
    errors = scene.job.ends(1).err
    assert box.causes() == ["killed", "native-crash", "program-error"]
    assert re.search(r'Segmentation fault(.*\n)+  File ".*train.py", line \d+ in <module>\n', errors)
    assert re.search(r'Traceback \(most recent call last\):\n  File ".*train.py", line \d+, in <module>\n', errors)
    assert "_supervise_standby" not in errors


def test_a_warm_rank_has_the_terminal_and_hears_ctrl_c(box, scene):
    scene.library("heavy/__init__.py", "import os, sys\nterminal = sys.stdout.isatty(), os.get_terminal_size().columns")
    scene.write("train.py", "import sys; w = 'heavy' in sys.modules; import heavy; print(w, heavy.terminal)\n"
                "print('got', input()); input()")  # fmt: skip
    terminal = Terminal(box, "--standby", "-n", 1, "--", sys.executable, "train.py")
    terminal.shows("False (True, 97)")
    scene.job, scene.ranks = terminal.job, 1
    scene.ready()
    os.kill(terminal.job.rank(0), signal.SIGKILL)
    terminal.shows("True (True, 97)")
    terminal.type("typed\n")
    terminal.shows("got typed")
    terminal.type("\x03")
    terminal.shows("KeyboardInterrupt")
    terminal.job.ends(130)


def test_a_rank_that_replaces_its_program_is_not_taken_for_dead(box, scene):
    scene.run(ranks=2)
    scene.order("os.remove(f'order-{os.getpid()}'); os.execv(sys.executable, [sys.executable, *sys.argv])")
    scene.job.until_printed("^facts", 3)
    scene.finish()
    assert box.causes() == []


def test_a_raised_file_limit_reaches_a_warm_rank(box, scene):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    scene.trainer("import heavy, resource\nfacts['files'] = resource.getrlimit(resource.RLIMIT_NOFILE)[0]")
    (first,) = scene.run(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, most)))
    scene.ready()
    scene.order("kept = [open('/dev/null') for _ in range(200)]")
    (second,) = scene.attempt()
    assert second["early"] == ["heavy"]
    assert first["files"] == 128 < second["files"]
    scene.finish()


def test_imports_see_the_variables_that_the_script_sets_first(scene):
    scene.library("heavy/__init__.py", "import os\ndevice = os.environ['DEVICE']")
    scene.trainer("""
facts["before"] = os.environ.get("DEVICE")
os.environ["DEVICE"] = os.environ["LOCAL_RANK"]
import heavy
facts["device"] = heavy.device""")
    scene.run(ranks=2)
    seen = [(facts["early"], facts["before"], facts["device"]) for facts in scene.restart()]
    assert seen == [(["heavy"], None, "0"), (["heavy"], None, "1")]
    scene.finish()


def test_a_warm_ranks_worker_joins_the_new_attempt_and_restores(box, scene):
    package = Path(pytest.importorskip("supervise").__file__).parent
    shutil.copytree(package, scene.libraries / "supervise")
    scene.trainer("""
facts["supervise"] = "supervise" in sys.modules
import supervise
worker = supervise.Worker()
state = {"sum": 0}
worker.track("state", state, supervise.Layout.DATA_PARALLEL)
facts["restored"] = worker.restore(), state["sum"]
for step in range(facts["restored"][0], 5):
    state["sum"] += step
    worker.step()
worker.finish()""")
    scene.run()
    (second,) = scene.restart()
    assert (second["supervise"], second["restored"]) == (True, [5, 10])
    assert "standby" not in scene.finish().err


def test_real_ddp_ranks_restart_with_torchs_lazy_imports_done(scene):
    pytest.importorskip("torch")
    scene.trainer("""
facts["dynamo"] = "torch._dynamo" in sys.modules
import numpy.random, torch
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.AdamW(model.parameters())
facts["noise"], facts["numpy"] = torch.rand(1).item(), numpy.random.rand()
model(torch.full((1, 4), facts["rank"] + 1.0)).sum().backward()
optimizer.step()
facts["gradient"] = model.module.weight.grad[0, 0].item()""")
    seen = scene.run("--no-adapt", ranks=2)
    scene.successors()
    seen = seen + scene.restart() + scene.restart()
    assert [(facts["dynamo"], facts["gradient"]) for facts in seen] == [(False, 1.5)] * 2 + [(True, 1.5)] * 4
    assert len({facts["noise"] for facts in seen}) == len({facts["numpy"] for facts in seen}) == 6
    assert "standby" not in scene.finish().err
