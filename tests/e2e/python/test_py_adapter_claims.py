"""What the adapters offer as knobs, what they claim for them, and what they say of edited settings."""

import functools
import os
import signal
import sys

import pytest
from harness import Sandbox

supervise = pytest.importorskip("supervise")
torch = pytest.importorskip("torch")
from torch.nn import functional  # noqa: E402
from trainers import digest, recorder, train  # noqa: E402

from supervise._adapters import batch_knob, fingerprints  # noqa: E402
from supervise._adapters.link import stage_name  # noqa: E402
from supervise._adapters.optimizer_settings import OptimizerSettings  # noqa: E402
from supervise._rescue import loss_graph  # noqa: E402

FRAMEWORKS = ["huggingface", "lightning"]
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    torch.set_num_threads(1)


@pytest.fixture
def knobs(monkeypatch):
    """The caveats that each knob has had, by its label."""
    described = {}

    def describe(_, name, *, changes_results="", label=""):
        described.setdefault(label, []).append(changes_results)

    monkeypatch.setattr(supervise.Worker, "describe_knob", describe)
    return described


def stop_in(step):
    return lambda now, _: now == step and signal.raise_signal(signal.SIGTERM)


TARGETS = torch.arange(6) % 3
LOSSES = {
    "cross-entropy": (lambda out: functional.cross_entropy(out, TARGETS), ""),
    "two means": (lambda out: 0.5 * functional.mse_loss(out, out.detach() + 1) - out.sum(1).mean(), ""),
    "a sum": (lambda out: out.square().sum(), loss_graph.NOT_A_MEAN),
    "dice": (lambda out: 1 - out.sum() / out.square().sum(), loss_graph.NOT_A_MEAN),
    "a root": (lambda out: out.square().mean().sqrt(), loss_graph.NOT_A_MEAN),
    "a function of a mean": (lambda out: (out.mean() * out.mean().exp()).mean(), loss_graph.NOT_A_MEAN),
    "weights": (lambda out: (out.sum(1) * (TARGETS + 1)).mean(), ""),
    "normalised weights": (lambda out: (out.sum(1) * (TARGETS / TARGETS.float().mean())).mean(), loss_graph.COUPLED),
    "ignored targets": (lambda out: functional.cross_entropy(out, TARGETS, ignore_index=0), loss_graph.UNEVEN_MEAN),
    "contrastive": (lambda out: functional.cross_entropy(out @ out.tanh().T, torch.arange(6)), loss_graph.COUPLED),
    "pairwise": (lambda out: (out[:, None] - out[None]).square().mean(), loss_graph.COUPLED),
    "centred on one number": (lambda out: (out - out.mean()).square().mean(), loss_graph.COUPLED),
    "scaled by its spread": (lambda out: (out / (out.std() + 1)).square().mean(), loss_graph.COUPLED),
    "centred": (lambda out: (out - out.mean(0)).square().mean(), loss_graph.COUPLED),
    "batch norm": (lambda out: functional.batch_norm(out, None, None, training=True).mean(), loss_graph.BATCH_NORM),
}


@pytest.mark.parametrize("name", LOSSES)
def test_only_a_mean_over_independent_samples_counts_as_safe_to_cut(name):
    loss, flaw = LOSSES[name]
    model = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.LayerNorm(6), torch.nn.Linear(6, 6))
    assert loss_graph.LossReader().flaw(loss(model(torch.rand(6, 6))), 6, summed=False) == flaw


def test_a_mean_over_tokens_is_uneven_once_a_batch_has_another_length():
    reader, layer = loss_graph.LossReader(), torch.nn.Linear(2, 2)
    flaws = [reader.flaw(layer(torch.rand(1, length, 2)).mean(), 1, summed=False) for length in (3, 3, 4)]
    assert flaws == ["", "", loss_graph.UNEVEN_MEAN]


def test_where_the_trainer_adds_pieces_up_only_a_sum_over_the_updates_tokens_is_safe_to_cut():
    out = torch.nn.Linear(2, 2)(torch.rand(3, 2))
    read = functools.partial(loss_graph.LossReader().flaw, samples=3, summed=True, tokens=torch.tensor(7))
    assert read(out.sum() / 7) == read(2 * (out.sum() / torch.tensor(7))) == read(out.sum() / 21) == ""
    for loss in (out.mean(), out.sum(), out.sum() / 6, out.sum() / 7 + 0.1 * out.square().sum()):
        assert read(loss) == loss_graph.NOT_A_SUM


def test_a_count_of_its_own_shows_once_the_batch_is_cut_though_it_equals_the_updates():
    out = torch.nn.Linear(2, 2)(torch.rand(4, 2))
    with supervise.Worker(run_dir="run") as worker:
        knob = batch_knob.BatchKnob(worker, "batch", "eval batch")
        knob.cuts(4)
        for _ in range(batch_knob.LOSSES_TO_READ):
            knob.on_backward(out.sum() / 8, 4, summed=True, tokens=8)
        assert knob.caveat() == ""
        knob.on_backward(out[:2].sum() / 4, 2, summed=True, tokens=8, is_cut=True)
    assert knob.caveat() == loss_graph.NOT_A_SUM


@pytest.mark.parametrize("mean_loss", ["undeclared", "rescaled"])
def test_pieces_keep_the_update_of_a_model_that_takes_a_mean_where_trainer_expects_a_sum(mean_loss):
    def refuse(step, samples):
        if step == 2 and len(samples) > 1:
            torch.empty(1 << 60)

    options = {"mean_loss": mean_loss, "dropout": 0, "max_steps": 4, "max_grad_norm": 0, "eval_strategy": "no"}
    plain = train("huggingface", None, **options)
    for cut in (train("huggingface", "a", refuse, **options), train("huggingface", "b", micro_batch=2, **options)):
        torch.testing.assert_close(cut.state_dict(), plain.state_dict())
        assert cut.training_loss == pytest.approx(plain.training_loss)


def test_a_plateau_scheduler_under_trainer_resumes_exactly_and_is_not_marked(tmp_path):
    def crash_in_evaluation(step, _):
        if step is None:
            raise InterruptedError

    options = {
        "lr_scheduler_type": "reduce_lr_on_plateau",
        "lr_scheduler_kwargs": {"patience": 0, "threshold": 0.5},
        "metric_for_best_model": "eval_loss",
    }
    plain = train("huggingface", None, **options)
    assert plain.logged[-1]["learning_rate"] < plain.logged[0]["learning_rate"]
    with pytest.raises(InterruptedError):
        train("huggingface", "run", crash_in_evaluation, **options)
    assert digest(train("huggingface", "run", **options)) == digest(plain)
    assert Sandbox(tmp_path).status()["changes_results"] is False


def test_a_loss_that_compares_samples_is_a_caveat_for_evaluation_too_even_straight_after_a_resume(knobs):
    class Contrastive(pytest.importorskip("transformers").Trainer):
        def compute_loss(self, model, inputs, **_):
            out = model(**inputs).logits[:, 0]
            return functional.cross_entropy(out @ out.tanh().T, torch.arange(len(out)))

    def crash(*_):
        raise InterruptedError

    with pytest.raises(SystemExit):
        train("huggingface", "run", stop_in(2), kind=Contrastive)
    assert knobs.pop("per_device_eval_batch_size")[-1] == loss_graph.COUPLED
    with pytest.raises(InterruptedError):
        train("huggingface", "run", crash, kind=Contrastive)
    assert knobs["per_device_eval_batch_size"][-1] == loss_graph.COUPLED


@pytest.mark.parametrize(
    ("batch", "caveat"),
    [
        ({"query": ["a", "b"], "answer": ["c", "d"], "label": torch.ones(2)}, batch_knob.TEXT),
        ({"file": ["a", "b"], "image": torch.ones(2, 3)}, ""),
    ],
)
def test_a_graph_cannot_vouch_for_a_batch_of_raw_text(batch, caveat):
    with supervise.Worker(run_dir="run") as worker:
        knob = batch_knob.BatchKnob(worker, "batch", "eval batch")
        knob.cuts(2)
        knob.on_batch(batch)
        knob.on_backward(torch.nn.Linear(3, 1)(torch.ones(2, 3)).mean(), 2)
    assert knob.caveat() == knob.eval_caveat() == caveat


def test_a_flaw_of_the_loss_is_named_beside_another_caveat():
    with supervise.Worker(run_dir="run") as worker:
        knob = batch_knob.BatchKnob(worker, "batch", "eval batch")
        knob.cuts(2, caveat="a hook")
        out = torch.nn.Linear(3, 1)(torch.ones(2, 3))
        knob.on_backward(out.mean(), 2)
        assert knob.caveat() == "a hook"
        knob.on_backward(out.sum(), 2)
    assert knob.caveat() == f"a hook; {loss_graph.NOT_A_MEAN}"


@pytest.mark.parametrize("kind", ["tensor", "array", "columns"])
def test_other_rows_in_a_data_set_of_the_users_own_are_noticed(kind):
    class Own(torch.utils.data.Dataset):
        def __init__(self, first):
            rows = torch.arange(first, first + 20.0).reshape(10, 2)
            self.rows = {"tensor": rows, "array": rows.numpy(), "columns": {"x": rows}}[kind]
            self.scale, self.name = torch.tensor(2), object()

    assert fingerprints.of_data(Own(0)) == fingerprints.of_data(Own(0)) != fingerprints.of_data(Own(1))


def test_the_knobs_have_the_frameworks_names_and_lose_their_caveat_once_the_loss_is_seen(knobs):
    train("huggingface", "hf", max_steps=2)
    assert knobs.pop("per_device_train_batch_size")[-2:] == [batch_knob.UNSEEN, ""]
    assert "cut off" in knobs.pop("max_length")[0] + knobs.pop("eval_max_length")[0]
    assert knobs == {"per_device_eval_batch_size": [""], "dataloader_num_workers": [""]}
    train("lightning", "pl", max_steps=2, dropout=0)
    assert knobs["batch_size"][-2:] == [batch_knob.UNSEEN, ""]


def test_a_shuffle_that_shares_its_generator_with_dropout_is_a_caveat(knobs):
    train("lightning", "shared", max_steps=2)
    assert "shuffled" in knobs["batch_size"][-1]
    train("lightning", "own", max_steps=2, shuffle="own generator")
    assert knobs["batch_size"][-1] == ""


def test_a_trainer_that_regroups_its_batches_has_no_batch_knob_and_keeps_its_ranks(knobs):
    class Regrouping(pytest.importorskip("transformers").Trainer):
        def _prepare_inputs(self, inputs):
            return super()._prepare_inputs({name: rows[:2] for name, rows in inputs.items()})

    os.environ["SUPERVISE_PLANNED_RANKS"] = "2"
    with pytest.warns(UserWarning, match="global batch CHANGES"):
        train("huggingface", "run", max_steps=2, kind=Regrouping, eval_strategy="no")
    assert "per_device_train_batch_size" not in knobs


@pytest.mark.parametrize(
    ("framework", "options"),
    [("huggingface", {"dataloader_num_workers": 1}), ("lightning", {"loading": {"num_workers": 1}})],
)
def test_a_stream_keeps_its_workers_which_decide_its_order(framework, options, knobs):
    train(framework, "run", stream=True, max_steps=1, **options)
    assert {name for name in knobs if "eval" not in name and "validation" not in name} - {"max_length"} in (
        {"per_device_train_batch_size"},
        {"batch_size"},
    )


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_edited_learning_rate_takes_effect_and_every_edit_is_listed(framework, monkeypatch, capsys):
    rates, step = [], torch.optim.SGD.step

    def recording(self, *arguments, **options):
        rates.append(self.param_groups[0]["lr"])
        return step(self, *arguments, **options)

    monkeypatch.setattr(torch.optim.SGD, "step", recording)
    edited = {"dropout": 0, "learning_rate": 0.02, "max_steps": 14}
    train(framework, None, **edited)
    wanted = rates[8:]
    for last in (7, 8):
        with pytest.raises(SystemExit):
            train(framework, "run", stop_in(last), dropout=0, max_steps=10)
    assert "changed" not in capsys.readouterr().err
    rates.clear()
    samples, seen = recorder()
    train(framework, "run", seen, **edited)
    assert min(filter(None, samples)) == 9
    assert rates == pytest.approx(wanted)
    said = capsys.readouterr().err
    assert "max_steps: 10 -> 14" in said
    assert "0.1 -> 0.02 (takes effect now)" in said


SCHEDULES = {
    "none": lambda optimizer, _: None,
    "steps": lambda optimizer, _: torch.optim.lr_scheduler.StepLR(optimizer, 2),
    "cosine": lambda optimizer, rate: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, int(2 / rate), 1e-3),
    "one cycle": lambda optimizer, rate: torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=20),
    "warm-up": lambda optimizer, _: torch.optim.lr_scheduler.SequentialLR(
        optimizer,
        [torch.optim.lr_scheduler.LinearLR(optimizer), torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)],
        [3],
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_an_edited_schedule_goes_on_as_if_it_had_been_so_from_the_start(name):
    def make(rate):
        optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], rate, momentum=0.9, weight_decay=rate)
        schedulers = list(filter(None, [SCHEDULES[name](optimizer, rate)]))
        return [optimizer, *schedulers], OptimizerSettings([optimizer], schedulers)

    def advance(parts):
        seen = []
        for _ in range(5):
            seen += [parts[0].param_groups[0][key] for key in ("lr", "weight_decay")]
            for part in parts:
                part.step()
        return seen

    (old, then), (new, now), (wanted, _) = make(0.1), make(0.05), make(0.05)
    advance(old), advance(wanted)
    for part, saved in zip(new, old, strict=True):
        part.load_state_dict(saved.state_dict())
    now.apply(then.given, schedule_changed=False)
    assert advance(new) == pytest.approx(advance(wanted))


def test_a_trainers_stage_ignores_the_date_in_its_folder_but_not_the_fold():
    def names(*folders):
        return {stage_name(torch.nn.Identity(), folder) for folder in folders}

    assert len(names("outputs/2025-01-31/23-59-59/a", "outputs/2025-02-01/00-00-07/a")) == 1
    assert len(names("out/1738367999.25", "out/1738368007.125", "out/version_3")) == 1
    assert len(names("out/fold1", "out/fold2", "out/lr0.001", "out/lr0.0001")) == 4


TWO_STAGES = """
import os, signal, supervise, torch, trainers

torch.set_num_threads(1)  # As in the run that it is compared with: sums depend on the number of threads.

def second(step, _):
    if step == 3 and not os.path.exists("killed"):
        open("killed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)

def first(step, _):
    step and print("first trains")

for name, seen, rate in (("huggingface", first, float(os.environ.get("RATE", 0.1))), ("lightning", second, 0.05)):
    model = getattr(trainers, name)(getattr(supervise, name).attach, seen, max_steps=4, learning_rate=rate)
    print("result", name, trainers.digest(model), flush=True)
"""


def test_each_trainer_of_a_script_gets_its_own_state_after_a_kill_in_the_second(tmp_path):
    wanted = {
        f"result {name} {digest(train(name, None, max_steps=4, learning_rate=rate))}"
        for name, rate in (("huggingface", 0.1), ("lightning", 0.05))
    }
    with Sandbox(tmp_path) as box:
        box.env["PYTHONPATH"] = os.pathsep.join([os.path.dirname(__file__), *sys.path])
        job = box.supervise("--checkpoint-every", 1, "--", sys.executable, "-c", TWO_STAGES).ends()
        results = [line for line in job.out.splitlines() if line.startswith("result")]
        assert (set(results), len(results)) == (wanted, 3)
        assert job.out.count("first trains") == 8  # Two batches in each of its four updates, in the first attempt only.
        assert len(box.events("failure")) == 1

        box.env["RATE"] = "0.2"
        job = box.supervise("--", sys.executable, "-c", TWO_STAGES).ends(1)
        assert "learning_rate: 0.1 -> 0.2" in job.err
        assert "result" not in job.out


def test_a_sampler_that_cannot_give_its_order_again_is_not_called_exact(monkeypatch):
    reasons, orders = [], iter(range(100))
    monkeypatch.setattr(supervise.Worker, "inexact", lambda _, reason: reasons.append(reason))
    monkeypatch.setattr("trainers.Reshuffled.__iter__", lambda _: iter(torch.arange(45).roll(next(orders)).tolist()))
    with pytest.raises(SystemExit):
        train("lightning", "run", stop_in(2), shuffle="own sampler", max_steps=3)
    assert not reasons
    train("lightning", "run", shuffle="own sampler", max_steps=3)
    assert len(reasons) == 1


@pytest.mark.parametrize(
    ("framework", "name"), [("huggingface", "Gatherer.passes"), ("lightning", "on_train_batch_end")]
)
def test_a_smaller_batch_can_change_results_if_the_script_acts_in_each_pass(knobs, framework, name):
    train(framework, "run", gathers=True, max_steps=2)
    label = "batch_size" if framework == "lightning" else "per_device_train_batch_size"
    assert name in knobs[label][-1]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_trainer_that_replaces_torchs_fetcher_trains_and_resumes_as_without_us(monkeypatch, framework):
    def fetch(self, indices):
        return self.collate_fn([self.dataset[index] for index in indices])

    monkeypatch.setattr(torch.utils.data._utils.fetch._MapDatasetFetcher, "fetch", fetch)
    with pytest.raises(SystemExit):
        train(framework, "run", stop_in(4), max_steps=8)
    assert digest(train(framework, "run", max_steps=8)) == digest(train(framework, None, max_steps=8))
