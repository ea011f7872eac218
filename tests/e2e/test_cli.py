"""Flags, mistakes and the rules of the run directory."""

import os
import re
import signal
import stat
from pathlib import Path

import pytest
from harness import SUPERVISE, TOY, python, wait_for, weights


def assert_one_line_and_a_hint(job, *words):
    problem, hint = job.err.splitlines()
    assert hint.startswith("  hint: ")
    assert all(word in job.err for word in words), job
    assert re.match(r"(\S+Z )?supervise: ", problem)
    assert job.out == ""


def test_help_and_version(box):
    assert re.fullmatch(r"supervise \d+\.\d+\.\d+\n", box.tool("--version").out)
    assert "--max-restarts N" in box.tool("--help").out
    assert "--step N" in box.tool("export", "--help").out


def test_the_help_and_the_manual_put_each_option_in_the_same_group(box):
    page = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    sections = dict(re.findall(r"^### ([^\n]+)\n(.*?)(?=^#)", page, re.MULTILINE | re.DOTALL))
    groups = re.findall(r"^(\w[^\n(]*?)(?: \(.*\))?:\n((?:  -.*\n)+)", box.tool("--help").out, re.MULTILINE)
    assert len(groups) > 1
    for heading, rows in groups:
        for flag in re.findall(r"^  (?:-\w,)?(-[\w-]+)", rows, re.MULTILINE):
            assert f"`{flag}" in sections[heading]


def test_every_command_and_flag_in_the_help_is_documented(box):
    documented = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    helps = [box.tool("--help").out]
    commands = re.findall(r"^  supervise (\w+)", helps[0], re.MULTILINE)
    assert set(commands) == set(re.findall(r"^supervise (\w+)", documented, re.MULTILINE))
    helps += [box.tool(command, "--help").out for command in commands]
    flag = re.compile(r"(?<![\w-])--[a-z][\w-]*")
    assert set(flag.findall("".join(helps))) - set(flag.findall(documented)) == set()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--max-restart", "2", "--", "true"], "did you mean '--max-restarts'"),
        (["-n", "0", "--", "true"], "-n must be"),
        (["-n", "two", "--", "true"], "'two'"),
        (["-n", "100000", "--", "true"], "1024"),
        (["--max-restarts", "-1", "--", "true"], "--max-restarts"),
        (["--memory-limit", "lots", "--", "true"], "--memory-limit"),
        (["--memory-limit", "512", "--", "true"], "unit"),
        (["--checkpoint-every", "0", "--", "true"], "--checkpoint-every"),
        (["--run-dir", "", "--", "true"], "empty"),
        (["--preset", "hff", "--", "true"], "hf"),
        (["--config", "missing.toml", "--", "true"], "missing.toml"),
        (["-n", "2", "--"], "no command"),
        ([], "no command"),
        (["status", "nowhere"], "nowhere"),
        (["ls", "."], "not a run directory"),
        (["verify"], "--run-dir"),
        (["export"], "DIR"),
        (["status", "--jsn", "."], "--json"),
    ],
)
def test_a_mistake_gets_one_line_and_a_hint_and_creates_nothing(box, arguments, said):
    assert_one_line_and_a_hint(box.tool(*arguments, code=125), said)
    assert [path for path in box.path.iterdir() if not path.name.startswith(".job")] == []


def test_the_dashes_may_be_left_out(box):
    assert box.tool("-n", "1", "echo", "-n", "a", "--", "b").out == "a -- b"


def test_flags_override_the_config_file(box):
    (box.path / "c.toml").write_text('ranks = 3\nrun_dir = "from-file"\n')
    assert box.tool("-n", 2, "--config", "c.toml", "--", "echo", "x").out == "x\nx\n"
    assert box.status(box.path / "from-file")["state"] == "finished"


def test_a_program_that_cannot_run_exits_as_in_a_shell(box):
    assert_one_line_and_a_hint(box.supervise("--", "no-such-trainer").ends(127), "no-such-trainer", "not found")
    script = box.path / "train.sh"
    script.write_text("#!/bin/sh\r\n")
    assert_one_line_and_a_hint(box.supervise("--", script).ends(126), "chmod")
    assert not box.run_dir.exists()
    script.chmod(0o755)
    assert_one_line_and_a_hint(box.supervise("--", script).ends(127), "#!")


def test_an_unwritable_run_directory_is_refused(box):
    (box.path / "file").touch()
    for folder in ("file", "file/run", "/proc/run"):
        assert_one_line_and_a_hint(box.tool("--run-dir", folder, "--", "true", code=125), folder, "--run-dir")


def test_one_of_several_racing_supervisors_owns_the_run(box):
    jobs = [box.supervise("--", TOY, "at=step:5:0:wait") for _ in range(4)]
    wait_for(lambda: sum(job.running for job in jobs) == 1)
    [owner] = [job for job in jobs if job.running]
    for job in jobs:
        if job is not owner:
            assert_one_line_and_a_hint(job.ends(125), "locked", str(owner.pid))
    owner.until_printed("fault wait")
    assert box.status()["state"] == "running"
    box.go()
    owner.ends()
    assert len(box.events("started")) == 1


@pytest.mark.parametrize("ended_by", [signal.SIGTERM, signal.SIGKILL])
def test_a_reset_run_resumes_from_its_checkpoint_with_the_trainers_own_settings(box, ended_by):
    command = ["--checkpoint-every", "2", "--", TOY, "at=step:5:0:kill", "at=step:9:0:hang:2"]
    job = box.supervise("--stop-timeout", "0s", *command)
    job.until_printed("fault hang")
    job.until(box.saved_step)
    job.send(ended_by)
    wait_for(lambda: not box.processes())
    before, checkpoints = box.status(), box.checkpoints()
    assert before["knobs"] == {"micro_batch": 4}

    assert "dropped micro_batch=4" in box.tool("reset", "run").err
    assert "nothing to undo" in box.tool("reset", "run").err
    assert box.status() == before | {"knobs": {}}
    assert box.checkpoints() == checkpoints
    resumed = box.supervise(*command).ends()
    assert "remedies have changed" not in resumed.err
    assert f"begins at {checkpoints[-1]['step']} with micro-batch 8" in resumed.out
    assert weights(resumed.out) == box.undisturbed()


def test_a_dry_run_tells_which_adapted_knobs_a_resume_would_keep(box):
    trainer = [TOY, "at=step:5:0:kill", "at=step:9:0:hang:2"]
    job = box.supervise("--stop-timeout", "0s", "--", *trainer)
    job.until_printed("fault hang")
    job.send(signal.SIGTERM)
    job.ends(75)
    assert "have changed: micro_batch=4\n" in box.supervise("--dry-run", "--", *trainer).ends().out
    assert "remedies have changed" not in box.supervise("--dry-run", "--fresh", "--", *trainer).ends().out


def test_the_run_directory_is_private(box):
    box.supervise("--", TOY, "steps=3", umask=0).ends()
    assert [path for path in [box.run_dir, *box.run_dir.rglob("*")] if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_the_same_command_resumes_an_unfinished_run_and_follows_a_finished_one(box):
    command = [SUPERVISE, "--no-adapt", "--max-restarts", 0, "--checkpoint-every", 10, "--", TOY, "at=step:55:0:wait"]
    job = box.start(*command)
    job.until_printed("fault wait")
    box.run_dir = box.path / job.until_printed(r"run directory is (\S+)")
    os.kill(int(job.until_printed(r"pid (\d+)")), 9)
    job.ends(137)
    box.go()
    assert f"begins at {box.status()['step']} " in box.start(*command).ends().out
    assert box.status()["restarts"] == 1
    assert "begins at 0 " in box.start(*command).ends().out
    assert box.status()["restarts"] == 0
    assert box.status(box.run_dir / "previous/1")["restarts"] == 1


def test_the_default_run_directory_follows_the_command_and_the_slurm_job(box):
    def folder(*command, **env):
        return re.search(r"directory is (\S+)", box.tool("--", *command, env=env).err)[1]

    folders = [folder("true"), folder("true", "a"), folder("true", SLURM_JOB_ID="7"), folder("true", SLURM_JOB_ID="8")]
    assert len(set(folders)) == 4
    assert folder("true") == folders[0]


def test_an_explicit_run_directory_resumes_and_says_that_the_command_changed(box):
    box.supervise("--", TOY, "steps=30").ends()
    assert "begins at 30 " in box.supervise("--", TOY, "steps=30").ends().out
    assert [checkpoint["step"] for checkpoint in box.checkpoints()][-1:] == [30]
    longer = box.supervise("--", TOY, "steps=60").ends()
    assert "command has changed" in longer.err
    assert weights(longer.out) == box.undisturbed("steps=60")


def test_fresh_sets_the_old_run_aside_and_leaves_the_users_files(box):
    box.supervise("--", TOY, "steps=30").ends()
    (box.run_dir / "notes.txt").write_text("mine")
    before = box.checkpoints()
    assert "begins at 0 " in box.supervise("--fresh", "--", TOY, "steps=10").ends().out
    assert box.checkpoints(box.run_dir / "previous/1") == before
    box.tool("verify", "run/previous/1")
    assert (box.run_dir / "notes.txt").read_text() == "mine"


def test_a_checkpoint_of_another_model_is_refused_and_kept(box):
    box.supervise("-n", 2, "--", TOY, "steps=20").ends()
    before = box.checkpoints()
    job = box.supervise("-n", 2, "--", TOY, "steps=20", "weights=100").ends(125)
    assert re.search(r"does not match this model: .*weights.*\n  hint: .*--fresh", job.err)
    assert len([line for line in job.err.splitlines() if not re.search("would cost|--checkpoint-every", line)]) == 3
    assert box.checkpoints() == before
    assert "begins at 20 " in box.supervise("-n", 2, "--", TOY, "steps=20").ends().out


def test_a_journal_of_a_newer_release_is_refused(box):
    box.run_dir.mkdir()
    (box.run_dir / "events.jsonl").write_text('{"event": "started", "version": 1, "required": ["shards"]}\n')
    assert_one_line_and_a_hint(box.supervise("--", "true").ends(125), "shards", "upgrade")


def test_secrets_stay_out_of_the_journal(box):
    script = 'import os, sys; raise ValueError(f\'{sys.argv[1:]} {os.environ["WANDB_" + "API_KEY"]}\')'
    arguments = ["--hub-token", "first-secret", "db.password=second-secret", "https://me:third-secret@example.org/x"]
    box.supervise(
        "--", *python(script), *arguments, "--max-tokens", "409600", env={"WANDB_API_KEY": "fourth-secret"}
    ).ends(1)
    journal = (box.run_dir / "events.jsonl").read_text()
    assert "-secret" not in journal
    assert "409600" in journal
    assert "ValueError" in journal


def test_checkpoint_options_warn_that_they_do_nothing_for_a_wrapped_trainer(box):
    assert "did nothing" in box.supervise("--checkpoint-every", 5, "--", "true").ends().err


def test_runs_are_listed_where_none_is_named(box):
    box.tool("--", "true")
    box.supervise("--max-restarts", 0, "--", "false").ends(1)
    (box.path / "checkpoints").mkdir()
    for folder in [], ["."]:
        assert re.fullmatch(
            r"run +failed +false\n.supervise/true-\w+ +finished +true\n", box.tool("status", *folder).out
        )
    assert re.fullmatch(r".supervise/true-\w+ +finished +true\n", box.tool("status", ".supervise").out)
    for words in ["ls"], ["verify", "rnu"], ["status", "--json"], ["report", ".", "out.html"]:
        assert_one_line_and_a_hint(box.tool(*words, code=125), "name a run: run, .supervise/true-")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["stauts", "run"], "`supervise status`"),
        (["help"], "`supervise --help`"),
        (["-n", "2", "drill", "--", "true"], "`supervise drill [OPTIONS]"),
        (["-n", "2", "--", "train.py"], "`python train.py`"),
        (["--", "stauts"], "check its spelling"),
    ],
)
def test_a_slip_is_shown_the_right_form(box, arguments, said):
    assert_one_line_and_a_hint(box.tool(*arguments, code=127), said)


def test_ranks_of_torchrun_get_a_warning(box):
    launcher = box.path / "torchrun"
    launcher.write_text("#!/bin/sh\n")
    launcher.chmod(0o755)
    assert "each rank is a torchrun" in box.tool("-n", 2, "--", launcher).err
    assert "warning" not in box.tool("--", launcher).err
