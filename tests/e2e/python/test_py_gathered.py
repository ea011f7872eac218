"""What a script's own objects gather in their attributes must outlast a resume."""

import contextlib
import os
import time

import pytest

supervise = pytest.importorskip("supervise")
torch = pytest.importorskip("torch")
from trainers import digest, train  # noqa: E402

from supervise._adapters import gathered  # noqa: E402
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


def resume(first, change, second):
    """Changes the first object, and resumes into the second. Returns the reasons why that may not be exact."""
    reasons = []
    before, after = gathered.Gathered(reasons.append), gathered.Gathered(reasons.append)
    before.begin([first])
    change(first)
    flat = Flat(before.save(), "gathered")
    after.load(assemble(flat.structure(), lambda name, _: flat.arrays[name]))
    after.begin([second])
    return reasons


def test_settings_flags_and_objects_stay_as_the_new_process_has_made_them():
    first, second = (
        Script(rate=rate, table=torch.ones(2) * rate, is_set_up=False, writer=None, count=0) for rate in (1, 2)
    )
    assert not resume(first, lambda one: vars(one).update(is_set_up=True, writer=object(), count=5), second)
    assert (second.rate, second.table.tolist(), second.is_set_up, second.writer) == (2, [2, 2], False, None)
    assert second.count == 5


def test_a_tensor_that_is_optimised_and_a_shared_list_are_filled_in_place():
    def change(one):
        one.alpha.detach().add_(3)
        one.history.append(1.5)

    first, second = (Script(alpha=torch.zeros(1, requires_grad=True), history=[]) for _ in range(2))
    alpha, history = second.alpha, second.history
    resume(first, change, second)
    assert (alpha.item(), history) == (3, [1.5])
    assert second.alpha is alpha


def test_the_time_between_attempts_does_not_count_towards_a_scripts_time_limit(monkeypatch):
    now = [time.time()]
    monkeypatch.setitem(gathered.CLOCKS, "wall", lambda: now[0])
    before, second = gathered.Gathered(print), Script(began=None)
    before.begin([first := Script(began=None)])
    first.began = now[0]
    now[0] += 60
    saved = before.save()
    now[0] += 86400
    after = gathered.Gathered(print)
    after.load(saved)
    after.begin([second])
    assert now[0] - second.began == pytest.approx(60)


def test_what_is_too_large_is_named_and_the_rest_is_kept():
    def change(one):
        one.logits.append(torch.zeros(1).expand(gathered.MAX_BYTES))
        one.losses.extend(torch.arange(5000.0))

    (reason,) = resume(Script(logits=[], losses=[]), change, second := Script(logits=[], losses=[]))
    assert "Script.logits" in reason
    assert (second.logits, torch.stack(second.losses).tolist()) == ([], list(range(5000)))
