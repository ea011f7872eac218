"""torchrun's log flags: what reaches the console and --log-dir, and what the run directory keeps regardless."""

import os
import re
import signal
import sys

import pytest
from harness import SUPERVISE, python

SAYS = ["--no-python", "sh", "-c", 'echo "out $RANK $ROLE_NAME $ROLE_RANK"; echo "err $RANK" >&2']


def lines(text):
    return sorted(line for line in text.splitlines() if re.search(r"(out|err) \d", line))


def files(folder):
    """What each node's own folder under --log-dir holds."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.glob("*/**/*")}
    return {re.sub(r"^job_\w{8}/", "", name): path.is_file() and path.read_text() for name, path in paths.items()}


def test_console_and_files_are_as_under_torchrun(box):
    pytest.importorskip("torch")
    flags = ["--nproc-per-node=4", "--rdzv-backend=c10d", "--rdzv-endpoint=localhost:0", "--local-addr=127.0.0.1"]
    flags += ["--rdzv-id=job", "--role=trainer", "--tee=0:3,1:1,3:2", "-r", "0:1,2:2", "--local-ranks-filter=0,1,2"]
    theirs = box.start(sys.executable, "-m", "torch.distributed.run", *flags, "--log-dir=theirs", *SAYS).ends()
    ours = box.supervise(*flags, "--log-dir=ours", *SAYS).ends()
    assert (
        lines(ours.out)
        == lines(theirs.out)
        == ["[trainer0]:out 0 trainer 0", "[trainer1]:out 1 trainer 1", "out 2 trainer 2"]
    )
    assert lines(ours.err) == lines(theirs.err) == ["[trainer0]:err 0", "err 1"]
    assert files(box.path / "ours") == files(box.path / "theirs")
    assert files(box.path / "ours")["attempt_0/3/stderr.log"] == "err 3\n"


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ("-t 3", ["[default0]:err 0", "[default0]:out 0 default 0", "[default1]:err 1", "[default1]:out 1 default 1"]),
        ("-r 3", []),
        ("-r 1", ["err 0", "err 1"]),
        ("--local_ranks_filter 1", ["err 1", "out 1 default 1"]),
        ("-r 3 -t 1:2 --log-line-prefix-template ${rank}/$local_rank$$${other}$ranks:", ["1/1$${other}$ranks:err 1"]),
        ("-r 2 --log-dir /dev/null", ["err 0", "err 1", "out 0 default 0", "out 1 default 1"]),
    ],
)
def test_the_flags_tell_the_streams_apart_even_on_one_console_and_the_run_directory_keeps_all(box, flags, shown):
    job = box.start("sh", "-c", 'exec "$0" --run-dir run -n 2 "$@" 2>&1', SUPERVISE, *flags.split(), *SAYS).ends()
    assert lines(job.out) == shown
    assert lines((box.run_dir / "attempts/1/rank-1.log").read_text()) == ["err 1", "out 1 default 1"]


def test_a_rank_that_is_not_shown_is_still_diagnosed_and_each_attempt_has_its_folder(box):
    source = """
import os
if os.environ["RANK"] == "1" and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    open(os.environ["TORCHELASTIC_ERROR_FILE"], "w").write("{}")
    raise ConnectionResetError(104, "Connection reset by peer")
print("attempt", os.environ["TORCHELASTIC_RESTART_COUNT"])
"""
    flags = ["-n", 2, "--rdzv-id=job", "--log-dir=logs", "-t", 3, "--local-ranks-filter=0"]
    job = box.supervise(*flags, "--", *python(source)).ends()
    [failure] = box.status()["failures"]
    assert failure["rank"] == 1
    assert "Connection reset" in str(failure)
    assert "Traceback" not in job.err
    kept = files(box.path / "logs")
    assert "Traceback" in kept["attempt_0/1/stderr.log"]
    assert (kept["attempt_0/1/error.json"], kept["attempt_1/1/stdout.log"]) == ("{}", "attempt 1\n")


def test_a_line_that_comes_in_pieces_has_one_prefix_and_a_progress_bar_keeps_it(box):
    script = r"printf one; until [ -e go ]; do sleep 0.01; done; printf ' line\r\n\r1%%\r2%%\n'"
    job = box.supervise("-t", 1, "--no-python", "sh", "-c", script)
    job.until_printed("one")
    box.go()
    assert job.ends().files[0].read_bytes() == b"[default0]:one line\r\n\r[default0]:1%\r[default0]:2%\n"


def test_a_log_dir_that_hangs_does_not_keep_the_supervisor_from_stopping_the_run(box):
    script = """
if [ $TORCHELASTIC_RESTART_COUNT = 0 ]; then
  next=$(echo logs/*)/attempt_1/0; mkdir -p $next; mkfifo $next/stdout.log; kill -9 $$
fi
trap 'touch stopped; exit' TERM; touch started; while :; do sleep 0.01; done"""
    job = box.supervise("--log-dir=logs", "-r", 1, "--no-python", "sh", "-c", script)
    # Opening a named pipe blocks until it has a reader, as opening a file does on a disk that hangs.
    job.until((box.path / "started").exists)
    job.send(signal.SIGTERM)
    job.until((box.path / "stopped").exists)
    [pipe] = box.path.glob("logs/*/attempt_1/0/stdout.log")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)):
        job.ends(75)


def test_a_log_dir_that_breaks_during_the_run_costs_only_its_copies(box):
    script = '[ $TORCHELASTIC_RESTART_COUNT = 1 ] || { rm -r logs; touch logs; kill -9 $$; }; echo "out 0"'
    job = box.supervise("--log-dir=logs", "-t", 1, "--no-python", "sh", "-c", script).ends()
    assert job.out == "[default0]:out 0\n"
    assert "cannot write to --log-dir logs" in job.err


def test_variables_and_the_config_file_set_them_too(box):
    (box.path / "c.toml").write_text('role = "actor"\n[logs]\ntee = 1\nredirects = "0:2"\n')
    env = {"PET_LOCAL_RANKS_FILTER": "0", "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE": "<${role_name}> "}
    job = box.supervise("--config", "c.toml", "-n", 2, *SAYS, env=env).ends()
    assert lines(job.out + job.err) == ["<actor> out 0 actor 0"]
