"""`hf_trainer.py FOLDER` trains a GPT-2 with 100 MB of state through transformers' Trainer, and makes no call of ours.

It appends each step's number and the time of its end to FOLDER/steps.
"""

import sys
import time
from pathlib import Path

import torch
import transformers

folder = Path(sys.argv[1])


class StepLog(transformers.TrainerCallback):
    def on_step_end(self, _, state, *__, **___):
        with (folder / "steps").open("a") as log:
            print(state.global_step, time.monotonic(), file=log)


torch.set_num_threads(1)
config = transformers.GPT2Config(vocab_size=4096, n_positions=128, n_embd=384, n_layer=4, n_head=6)
data = [{"input_ids": row, "labels": row} for row in torch.randint(4096, (20_000, 128))]
quiet = {"report_to": [], "disable_tqdm": True, "save_strategy": "no"}
args = transformers.TrainingArguments(str(folder / "out"), use_cpu=True, max_steps=10**6, **quiet)
transformers.Trainer(transformers.GPT2LMHeadModel(config), args, train_dataset=data, callbacks=[StepLog()]).train()
