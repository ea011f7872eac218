"""Runs the real programs, and waits on conditions rather than on time."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

BUILD = Path(os.environ["SUPERVISE_BUILD_DIR"])
SUPERVISE = str(BUILD / "bin/supervise")
TOY = str(BUILD / "tests/bin/toy_trainer")
PATIENCE = int(os.environ.get("SUPERVISE_TEST_PATIENCE", "240"))


def wait_for(condition, what="a condition"):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what() if callable(what) else what}"
        time.sleep(0.005)
    return result


def python(source):
    return [sys.executable, "-c", source]


def free_ports(count):
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def environment_of(pid):
    try:
        entries = Path(f"/proc/{pid}/environ").read_bytes().decode(errors="replace").split("\0")
    except OSError:
        return {}
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def name_of(pid):
    """The process's name, as `top` shows it."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text().rstrip("\n")
    return ""


def weights(text):
    """The hash that a trainer printed last."""
    return re.findall(r"^weights (\w+)$", text, re.MULTILINE)[-1]


class Job:
    """A running program, whose output goes to files."""

    def __init__(self, box, command, env=None, **popen):
        self.box = box
        stem = box.path / f".job-{len(box.jobs)}"
        self.files = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self.files[0].open("wb") as out, self.files[1].open("wb") as err:
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, "cwd": box.path} | popen
            self.process = subprocess.Popen([str(word) for word in command], env=box.env | (env or {}), **options)
        self.pid = self.process.pid

    @property
    def out(self):
        return self.files[0].read_text(errors="replace")

    @property
    def err(self):
        return self.files[1].read_text(errors="replace")

    @property
    def running(self):
        return self.process.poll() is None

    def __repr__(self):
        return f"{self.process.args} -> {self.process.returncode}\n{self.out[-3000:]}\n{self.err[-6000:]}"

    def until(self, condition):
        def check():
            running = self.running
            result = condition()
            assert result or running, f"it ended first: {self}"
            return result

        return wait_for(check, self.__repr__)

    def until_printed(self, pattern, count=1):
        """Waits for the count-th match in either stream, and returns it."""

        def matches():
            return [match for text in (self.out, self.err) for match in re.findall(pattern, text, re.MULTILINE)]

        return self.until(lambda: matches()[count - 1 : count])[0]

    def children(self, variable):
        """Pids by the value of an environment variable, among the supervisor's own children but for standbys."""
        found = {}
        for pid, env in self.box.processes().items():
            with contextlib.suppress(OSError):
                parent = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
                if parent == self.pid and variable in env and not name_of(pid).startswith("standby"):
                    # A standby that has not named itself yet is younger than its rank.
                    found.setdefault(env[variable], pid)
        return found

    def rank(self, number):
        return self.until(lambda: self.children("RANK").get(str(number)))

    def writer(self):
        return self.until(lambda: next(iter(self.children("SUPERVISE_WRITER").values()), None))

    def send(self, number):
        self.process.send_signal(number)

    def ends(self, code=0):
        wait_for(lambda: not self.running, self.__repr__)
        assert code is None or self.process.returncode == code, self
        return self


class Sandbox:
    def __init__(self, path):
        self.path = path
        self.run_dir = path / "run"
        self.jobs = []
        self.tag = uuid.uuid4().hex
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
        self.env["TEST_SANDBOX"] = self.tag

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # The orphan killer of a killed supervisor clears up after it.
        killed = any((job.process.poll() or 0) < 0 for job in self.jobs)
        if killed and not any(job.running for job in self.jobs):
            with contextlib.suppress(AssertionError):
                wait_for(lambda: not self.processes())
        left = self.processes()
        for pid in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for job in self.jobs:
            job.process.kill()
            job.process.wait()
        assert not left, f"processes were left behind: {list(left)}"

    def processes(self):
        """The environment of every live process that this sandbox started, by pid."""
        everyone = {int(name): environment_of(name) for name in os.listdir("/proc") if name.isdigit()}
        return {pid: env for pid, env in everyone.items() if env.get("TEST_SANDBOX") == self.tag}

    def start(self, *command, **popen):
        self.jobs.append(Job(self, command, **popen))
        return self.jobs[-1]

    def supervise(self, *arguments, **popen):
        """Starts `supervise` on this sandbox's run directory."""
        return self.start(SUPERVISE, "--run-dir", self.run_dir.name, *arguments, **popen)

    def tool(self, *arguments, code=0, **popen):
        return self.start(SUPERVISE, *arguments, **popen).ends(code)

    def undisturbed(self, *options):
        """The weights on which the toy trainer ends when nothing happens to it."""
        return weights(self.start(TOY, "pace=0", "run_dir=undisturbed", *options).ends().out)

    def query(self, verb, run_dir=None):
        command = [SUPERVISE, verb, "--json", run_dir or self.run_dir]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    def status(self, run_dir=None):
        return self.query("status", run_dir)

    def checkpoints(self, run_dir=None):
        return self.query("ls", run_dir)

    def causes(self):
        return [failure["cause"] for failure in self.status()["failures"]]

    def events(self, kind=None):
        journal = self.run_dir / "events.jsonl"
        lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
        return [event for event in map(json.loads, lines) if kind in (None, event["event"])]

    def saved_step(self):
        return max((event["snapshot"]["step"] for event in self.events("checkpoint")), default=0)

    def live(self):
        try:
            return json.loads((self.run_dir / "live.json").read_text())
        except (OSError, ValueError):
            return {}

    def watched_for(self, job, seconds):
        """Returns once the supervisor reports that it has watched its attempt for so much longer."""
        until = self.live().get("seconds", 0) + seconds
        job.until(lambda: self.live().get("seconds", 0) > until)

    def go(self):
        """Releases a trainer that waits for the file `go`."""
        (self.path / "go").touch()
