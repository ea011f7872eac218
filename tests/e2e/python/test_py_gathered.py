"""What a script's own objects gather in their attributes must outlast a resume."""

import contextlib
import os
import random
import time
import types

import pytest

supervise = pytest.importorskip("supervise")
torch = pytest.importorskip("torch")
from gatherers import AverageMeter  # noqa: E402
from trainers import digest, train  # noqa: E402

from supervise._adapters import gathered, lightning_state  # noqa: E402
from supervise._state.tree import Flat, assemble  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("framework", ["huggingface", "lightning"])
def test_a_crash_in_a_step_or_an_evaluation_loses_none_of_it(framework, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    options = {"gathers": True, **({"num_sanity_val_steps": 0} if framework == "lightning" else {})}
    crashes = [3, 4, None, 9]  # None stands for an evaluation.

    def seen(step, _):
        if crashes[:1] == [step]:
            crashes.pop(0)
            raise InterruptedError

    for _ in range(len(crashes)):
        with contextlib.suppress(InterruptedError):
            train(framework, "run", seen, every=1, **options)
    assert not crashes
    resumed, plain = train(framework, "run", **options), train(framework, None, **options)
    assert len(plain.logged) >= 3
    assert (digest(resumed), resumed.logged) == (digest(plain), plain.logged)


class Script:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Listener:
    """Stands for the Worker, and notes what it is told."""

    rank, superseded = 0, False

    def __init__(self):
        self.doubts, self.changes = [], []
        self.inexact, self.changed_results = self.doubts.append, self.changes.append


def resume(first, second, *steps, model=None):
    """Takes the first object through the steps, and resumes into the second."""
    listener, model = Listener(), model or torch.nn.Identity()
    before, after = gathered.Gathered(listener), gathered.Gathered(listener)
    before.begin(model, [first])
    for step in steps:
        step(first)
        before.after_step()
    flat = Flat(before.save(), "gathered")
    after.load(assemble(flat.structure(), lambda name, _: flat.arrays[name]))
    after.begin(model, [second])
    return listener


def sets(**attributes):
    return lambda script: vars(script).update(attributes)


def test_settings_stay_as_the_new_process_has_them_and_a_first_steps_set_up_is_done_again():
    first, second = (Script(rate=rate, table=torch.ones(2) * rate, is_set_up=False, warm=True) for rate in (1, 2))
    listener = resume(first, second, sets(is_set_up=True), sets(warm=False, count=5))
    assert (second.rate, second.table.tolist(), second.is_set_up) == (2, [2, 2], False)
    assert (second.warm, second.count) == (False, 5)
    assert listener.doubts == listener.changes == []


def test_a_flag_does_not_come_back_without_the_object_that_it_may_stand_for():
    first, second = (Script(is_open=False, writer=None) for _ in range(2))
    (change,) = resume(first, second, sets(), sets(is_open=True, writer=object())).changes
    assert (second.is_open, second.writer) == (False, None)
    assert "Script.is_open" in change


def test_objects_and_shared_values_are_filled_in_place():
    def make():
        torch.manual_seed(0)
        alpha, copy = torch.zeros(1, requires_grad=True), torch.nn.Linear(1, 1)
        return Script(alpha=alpha, history=[], meters={"a": AverageMeter()}, copy=copy, generator=random.Random(0))

    def step(one):
        one.alpha.detach().add_(3)
        one.history.append(one.generator.random())
        one.meters["a"].update(4)
        one.copy.bias.data.fill_(7)

    first, second = make(), make()
    held = Script(**vars(second))
    assert not resume(first, second, step).changes
    assert vars(second).keys() == vars(held).keys()
    assert all(value is vars(held)[key] for key, value in vars(second).items())
    assert (held.alpha.item(), held.history, held.meters["a"].sum, held.copy.bias.item()) == (3, first.history, 4, 7)
    assert held.generator.random() == first.generator.random()


def test_a_view_of_a_weight_stays_one_and_a_reordered_tensor_is_noticed():
    model, (first, second) = torch.nn.Linear(2, 2), (Script(order=torch.arange(3)) for _ in range(2))
    resume(first, second, sets(row=model.weight.data[1], order=torch.tensor([2, 0, 1])), model=model)
    second.row.fill_(5)
    assert (model.weight[1].tolist(), second.order.tolist()) == ([5, 5], [2, 0, 1])


def test_the_time_between_attempts_does_not_count_towards_a_scripts_time_limit(monkeypatch):
    now = [time.time()]
    monkeypatch.setitem(gathered.CLOCKS, "wall", lambda: now[0])
    before, second = gathered.Gathered(Listener()), Script(began=None)
    before.begin(torch.nn.Identity(), [first := Script(began=None)])
    first.began = now[0]
    now[0] += 60
    saved = before.save()
    now[0] += 86400
    after = gathered.Gathered(Listener())
    after.load(saved)
    after.begin(torch.nn.Identity(), [second])
    assert now[0] - second.began == pytest.approx(60)


def test_what_is_too_large_is_named_and_the_rest_is_kept():
    step = sets(logits=[torch.zeros(1).expand(gathered.MAX_BYTES)], losses=list(torch.arange(5000.0)))
    listener = resume(Script(logits=[], losses=[]), second := Script(logits=[], losses=[]), step)
    assert ["Script.logits" in text for text in (*listener.doubts, *listener.changes)] == [True, True]
    assert (second.logits, torch.stack(second.losses).tolist()) == ([], list(range(5000)))


def test_a_meter_that_the_new_process_has_yet_to_make_is_named():
    (change,) = resume(Script(meter=None), second := Script(meter=None), sets(meter=AverageMeter())).changes
    assert second.meter is None
    assert "Script.meter" in change


def test_a_loss_that_has_swapped_its_model_for_ddps_wrapper_comes_back():
    model = torch.nn.Linear(2, 2)
    first, second = (Script(loss=torch.nn.ModuleDict({"model": model, "own": torch.nn.Linear(1, 1)})) for _ in "12")

    def wrap(script):
        script.loss["model"] = torch.nn.parallel.DistributedDataParallel(model)
        script.loss["own"].bias.data += 1

    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        listener = resume(first, second, wrap, model=model)
    finally:
        torch.distributed.destroy_process_group()
    assert listener.changes == []
    assert second.loss["own"].bias == first.loss["own"].bias


def test_objects_in_lightnings_checkpoint_are_left_out_until_training_changes_them():
    model, normaliser = torch.nn.Sequential(torch.nn.Linear(1, 1)), types.SimpleNamespace(scale=2)
    extras = {"data": {"normaliser": normaliser}, "parts": [model[0]], "count": 1}
    constants = lightning_state.Constants(model)
    assert constants.left_out_of(extras) == {"count": 1}
    model[0].bias.data += 1
    assert constants.left_out_of(extras) == {"count": 1}
    normaliser.scale = 3
    assert constants.left_out_of(extras).keys() == {"data", "count"}
