"""A training loop on Accelerate, with the options and the checkpoints that such scripts usually have."""

import argparse
import os

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import set_seed

parser = argparse.ArgumentParser()
parser.add_argument("--per_device_train_batch_size", type=int, default=8)
parser.add_argument("--gradient_accumulation_steps", type=int, default=1)
parser.add_argument("--num_train_epochs", type=int, default=3)
parser.add_argument("--checkpointing_steps", type=int, default=3)
parser.add_argument("--output_dir", default="out")
parser.add_argument("--resume_from_checkpoint")
args = parser.parse_args()

accelerator = Accelerator(
    cpu=True,
    gradient_accumulation_steps=args.gradient_accumulation_steps,
    dataloader_config=DataLoaderConfiguration(use_seedable_sampler=True, data_seed=0),
)
set_seed(0)
inputs = torch.randn(80, 8)
data = torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True).sin())
loader = torch.utils.data.DataLoader(data, batch_size=args.per_device_train_batch_size, shuffle=True)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
# Accelerate steps the schedule once for each process, so its length is counted before the loader is sharded.
length = args.num_train_epochs * len(loader) // args.gradient_accumulation_steps
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: max(0, 1 - step / length))
model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)

done = 0
if args.resume_from_checkpoint:
    accelerator.load_state(args.resume_from_checkpoint)
    done = int(os.path.basename(args.resume_from_checkpoint).removeprefix("step_"))
first_epoch, skipped = divmod(done * args.gradient_accumulation_steps, len(loader))
for epoch in range(first_epoch, args.num_train_epochs):
    loader.set_epoch(epoch)
    for x, y in accelerator.skip_first_batches(loader, skipped) if epoch == first_epoch and skipped else loader:
        with accelerator.accumulate(model):
            loss = torch.nn.functional.mse_loss(model(x), y)
            accelerator.backward(loss)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        if accelerator.sync_gradients:
            done += 1
            accelerator.print(f"epoch {epoch} step {done} loss {loss.item():.4f}")
            if done % args.checkpointing_steps == 0:
                accelerator.save_state(os.path.join(args.output_dir, f"step_{done}"))
                accelerator.wait_for_everyone()
accelerator.end_training()
