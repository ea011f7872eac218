"""Each real trainer runs undisturbed, with a kill and out of memory. Whatever supervise says of a run must hold when
it is compared with one that had no supervisor."""

import functools
import re
import shutil
import subprocess

import pytest
from catalog import TRAINERS
from harness import Sandbox
from runs import HERE, run


def for_trainers(applies=lambda _: True):
    """One process runs all of a trainer's tests, so that they share its baseline."""
    chosen = filter(applies, TRAINERS)
    cases = [pytest.param(one, id=one.name, marks=pytest.mark.xdist_group(one.name)) for one in chosen]
    return pytest.mark.parametrize("trainer", cases)


@pytest.fixture(scope="session")
def project(environment, tmp_path_factory):
    """Gives a folder with the programs and a trainer's data."""

    @functools.cache
    def make(name, script):
        folder = shutil.copytree(HERE / "programs", tmp_path_factory.mktemp("project"), dirs_exist_ok=True)
        if script:
            subprocess.run(["python", script], cwd=folder, env=environment(name), check=True)
        return folder

    return lambda trainer: make(trainer.environment, trainer.make_data)


@pytest.fixture(scope="session")
def baselines(environment, project, tmp_path_factory):
    @functools.cache
    def baseline(trainer):
        with Sandbox(tmp_path_factory.mktemp(f"baseline_{trainer.name}")) as box:
            alone = run(box, trainer, project(trainer), environment(trainer.environment), supervised=False)
        # The comparisons would be empty if the observer saw nothing, or if the trainer learnt nothing.
        assert len(alone.updates) > trainer.fault_after + 2
        assert all(alone.column("samples"))
        assert len({str(rates) for rates in alone.column("rates")}) > 1
        assert alone.updates[trainer.fault_after]["weights"] != alone.updates[-1]["weights"]
        return alone

    return baseline


@pytest.fixture
def baseline(baselines, trainer):
    return baselines(trainer)


@pytest.fixture
def supervised(box, trainer, project, environment, baseline):
    rows = max(baseline.column("rows"))
    return lambda fault: run(box, trainer, project(trainer), environment(trainer.environment), fault, rows)


def assert_same_recipe(found, baseline):
    assert found.column("update") == baseline.column("update"), found.job
    assert found.updates[0]["initial"] == baseline.updates[0]["initial"], found.job
    assert found.column("samples") == baseline.column("samples"), found.job
    assert found.column("rates") == baseline.column("rates"), found.job


def assert_exact(found, baseline):
    assert_same_recipe(found, baseline)
    assert found.column("weights") == baseline.column("weights"), found.job
    assert found.results == baseline.results, found.job


def assert_claims_hold(found, baseline, trainer):
    """The last restart's line speaks for the run, since it is compared with the user's own settings."""
    restarts = re.findall(r"supervise: (?:warning: )?restarting .*", found.job.err)
    assert restarts, found.job
    status = found.box.status()
    adapted = found.box.events("failure")[-1].get("adapted")
    print(f"{restarts[-1]}\nadapted: {adapted}, changes_results: {status['changes_results']}")
    if re.search(r"(?<!not )(?<!never )(?<!as )\bexact\b", restarts[-1]):
        assert_exact(found, baseline)
    if re.search(r"(?<!not the )\bsame samples", restarts[-1]) or (adapted and not status["changes_results"]):
        assert_same_recipe(found, baseline)
    if adapted and not status["changes_results"] and trainer.smooth:
        assert found.drift_from(baseline) < 0.02, found.job


def assert_no_checkpoint_is_lost(found, trainer):
    """Either training went on from the last checkpoint, or that still exists."""
    restarts = list(found.began_at.values())[1:]
    if trainer.mode != "observed":
        events = found.box.events()
        before = events[: events.index(found.box.events("failure")[0])]
        durable = max((one["snapshot"]["step"] for one in before if one["event"] == "checkpoint"), default=0)
        assert min(one["step"] for one in found.box.events("restored") if one not in before) >= max(
            durable, 1, trainer.saved
        )
    elif not restarts or min(restarts) < trainer.saved:
        assert not found.lost_files(), found.job


@for_trainers()
def test_undisturbed(supervised, baseline, trainer):
    found = supervised(None)
    found.job.ends()
    assert not found.box.events("failure")
    assert found.box.status()["mode"] == trainer.mode, found.job
    assert found.box.status()["changes_results"] is False
    assert_exact(found, baseline)


@for_trainers()
def test_kill(supervised, baseline, trainer):
    found = supervised("kill")
    found.job.ends()
    assert len(found.box.events("failure")) == 1
    assert found.box.status()["mode"] == trainer.mode, found.job
    # Nothing suggests a lack of memory, so there is no reason to depart from the recipe.
    assert found.box.status()["changes_results"] is False
    assert_claims_hold(found, baseline, trainer)
    assert_no_checkpoint_is_lost(found, trainer)
    if trainer.mode == "attached":
        assert_exact(found, baseline)
    assert min(list(found.began_at.values())[1:]) >= max(trainer.saved, 1), found.job


@for_trainers(lambda trainer: trainer.is_rescued_in_step)
def test_out_of_memory_within_a_step(supervised, baseline, trainer):
    found = supervised("memory")
    found.job.ends()
    status = found.box.status()
    is_unread = trainer.environment == "vision"  # The loss's graph cannot be read in PyTorch 2.1.
    assert (status["restarts"], status["knobs"], status["changes_results"]) == (0, {}, is_unread), found.job
    assert status["rescues"] > 0
    assert found.updates[-1]["rows"] < max(baseline.column("rows"))
    assert_same_recipe(found, baseline)
    assert not trainer.smooth or found.drift_from(baseline) < 0.02, found.job


@for_trainers()
def test_out_of_memory_with_a_restart(supervised, baseline, trainer):
    found = supervised("fatal memory" if trainer.is_rescued_in_step else "memory")
    assert found.box.causes()[0] == "host-memory", found.job
    assert_no_checkpoint_is_lost(found, trainer)
    if not trainer.has_batch_knob:
        # No smaller batch is known to keep its samples, so the run must stop, with its work saved and unchanged.
        found.job.ends(1)
        assert found.box.status()["state"] == "failed"
        assert found.box.saved_step() > 0
        assert found.column("weights") == baseline.column("weights")[: trainer.fault_after]
        return
    found.job.ends()
    assert found.updates[-1]["rows"] < max(baseline.column("rows"))
    if trainer.keeps_recipe:
        assert_same_recipe(found, baseline)
        assert not found.box.events("reconfigured"), found.job
    assert_claims_hold(found, baseline, trainer)
