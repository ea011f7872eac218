"""A tracked optimizer calls Worker.fence() between the backward pass and its update."""

import pytest

supervise = pytest.importorskip("supervise")
torch = pytest.importorskip("torch")
from supervise._state.fencing import fence_updates  # noqa: E402


@pytest.mark.parametrize("closure", [None, "positional", "keyword"])
def test_the_fence_comes_after_the_backward_pass_and_before_the_update(closure):
    weight = torch.zeros(1, requires_grad=True)
    optimizer, seen = torch.optim.SGD([weight], lr=1), []
    fence_updates(optimizer, lambda: seen.append((weight.grad.item(), weight.item())))

    def backward():
        weight.sum().backward()

    if closure == "positional":
        optimizer.step(backward)
    elif closure == "keyword":
        optimizer.step(closure=backward)
    else:
        backward()
        optimizer.step()
    assert seen == [(1, 0)]
    assert weight.item() == -1


def test_the_fences_hooks_do_not_keep_a_forgotten_worker_alive(tmp_path):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    for _ in range(2):
        worker = supervise.Worker(run_dir=tmp_path)
        worker.track("optimizer", optimizer, supervise.Layout.DATA_PARALLEL)
        assert worker.restore() == 0
        worker._interrupt.remove()
        del worker
        optimizer.step()
