"""What a standby must not do, and when a restart is cold instead."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import SUPERVISE, TOY, wait_for

COUNTS = "import os\nopen('runs', 'a').write(f'{__name__} {os.getpid()}\\n')\n"
UNSHARE = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--mount"]
CUDA = """
static int active;
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDevicePrimaryCtxRetain(void) { active = 1; return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* state) { *state = active; return 0; }
int cuCtxGetCurrent(void** context) { *context = 0; return 0; }
"""


def runs(box):
    return (box.path / "runs").read_text().splitlines()


@pytest.mark.parametrize("form", ["module", "command"])
def test_the_users_own_code_never_runs_in_a_standby(box, scene, form):
    scene.write("mine.py", COUNTS)
    scene.write("checkout/editable.py", COUNTS + "import heavy")
    scene.write("checkout/linked.py", COUNTS)
    (scene.libraries / "linked.py").symlink_to(box.path / "checkout/linked.py")
    scene.library("picky.py", "import mine")
    scene.library("installed.py", COUNTS)
    scene.library("project-1.dist-info/RECORD", "installed.py,,\n")
    scene.library("project-1.dist-info/direct_url.json", json.dumps({"dir_info": {}, "url": box.path.as_uri()}))
    scene.trainer("import editable, linked, installed, picky", scene.libraries / "tool/run.py", first=COUNTS)
    stub = "import sys\nfrom tool import main\nsys.exit(main())"
    scene.library(
        "tool/__init__.py", COUNTS + "import runpy\nmain = lambda: runpy.run_module('tool.run', {}, '__main__') and 0"
    )
    scene.write("tool-run", f"#!{sys.executable}\n{stub}").chmod(0o755)
    box.env["PYTHONPATH"] += f":{box.path}/checkout"
    (first,) = scene.run(command=[sys.executable, "-m", "tool.run"] if form == "module" else ["./tool-run"])
    scene.ready()
    names = ["tool", "__main__", "editable", "linked", "installed", "mine"]
    assert runs(box) == [f"{name} {first['pid']}" for name in names]
    (second,) = scene.restart()
    assert second["early"] == ["heavy"]
    assert runs(box)[len(names) :] == [f"{name} {second['pid']}" for name in names]
    assert scene.finish().err.count("--standby leaves out picky: it imports your own module mine") == 1


def test_libraries_that_cannot_be_imported_early_are_left_out_and_the_rest_stays_warm(box, scene):
    scene.write("cuda.c", CUDA)
    compiler = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run([*compiler, "cuda.c", "-o", "libcuda.so.1"], cwd=box.path, check=True)
    cases = {
        "picky": ("import os\nseen = os.getenv('MASTER_PORT')\nimport heavy", "reads MASTER_PORT"),
        "copier": ("import os\nseen = dict(os.environ)", "keeps a copy of the environment"),
        "parser": ("import sys\nseen = sys.argv[1:]", "reads the command line"),
        "eager": ("import ctypes\nctypes.CDLL('./libcuda.so.1').cuDevicePrimaryCtxRetain()", "takes a GPU"),
        "broken": ("raise ImportError", "raises ImportError"),
    }
    for name, (source, _) in cases.items():
        scene.library(f"a_{name}.py", source)
    scene.library(
        "asks.py", "import ctypes, os\nctypes.CDLL('./libcuda.so.1')\nown = [v for v in os.environ.items() if 0]"
    )
    scene.trainer("""
import importlib.util, asks, a_picky, a_copier, a_parser, a_eager
importlib.util.find_spec("heavy.unused")
try:
    import a_broken
except ImportError:
    facts["ports"] = [a_picky.seen, a_copier.seen["MASTER_PORT"], os.environ["MASTER_PORT"]]""")
    scene.run()
    (second,) = scene.restart()
    assert second["early"] == ["heavy"]
    assert len(set(second["ports"])) == 1
    said = re.findall("--standby leaves out (.*)", scene.finish().err)
    assert said == [f"a_{name}: its import {why}" for name, (_, why) in cases.items()]


def test_a_restart_is_cold_when_an_import_has_read_what_changed(box, scene):
    scene.library("heavy/__init__.py", "import os\nworld = os.environ['WORLD_SIZE']")
    scene.trainer("import heavy\nfacts['world'] = heavy.world")
    scene.run(ranks=2)
    scene.ready()
    scene.order("raise MemoryError")
    (cold,) = scene.attempt(ranks=1)
    (warm,) = scene.restart()
    assert [(facts["early"], facts["world"]) for facts in (cold, warm)] == [([], "1"), (["heavy"], "1")]
    assert scene.finish().err.count("cannot use the standby: WORLD_SIZE has changed, and heavy reads it on import") == 1


def test_a_restart_is_cold_after_a_library_was_upgraded(scene):
    scene.trainer("import heavy\nfacts['version'] = getattr(heavy, 'version', 1)")
    scene.run()
    scene.ready()
    scene.library("heavy/__init__.py", "version = 2")
    assert scene.restart()[0]["version"] == 2
    assert "heavy/__init__.py has changed" in scene.finish().err


def test_a_standby_that_is_still_importing_is_used_as_far_as_it_got(box, scene):
    scene.library(
        "heavy/__init__.py",
        "import os, time\nopen(f'in-{os.getpid()}', 'w')\n"
        "while os.path.exists('slow') and open('/proc/self/comm').read() == 'standby\\n': time.sleep(0.01)",
    )
    scene.library("picky.py")
    scene.trainer("import heavy\nimport picky")
    scene.write("slow")
    scene.run()
    (standby,) = scene.job.until(scene.standbys)
    scene.job.until((box.path / f"in-{standby}").exists)
    scene.kill()
    scene.job.until(lambda: box.live().get("attempt") == 2)
    (box.path / "slow").unlink()
    (second,) = scene.attempt()
    assert (second["pid"], second["early"]) == (standby, ["heavy"])
    scene.finish()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_losing_a_standby_is_no_failure(box, scene, number):
    scene.run()
    (standby,) = scene.ready()
    assert Path(f"/proc/{standby}/oom_score_adj").read_text() == "1000\n"
    os.kill(standby, number)
    stat = Path(f"/proc/{standby}/stat")
    wait_for(lambda: ") T " in stat.read_text() if number == signal.SIGSTOP else not stat.exists())
    scene.kill()
    assert scene.attempt()[0]["early"] == []
    assert "cannot use the standby: the standby was killed" in scene.finish().err
    assert box.causes() == ["killed"]


def test_the_standby_neither_counts_against_the_memory_limit_nor_is_given_up_for_it(box, scene):
    scene.library("heavy/__init__.py", "weights = b'x' * (60 << 20)")
    scene.run("--memory-limit", "320M")
    scene.ready()
    box.watched_for(scene.job, 0.5)
    assert box.live()["memory"] < 100 << 20
    scene.order("if 'more' not in globals(): more = b'y' * (190 << 20)")
    scene.job.until(lambda: box.live().get("memory", 0) > 250 << 20)
    box.watched_for(scene.job, 0.5)
    assert scene.standbys()
    assert "giving up the standby" not in scene.finish().err
    assert box.causes() == []


@pytest.mark.skipif(subprocess.run([*UNSHARE, "true"], capture_output=True).returncode, reason="it needs namespaces")
def test_the_standby_goes_when_the_machine_runs_short_and_is_back_with_the_next_attempt(box, scene):
    meminfo = scene.write("meminfo")

    def leave(mib):
        with meminfo.open("r+") as file:
            file.write(f"MemTotal: 4000000 kB\nMemAvailable: {mib << 10:8} kB\n")

    leave(3000)
    pretend = [*UNSHARE, "sh", "-ec", 'mount --bind meminfo /proc/meminfo; exec "$@"', "sh"]
    scene.job = box.start(*pretend, SUPERVISE, "--run-dir", "run", "--standby", "--", sys.executable, "train.py")
    scene.attempt(ranks=1)
    scene.ready()
    leave(300)
    scene.job.until_printed("giving up the standby, since memory is short")
    scene.job.until(lambda: not scene.standbys())
    leave(3000)
    scene.kill()
    assert scene.attempt()[0]["early"] == []
    assert scene.restart()[0]["early"] == ["heavy"]
    assert "cannot use the standby: memory was too short" in scene.finish().err


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("spawns", [True, False])
def test_nothing_that_a_standby_started_outlives_the_supervisor(box, scene, number, spawns):
    source = "import subprocess\nsubprocess.Popen(['sleep', '1000'], start_new_session=True)"
    scene.library("heavy/__init__.py", source * spawns)
    scene.run()
    scene.ready() if spawns else scene.successors()
    scene.job.send(number)
    scene.job.ends(None)
    wait_for(lambda: not box.processes(), box.processes)


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ([TOY, "--steps", "2"], "the command starts toy_trainer, not Python itself"),
        (["sh", "-c", f"'{sys.executable}' train.py"], "the command starts sh, not Python itself"),
        (
            [sys.executable, "-uI", "-c", "import os; assert 'SUPERVISE_STANDBY' not in os.environ"],
            "python -I loads no",
        ),
        (["./torchrun"], "torchrun starts the ranks; use -n instead"),
    ],
)
def test_other_commands_run_as_usual_and_are_told_why(box, scene, command, why):
    scene.write("torchrun", f"#!{sys.executable}\n").chmod(0o755)
    box.go()
    assert box.supervise("--standby", "--", *command).ends().err.count(f"--standby does nothing here: {why}") == 1


def test_a_slow_cold_restart_suggests_the_standby_once(box, scene):
    scene.write(
        "train.py", "import os, time\nopen(f'pid-{os.getpid()}', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)"
    )
    job = box.supervise("-n", 1, "--no-adapt", "--", sys.executable, "train.py")
    for attempt in (1, 2, 3):
        job.until(lambda now=attempt: box.live().get("attempt") == now and box.live()["seconds"] > 1.6)
        if attempt > 1:
            job.until_printed("add --standby")
        assert job.err.count("add --standby") == min(attempt - 1, 1)
        os.kill(job.rank(0), signal.SIGKILL)
    box.go()
    assert job.ends().err.count("add --standby") == 1
