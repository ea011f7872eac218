"""A standby forks the next one, unless that could change what a rank sees."""

import os
import signal

import pytest

COUNTS = "import os\nwith open('imports', 'a') as file: file.write('.')\n"


def imports(box):
    return len((box.path / "imports").read_text())


def test_libraries_are_imported_once_for_all_restarts(box, scene):
    scene.library("heavy/__init__.py", COUNTS + "import socket\nsocket.setdefaulttimeout(1e-9)")
    scene.trainer("import heavy\nfacts['open'] = len(os.listdir('/proc/self/fd'))")
    seen = scene.run("--no-adapt", "--max-restarts", 9)
    for _ in range(3):
        scene.successors()
        seen = seen + scene.restart()
    assert [facts["early"] for facts in seen] == [[], ["heavy"], ["heavy"], ["heavy"]]
    assert len({facts["open"] for facts in seen}) == 1
    assert imports(box) == 2
    scene.finish()
    assert box.causes() == ["killed"] * 3


def test_a_successor_catches_up_with_later_imports(scene):
    scene.run()
    (old,) = scene.successors()
    scene.order("heavy.optimise()")
    scene.job.until(lambda: scene.standbys("standby (next)") not in ([old], []))
    scene.restart()
    assert scene.restart()[0]["early"] == ["heavy", "heavy.lazy"]
    scene.finish()


@pytest.mark.parametrize(
    ("source", "check"),
    [
        ("import threading; t = threading.Timer(999, id); t.daemon = True; t.start()", "heavy.t.is_alive()"),
        ("import subprocess; child = subprocess.Popen(['sleep', '999'])", "heavy.child.poll() is None"),
        ("file = open('imports')", "heavy.file.read()"),
        ("import mmap; page = mmap.mmap(-1, 1)", "heavy.page[0] == 0 and heavy.page.write(b'x')"),
        (
            "import tempfile; folder = tempfile.mkdtemp(dir='.')",
            "os.path.isdir(heavy.folder) and not os.rmdir(heavy.folder)",
        ),
        ("import random; random.seed(1)", "heavy.random.randrange(10**9) == 144272509"),
    ],
)
def test_no_successor_is_made_of_imports_that_a_fork_would_spoil(box, scene, source, check):
    scene.library("heavy/__init__.py", COUNTS + source)
    scene.trainer(f"import heavy\nfacts['whole'] = bool({check})")
    scene.run()
    scene.ready()
    box.watched_for(scene.job, 0.5)
    seen = scene.restart() + scene.restart()
    assert [(facts["early"], facts["whole"]) for facts in seen] == [(["heavy"], True)] * 2
    assert imports(box) >= 3
    scene.finish()


def test_an_upgrade_outdates_the_successor_too(scene):
    scene.trainer("import heavy\nfacts['version'] = getattr(heavy, 'version', 1)")
    scene.run()
    (successor,) = scene.successors()
    scene.library("heavy/__init__.py", "version = 2")
    scene.restart()
    scene.job.until(lambda: successor not in scene.standbys())
    (third,) = scene.restart()
    assert (third["early"], third["version"]) == (["heavy"], 2)
    scene.finish()


def test_losing_a_successor_is_no_failure(box, scene):
    scene.run()
    os.kill(*scene.successors(), signal.SIGKILL)
    scene.job.until(lambda: not scene.standbys())
    scene.finish()
    assert box.causes() == []
