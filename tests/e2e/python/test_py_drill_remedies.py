"""The remedies that `supervise drill` rehearses, on linked Python trainers that keep the recipe or do not."""

import pytest
from harness import python
from test_drill_remedies import findings

pytest.importorskip("supervise")
pytest.importorskip("numpy")

# NumPy stands in for PyTorch, which would take seconds to import at each of a drill's seven starts.
TRAINER = """
import random, sys, numpy as np, supervise
flaw = sys.argv[1]
random.seed(0), np.random.seed(0)
data = np.random.randn(64, 32).astype("float32")
weights = np.zeros(32, "float32")
worker = supervise.Worker()
worker.track("model", weights, supervise.Layout.DATA_PARALLEL)
batch = worker.micro_batch(8) if flaw == "shrinks" else 8
sampler = None if flaw == "no-sampler" else supervise.Sampler(worker, samples=64, global_batch=batch)
part = sampler.micro_batch if sampler else worker.micro_batch(8)
for done in range(worker.restore(), 24):
    parts = sampler.next() if sampler else [(list(range(done, done + part)), 1)]
    if flaw == "skips" and part < 8: parts = sampler.next()
    gradient = 0
    for samples, weight in parts[: 1 if flaw == "drops" else None]:
        x = data[samples]
        if flaw == "dropout": x = x * (np.random.rand(32) < 0.5).astype("float32")
        gradient += np.float32(weight) * ((x @ weights - 1) @ x) / len(samples)
    weights -= 0.01 * gradient
    worker.step()
sys.exit(worker.finish())
"""


@pytest.mark.parametrize(
    ("flaw", "code", "samples", "weights"),
    [
        ("none", 0, "kept", "kept"),
        ("dropout", 0, "kept", "not known"),
        ("drops", 1, "not known", "CHANGED"),
        ("shrinks", 1, "CHANGED", "CHANGED"),
        ("skips", 1, "CHANGED", "CHANGED"),
        ("no-sampler", 1, "not known", "CHANGED"),
    ],
)
def test_a_trainer_that_loses_samples_after_a_batch_cut_fails_the_drill(box, flaw, code, samples, weights):
    job = box.tool("drill", "--", *python(TRAINER), flaw, code=code)
    assert findings(job) == {
        "micro_batch: 8 -> 4": {"samples": samples, "learning rates": "not known", "weights": weights}
    }
    assert job.out.startswith("a remedy changes the results: " if code else "resumes exactly: ")


SCHEDULED = """
import random, sys, torch, supervise
random.seed(0), torch.manual_seed(0)
weights = torch.nn.Parameter(torch.zeros(4))
optimizer = torch.optim.SGD([weights], 0.1)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
worker = supervise.Worker()
for name, state in ("weights", weights), ("optimizer", optimizer), ("schedule", schedule):
    worker.track(name, state, supervise.Layout.DATA_PARALLEL)
sampler = supervise.Sampler(worker, samples=64, global_batch=8)
for done in range(worker.restore(), 2):
    parts = sampler.next()
    for _ in parts: schedule.step()
    weights.grad = torch.ones(4)
    optimizer.step()
    worker.step()
sys.exit(worker.finish())
"""


def test_a_schedule_that_steps_with_each_micro_batch_fails_the_drill(box):
    pytest.importorskip("torch")
    job = box.tool("drill", "--", *python(SCHEDULED), code=1)
    assert "learning rates: CHANGED (update 2 has 0.0970299, not 0.09801)" in job.out
