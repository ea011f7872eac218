"""A script in the manner of Lightning 1.2, whose Trainer declares its own options."""

import argparse
import os
import tempfile

import pytorch_lightning as pl
import torch


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))

    def training_step(self, batch, _):
        return torch.nn.functional.mse_loss(self.layers(batch[0]), batch[1])

    def validation_step(self, batch, _):
        self.log("score", -float(self.current_epoch))  # The best epoch is the one before the fault.

    def test_step(self, batch, index):
        print(f"result: {self.training_step(batch, index).item():.6f}")

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 1e-2)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


parser = pl.Trainer.add_argparse_args(argparse.ArgumentParser())
parser.add_argument("--batch_size", type=int, default=16)
args = parser.parse_args()

os.chdir(tempfile.mkdtemp(prefix="start-", dir="."))  # As Hydra 1.0 does.
pl.seed_everything(0)
inputs = torch.randn(80, 8)
data = torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True).sin())
shuffled = torch.utils.data.DataLoader(data, batch_size=args.batch_size, shuffle=True)
whole = torch.utils.data.DataLoader(data, batch_size=len(data))
best = pl.callbacks.ModelCheckpoint("checkpoints", monitor="score", mode="max")
trainer = pl.Trainer.from_argparse_args(args, callbacks=[best])
trainer.fit(Model(), shuffled, whole)
trainer.test(test_dataloaders=whole, verbose=False)
