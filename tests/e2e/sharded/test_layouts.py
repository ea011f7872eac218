"""Each way of sharding a model, against what PyTorch's own gathering gives and a run with no supervisor."""

import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
supervise = pytest.importorskip("supervise")

ZOO = [sys.executable, Path(__file__).parent / "programs/zoo.py"]


def assert_same(found, expected, **tolerance):
    torch.testing.assert_close(found, expected, **(tolerance or {"rtol": 0, "atol": 0}))


def test_every_layout_resumes_to_the_bit_and_is_cut_anew_for_other_ranks(box):
    def state(name):
        return torch.load(box.path / f"{name}.pt")

    box.start(*ZOO, 4, 4, "plain").ends()
    undisturbed = state("end-4")
    box.supervise("--checkpoint-every", "1h", "--", *ZOO, 4, 4, "kill=1", "raise=4").ends()
    assert_same(state("end-4"), undisturbed)
    # A killed rank's shards come from the last snapshot. One that raises saves its own.
    assert [(event["step"], event["from_memory"]) for event in box.events("restored")] == [(1, True), (3, True)]
    assert box.events("linked")[-1]["sharded"]
    assert not box.events("linked")[-1]["inexact"]

    # Whole tensors come out under the names that the model has when it is not sharded.
    stored = supervise.load(box.run_dir)
    for name, whole in undisturbed.items():
        assert_same(stored[name], {key: one for key, one in whole.items() if not key.startswith("state.")})
    assert_same(stored["zero: optimizer"]["state"][0]["exp_avg"], undisturbed["zero"]["state.0.exp_avg"])
    box.tool("verify", "run")

    box.supervise("--", *ZOO, 3, 5).ends()
    assert_same(state("begin-4"), undisturbed)
    box.supervise("--", *ZOO, 1, 6).ends()
    assert_same(state("begin-5"), state("end-5"))
    # All layouts compute the same thing, so any that had gone astray would stand out.
    ends = state("end-6")
    for whole in ends.values():
        assert_same(whole["block.up.weight"], ends["zero"]["block.up.weight"], rtol=0, atol=1e-5)


DRAWS = """
import random, sys, supervise
group, worker = int(sys.argv[1]), supervise.Worker()
worker.data_parallel(worker.rank // group, worker.ranks // group)
random.seed(worker.rank // group)
worker.restore()
open(f"drawn-{worker.rank}", "w").write(str(random.random()))
worker.step()
worker.finish()
"""


def test_ranks_draw_the_same_numbers_exactly_while_they_share_their_samples(box):
    def draws(group):
        box.supervise("-n", 2, "--", sys.executable, "-c", DRAWS, group).ends()
        return [float((box.path / f"drawn-{rank}").read_text()) for rank in range(2)]

    assert [len(set(draws(group))) for group in (1, 2, 2, 1)] == [2, 1, 1, 2]


STALE = """
import ranks, supervise, torch
from torch.distributed.fsdp import fully_shard

def main():
    model, worker = fully_shard(torch.nn.Linear(3, 3)), supervise.Worker()
    worker.track("model", model, supervise.Layout.DATA_PARALLEL)
    worker.restore()
    model(torch.ones(3)).sum().backward()
    if worker.rank == 1:
        model.bias._local_tensor = model.bias._local_tensor.clone()
    worker.step()
    return worker.finish()

ranks.fork(2, main)
"""


def test_a_weight_that_fsdp_reads_from_a_stale_copy_is_named(box):
    box.supervise("--", sys.executable, "-c", f"import sys; sys.path.append('{ZOO[1].parent}')" + STALE).ends()
    assert "FSDP reads bias from a stale copy" in box.events("linked")[-1]["inexact"]
