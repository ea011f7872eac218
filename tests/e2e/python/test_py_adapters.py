"""The adapters for Hugging Face and Lightning, in the test's own process."""

import collections
import json
import os
import shutil
import signal
import types
from pathlib import Path

import pytest

supervise = pytest.importorskip("supervise")
torch = pytest.importorskip("torch")
from trainers import digest, recorder, train  # noqa: E402

from supervise._data.plan import Plan, spread  # noqa: E402

FRAMEWORKS = ["huggingface", "lightning"]
NOISY = {"noisy": "from every generator"}
PERSISTENT = {"dataloader_num_workers": 2, "dataloader_persistent_workers": True}
pytestmark = pytest.mark.filterwarnings("ignore")


class Crash(Exception):
    pass


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    torch.set_num_threads(1)


def stop():
    signal.raise_signal(signal.SIGTERM)


def largest_difference(model, other):
    return max((one - two).abs().max() for one, two in zip(model.parameters(), other.parameters(), strict=True))


@pytest.mark.parametrize(
    ("framework", "options"),
    [
        ("huggingface", NOISY | {"num_train_epochs": 2}),
        ("huggingface", NOISY | PERSISTENT | {"max_steps": 8, "eval_strategy": "steps", "eval_steps": 3}),
        ("huggingface", NOISY | {"max_steps": 8, "train_sampling_strategy": "group_by_length"}),
        ("huggingface", {"stream": True, "noisy": True, "max_steps": 7}),
        ("lightning", NOISY | {"max_epochs": 2, "enable_progress_bar": True}),
        ("lightning", NOISY | {"max_steps": 8, "loading": {"num_workers": 3}, "shuffle": "own generator"}),
        ("lightning", NOISY | {"max_steps": 8, "loading": {"num_workers": 2, "persistent_workers": True}}),
        ("lightning", {"max_steps": 8, "val_check_interval": 5, "shuffle": "own sampler"}),
        ("lightning", {"stream": True, "noisy": True, "max_epochs": 2}),
    ],
)
def test_a_crash_after_every_step_and_in_every_evaluation_changes_nothing(framework, options):
    calm = []
    plain = train(framework, None, lambda *batch: calm.append(batch), **options)
    wanted = digest(plain)
    assert digest(train(framework, "calm", **options)) == wanted
    crashed, finished, last = set(), [], None

    def seen(step, samples):
        nonlocal last
        place = (step, None) if step else (last, "evaluation")
        last = step or last
        if last and place not in crashed:
            crashed.add(place)
            raise Crash
        finished.append((step, samples))

    for _ in range(len(calm)):
        try:
            model = train(framework, "run", seen, every=1, **options)
            break
        except Crash:
            pass
    assert digest(model) == wanted
    assert getattr(model, "logged", None) == getattr(plain, "logged", None)
    assert getattr(model, "training_loss", None) == getattr(plain, "training_loss", None)
    assert [batch for batch in finished if batch[0]] == [batch for batch in calm if batch[0]]
    assert len(crashed) >= max(step or 0 for step, _ in calm) + 1
    # A finished run has nothing left to do.
    assert digest(train(framework, "run", **options)) == wanted


@pytest.mark.parametrize(
    ("framework", "options"),
    [("huggingface", {}), ("huggingface", {"mean_loss": True}), ("lightning", {})],
)
def test_the_frameworks_own_updates_are_kept_whatever_the_micro_batch(framework, options):
    options = options | NOISY | {"dropout": 0}
    own_samples, seen = recorder()
    own = train(framework, None, seen, **options)
    assert digest(train(framework, "whole", **options)) == digest(own)
    for micro_batch in (3, 1):
        samples, seen = recorder()
        cut = train(framework, f"cut-{micro_batch}", seen, micro_batch=micro_batch, **options)
        assert samples == own_samples
        assert largest_difference(cut, own) < 1e-5


@pytest.mark.parametrize(
    ("framework", "options"),
    [("huggingface", PERSISTENT), ("lightning", {"loading": {"num_workers": 2, "persistent_workers": True}})],
)
def test_a_remedy_in_mid_epoch_keeps_the_samples_of_every_update(framework, options):
    options = options | {"dropout": 0, "noisy": True, "max_steps": 14}
    own_samples, seen = recorder()
    train(framework, None, seen, **options)
    samples, seen = recorder()
    with pytest.raises(SystemExit):
        train(framework, "run", lambda *batch: (seen(*batch), batch[0] == 3 and stop()), **options)
    train(framework, "run", seen, micro_batch=2, workers=0, **options)
    assert samples == own_samples


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_fence_comes_between_the_last_backward_pass_and_the_update(framework, monkeypatch):
    events, totals = [], []
    fence_updates = supervise._worker.fence_updates
    monkeypatch.setattr(
        "supervise._worker.fence_updates", lambda optimizer, _: fence_updates(optimizer, lambda: events.append("fence"))
    )
    monkeypatch.setattr(supervise.Worker, "total_steps", lambda _, count: totals.append(count))
    train(framework, "run", lambda step, _: step and events.append(step))
    assert events == [event for step in range(1, 19) for event in (step, step, "fence")]
    assert totals == [18]


@pytest.mark.parametrize(("planned", "ranks", "accumulation"), [(1, 2, 1), (2, 4, 1), (2, 3, 2), (1, 3, 1), (1, 5, 1)])
def test_more_ranks_than_planned_share_the_same_global_batch(planned, ranks, accumulation, recwarn):
    sources = [
        [list(range(start, start + 4)) for start in range(100 * rank, 100 * rank + 16, 4)] for rank in range(planned)
    ]
    weights, idle = collections.Counter(), 0
    for rank in range(ranks):
        worker = types.SimpleNamespace(rank=rank, ranks=ranks)
        plan = Plan(worker, sources, 4, accumulation, spread(1, 4, accumulation, planned, worker))
        plan.begin(0, 0)
        for index, piece in enumerate(plan.pieces[: plan.accumulation]):
            weights.update(dict.fromkeys(piece.samples, plan.scale(index) / len(piece.samples) / ranks))
            idle += piece.share == 0
    wanted = {sample: 1 / 4 / planned for own in sources for batch in own[:accumulation] for sample in batch}
    assert weights == pytest.approx(wanted)
    assert idle == sum("does not divide among 5" in str(one.message) for one in recwarn) == (ranks == 5)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_stream_on_other_ranks_than_planned_gets_a_warning(framework):
    os.environ["SUPERVISE_PLANNED_RANKS"] = "2"
    with pytest.warns(UserWarning, match="global batch CHANGES to 1/2"):
        train(framework, "run", stream=True, max_steps=1)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_sigterm_saves_and_exits_75(framework):
    with pytest.raises(SystemExit, match="75"):
        train(framework, "run", lambda step, _: step == 3 and signal.raise_signal(signal.SIGTERM))
    samples, seen = recorder()
    assert digest(train(framework, "run", seen)) == digest(train(framework, "calm"))
    assert min(filter(None, samples)) == 4


def test_a_checkpoint_of_trainers_own_counts_only_until_there_is_a_snapshot():
    wanted = digest(train("huggingface", "calm", save_strategy="steps", save_steps=8))
    samples, seen = recorder()
    assert digest(train("huggingface", "run", seen, resume="out/checkpoint-8")) == wanted
    assert min(filter(None, samples)) == 9
    assert digest(train("huggingface", "run", resume="out/torn")) == wanted


def test_a_checkpoint_of_lightnings_own_counts_only_until_there_is_a_snapshot():
    train("lightning", None, max_epochs=1, enable_checkpointing=True)
    own = "checkpoints/epoch=0-step=6.ckpt"
    wanted = digest(train("lightning", None, resume=own))
    with pytest.raises(SystemExit):
        train("lightning", "run", lambda step, _: step == 9 and signal.raise_signal(signal.SIGTERM), resume=own)
    samples, seen = recorder()
    assert digest(train("lightning", "run", seen, resume=own)) == wanted
    assert min(filter(None, samples)) == 10


def test_a_checkpoint_exports_to_a_folder_that_from_pretrained_loads():
    model = train("huggingface", "run", max_steps=2)
    supervise.huggingface.export("run", "exported")
    auto = pytest.importorskip("transformers").AutoModelForCausalLM
    loaded, report = auto.from_pretrained("exported", output_loading_info=True)
    assert digest(loaded) == digest(model)
    assert not any(report.values())
    assert loaded.lm_head.weight is loaded.transformer.wte.weight


def test_an_untested_version_gets_a_warning_and_a_missing_hook_an_error(monkeypatch):
    train("huggingface", "first", max_steps=1)  # On first use, transformers replaces its own module.
    monkeypatch.setattr("transformers.__version__", "7.0.0")
    with pytest.warns(UserWarning, match=r"tested with transformers up to 5\.27, not 7\.0\.0"):
        train("huggingface", "run", max_steps=1)
    monkeypatch.delattr("transformers.Trainer._run_epoch")
    with pytest.raises(supervise.Error, match=r"transformers 7\.0\.0 is not supported: it has no Trainer\._run_epoch"):
        train("huggingface", "run")


def test_a_lightning_that_could_not_resume_is_refused_before_it_trains(monkeypatch):
    samples, seen = recorder()
    with monkeypatch.context() as patch:
        patch.setattr("lightning.pytorch.__version__", "1.9.5")
        with pytest.raises(supervise.Error, match=r"lightning 1\.9\.5 is not supported: the adapter needs 2\.0"):
            train("lightning", "run", seen)
    monkeypatch.delattr("lightning.pytorch.loops.training_epoch_loop._TrainingEpochLoop._on_before_fetch")
    with pytest.raises(supervise.Error, match="_on_before_fetch"):
        train("lightning", "run", seen)
    assert not samples


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_run_that_the_first_release_stored_goes_on_as_it_would_have(framework):
    """It was stopped in step 8, in its second epoch. expected.json has how that release went on."""
    stored = Path(__file__).parents[2] / "fixtures/attach-v1" / framework
    expected = json.loads((stored / "expected.json").read_text())
    shutil.copytree(stored / "run", "run")
    samples, seen = recorder()
    with pytest.raises(SystemExit):
        train(framework, "run", lambda *batch: (seen(*batch), batch[0] == 14 and stop()), dropout=0, noisy=True)
    model = train(framework, "run", seen, dropout=0, noisy=True)
    assert {str(step): sorted(batch) for step, batch in samples.items() if step} == expected["samples"]
    assert [float(one.detach().abs().sum()) for one in model.parameters()] == pytest.approx(expected["sums"], rel=1e-4)
