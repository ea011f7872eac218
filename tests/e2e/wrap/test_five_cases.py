"""The five reported failures, as programs that know nothing of the supervisor."""

import json
import re
import sys
from pathlib import Path

import pytest


def program(name):
    return sys.executable, Path(__file__).parent / "programs" / name


def attempts(job, pattern=r"batch (\d+) x (\d+) on (\d+) ranks with (\d+) workers"):
    return [tuple(map(int, found)) for found in re.findall(pattern, job.out)]


def test_a_long_document_gets_the_caps_and_says_that_it_starts_again(box):
    job = box.supervise("--memory-limit", "150M", "--", *program("jerex_train.py")).ends()
    assert box.causes() == ["host-memory"]
    assert json.loads(re.findall("options (.*)", job.out)[-1]) == {
        "training.max_spans": "200",
        "training.max_rel_pairs": "50",
        "inference.max_spans": "200",
        "inference.max_rel_pairs": "50",
        "training.max_coref_pairs": "200",
        "inference.max_coref_pairs": "200",
    }
    assert "FROM THE START" in job.err


def test_a_long_document_resumes_in_epoch_five_where_there_is_a_resume_knob(box):
    job = box.supervise("--memory-limit", "150M", "--knob", "resume=resume", "--", *program("jerex_train.py")).ends()
    assert re.findall(r"Epoch (\d)", job.out) == list("12345567")


def test_a_gather_in_validation_turns_on_local_evaluation_and_nothing_else(box):
    command = (*program("train_biencoder.py"), "--gpus=2", "--train_batch_size=4")
    job = box.supervise("-n", 2, "--preset", "bpr", "--", *command).ends()
    [failure] = box.status()["failures"]
    assert (failure["cause"], failure["phase"], failure["rank"]) == ("host-memory", "eval", 1)
    assert "gpus=2, train_batch_size=4, eval_batch_size=16, eval_rank_local_gpu=True" in job.out


def test_a_fixed_cost_per_rank_undoes_the_smaller_batch_then_cuts_workers_and_ranks(box):
    options = ["--nprocs", "8", "--batch_size", "8", "--grad_accum", "1", "--num_workers", "2", "--fixed-cost", "50"]
    job = box.supervise("--memory-limit", "180M", "--", *program("spawner.py"), *options).ends()
    tried = attempts(job)
    assert (4, 2, 8, 2) in tried
    assert tried[-4:] == [(8, 1, 8, 1), (8, 1, 8, 0), (8, 2, 4, 0), (8, 4, 2, 0)]
    assert {batch * steps * ranks for batch, steps, ranks, _ in tried} == {64}
    assert set(box.causes()) == {"host-memory"}


def test_kills_at_batch_one_lead_to_fewer_ranks_and_a_plain_bug_stops_the_run(box):
    options = ["--nprocs", "8", "--batch_size", "1", "--grad_accum", "1", "--broken"]
    job = box.supervise("--", *program("spawner.py"), *options).ends(1)
    assert [ranks for _, _, ranks, _ in attempts(job)] == [8, 8, 4, 2, 1]
    assert box.causes() == ["killed"] * 4 + ["program-error"]
    assert re.search(r"^\S+Z supervise: .*TypeError", job.err, re.MULTILINE)


def test_a_crash_before_the_first_step_is_located_tried_on_one_rank_and_not_looped_on(box):
    pytest.importorskip("torch")
    job = box.supervise("--", *program("torch_spawner.py"), "--world-size", 2, "--batch-size", 8).ends(None)
    assert job.process.returncode in (1, 139)
    assert attempts(job, r"batch (\d+) on (\d+) ranks") == [(8, 2), (8, 2), (8, 1)]
    assert box.causes() == ["native-crash"] * 3
    assert re.search(r"^  at .*torch_spawner.py:\d+ in fused_layer_norm", job.err, re.MULTILINE)
