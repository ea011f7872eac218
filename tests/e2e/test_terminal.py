"""Output, terminals and the signals that stop a run."""

import contextlib
import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
from pathlib import Path

import pytest
from harness import TOY, python, wait_for, weights

WAIT_FOR_GO = "\nimport os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\n"
SHELL = ["sh", "-c", '"$@"; true', "sh"]
SAVES_ON_SIGNAL = """
import signal, sys, time
def save(*_):
    print('saving')
    open('saved', 'w').close()
    sys.exit(0)
signal.signal(signal.SIGTERM, save); signal.signal(signal.SIGINT, save)
print('ready'); time.sleep(1000)
"""
DEAF = """
import signal, time
for number in signal.SIGINT, signal.SIGTERM: signal.signal(number, lambda *_: print('ignored'))
print('ready'); time.sleep(1000)
"""


class Terminal:
    """A supervisor in the foreground of a terminal."""

    def __init__(self, box, *arguments):
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 30, 97, 0, 0))
        self.screen = ""

        def take_terminal():
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        streams = dict.fromkeys(["stdin", "stdout", "stderr"], slave)
        self.job = box.supervise(*arguments, **streams, start_new_session=True, preexec_fn=take_terminal)
        os.close(slave)

    def shows(self, text):
        def look():
            with contextlib.suppress(OSError):
                while select.select([self.master], [], [], 0)[0]:
                    self.screen += os.read(self.master, 65536).decode()
            return text in self.screen

        wait_for(look, lambda: f"{text!r} in {self.screen!r}")

    def type(self, keys):
        os.write(self.master, keys.encode())


def test_output_is_live_and_unchanged_and_kept_per_attempt_and_rank(box):
    script = "import os, sys; print('out', os.environ['RANK']); sys.stderr.write('\\r10%\\r20%')" + WAIT_FOR_GO
    job = box.supervise("-n", 2, "--no-adapt", "--", *python(script))
    job.until(lambda: job.files[1].read_bytes() == b"\r10%\r20%" * 2)
    job.until(lambda: sorted(job.out.splitlines()) == ["out 0", "out 1"])
    os.kill(job.rank(0), signal.SIGKILL)
    job.until_printed("^out", 4)
    box.go()
    job.ends()
    assert re.search(
        rb"20%\n\S+Z supervise: (a failure would cost.*\n.*\n\S+Z supervise: )?rank 0 was killed",
        job.files[1].read_bytes(),
    )
    for attempt, rank in [(1, 0), (1, 1), (2, 0), (2, 1)]:
        assert f"out {rank}" in (box.run_dir / f"attempts/{attempt}/rank-{rank}.log").read_text()


def test_a_reader_that_keeps_reading_gets_every_byte(box):
    job = box.supervise("--", "head", "-c", 30 << 20, "/dev/zero", stdout=subprocess.PIPE)
    with job.process.stdout as stream:
        assert sum(len(piece) for piece in iter(lambda: stream.read(1 << 16), b"")) == 30 << 20
    job.ends()


@pytest.mark.parametrize("reader", ["stuck", "gone"])
def test_an_unread_stream_does_not_stall_supervision(box, reader):
    script = "head -c 20000000 /dev/zero; [ -e seen ] || { touch seen; kill -9 $$; }"
    job = box.supervise("--", "sh", "-c", script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    with job.process.stdout as stream:
        if reader == "gone":
            stream.close()
        job.ends()
    assert box.status()["restarts"] == 1
    assert (box.run_dir / "attempts/2/rank-0.log").stat().st_size == 20000000


def test_a_flood_neither_hides_a_death_nor_fills_the_disk(box):
    script = "if [ $RANK = 0 ]; then exec yes; fi; while [ ! -e go ]; do sleep 0.01; done; kill -9 $$"
    job = box.supervise("-n", 2, "--max-restarts", 0, "--", "sh", "-c", script, stdout=subprocess.DEVNULL)
    job.until((box.run_dir / "attempts/1/rank-0.log.1").exists)
    box.go()
    job.ends(137)
    assert box.status()["failures"][0]["rank"] == 1
    assert sum(log.stat().st_size for log in box.run_dir.glob("attempts/1/*")) < 130 << 20


def test_ranks_see_the_terminal_and_its_size(box):
    terminal = Terminal(box, "-n", 2, "--", *python("import os; print(os.isatty(2), os.get_terminal_size(1).columns)"))
    terminal.shows("True 97\r\nTrue 97\r\n")
    terminal.job.ends()


@pytest.mark.parametrize("ranks", [[], ["-n", 2]])
def test_breakpoint_works_and_is_no_hang(box, ranks):
    script = "import os\nanswer = 21\nif os.environ.get('RANK', '0') == '0': breakpoint(); print('went on')"
    terminal = Terminal(box, *ranks, "--hang-timeout", "3s", "--", *python(script))
    terminal.shows("(Pdb) ")
    box.watched_for(terminal.job, 4.5)
    terminal.type("p answer * 2\n")
    terminal.shows("42")
    terminal.type("c\n")
    terminal.shows("went on")
    terminal.job.ends()
    assert box.causes() == []


def test_ctrl_c_saves_and_never_restarts(box):
    terminal = Terminal(box, "-n", 2, "--", TOY, "steps=1000000")
    terminal.shows("step 20")
    terminal.type("\x03")
    terminal.shows("run the same command again")
    terminal.job.ends(130)
    status = box.status()
    assert (status["state"], status["restarts"]) == ("stopped", 0)
    assert re.findall(r"leaves at (\d+)", terminal.screen) == [str(status["step"])] * 2


def test_a_second_ctrl_c_kills(box):
    terminal = Terminal(box, "--stop-timeout", "1h", "--", *python(DEAF))
    terminal.shows("ready")
    terminal.type("\x03")
    terminal.shows("ignored")
    box.watched_for(terminal.job, 0.2)  # Two signals at once count as one.
    terminal.type("\x03")
    terminal.job.ends(130)


def test_suspending_the_supervisor_suspends_the_ranks(box):
    def stopped(pid):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"

    job = box.supervise("-n", 1, "--", *python("print('ready')" + WAIT_FOR_GO))
    job.until_printed("ready")
    rank = job.rank(0)
    job.send(signal.SIGTSTP)
    job.until(lambda: stopped(job.pid) and stopped(rank))
    box.go()
    job.send(signal.SIGCONT)
    job.ends()


@pytest.mark.parametrize("target", ["supervisor", "rank", "everyone"])
def test_sigterm_saves_the_step_that_all_ranks_stop_on(box, target):
    job = box.supervise("-n", 3, "--", TOY, "steps=1000000")
    job.until_printed("step 20")
    for pid in {"supervisor": [job.pid], "rank": [job.rank(2)], "everyone": box.processes()}[target]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    job.ends(75)
    step = box.checkpoints()[-1]["step"]
    assert re.findall(r"leaves at (\d+)", job.out) == [str(step)] * 3
    steps = f"steps={step + 10}"
    resumed = box.supervise("-n", 3, "--", TOY, steps).ends()
    assert f"begins at {step} " in resumed.out
    assert weights(resumed.out) == box.undisturbed(steps)
    assert box.causes() == []


def test_a_stop_does_not_wait_for_a_long_evaluation(box):
    job = box.supervise("--stop-timeout", "1h", "--", TOY, "eval_every=30", "at=eval:30:0:hang")
    job.until_printed("fault hang")
    job.send(signal.SIGTERM)
    job.ends(75)
    assert box.checkpoints()[-1]["step"] == 30


@pytest.mark.parametrize("wrapper", [[], SHELL, SHELL + SHELL, ["sh", "-c", '"$@" | cat', "sh"]])
def test_a_wrapped_trainer_gets_to_save_and_its_exit_0_becomes_75(box, wrapper):
    job = box.supervise("--", *wrapper, *python(SAVES_ON_SIGNAL))
    job.until_printed("ready")
    job.send(signal.SIGTERM)
    job.ends(75)
    assert (box.path / "saved").exists()


def test_a_trainer_that_ignores_the_stop_is_killed_after_the_timeout(box):
    job = box.supervise("--stop-timeout", "300ms", "--", *python(DEAF))
    job.until_printed("ready")
    job.send(signal.SIGTERM)
    assert "--stop-timeout" in job.ends(75).err
