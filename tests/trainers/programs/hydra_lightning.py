"""Lightning under Hydra, which gives each start a new folder. It ends by testing its best checkpoint."""

import hydra
import lightning
import torch
from hydra.core.hydra_config import HydraConfig
from lightning.pytorch.callbacks import ModelCheckpoint


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))

    def loss(self, batch):
        return torch.nn.functional.mse_loss(self.layers(batch[0]), batch[1])

    def training_step(self, batch, _):
        return self.loss(batch)

    def validation_step(self, batch, _):
        self.log("score", -float(self.current_epoch))  # The best epoch is the one before the fault.

    def test_step(self, batch, _):
        print(f"result: {self.loss(batch).item():.6f}")

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 1e-2)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


@hydra.main(config_path="conf", config_name="train", version_base="1.3")
def main(cfg):
    lightning.seed_everything(0)
    inputs = torch.randn(80, 8)
    data = torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True).sin())
    shuffled = torch.utils.data.DataLoader(data, batch_size=cfg.data.batch_size, shuffle=True)
    whole = torch.utils.data.DataLoader(data, batch_size=len(data))
    folder = HydraConfig.get().runtime.output_dir
    best = ModelCheckpoint(f"{folder}/checkpoints", monitor="score", mode="max", save_last=True)
    trainer = lightning.Trainer(accelerator="cpu", callbacks=[best], logger=False, **cfg.trainer)
    if cfg.attach:
        import supervise

        supervise.lightning.attach(trainer)
    model = Model()
    trainer.fit(model, shuffled, whole, ckpt_path=cfg.ckpt_path)
    trainer.test(model, whole, ckpt_path="best", verbose=False)


if __name__ == "__main__":
    main()
