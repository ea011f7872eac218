"""Machines that share nothing but a mirror. Each is a sandbox with a working directory of its own."""

import contextlib
import json
import signal

import pytest
from harness import Sandbox, name_of


class Machine(Sandbox):
    def mirror_status(self):
        with contextlib.suppress(OSError):
            return json.loads((self.run_dir / "supervise-mirror.json").read_text())
        return {}

    def until_mirrored(self, job, step=1):
        job.until(lambda: (self.mirror_status().get("step") or 0) >= step)

    def pids_of(self, name):
        return [pid for pid in self.processes() if name_of(pid) == name]

    def mirror_process(self, job):
        return job.until(lambda: self.pids_of("supervise-mirro"))[0]  # The kernel keeps 15 characters of a name.

    def vanish(self, job):
        job.send(signal.SIGKILL)
        job.ends(-signal.SIGKILL)

    def stop(self, job, number=signal.SIGTERM):
        """Asks for a stop, and lets a trainer that waits for the file `go` answer it."""
        before = len(self.events("stopping"))
        job.send(number)
        job.until(lambda: len(self.events("stopping")) > before)
        self.go()
        return job

    def resumed_from(self):
        return self.events("restored")[-1]["step"]


@pytest.fixture
def machine(tmp_path):
    """Gives a new machine with an empty disk at each call. With `go`, its trainer does not wait."""
    with contextlib.ExitStack() as stack:

        def make(*, go=False):
            path = tmp_path / f"machine-{len(list(tmp_path.glob('machine-*')))}"
            path.mkdir()
            made = stack.enter_context(Machine(path))
            if go:
                made.go()
            return made

        yield make
