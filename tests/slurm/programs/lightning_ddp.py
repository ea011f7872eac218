"""An ordinary Lightning script for two nodes with two tasks each. It halts while the file `halt` exists."""

import hashlib
import os
import time

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))

    def training_step(self, batch):
        if self.global_step == 13 and self.global_rank == 3 and os.path.exists("halt"):
            print("halting", flush=True)
            while os.path.exists("halt"):
                time.sleep(0.01)
        return (self.layers(batch) - batch.sum(1, keepdim=True)).square().mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


lightning.seed_everything(0)
model = Model()
trainer = lightning.Trainer(
    accelerator="cpu",
    # Plain DDP sums the gradients of three or more ranks in another order in the first step after each start.
    strategy="ddp_find_unused_parameters_true",
    devices=2,
    num_nodes=2,
    max_epochs=4,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(128, 4), batch_size=4, shuffle=True))
print(f"rank {trainer.global_rank} is {trainer.local_rank} on node {trainer.node_rank}\n", end="", flush=True)
if trainer.is_global_zero:
    values = torch.cat([weight.detach().flatten() for weight in model.parameters()])
    print(f"weights {hashlib.sha256(values.numpy().tobytes()).hexdigest()}\n", end="", flush=True)
