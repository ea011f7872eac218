"""Following a run: its messages, `status`, --prometheus and --on-event."""

import contextlib
import json
import os
import pty
import re
import signal
import sys
from pathlib import Path

from harness import SUPERVISE, TOY, python, wait_for

STAMP = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"
NEEDS_A_SMALL_BATCH = """
import os, sys
words = " ".join(sys.argv).replace("=", " ").split()
if int(words[words.index("--batch-size") + 1]) > 2: bytearray(1 << 50)
"""


def on_terminal(box, *arguments, meanwhile=lambda screen: None, **env):
    """What supervise writes to a terminal."""
    master, slave = pty.openpty()
    job = box.start(SUPERVISE, *arguments, stdout=slave, stderr=slave, env={"TERM": "xterm", "NO_COLOR": ""} | env)
    os.close(slave)
    screen = ""
    with contextlib.suppress(OSError):
        while piece := os.read(master, 65536):
            screen += piece.decode()
            meanwhile(screen)
    os.close(master)
    job.ends()
    return screen


def lines_of(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def test_a_log_gets_plain_timestamped_lines_that_explain_reads(box):
    (box.path / "t.py").write_text(NEEDS_A_SMALL_BATCH)
    command = ["--", sys.executable, "t.py", "--batch-size", 4]
    rescued = box.supervise(*command).ends()
    ours = [line for line in rescued.err.splitlines() if "supervise: " in line]
    assert len(ours) >= 4
    assert all(re.match(STAMP + " supervise: ", line) for line in ours)
    assert "\x1b" not in rescued.err
    assert json.loads(box.tool("explain", "--json", rescued.files[1]).out)["cause"] is None
    failed = box.supervise("--fresh", "--no-adapt", *command).ends(1)
    assert json.loads(box.tool("explain", "--json", failed.files[1]).out)["cause"] == "host-memory"
    assert "survived" not in failed.err


def test_a_terminal_gets_colour_unless_it_is_declined(box):
    command = ["--run-dir", "run", "--fresh", "--", TOY, "steps=2"]
    assert "\x1b[1msupervise: finished at step 2\x1b[0m" in on_terminal(box, *command)
    assert "\x1b[1;32mfinished" in on_terminal(box, "status", "run")
    for env in {"NO_COLOR": "1"}, {"TERM": "dumb"}:
        screen = on_terminal(box, *command, **env) + on_terminal(box, "status", "run", **env)
        assert "\nsupervise: finished" in screen
        assert "\x1b" not in screen


def test_the_closing_summary_spells_the_flags_as_the_trainer_does(box):
    (box.path / "t.py").write_text(NEEDS_A_SMALL_BATCH)
    job = box.supervise("--", sys.executable, "t.py", "--batch-size=8", "--grad_accum", 1).ends()
    assert re.search(r"supervise: survived 2 failures \(host-memory\)\n  cost: about .* of .*%\), unless", job.err)
    flags = re.search(r"\n  next time: use (.*)\n\Z", job.err)[1]
    assert flags == "--batch-size=2 --grad_accum 4"
    assert "survived" not in box.supervise("--fresh", "--", sys.executable, "t.py", *flags.split()).ends().err


def test_the_closing_summary_counts_the_steps_done_again(box):
    job = box.supervise("--checkpoint-every", "1h", "--", TOY, "eval_every=50", "at=step:70:0:kill").ends()
    resumed = box.events("restored")[0]["step"]
    assert f"with {70 - resumed} steps done again\n" in job.err
    assert "next time: if the cause was memory, set the trainer's micro_batch to 4\n" in job.err


def test_status_shows_speed_time_left_memory_and_what_is_saved(box):
    job = box.supervise(
        "--memory-limit", "1G", "--checkpoint-every", 10, "--", TOY, "steps=1000000", "at=step:25:0:kill"
    )
    shown = "steps_per_second", "staged_step", "durable_step"
    job.until(lambda: box.live().get("attempt") == 2 and all(map(box.status().get, shown)))
    status = box.status()
    assert 0 < status["steps_per_second"] < 1000
    assert abs(status["seconds_left"] * status["steps_per_second"] + status["step"] - status["total_steps"]) < 1
    rows = {line[:10].strip(): line[10:] for line in box.tool("status", "run").out.splitlines()}
    assert re.fullmatch(r"running \(\w+\), attempt 2 for .*", rows["state"])
    assert re.fullmatch(r"\d+ of 1000000 \(\d+%\), epoch \d+, loss 1", rows["step"])
    assert re.fullmatch(r"[\d.]+ steps/s, about .* left", rows["speed"])
    assert "of 1.0 GiB" in rows["memory"]
    assert re.fullmatch(r"step \d+0 in memory, step \d+0 on disk", rows["saved"])
    assert rows["changed"] == "micro_batch=4"
    assert rows["failure"].startswith("killed: the trainer was killed")
    job.send(signal.SIGTERM)
    job.ends(75)
    assert box.status()["seconds_left"] is None


def test_watch_follows_a_run_to_its_end(box):
    job = box.supervise("--", TOY, "at=step:5:0:wait")
    job.until(lambda: box.live().get("step") == 5)
    logged = box.start(SUPERVISE, "status", "--watch", "run")
    as_json = box.start(SUPERVISE, "status", "--watch", "--json", "run")
    logged.until_printed(f"^{STAMP} running .*; step 5 of 100 ")
    as_json.until_printed('"running"')
    screen = on_terminal(box, "status", "--watch", "run", meanwhile=lambda screen: "running" in screen and box.go())
    before, last = screen.rsplit("\x1b[J", 1)
    assert before.endswith(f"\x1b[{before.split(chr(27) + '[J')[-1].count(chr(10))}A")
    assert "finished" in last
    assert "\nstate     finished\n" in logged.ends().out
    assert json.loads(as_json.ends().out.splitlines()[-1])["step"] == 100
    job.ends()


def test_verify_and_export_show_progress_on_a_terminal_only(box):
    box.supervise("--", TOY, "steps=2", "frozen=1000000").ends()
    assert re.match(r"(\rverifying \[[= ]+\] +\d+% of [^\r]+)+\r\x1b\[Kok: ", on_terminal(box, "verify", "run"))
    assert re.match(r"(\rexporting [^\r]+)+\r\x1b\[Ksupervise: wrote", on_terminal(box, "export", "run", "out.h5"))
    assert box.tool("verify", "run").err == ""


def test_the_prometheus_textfile_follows_the_run(box):
    box.run_dir = box.path / 'a "b\\'
    path = box.path / "metrics/run.prom"

    def metrics():
        text = path.read_text() if path.exists() else ""
        rows = [line for line in text.splitlines() if not line.startswith("#")]
        found = [re.fullmatch(r'(\w+)\{run_dir="((?:[^"\\]|\\.)*)",?(.*)\} (\S+)', row).groups() for row in rows]
        assert all(json.loads(f'"{run}"') == str(box.run_dir) for _, run, _, _ in found)
        assert re.findall(r"^# TYPE (\w+)", text, re.MULTILINE) == list(dict.fromkeys(name for name, *_ in found))
        return {f"{name[10:]} {labels}".strip(): float(value) for name, _, labels, value in found}

    trainer = [TOY, "at=step:15:1:kill", "at=step:30:0:wait:2"]
    job = box.supervise("-n", 2, "--prometheus", path, "--checkpoint-every", 10, "--", *trainer, umask=0o022)
    job.until(lambda: metrics().get("step") == 30 and metrics().get('rank_memory_bytes rank="1"'))
    expected = {'state state="running"': 1, "restarts_total": 1, 'failures_total cause="killed"': 1, "loss": 1}
    assert metrics().items() >= (expected | {'knob knob="micro_batch"': 4, 'failures_total cause="hang"': 0}).items()
    documented = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    assert [name for name in metrics() if f"`supervise_{name.split()[0]}`" not in documented] == []
    box.go()
    job.ends()
    assert metrics().items() >= {'state state="finished"': 1, 'state state="running"': 0, "durable_step": 100}.items()
    assert list(path.parent.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o644


def test_a_textfile_that_cannot_be_written_costs_one_warning(box):
    (box.path / "file").touch()
    job = box.supervise("--prometheus", "file/run.prom", "--", TOY).ends()
    assert job.err.count("warning: --prometheus: cannot write file/run.prom: Not a directory") == 1


def test_the_command_hears_of_failure_restart_and_finish(box):
    hook = f"cat >> heard; '{SUPERVISE}' status --json run >> seen; echo told"
    job = box.supervise("--on-event", hook, "--checkpoint-every", 10, "--", TOY, "at=step:25:0:kill").ends()
    failure, restart, finish = heard = lines_of(box.path / "heard")
    assert [event["event"] for event in heard] == ["failure", "restart", "finish"]
    assert (failure["failure"]["cause"], failure["attempt"], failure["run_dir"]) == ("killed", 1, str(box.run_dir))
    assert failure["message"].startswith("the trainer was killed")
    assert (restart["attempt"], restart["restarts"], restart["knobs"]) == (2, 1, {"micro_batch": 4})
    assert (finish["state"], finish["exit_code"], finish["step"]) == ("finished", 0, 100)
    assert all(status["failures"] for status in lines_of(box.path / "seen"))
    assert "told" in job.err
    assert "told" not in job.out


def test_the_command_is_told_no_secret_and_cannot_change_the_exit_code(box):
    trainer = python("import sys; raise ValueError('bad ' + sys.argv[2])")
    job = box.supervise("--on-event", "cat >> heard; exit 7", "--", *trainer, "--token", "first-secret").ends(1)
    assert "warning: --on-event: the command exited with code 7" in job.err
    assert "ValueError: bad [redacted]" in lines_of(box.path / "heard")[0]["message"]
    assert lines_of(box.path / "heard")[-1]["state"] == "failed"
    assert "-secret" not in (box.path / "heard").read_text()


def test_a_command_that_hangs_stalls_nothing_and_is_ended(box):
    hook = "cat >> heard; trap '' TERM; setsid sleep 1000 & sleep 1000"
    job = box.supervise("--on-event", hook, "--", TOY, "at=step:25:0:kill").ends()
    assert [event["event"] for event in lines_of(box.path / "heard")] == ["failure", "restart", "finish"]
    assert "the command was killed 10 s after the run's end" in job.err
    assert box.processes() == {}


def test_what_the_command_starts_is_no_part_of_the_pool_and_dies_with_the_supervisor(box):
    hook = "grep -q '\"restart\"' && (setsid sh -c 'echo $$ >> daemons; exec sleep 1000' &); true"
    job = box.supervise("--on-event", hook, "--no-adapt", "--", TOY, "at=step:5:0:wait:9")
    daemons = box.path / "daemons"
    for attempt in 1, 2:
        job.until_printed("fault wait", attempt)
        os.kill(int(job.until_printed(r"pid (\d+)", attempt)), signal.SIGKILL)
        job.until(lambda count=attempt: daemons.exists() and daemons.read_text().count("\n") == count)
    job.until(lambda: set(map(int, daemons.read_text().split())) <= box.processes().keys())
    job.send(signal.SIGKILL)
    wait_for(lambda: not box.processes())


SAVES_AND_DIES_ONCE = """
import os
first = not os.path.exists("out")
os.makedirs("out", exist_ok=True)
with open("out/checkpoint-%d.json" % (10 if first else 20), "w") as file: file.write("{}")
if first: os.kill(os.getpid(), 9)
"""
RESUME_KNOB = ["--knob", "resume=--resume,from=out/checkpoint-*"]


def test_no_figure_is_given_for_a_restart_that_cannot_be_timed(box):
    (box.path / "t.py").write_text(SAVES_AND_DIES_ONCE)
    job = box.supervise(*RESUME_KNOB, "--", sys.executable, "t.py").ends()
    assert re.search(r"cost: (at least [\d.]+ s .*, plus )?1 start-up of the trainer and the work since", job.err)
    box.tool("report", "run", "run.html")
    assert "Running includes 1 start-up" in (box.path / "run.html").read_text()


def test_an_attempt_that_is_not_resumed_from_is_lost_in_full(box):
    (box.path / "t.py").write_text(SAVES_AND_DIES_ONCE)
    job = box.supervise("--", sys.executable, "t.py", "--output_dir", "out").ends()
    assert "FROM THE START" in job.err
    assert re.search(r"cost: about .*, unless the trainer resumed by itself\n", job.err)
    box.tool("report", "run", "run.html")
    assert "<th>work lost</th>" in (box.path / "run.html").read_text()


def test_a_wrapped_trainers_step_is_that_of_its_checkpoint_or_none(box):
    (box.path / "t.py").write_text(SAVES_AND_DIES_ONCE)
    watchers = ["--on-event", "cat >> heard", "--prometheus", "run.prom"]
    box.supervise(*RESUME_KNOB, *watchers, "--", sys.executable, "t.py").ends()
    assert [event["step"] for event in lines_of(box.path / "heard")] == [None, None, 20]
    assert re.search(r"^supervise_step\{.*\} 20$", (box.path / "run.prom").read_text(), re.MULTILINE)
    box.supervise("--fresh", *watchers, "--", "true").ends()
    assert "supervise_step" not in (box.path / "run.prom").read_text()
    for verb in "ls", "verify":
        assert "only an attached or linked trainer" in box.tool(verb, "run").err
