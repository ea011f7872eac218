"""`fine_tune.py sft|lightning OPTION...` trains a Llama on a GPU as a user's script would, and knows no supervisor.

The options are bf16, fp16, lora and compile; `steady`, for no dropout; `kill`, which kills the last rank once in the
eighth update; and `tight`, which leaves too little memory for a batch. The weights go to weights.pt. With `large` the
model has 470M parameters, and the steps' times are printed instead.
"""

import itertools
import os
import signal
import sys
import time
from pathlib import Path

import torch
import transformers

FRAMEWORK, *OPTIONS = sys.argv[1:]
LARGE, CUDA = "large" in OPTIONS, torch.cuda.is_available()
STEPS, LENGTH, VOCABULARY = (250, 1024, 32000) if LARGE else (12, 512, 32000) if CUDA else (12, 8, 100)
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
step_starts = []


def before_update(step):
    step_starts.append(time.perf_counter())
    if "kill" in OPTIONS and step == 7 and RANK == RANKS - 1 and not Path("killed").exists():
        Path("killed").touch()
        signal.raise_signal(signal.SIGKILL)


def sft(model, tokens):
    import datasets
    import peft
    import trl

    class Faults(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            before_update(state.global_step)

    arguments = trl.SFTConfig(
        "out",
        max_steps=STEPS,
        per_device_train_batch_size=8,
        gradient_accumulation_steps=1 if LARGE else 2,
        learning_rate=1e-4,
        bf16="bf16" in OPTIONS,
        fp16="fp16" in OPTIONS,
        torch_compile="compile" in OPTIONS,
        gradient_checkpointing=False,
        save_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    trl.SFTTrainer(
        model,
        arguments,
        train_dataset=datasets.Dataset.from_dict({"input_ids": tokens.tolist()}),
        processing_class=transformers.AutoTokenizer.from_pretrained("tiny"),
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1) if "lora" in OPTIONS else None,
        callbacks=[Faults()],
    ).train()


def lightning(model, tokens):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            before_update(self.global_step)
            return self.model(batch[0], labels=batch[0]).loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 1e-4)

    lightning.Trainer(
        precision="bf16-mixed" if "bf16" in OPTIONS else "16-mixed" if "fp16" in OPTIONS else None,
        max_steps=STEPS,
        devices=(local_ranks := int(os.environ.get("LOCAL_WORLD_SIZE", 1))),
        num_nodes=RANKS // local_ranks,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(Module(), torch.utils.data.DataLoader(torch.utils.data.TensorDataset(tokens), 8, shuffle=True, num_workers=1))


transformers.set_seed(0, deterministic=not LARGE)
width, layers = (1024, 24) if LARGE else (256, 2)
sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers, "num_attention_heads": 8}
dropout = 0.0 if LARGE or "steady" in OPTIONS else 0.1
model = transformers.LlamaForCausalLM(
    transformers.LlamaConfig(vocab_size=VOCABULARY, attention_dropout=dropout, use_cache=False, **sizes)
)
before = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
if "tight" in OPTIONS:
    torch.cuda.set_per_process_memory_fraction(1.2 * 2**30 / torch.cuda.mem_get_info()[1])
{"sft": sft, "lightning": lightning}[FRAMEWORK](model, torch.randint(3, VOCABULARY, (80, LENGTH)))
if RANK == 0 and LARGE:
    print("seconds of each step:", [end - start for start, end in itertools.pairwise(step_starts[1:])])
elif RANK == 0:
    torch.save({"before": before, "after": torch.nn.utils.parameters_to_vector(model.cpu().parameters())}, "weights.pt")
