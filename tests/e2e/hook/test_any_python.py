"""What the hook does to a Python that has nothing installed, and to programs that are no trainers."""

import os
import sys

import pytest
from harness import python

BARE = "/usr/bin/python3" if os.path.exists("/usr/bin/python3") else sys.executable
COUNTER = """
import os, signal, sys
import supervise
worker, state = supervise.Worker(), {"sum": 0}
worker.track("state", state, supervise.Layout.DATA_PARALLEL)
for done in range(worker.restore(), 10):
    state["sum"] += done
    worker.step()
    worker.evaluate(lambda: None)
    if done == 5 and not os.path.exists("killed"):
        open("killed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
print("sum", state["sum"])
sys.exit(worker.finish())
"""


@pytest.fixture
def box(box):
    del box.env["PYTHONPATH"]
    return box


def test_the_command_brings_the_package_along(box):
    job = box.supervise("--", BARE, "-c", COUNTER).ends()
    assert "sum 45" in job.out
    assert box.events("restored")[0]["step"] == 6


def test_a_program_that_is_no_trainer_sees_nothing_but_a_variable(box):
    look = "import argparse, sys; argparse.ArgumentParser().parse_args(); print(sys.path, 'supervise' in sys.modules)"
    assert box.supervise("--", *python(look)).ends().out == box.start(*python(look)).ends().out
    assert box.status()["mode"] == "wrapped"


def test_the_users_own_sitecustomize_and_module_of_our_name_come_through(box):
    (box.path / "site").mkdir()
    (box.path / "site/sitecustomize.py").write_text("print('customised')")
    (box.path / "site/supervise.py").write_text("print('theirs')")
    job = box.supervise("--", *python("import supervise"), env={"PYTHONPATH": "site"}).ends()
    assert job.out.split() == ["customised", "theirs"]


def test_no_observe_puts_nothing_in(box):
    job = box.supervise("--no-observe", "--", *python("import os; print(os.environ.get('PYTHONPATH'))")).ends()
    assert job.out == "None\n"
