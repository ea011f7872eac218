"""`sharded_lightning.py SETUP [kill] [oom]` fits a small model. SETUP is fsdp2, tp, fsdp1 or zero."""

import hashlib
import os
import signal
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.strategies import FSDPStrategy, ModelParallelStrategy
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

SETUP, *OPTIONS = sys.argv[1:]
RANKS = int(os.environ["WORLD_SIZE"])


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(7, 12), nn.ReLU(), nn.Linear(12, 3))
        self.losses = []

    def configure_model(self):
        if SETUP == "tp":
            parallelize_module(
                self.net, self.device_mesh["tensor_parallel"], {"0": ColwiseParallel(), "2": RowwiseParallel()}
            )
        elif SETUP == "fsdp2":
            for module in (self.net[0], self.net):
                fully_shard(module, mesh=self.device_mesh["data_parallel"])

    def training_step(self, batch):
        if "kill" in OPTIONS and self.global_step == 7 and self.global_rank == 1 and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if "oom" in OPTIONS and self.global_step >= 7 and len(batch[0]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("loss", nn.functional.mse_loss(self.net(batch[0]), batch[1]), sync_dist=True)

    def on_validation_end(self):
        self.losses += [] if self.trainer.sanity_checking else [self.trainer.callback_metrics["loss"].item()]

    def on_train_end(self):
        for module in self.modules():
            getattr(module, "reshard", lambda: None)()
        parts = [one.to_local() if hasattr(one, "to_local") else one for one in self.parameters()]
        if self.global_rank == 0:
            print("losses", *self.losses)
            print(
                "weights", hashlib.sha256(b"".join(one.detach().cpu().numpy().tobytes() for one in parts)).hexdigest()
            )

    def configure_optimizers(self):
        if SETUP == "zero":
            optimizer = ZeroRedundancyOptimizer(self.parameters(), torch.optim.AdamW, lr=0.01)
        else:
            optimizer = torch.optim.AdamW(self.parameters(), lr=0.01)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


class CpuFsdpStrategy(FSDPStrategy):
    """Lightning names the device by its index, and a CPU has none."""

    def _setup_model(self, model):
        return torch.distributed.fsdp.FullyShardedDataParallel(model, device_id=self.root_device, **self.kwargs)


def strategy():
    if SETUP == "fsdp1":
        return (FSDPStrategy if torch.cuda.is_available() else CpuFsdpStrategy)(auto_wrap_policy={nn.Linear})
    sizes = (1, RANKS) if SETUP == "tp" else (RANKS, 1)
    return "ddp" if SETUP == "zero" else ModelParallelStrategy(*sizes)


lightning.seed_everything(0)
inputs = torch.randn(40, 7)
data = torch.utils.data.TensorDataset(inputs, inputs[:, :3].sin())
local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", RANKS))
place = {"strategy": strategy(), "devices": local_ranks, "num_nodes": RANKS // local_ranks}
trainer = lightning.Trainer(max_epochs=3, logger=False, enable_progress_bar=False, **place)
trainer.fit(Model(), torch.utils.data.DataLoader(data, 4, shuffle=True), torch.utils.data.DataLoader(data, 10))
sys.stdout.flush()
torch.distributed.barrier()
os._exit(0)  # gloo's threads may abort a process whose peers have left first.
