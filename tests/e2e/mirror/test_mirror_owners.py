"""Two supervisors, or two runs, meet in one mirror."""

import pytest
from harness import TOY, weights
from mirror_files import contents, mirrored_steps

WAITS_AT_35 = "--checkpoint-every", 10, "--", TOY, "at=step:35:0:wait:9"


def waiting(box, mirror):
    job = box.supervise("--mirror", mirror, *WAITS_AT_35)
    box.until_mirrored(job)
    return job


def test_an_old_machine_that_lives_on_cannot_harm_its_successor(machine, mirror):
    old, new, last = machine(), machine(go=True), machine(go=True)
    job = waiting(old, mirror)
    new.supervise("--mirror", mirror, *WAITS_AT_35, "steps=60").ends()
    before = contents(mirror)
    old.go()
    assert "is NOT up to date: another supervisor has taken it over" in job.ends().err
    assert contents(mirror) == before
    assert old.status()["mirror_problem"] == "another supervisor has taken it over"

    job = last.supervise("--mirror", mirror, *WAITS_AT_35).ends()
    assert (last.resumed_from(), weights(job.out)) == (60, last.undisturbed())


def test_a_disk_that_is_behind_the_mirror_is_set_aside(machine, mirror):
    old = machine()
    old.vanish(waiting(old, mirror))
    machine(go=True).supervise("--mirror", mirror, *WAITS_AT_35, "steps=60").ends()
    old.go()
    old.supervise("--mirror", mirror, *WAITS_AT_35).ends()
    assert old.resumed_from() == 60
    assert old.checkpoints(old.run_dir / "previous/1")[-1]["step"] <= 35


def test_a_disk_that_has_got_further_than_the_mirror_goes_on(machine, mirror):
    old, last = machine(), machine(go=True)
    job = waiting(old, mirror)
    machine(go=True).supervise("--mirror", mirror, *WAITS_AT_35, "steps=60").ends()
    old.go()
    job.ends()
    old.supervise("--mirror", mirror, *WAITS_AT_35).ends()
    assert old.resumed_from() == mirrored_steps(mirror)[-1] == 100
    last.supervise("--mirror", mirror, *WAITS_AT_35).ends()
    last.tool("verify", "run")


def test_another_job_is_refused_and_does_not_disturb_the_owner(machine, mirror):
    owner, other = machine(), machine()
    job = waiting(owner, mirror)
    claims = set(mirror.glob("*.owner"))
    assert "the run of another command" in other.tool("--mirror", mirror, "--", TOY, "micro=4", code=125).err
    other.supervise("--", TOY, "pace=0").ends()
    assert "holds another run" in other.supervise("--mirror", mirror, *WAITS_AT_35).ends(125).err
    assert set(mirror.glob("*.owner")) == claims
    owner.go()
    assert "step 100 is safe" in job.ends().err


def test_another_command_with_the_same_name_for_its_directory_is_warned_that_it_takes_over(machine, mirror):
    command = "--mirror", mirror, "--", TOY, "pace=0"
    machine().supervise(*command, "steps=20").ends()
    assert "taking over" not in machine().supervise(*command, "steps=20").ends().err
    said = machine().supervise(*command, "steps=40").ends().err
    assert "warning: taking over the run in the mirror" in said
    assert "a --mirror of its own" in said


def test_fresh_starts_over_and_keeps_the_earlier_run(machine, mirror):
    machine().supervise("--mirror", mirror, "--", TOY, "pace=0").ends()
    before = contents(mirror)
    assert "begins at 0" in machine().supervise("--fresh", "--mirror", mirror, "--", TOY, "steps=20").ends().out
    assert contents(mirror).items() > before.items()
    assert "begins at 20" in machine().supervise("--mirror", mirror, "--", TOY, "steps=20").ends().out


@pytest.mark.parametrize(("job", "restarts", "first_step"), [("7", "1", 100), ("8", "0", 0)])
def test_fresh_counts_once_in_a_job_that_is_requeued_onto_an_empty_disk(machine, mirror, job, restarts, first_step):
    command = "--fresh", "--mirror", mirror, "--", TOY, "pace=0"
    # No scontrol is on this PATH, so nothing asks a real cluster about the job.
    slurm = {"PATH": "/nonexistent", "SLURM_JOB_ID": "7"}
    machine().tool(*command, env=slurm)
    again = machine().tool(*command, env=slurm | {"SLURM_JOB_ID": job, "SLURM_RESTART_COUNT": restarts})
    assert f"begins at {first_step} " in again.out
