"""Lightning's many ways to set up a fit, each of which must resume to the bits of a fit with no adapter."""

import contextlib
import importlib
from pathlib import Path

import pytest

supervise = pytest.importorskip("supervise")
torch = pytest.importorskip("torch")
from trainers import digest  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

SETTINGS = {
    "limited": {"limit_train_batches": 7, "val_check_interval": 0.5},
    "reloaded": {"reload_dataloaders_every_n_epochs": 1},
    "manual": {"accumulate_grad_batches": 1},
    "scheduled": {"accumulate_grad_batches": 1},
}


def fit(kind, run_dir, crashes=()):
    pl = importlib.import_module("pytorch_lightning" if kind == "older package" else "lightning.pytorch")
    rows, loader = torch.arange(40.0).reshape(-1, 1).sin(), torch.utils.data.DataLoader

    class Model(pl.LightningModule):
        def __init__(self, needs_pickle=print):
            super().__init__()
            self.save_hyperparameters()
            self.layers = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
            self.automatic_optimization = kind != "manual"

        def train_dataloader(self):
            own = rows + torch.rand(()) + self.current_epoch if kind == "reloaded" else rows
            loaders = [loader(own, 4, shuffle=True), loader(rows, 8, shuffle=True)]
            return loaders if kind == "two loaders" else loaders[0]

        def training_step(self, batch, index):
            if self.global_step in crashes:
                crashes.remove(self.global_step)
                raise InterruptedError
            batch = torch.cat(batch) if kind == "two loaders" else batch
            self.log("loss", loss := (self.layers(batch) - batch).square().mean(), on_epoch=True)
            if kind == "manual":
                self.manual_backward(loss)
                if index % 2:
                    self.optimizers().step()
                    self.zero_grad()
            return loss

        def validation_step(self, batch):
            self.log("score", self.layers(batch).square().mean())

        def configure_optimizers(self):
            optimizer, schedulers = torch.optim.Adam(self.parameters(), 0.01), torch.optim.lr_scheduler
            if kind == "plateau":
                plateau = schedulers.ReduceLROnPlateau(optimizer, patience=0, threshold=0.3)
                return [optimizer], [{"scheduler": plateau, "monitor": "loss_epoch"}]
            cycle = schedulers.OneCycleLR(optimizer, 0.1, total_steps=self.trainer.estimated_stepping_batches)
            return [optimizer], [{"scheduler": cycle, "interval": "step"}]

    pl.seed_everything(0, verbose=False)
    callbacks = [pl.callbacks.EarlyStopping("score", min_delta=5, patience=1 if kind == "stopped early" else 9)]
    callbacks += [pl.callbacks.WeightAveraging()] if kind == "averaged" else []
    callbacks += [pl.callbacks.GradientAccumulationScheduler({0: 2, 1: 5})] if kind == "scheduled" else []
    settings = {"max_epochs": 3, "accumulate_grad_batches": 2, "enable_progress_bar": False} | SETTINGS.get(kind, {})
    trainer = pl.Trainer(accelerator="cpu", callbacks=callbacks, enable_model_summary=False, **settings)
    if run_dir:
        supervise.lightning.attach(trainer, supervise.Worker(run_dir=run_dir, checkpoint_every=1))
    trainer.fit(model := Model(), val_dataloaders=loader(rows[:4], 2))
    return digest(model), trainer.global_step


@pytest.mark.parametrize("kind", ["older package", "plateau", "stopped early", "averaged", "two loaders", *SETTINGS])
def test_a_fit_resumes_to_the_bit(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    crashes = {2, 5, 8}
    for _ in range(len(crashes)):
        with contextlib.suppress(InterruptedError):
            fit(kind, "run", crashes)
    assert not crashes
    assert fit(kind, "run") == fit(kind, None)


def test_the_best_checkpoints_follow_a_run_into_a_new_folder(tmp_path, monkeypatch):
    """As under Hydra, each start has a working directory and an output folder of its own."""
    pl = importlib.import_module("lightning.pytorch")

    def start(name, crash_in=None):
        class Model(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(1, 1)

            def training_step(self, batch):
                if self.current_epoch == crash_in:
                    raise InterruptedError
                return self.layer(batch).mean()

            def validation_step(self, batch):
                self.log("score", [1.0, 9.0, 2.0, 0.0, 0.0, 5.0][self.current_epoch])

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        best = pl.callbacks.ModelCheckpoint("out", "{epoch}", "score", mode="max", save_top_k=2, save_last=True)
        trainer = pl.Trainer(max_epochs=6, callbacks=[best], logger=False, enable_progress_bar=False)
        supervise.lightning.attach(trainer, supervise.Worker(run_dir=tmp_path / "run", checkpoint_every=1))
        trainer.fit(Model(), data := torch.utils.data.DataLoader(torch.ones(4, 1), 2), data)
        return best

    def kept(name):
        return {path.name: torch.load(path)["epoch"] for path in (tmp_path / name / "out").iterdir()}

    with pytest.raises(InterruptedError):
        start("first", crash_in=4)
    before = kept("first")
    best = start("second")
    assert (Path(best.best_model_path), best.best_model_score) == (tmp_path / "second/out/epoch=1.ckpt", 9)
    assert kept("second") == {"epoch=1.ckpt": 1, "epoch=5.ckpt": 5, "last.ckpt": 5}
    assert kept("first") == before
    assert start("third").current_score == best.current_score == 5


def small_fit(run_dir, rate=0.1, refuses=False, **settings):
    pl = importlib.import_module("lightning.pytorch")

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            return self.layer(batch).square().mean()

        def validation_step(self, batch):
            if refuses and len(batch) > 2:
                raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
            self.log("rmse", self.layer(batch).square().mean().sqrt())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), rate)

    loader = torch.utils.data.DataLoader(torch.arange(16.0).reshape(-1, 1).sin(), 4)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    trainer = pl.Trainer(accelerator="cpu", **quiet, **settings)
    supervise.lightning.attach(trainer, supervise.Worker(run_dir=run_dir))
    trainer.fit(Model(), loader, loader)
    return trainer


@pytest.mark.parametrize("stops_early", [False, True])
def test_an_evaluation_in_pieces_marks_the_run_if_its_metric_steers_the_training(box, stops_early):
    callbacks = [importlib.import_module("lightning.pytorch").callbacks.EarlyStopping("rmse")] * stops_early
    small_fit(box.run_dir, refuses=True, max_epochs=1, callbacks=callbacks)
    assert box.events("rescued")
    assert box.status()["changes_results"] is stops_early


def test_edits_that_a_finished_run_cannot_follow_are_named(tmp_path, capfd):
    small_fit(tmp_path, max_steps=2)
    small_fit(tmp_path, max_steps=6)
    said = capfd.readouterr().err
    assert "cut an epoch short" in said
    assert "NOTHING WAS TRAINED" not in said
    small_fit(tmp_path, max_steps=6, rate=0.2)
    assert "NOTHING WAS TRAINED" in capfd.readouterr().err


def test_a_second_attach_does_not_keep_its_worker_open(tmp_path):
    trainer = small_fit(tmp_path / "a", max_steps=1)
    with pytest.raises(RuntimeError, match="attached already"):
        supervise.lightning.attach(trainer, refused := supervise.Worker(run_dir=tmp_path / "b"))
    assert small_fit(tmp_path / "b", max_steps=1).global_step == 1
    refused.close()
