"""A linked trainer's run goes to a mirror in a folder, and comes back on an empty disk."""

import os
import sys

import pytest
from harness import TOY, free_ports, weights
from mirror_files import contents, flip_a_bit, journal_pieces, mirrored_steps, newest_index

WAITS_AT_35 = "--checkpoint-every", 10, "--", TOY, "at=step:35:0:wait:9"


def finished(machine, mirror, *options):
    box = machine(go=True)
    box.supervise("--mirror", mirror, *options, *WAITS_AT_35).ends()
    return box


def test_a_vanished_machine_is_no_failure_and_the_run_keeps_its_adapted_knobs(machine, mirror):
    command = "--mirror", mirror, *WAITS_AT_35, "long_from=12", "fits=4"
    old, new = machine(), machine(go=True)
    job = old.supervise(*command)
    (failure,) = job.until(lambda: old.events("failure"))
    job.until_printed("fault wait")
    job.until(lambda: any(b'"failure"' in data for data in journal_pieces(mirror)) and mirrored_steps(mirror))
    old.vanish(job)
    assert failure["adapted"]

    job = new.supervise(*command).ends()
    assert new.resumed_from() >= 10
    assert new.events("failure")[0] == failure
    assert {event["attempt"] for event in new.events("failure")} == {1}
    assert "with micro-batch 4" in job.out
    assert weights(job.out) == new.undisturbed()


def test_a_stop_says_which_step_is_safe_and_other_ranks_go_on_from_it(machine, mirror):
    old, new = machine(), machine(go=True)
    job = old.supervise("--mirror", mirror, "-n", 2, *WAITS_AT_35, "steps=300")
    job.until_printed("fault wait")
    old.stop(job).ends(75)
    step = old.saved_step()
    assert f"step {step} is safe in the mirror {mirror}" in job.err
    assert (old.status()["mirrored_step"], old.status()["mirror_problem"]) == (step, None)
    assert f"mirror    step {step} in {mirror}\n" in old.tool("status", "run").out

    job = new.supervise("--mirror", mirror, "-n", 3, *WAITS_AT_35, "steps=300").ends()
    assert new.resumed_from() == step
    assert weights(job.out) == new.undisturbed("steps=300")


def test_it_keeps_what_the_disk_keeps_and_the_rest_is_deleted(machine, mirror):
    options = "--mirror", mirror, "--keep-last", 2, "--keep-every", 100, "--keep-lowest", "error"
    command = *options, "--checkpoint-every", 5, "--", TOY, "steps=400", "eval_every=50", "best=150", "frozen=99999"
    old, new = machine(), machine()
    mirror.mkdir()
    (mirror / "notes.txt").write_text("the user's own")
    old.supervise(*command).ends()
    assert mirrored_steps(mirror)[-1] == 400
    assert set(mirrored_steps(mirror)) >= {each["step"] for each in old.checkpoints()} >= {150}
    assert len(list(mirror.glob("*.index"))) == 2
    assert len(list(mirror.glob("*.manifest"))) <= len(old.checkpoints()) + 8
    assert (mirror / "notes.txt").exists()

    new.supervise(*command).ends()
    new.tool("verify", "run")
    assert 150 in [each["step"] for each in new.checkpoints()]


def test_an_existing_run_is_uploaded_whole_and_then_never_again(machine, mirror):
    old, new = machine(go=True), machine(go=True)
    old.supervise(*WAITS_AT_35).ends()
    (old.run_dir / "supervise-tokenizer-0123.zip").write_bytes(b"words")
    old.supervise("--mirror", mirror, *WAITS_AT_35).ends()
    assert mirrored_steps(mirror) == [each["step"] for each in old.checkpoints()]
    uploaded = set(mirror.glob("*.h5")) | set(mirror.glob("*.zip"))

    new.supervise("--mirror", mirror, *WAITS_AT_35).ends()
    assert set(mirror.glob("*.h5")) | set(mirror.glob("*.zip")) == uploaded
    assert (new.run_dir / "supervise-tokenizer-0123.zip").read_bytes() == b"words"
    assert not list(new.run_dir.rglob(".supervise-download"))


@pytest.mark.parametrize("harm", [flip_a_bit, os.unlink])
def test_damage_falls_back_to_an_older_checkpoint_and_never_to_zero(machine, mirror, harm):
    expected = finished(machine, mirror).undisturbed()
    newest = newest_index(mirror)["checkpoints"][-1]
    harm(mirror / newest["files"][-1]["object"])
    new = machine(go=True)
    job = new.supervise("--mirror", mirror, *WAITS_AT_35).ends()
    assert "passing over step 100 in the mirror" in job.err
    assert 0 < new.resumed_from() < 100
    assert weights(job.out) == expected

    for path in list(mirror.glob("*.h5")):
        harm(path)
    before, last = contents(mirror), machine(go=True)
    job = last.supervise("--mirror", mirror, *WAITS_AT_35).ends(125)
    assert "none in the mirror is sound" in job.err
    assert (job.out, last.events(), contents(mirror)) == ("", [], before)


def test_a_damaged_index_falls_back_and_a_mirror_with_none_is_not_taken_for_empty(machine, mirror):
    old = machine()
    job = old.supervise("--mirror", mirror, *WAITS_AT_35)
    old.until_mirrored(job)
    old.go()
    job.ends()
    flip_a_bit(max(mirror.glob("*.index")))
    new = machine(go=True)
    assert "previous list of files" in new.supervise("--mirror", mirror, *WAITS_AT_35).ends().err
    assert new.resumed_from() >= 10

    for path in mirror.glob("*.index"):
        path.unlink()
    assert "its index is missing" in machine().supervise("--mirror", mirror, *WAITS_AT_35).ends(125).err


def test_a_mirror_that_has_lost_all_but_its_indexes_is_not_taken_for_empty(machine, mirror):
    finished(machine, mirror)
    for path in mirror.glob("*.data-*"):
        path.unlink()
    assert "a part of its journal" in machine().supervise("--mirror", mirror, *WAITS_AT_35).ends(125).err


def test_a_file_that_has_rotted_on_the_disk_is_not_uploaded(machine, mirror):
    old = machine(go=True)
    old.supervise("--keep-every", 20, *WAITS_AT_35).ends()
    rotten = old.checkpoints()[0]
    flip_a_bit(old.run_dir / rotten["files"][0])
    old.supervise("--mirror", mirror, "--keep-every", 20, *WAITS_AT_35).ends()
    assert rotten["step"] not in mirrored_steps(mirror)
    assert mirrored_steps(mirror)[-1] == 100


def test_an_abandoned_checkpoint_leaves_the_mirror(machine, mirror):
    old = finished(machine, mirror)
    (old.run_dir / old.checkpoints()[-1]["files"][0]).write_bytes(b"")
    (old.path / "go").unlink()
    job = old.supervise("--mirror", mirror, "--", TOY, "at=step:99:0:wait:9")
    job.until_printed("fault wait")
    assert old.resumed_from() < 100
    job.until(lambda: 100 not in mirrored_steps(mirror))
    old.vanish(job)


def test_the_results_of_finished_stages_come_along(machine, mirror):
    pytest.importorskip("supervise")
    program = """
import supervise
for name in "abc":
    worker, state = supervise.Worker(stage=name), {"sum": 0}
    worker.track("state", state, supervise.Layout.DATA_PARALLEL)
    for done in range(worker.restore(), 6):
        state["sum"] += ord(name)
        worker.step()
    worker.finish()
    print(name, state["sum"], worker.superseded)
"""
    command = "--mirror", mirror, "--keep-last", 1, "--checkpoint-every", 1, "--", sys.executable, "-c", program
    machine().supervise(*command).ends()
    assert machine().supervise(*command).ends().out == "a 582 True\nb 588 True\nc 594 False\n"


def test_a_finished_run_comes_back_to_the_default_directory_and_only_then_starts_over(machine, mirror):
    command = "--mirror", mirror, "--", TOY, "pace=0"
    assert "begins at 0" in machine().tool(*command).out
    new = machine()
    assert "begins at 100" in new.tool(*command).out
    first_run = contents(mirror)
    assert "begins at 0" in new.tool(*command).out
    assert contents(mirror).items() > first_run.items()


def test_followers_wait_for_the_restore_and_the_secret_stays_behind(machine, mirror):
    def run_two_nodes(box):
        place = "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", *free_ports(1), "-n", 1
        jobs = [box.supervise("--mirror", mirror, *place, "--node-rank", node, "--", TOY) for node in range(2)]
        return [job.ends() for job in jobs]

    old, new = machine(), machine()
    run_two_nodes(old)
    secret = (old.run_dir / "secret").read_bytes()
    assert not any(secret in data for data in contents(mirror).values())
    assert all("begins at 100" in job.out for job in run_two_nodes(new))


def test_a_drill_and_a_dry_run_leave_it_alone(machine, mirror):
    box = machine()
    box.tool("--mirror", mirror, "--dry-run", "--", TOY)
    box.tool("drill", "--mirror", mirror, "--", TOY, "steps=30")
    assert not mirror.exists()
