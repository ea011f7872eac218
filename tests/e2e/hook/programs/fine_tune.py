"""`fine_tune.py STYLE` is a Lightning script that changes more than its weights. It dies once if KILL is set."""

import hashlib
import os
import signal
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch import callbacks

STYLE = sys.argv[1]


class Model(lightning.LightningModule):
    def __init__(self, fold):
        super().__init__()
        self.fold, self.head = fold, torch.nn.Linear(4, 1)
        self.backbone = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout())

    def on_train_epoch_start(self):
        if STYLE == "freezes" and self.current_epoch == 1:
            self.backbone.eval().requires_grad_(False)
        if STYLE == "schedules":
            self.backbone[1].p = 0.1 * self.current_epoch
            self.hparams.scale = 1 + self.current_epoch
            data.shift = self.current_epoch / 2

    def training_step(self, batch, _):
        if (self.fold, self.global_step) == (1, 10) and "KILL" in os.environ and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return self.head(self.backbone(batch[0])).square().mean() * self.hparams.get("scale", 1)

    def configure_optimizers(self):
        return torch.optim.Adam([one for one in self.parameters() if one.requires_grad], 0.01)


class Shifted(torch.utils.data.TensorDataset):
    shift = 0

    def __getitem__(self, index):
        return [self.tensors[0][index] + self.shift]


data = Shifted(torch.arange(160.0).reshape(40, 4).sin())
if STYLE != "splits with no seed":
    torch.manual_seed(0)
loader = torch.utils.data.DataLoader(torch.utils.data.random_split(data, [32, 8])[0], batch_size=8)
for fold in range(STYLE != "shares a folder", 2):
    best = callbacks.ModelCheckpoint("out", "best", enable_version_counter=False)
    others = {
        "unfreezes": [callbacks.BackboneFinetuning(1)],
        "averages": [callbacks.StochasticWeightAveraging(0.01, 1)],
    }
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    model = Model(fold)
    lightning.Trainer(max_epochs=4, callbacks=[best, *others.get(STYLE, [])], **quiet).fit(model, loader)
    torch.load(best.best_model_path, weights_only=False)
    print("weights", hashlib.sha256(str([one.tolist() for one in model.parameters()]).encode()).hexdigest()[:16])
