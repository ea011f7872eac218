"""A made-up trainer and its made-up libraries, for the tests of --standby."""

import contextlib
import json
import os
import signal
import sys

from harness import name_of

# Each rank reports what it sees in one line, and then does what the test writes into its file `order`.
TRAINER = """\
import sys
early = sorted({{"heavy", "heavy.lazy", "heavy.unused", "picky", "mine"}} & set(sys.modules))
import json, os, time
facts = dict(early=early, pid=os.getpid(), rank=int(os.environ.get("RANK", 0)), argv=sys.argv)
{imports}
if __name__ == "__main__":
    print("facts " + json.dumps(facts))
    while not os.path.exists("go"):
        if os.path.exists(f"order-{{os.getpid()}}"):
            exec(open(f"order-{{os.getpid()}}").read())
        time.sleep(0.01)
"""


def leads_session(pid):
    with contextlib.suppress(OSError):
        return os.getsid(pid) == pid
    return False


class Scene:
    def __init__(self, box):
        self.box = box
        self.seen = 0
        self.libraries = box.path / "venv/site-packages"
        box.env["PYTHONPATH"] = str(self.libraries)
        box.env.pop("OMP_NUM_THREADS", None)
        self.library("heavy/__init__.py", "def optimise():\n    import heavy.lazy")
        self.library("heavy/lazy.py")
        self.library("heavy/unused.py")
        self.trainer()

    def write(self, name, text=""):
        path = self.box.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def library(self, name, text=""):
        return self.write(self.libraries / name, text)

    def trainer(self, imports="import heavy", name="train.py", first=""):
        return self.write(name, first + TRAINER.format(imports=imports))

    def run(self, *options, command=(sys.executable, "train.py"), ranks=1, **popen):
        self.ranks = ranks or 1
        self.seen = 0
        self.job = self.box.supervise("--standby", *(["-n", ranks] if ranks else []), *options, "--", *command, **popen)
        return self.attempt()

    def attempt(self, ranks=None):
        """The facts of the next attempt's ranks, in order."""
        self.ranks = ranks or self.ranks
        lines = [self.job.until_printed(r"^facts (.*)\n", self.seen + 1 + rank) for rank in range(self.ranks)]
        self.seen += self.ranks
        self.facts = sorted(map(json.loads, lines), key=lambda facts: facts["rank"])
        return self.facts

    def standbys(self, name="standby"):
        """A fork has its parent's name at first, but changes that before it leads a session."""
        return [pid for pid in self.box.processes() if leads_session(pid) and name_of(pid).startswith(name)]

    def ready(self):
        def all_ready():
            found = self.standbys("standby (ready)")
            return found if len(found) == self.ranks else None

        return self.job.until(all_ready)

    def successors(self):
        """Waits until each standby has one, and the supervisor has heard of it."""
        self.ready()
        self.job.until(lambda: len(self.standbys("standby (next)")) == self.ranks)
        self.box.watched_for(self.job, 0.01)
        return self.standbys("standby (next)")

    def kill(self):
        os.kill(self.facts[-1]["pid"], signal.SIGKILL)

    def order(self, code):
        self.write("draft", code).rename(self.box.path / f"order-{self.facts[-1]['pid']}")

    def restart(self):
        self.ready()
        self.kill()
        return self.attempt()

    def finish(self):
        self.box.go()
        return self.job.ends()
