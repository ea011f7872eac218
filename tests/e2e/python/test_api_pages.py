"""Runs the snippets of docs/api.md, docs/python.md and docs/frameworks.md, as they stand in the pages."""

import os
from types import SimpleNamespace

import pytest
from harness import BUILD
from pages import snippets

API_PAGE = BUILD / "tests/bin/api_page"

(ORDER,) = snippets("api.md", "python")
(READING,) = snippets("python.md", "python")
HUGGING_FACE, LIGHTNING = snippets("frameworks.md", "python")


@pytest.fixture
def supervise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return pytest.importorskip("supervise")


def only_run(folder):
    (journal,) = folder.rglob("events.jsonl")
    return journal.parent


@pytest.mark.skipif(not API_PAGE.exists(), reason="it needs LibTorch")
def test_the_cpp_snippets_train_and_resume(box):
    job = box.start(API_PAGE).ends()
    assert job.out.count("evaluated, local 0") == 2
    assert "warning" not in job.err
    assert box.status(only_run(box.path))["step"] == 6
    assert [box.supervise("--", API_PAGE, "state").ends().out for _ in range(2)] == ["best 4\n", "best 2\n"]
    loaded = box.supervise("--fresh", "--", API_PAGE, "loader").ends().out
    assert loaded.splitlines() == ["64 samples at 0.1"] * 4


@pytest.mark.skipif(not API_PAGE.exists(), reason="it needs LibTorch")
@pytest.mark.parametrize("flags", [[], ["-n", 2]])
def test_embedded_options_that_go_unused_are_named_once(box, flags):
    assert box.supervise(*flags, "--", API_PAGE).ends().err.count("own Options") == 1


def test_the_order_of_samples_is_as_described(supervise):
    exec(ORDER, names := {})
    with supervise.Worker() as worker:
        sampler = supervise.Sampler(worker, samples=37, global_batch=100, seed=5)
        worker.restore()
        assert sampler.next()[0].samples == [names["sample_at"](position, 37, 5) for position in range(100)]


def test_a_checkpoint_is_read_into_a_model(supervise):
    torch = pytest.importorskip("torch")
    model, fresh = torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)
    with supervise.Worker(run_dir="runs/a") as worker:
        worker.track("model", model, supervise.Layout.DATA_PARALLEL)
        worker.restore()
        worker.step()
        worker.finish()
    exec(READING, {"supervise": supervise, "model": fresh})
    assert torch.equal(fresh.weight, model.weight)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("framework", ["huggingface", "lightning"])
def test_the_adapters_lines_checkpoint_a_training(supervise, tmp_path, framework):
    torch = pytest.importorskip("torch")
    import trainers

    def in_place_of_training(trainer):
        # The trainer's own call comes next, with the arguments that the page leaves to the reader.
        def run_snippet(model=None, train_loader=None, val_loader=None, **_):
            delattr(trainer, call)
            names = {"model": model, "train_loader": train_loader, "val_loader": val_loader}
            exec(snippet, names | {"supervise": supervise, "trainer": trainer})
            return SimpleNamespace(training_loss=None)

        setattr(trainer, call, run_snippet)

    snippet, call = (HUGGING_FACE, "train") if framework == "huggingface" else (LIGHTNING, "fit")
    model = getattr(trainers, framework)(in_place_of_training, lambda *_: None, max_steps=2)
    saved = supervise.load(only_run(tmp_path), step=2)["model"]
    assert all(torch.equal(saved[name], value) for name, value in model.state_dict().items())
