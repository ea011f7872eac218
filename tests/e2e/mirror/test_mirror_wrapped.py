"""A wrapped trainer's own checkpoints go to the mirror, and come back to their places."""

import json
import os
import pickle
import sys

import pytest
from mirror_files import flip_a_bit, newest_index

KNOB = "--knob", "resume=--resume"
PRELUDE = """
save() { mkdir -p "$(dirname $1)"; echo "{\\"step\\": $2}" > $1; }
pause() { echo paused; until [ -e go ]; do sleep 0.02; done; }
echo "START $*"
case "$*" in
  *ckpt_13.json) echo "_pickle.UnpicklingError: invalid load key, 'x'." >&2; exit 1;;
  *--resume*) exit;;
esac
"""


def start(box, mirror, script, output="out", knob=KNOB):
    (box.path / "t.sh").write_text(PRELUDE + script)
    return box.supervise("--mirror", mirror, *knob, "--", "sh", "t.sh", "--output_dir", output)


def resumed_from(box):
    return box.events("attempt")[-1]["resume"]["path"]


def test_a_checkpoint_is_mirrored_during_the_attempt_once_it_is_complete(machine, mirror):
    script = """
        save out/checkpoint-10/state.json 10; save out/checkpoint-20/state.json 20
        mkdir out/checkpoint-30; printf '{"step":' > out/checkpoint-30/state.json; pause"""
    old, new = machine(), machine()
    (old.path / "out/checkpoint-99").mkdir(parents=True)
    (old.path / "out/checkpoint-99/state.json").write_text('{"from": "another run"}')
    job = start(old, mirror, script)
    job.until(lambda: old.mirror_status().get("step") and len(newest_index(mirror)["trainer_checkpoints"]) == 2)
    old.vanish(job)

    job = start(new, mirror, script).ends()
    assert job.out == f"START --output_dir out --resume {new.path}/out/checkpoint-20\n"
    assert sorted(path.name for path in (new.path / "out").iterdir()) == ["checkpoint-10", "checkpoint-20"]
    assert new.events("failure") == []


def test_a_file_that_is_being_overwritten_stays_whole_in_the_mirror(machine, mirror):
    script = """save out/ckpt.json 1; pause; printf '{"st' > out/ckpt.json; exit 3"""
    old, new = machine(), machine()
    job = start(old, mirror, script, knob=(*KNOB, "--max-restarts", 0))
    job.until(lambda: old.mirror_status().get("checkpoint"))
    old.go()
    job.ends(3)
    start(new, mirror, script).ends()
    assert resumed_from(new) == "out/ckpt.json"
    assert json.loads((new.path / "out/ckpt.json").read_text()) == {"step": 1}


def test_an_old_disk_cannot_replace_a_checkpoint_that_it_is_not_known_to_be_ahead_of(machine, mirror):
    script = "save out/last.json $(cat step); pause"
    old, new = machine(), machine()
    for box, step in ((old, 48), (new, 96)):
        (box.path / "step").write_text(str(step))
        (box.path / "t.sh").write_text(PRELUDE.replace("*--resume*) exit;;", "") + script)
        job = box.supervise("--mirror", mirror, *KNOB, "--", "sh", "t.sh", "--output_dir", "out")
        job.until_printed("paused")
        box.stop(job).ends(None)
    # The old machine's clock may be ahead.
    os.utime(old.path / "out/last.json")
    start(old, mirror, script).ends()
    assert json.loads((old.path / "out/last.json").read_text()) == {"step": 96}


def test_weights_are_never_mirrored_with_the_optimizer_of_another_save(machine, mirror):
    script = """
        dump() { "$PYTHON" -c "import pickle; pickle.dump($2, open('$1', 'wb'))"; }
        mkdir out; dump out/model.pkl 1; dump out/optimizer.pkl 1; pause
        dump out/model.pkl 2; truncate -s 3 out/optimizer.pkl; exit 3"""
    old, new = machine(), machine()
    old.env["PYTHON"] = sys.executable
    job = start(old, mirror, script, knob=(*KNOB, "--max-restarts", 0))
    job.until(lambda: old.mirror_status().get("checkpoint"))
    old.go()
    job.ends(3)
    start(new, mirror, script).ends()
    assert [pickle.loads(path.read_bytes()) for path in new.path.glob("out/*.pkl")] == [1, 1]


def test_an_observed_trainers_journal_is_followed_as_it_grows(machine, mirror):
    pytest.importorskip("torch")
    program = """
import argparse, os, time, torch
parser = argparse.ArgumentParser()
parser.add_argument("--resume")
resume = parser.parse_args().resume
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.ones(2)).sum().backward()
optimizer.step()
if not resume:
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "last.pt")
while not os.path.exists("go"):
    time.sleep(0.01)
"""
    box = machine()
    (box.path / "train.py").write_text(program)
    job = box.supervise("--mirror", mirror, "--", sys.executable, "train.py")
    job.until(lambda: box.mirror_status().get("checkpoint") == "last.pt")
    box.go()
    assert "falling behind" not in job.ends().err
    assert box.status()["mode"] == "observed"


def test_a_checkpoint_that_failed_to_load_never_comes_back(machine, mirror):
    old, new = machine(), machine()
    job = start(old, mirror, "save out/ckpt_12.json 12; save out/ckpt_13.json 13; pause; kill -9 $$")
    job.until(lambda: old.mirror_status().get("checkpoint") == "out/ckpt_13.json")
    old.go()
    job.ends()
    assert old.events("failure")[-1]["rejected_path"] == "out/ckpt_13.json"
    start(new, mirror, "").ends()
    assert [path.name for path in (new.path / "out").iterdir()] == ["ckpt_12.json"]


def test_a_file_that_is_in_the_way_is_moved_and_not_overwritten(machine, mirror):
    start(machine(), mirror, "save out/ckpt_5.json 5").ends()
    new = machine()
    (new.path / "out").mkdir()
    (new.path / "out/ckpt_5.json").write_text("the user's own")
    start(new, mirror, "").ends()
    assert [path.read_text() for path in new.path.glob("out/.set-aside/*/ckpt_5.json")] == ["the user's own"]
    assert resumed_from(new) == "out/ckpt_5.json"


def test_damage_falls_back_to_an_older_checkpoint_and_never_to_zero(machine, mirror):
    start(machine(), mirror, "save out/ckpt_5.json 5; save out/ckpt_6.json 6").ends()
    flip_a_bit(next(mirror.glob("*ckpt_6.json")))
    new = machine()
    start(new, mirror, "").ends()
    assert resumed_from(new) == "out/ckpt_5.json"
    flip_a_bit(next(mirror.glob("*ckpt_5.json")))
    assert start(machine(), mirror, "").ends(125).out == ""


@pytest.mark.parametrize("folder", ["{elsewhere}", "../elsewhere", ".hidden"])
def test_nothing_is_restored_to_a_place_that_this_command_does_not_name(machine, mirror, tmp_path, folder):
    folder = folder.format(elsewhere=tmp_path / "elsewhere")
    old, new = machine(), machine()
    start(old, mirror, f"save {folder}/ckpt_5.json 5", output=folder).ends()
    (old.path / folder / "ckpt_5.json").unlink()
    assert "is not where this command keeps its checkpoints" in start(new, mirror, "").ends(125).err
    assert not list((new.path / folder).glob("*"))

    start(new, mirror, "", output=folder).ends()
    assert resumed_from(new) == f"{folder}/ckpt_5.json"


def test_a_mirror_among_the_trainers_files_is_not_taken_for_its_checkpoints(machine):
    box = machine()
    (box.path / "out").mkdir()
    job = start(box, "out/mirror", "save out/ckpt_5.json 5; pause")
    job.until(lambda: box.mirror_status().get("checkpoint"))
    box.go()
    job.ends()
    assert [saved["path"] for saved in box.events("saved")[0]["checkpoints"]] == ["out/ckpt_5.json"]
