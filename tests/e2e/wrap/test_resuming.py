"""Whose checkpoint a wrapped trainer resumes from, and that no restart destroys one."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
from harness import SUPERVISE, TOY, wait_for

KNOB = "--knob", "resume=--resume"
SAVE = 'save() { mkdir -p "$(dirname $1)"; echo "{\\"step\\": $2}" > $1; }\n'


def script(box, text):
    (box.path / "t.sh").write_text(SAVE + 'echo "START $*"\n' + text)
    return "--", "sh", "t.sh", "--output_dir", "out"


def resumes(box):
    return [(event["resume"]["from"], event["resume"]["path"]) for event in box.events("attempt")]


def save(file, step):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"step": step}))


@pytest.mark.parametrize("flags", [["--run-dir", "run", "--fresh"], []], ids=["fresh", "after a finished run"])
def test_a_new_run_is_not_given_the_old_runs_checkpoint(box, flags):
    command = script(box, "save out/ckpt_10.json 10")
    for _ in range(2):
        assert box.tool(*flags, *KNOB, *command).out == "START --output_dir out\n"


@pytest.mark.parametrize(
    ("flags", "option"),
    [(["--run-dir", "run", "--fresh"], []), (["--run-dir", "run", "--fresh"], ["--resume"]), ([], ["--resume"])],
)
def test_a_new_run_starts_over_where_the_trainer_would_find_the_old_one(box, flags, option):
    command = script(box, 'echo "found $(ls out | wc -l)"; save out/ckpt_1.json 1; save out/ckpt_2.json $$')
    (box.path / "out").mkdir()
    box.tool(*flags, *command, *option)
    old = (box.path / "out/ckpt_2.json").read_text()
    assert "found 0" in box.tool(*flags, *command, *option).out
    assert [file.read_text() for file in box.path.glob("out/.set-aside/run-*/ckpt_2.json")] == [old]


def test_a_first_run_leaves_checkpoints_that_it_knows_nothing_of_and_warns(box):
    save(box.path / "out/ckpt_9.json", 9)
    job = box.supervise("--fresh", *script(box, "ls out"), "--resume").ends()
    assert "ckpt_9.json" in job.out
    assert "the trainer may overwrite it or resume from it by itself" in job.err


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("move", [shutil.move, lambda old, new: subprocess.run(["cp", "-r", old, new], check=True)])
def test_the_runs_checkpoint_survives_its_supervisor_and_a_move_of_the_project(box, ending, move):
    old, new = box.path / "old", box.path / "new"
    save(old / "out/ckpt_9000.json", 9000)
    command = script(box, "[ -e k ] && exit; touch k; save out/ckpt_10.json 10; echo saved; sleep 600")
    shutil.move(box.path / "t.sh", old)
    job = box.supervise(*KNOB, *command, cwd=old)
    job.until_printed("saved")
    job.send(ending)
    job.ends(None)
    move(old, new)
    assert f"--resume {new}/out/ckpt_10.json" in box.supervise(*KNOB, *command, cwd=new).ends().out


def test_what_was_written_well_after_the_supervisor_died_is_not_the_runs(box):
    command = script(box, "[ -e k ] && exit; touch k; save out/ckpt_10.json 10; echo saved; sleep 600")
    job = box.supervise(*KNOB, *command)
    job.until_printed("saved")
    job.send(signal.SIGKILL)
    job.ends(None)
    theirs = box.path / "out/ckpt_90.json"
    died = max(file.stat().st_mtime for file in box.run_dir.iterdir())
    wait_for(lambda: save(theirs, 90) or theirs.stat().st_mtime > died + 3.1)
    box.supervise(*KNOB, *command).ends()
    assert resumes(box)[-1] == ("checkpoint", "out/ckpt_10.json")


def test_ambiguous_checkpoints_stop_the_run_and_the_knob_that_is_shown_settles_it(box):
    command = script(box, "[ -e k ] && exit; touch k; save out/A/ckpt_2.json 2; save out/B/ckpt_8.json 8; kill -9 $$")
    job = box.supervise(*KNOB, *command).ends(125)
    assert len(box.events("attempt")) == 1
    [knob] = re.findall(r"--knob (\S+out/A)\b", job.err)
    box.supervise("--knob", knob, *command).ends()
    assert resumes(box)[-1] == ("checkpoint", "out/A/ckpt_2.json")


def test_saving_the_same_checkpoint_again_does_not_escape_max_restarts(box):
    box.supervise("--max-restarts", 2, *KNOB, *script(box, "save out/ckpt_3.json $$; kill -9 $$")).ends(137)
    assert [failure["made_progress"] for failure in box.events("failure")] == [True, False, False]


def test_a_restart_from_zero_keeps_what_an_overwrite_option_wipes(box):
    text = (
        "rm -rf out; [ -e k ] && { save out/last_ckpt.json 1; exit; }; touch k; save out/last_ckpt.json 90; kill -9 $$"
    )
    job = box.supervise(*script(box, text), "--overwrite").ends()
    [copy] = box.events("attempt")[1]["kept"]
    assert json.loads((box.run_dir / copy["path"]).read_text()) == {"step": 90}
    assert f"run/{copy['path']}" in job.err
    assert resumes(box) == [("zero", None)] * 2


UNREADABLE = "RuntimeError: PytorchStreamReader failed reading zip archive: failed finding central directory"


def test_a_rollback_that_meets_the_same_error_puts_everything_back(box):
    text = f"""
echo "sees $(ls out | wc -l)"
[ -e broken ] && {{ echo "{UNREADABLE}"; exit 1; }}
[ -e out/ckpt_3.json ] && exit
for step in 1 2 3; do save out/ckpt_$step.json $step; done; touch broken; kill -9 $$"""
    command = (*script(box, text), "--resume")
    assert re.findall(r"sees (\d)", box.supervise(*command).ends(1).out) == ["0", "3", "2"]
    assert sorted(os.listdir(box.path / "out")) == ["ckpt_1.json", "ckpt_2.json", "ckpt_3.json"]
    (box.path / "broken").unlink()
    box.supervise(*command).ends()
    assert resumes(box)[-1] == ("checkpoint", "out/ckpt_3.json")


def on_a_small_disk(box, *arguments):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("mounting a small file system needs a user namespace")
    (box.path / "disk").mkdir()
    mounted = 'mount -t tmpfs -o size=2m tmpfs disk && exec "$@"'
    command = "unshare", "-rm", "sh", "-c", mounted, "sh", SUPERVISE, "--run-dir", "disk/run", *arguments
    return box.start(*command, env={"TMPDIR": str(box.path)})


def test_a_full_run_directory_does_not_prevent_a_resume(box):
    (box.path / "c.json").write_text('{"resume": null}')
    text = '[ -e k ] && exec cat "$3"; touch k; save out/ckpt_1.json 1; cat /dev/zero > disk/fill; kill -9 $$'
    job = on_a_small_disk(box, "--knob", "resume=c.json:resume", *script(box, text), "c.json").ends()
    assert f"{box.path}/out/ckpt_1.json" in job.out


def test_with_no_room_for_a_copy_there_is_no_restart_from_zero(box):
    job = on_a_small_disk(box, *script(box, "mkdir out; head -c 3000000 /dev/zero > out/last.pt; kill -9 $$")).ends(125)
    assert job.out.count("START") == 1
    assert "No space left on device" in job.err


@pytest.mark.parametrize("times_kept", [True, False])
def test_a_run_directory_with_a_list_of_passed_over_checkpoints_resumes_its_own(box, times_kept):
    """The files are as versions with no `saved` event left them."""
    earlier, own, rejected = (box.path / f"out/ckpt_{step}.json" for step in (900, 10, 20))
    began = time.time() - 100
    for file, age in (earlier, -50), (own, 10), (rejected, 20):
        save(file, age)
        os.utime(file, (began, began + age))
    (box.run_dir / "wrap").mkdir(parents=True)
    lines = (
        f"{kind} {file.stat().st_mtime_ns} {file}\n" for kind, file in [("earlier", earlier), ("rejected", rejected)]
    )
    (box.run_dir / "wrap/passed-over").write_text("".join(lines))
    os.utime(box.run_dir / "wrap/passed-over", (began - 1, began - 1))
    for file in [] if times_kept else [box.run_dir / "wrap/passed-over", earlier, own, rejected]:
        file.write_bytes(file.read_bytes())
    events = [
        {"event": "started", "version": 1, "required": [], "run_id": "a", "command": ["sh"], "knobs": []},
        {"event": "attempt", "attempt": 1, "ranks": None, "own_checkpoint": None},
        {"event": "stopping", "signal": 15},
        {"event": "ended", "state": "stopped", "exit_code": 75, "step": None, "reason": ""},
    ]
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(began))
    (box.run_dir / "events.jsonl").write_text("".join(json.dumps({"time": stamp} | event) + "\n" for event in events))
    for _ in range(2):
        assert f"--resume {own}" in box.supervise(*KNOB, *script(box, "")).ends().out
        (box.run_dir / "wrap/passed-over").unlink(missing_ok=True)


def test_each_run_says_once_what_a_failure_would_cost(box):
    def outlook(*arguments):
        [line] = re.findall("a failure would cost (.*\n.*)", box.supervise("--fresh", *arguments).ends().err)
        return line

    assert "from zero" in outlook(*script(box, ""))
    assert "last checkpoint in out" in outlook(*KNOB, *script(box, "[ -e k ] || { touch k; kill -9 $$; }"))
    assert "every 5 steps" in outlook("--checkpoint-every", 5, "--", TOY, "steps=20", "pace=0")


@pytest.mark.parametrize(
    "statement", ["import supervise", "import os, numpy as np, supervise", "from supervise import x"]
)
def test_what_a_failure_would_cost_waits_for_the_worker_of_a_script_that_imports_supervise(box, statement):
    (box.path / "train.py").write_text(f"import os\nos.execl({str(TOY)!r}, 'toy', 'steps=20', 'pace=0')\n{statement}")
    job = box.supervise(*KNOB, "--", sys.executable, "train.py").ends()
    [line] = re.findall("a failure would cost (.*)", job.err)
    assert "the last snapshot (mode: linked)" in line


def test_an_error_right_after_a_resume_points_to_the_resume_knob(box):
    refusal = 'echo "ValueError: --resume takes a word" >&2; exit 1'
    command = script(box, f'case "$*" in *--resume*) {refusal};; esac; save out/ckpt_1.json 1; kill -9 $$')
    job = box.supervise(*KNOB, *command).ends(1)
    assert "check with --dry-run" in job.err


def test_a_stop_does_not_promise_that_a_wrapped_trainer_saves(box):
    job = box.supervise(*script(box, "exec sleep 1000"))
    job.until_printed("START")
    job.send(signal.SIGTERM)
    job.ends(75)
    assert "got SIGTERM: stopping the trainer" in job.err
    assert "if it can resume" in job.err


def test_a_checkpoint_in_a_guessed_place_may_be_that_of_another_run_in_the_same_folder(box):
    (box.path / "t.sh").write_text(
        SAVE + 'echo "START $*"; [ $1 = 2 ] && save seeds/2/ckpt_6.json 6 && touch saved\n'
        "until [ -e saved ]; do sleep 0.01; done; [ $1 = 1 ] && kill -9 $$\n"
        "until [ -e go ]; do sleep 0.01; done"
    )
    first = box.start(SUPERVISE, *KNOB, "--", "sh", "t.sh", 1)
    first.until_printed("START")
    second = box.start(SUPERVISE, *KNOB, "--", "sh", "t.sh", 2)
    assert first.ends(125).out == "START 1\n"
    assert "from=FOLDER" in first.err
    box.go()
    second.ends()


def test_a_run_that_had_ended_in_the_same_folder_casts_no_doubt(box):
    box.tool("--", "true")
    (box.path / "t.sh").write_text(SAVE + 'echo "START $*"; [ $# -gt 0 ] || { save ckpt_6.json 6; kill -9 $$; }')
    assert "ckpt_6.json" in box.tool(*KNOB, "--", "sh", "t.sh").out


def test_a_lightning_cli_with_no_subcommands_is_not_given_a_checkpoint(box):
    for arguments, has_option in (("Model", True), ("Model, run=False", False)):
        (box.path / "t.py").write_text(f"from lightning.pytorch.cli import LightningCLI\nLightningCLI({arguments})\n")
        assert ("--ckpt_path" in box.tool("--dry-run", "--", "python", "t.py").out) is has_option
