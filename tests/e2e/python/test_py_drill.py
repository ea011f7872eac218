"""`supervise drill` on a Python trainer, whose global generators are tracked even if it never seeds them."""

import pytest
from harness import python

pytest.importorskip("supervise")

TRAINER = """
import random, sys, time, supervise
worker = supervise.Worker()
state, untracked = {"total": 0.0}, 0
worker.track("state", state, supervise.Layout.DATA_PARALLEL)
for done in range(worker.restore(), 100):
    untracked += 1
    state["total"] += %s
    worker.step()
sys.exit(worker.finish())
"""


@pytest.mark.parametrize(
    ("update", "code", "said"),
    [
        ("done", 0, "the rest: the plain values in 'rng' (such as Python's generator)"),
        ("untracked", 1, "the plain values in 'state' (such as a learning rate): [\"total\","),
        ("random.random()", 2, "not deterministic"),
    ],
)
def test_an_unseeded_generator_counts_only_if_it_is_used(box, update, code, said):
    assert said in box.tool("drill", "--", *python(TRAINER % update), code=code).out


@pytest.mark.parametrize(("score", "code"), [("done", 0), ("untracked", 1)])
def test_a_score_is_compared_though_each_run_keeps_it_under_another_name(box, score, code):
    pytest.importorskip("numpy")
    best = f'state["best"] = {{f"version_{{os.getpid()}}": numpy.array([float({score})])}}; worker.step()'
    trainer = "import os, numpy" + (TRAINER % "done").replace("worker.step()", best)
    assert ("'best.version_" in box.tool("drill", "--", *python(trainer), code=code).out) == bool(code)


@pytest.mark.parametrize(("update", "code"), [("done", 0), ("untracked", 1)])
def test_a_clock_is_set_aside_if_the_loss_agrees(box, update, code):
    clock = 'worker.track("clock", {"began": time.time()}, supervise.Layout.PER_RANK)\nfor done'
    trainer = (TRAINER % update).replace("for done", clock).replace("step()", 'step(state["total"])')
    assert "the plain values in 'clock'" in box.tool("drill", "--", *python(trainer), code=code).out
