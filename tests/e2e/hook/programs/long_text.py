"""`long_text.py FRAMEWORK JSON` trains a small language model, and makes no call of ours.

Its samples have 8 tokens, but sample 13 has `long` many. The allocator really refuses a pass, of training or of
evaluation, that holds more than `fits` tokens; with gradient checkpointing, twice as many fit.
"""

import gc
import importlib.util
import json
import os
import sys
from pathlib import Path

import torch
import transformers


def main(
    framework, long=40, fits=10**6, nan=False, steps=12, place="forward", fails_on=None, then_evaluates=False, only=""
):
    def need(tokens):
        if (model.training or only != "training") and tokens > fits * (2 if model.is_gradient_checkpointing else 1):
            torch.empty(1 << 60)

    def before_pass(_, arguments, options):
        ids = options["input_ids"]
        if place == "forward" or not model.training:
            need(ids.numel())
        if model.training and fails_on in ids[:, 0].tolist() and not Path("failed").exists():
            Path("failed").touch()
            raise RuntimeError("CUDA error: out of memory")

    def after_pass(_, arguments, options, output):
        ids = options["input_ids"]
        if model.training and nan and (ids[:, 0] == 13).any():
            output["loss"] = output.loss * float("nan")

    def after_last_layer(_, arguments, hidden):
        if model.training and place == "backward":
            hidden.register_hook(lambda grad: need(grad.shape[:2].numel()))

    def collate(rows):
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return {"input_ids": ids, "labels": ids.masked_fill(ids == 0, -100), "attention_mask": ids != 0}

    gc.freeze()
    torch.set_num_threads(1)
    transformers.set_seed(0)
    data = [torch.cat([torch.tensor([i]), torch.randint(1, 64, (long - 1 if i == 13 else 7,))]) for i in range(1, 49)]
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0)
    config = transformers.GPT2Config(
        vocab_size=64, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0, **rates
    )
    config.num_labels, config.pad_token_id = 1, 0
    kind = transformers.GPT2ForSequenceClassification if framework == "reward" else transformers.GPT2LMHeadModel
    model = kind(config)
    model.register_forward_pre_hook(before_pass, with_kwargs=True)
    model.register_forward_hook(after_pass, with_kwargs=True)
    model.transformer.ln_f.register_forward_hook(after_last_layer)
    trainer, metrics = globals()[framework](model, data, collate, steps)
    if then_evaluates:
        trainer.evaluate(data)
    if os.environ.get("RANK", "0") == "0":
        torch.save({**model.state_dict(), "metrics": torch.tensor(list(map(float, metrics)))}, "weights.pt")


def arguments_for(steps):
    sizes = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 6, "gradient_accumulation_steps": 2}
    quiet = {"report_to": [], "disable_tqdm": True, "save_strategy": "no", "remove_unused_columns": False}
    schedule = {"optim": "sgd", "learning_rate": 0.1, "max_steps": steps, "eval_strategy": "steps", "eval_steps": 6}
    return {"output_dir": "out", "use_cpu": True, **sizes, **quiet, **schedule}


def huggingface(model, data, collate, steps):
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(**arguments_for(steps)),
        collate,
        data,
        data[: 18 if len(data[12]) < 100 else 6],
        compute_metrics=lambda seen: {"mean": seen.predictions.mean()},
        preprocess_logits_for_metrics=lambda logits, _: logits[:, :8].sum(2),
    )
    trainer.train()
    last = [entry for entry in trainer.state.log_history if "eval_loss" in entry][-1]
    return trainer, (last["eval_loss"], last["eval_mean"])


def tokenizer():
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(number): number for number in range(64)}))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", eos_token="0")


def logged(trainer, *names):
    return [value for entry in trainer.state.log_history for key, value in entry.items() if key.endswith(names)]


def sft(model, data, _, steps):
    import datasets
    import trl

    config = trl.SFTConfig(**arguments_for(steps), bf16=False, gradient_checkpointing=False, loss_type="nll")
    rows = datasets.Dataset.from_dict({"input_ids": [row.tolist() for row in data]})
    trainer = trl.SFTTrainer(model, config, None, rows, rows.select(range(18)), tokenizer())
    trainer.train()
    return trainer, logged(trainer, "entropy", "mean_token_accuracy", "num_tokens")


def reward(model, data, _, steps):
    import datasets
    import trl

    config = trl.RewardConfig(**arguments_for(steps), bf16=False, gradient_checkpointing=False)
    chosen = [row.tolist() for row in data]
    rows = datasets.Dataset.from_dict({"chosen_ids": chosen, "rejected_ids": [row[:0:-1] for row in chosen]})
    trainer = trl.RewardTrainer(model, config, None, rows, rows.select(range(18)), tokenizer())
    trainer.train()
    return trainer, logged(trainer, "_reward", "accuracy", "margin", "num_tokens")


def lightning(model, data, collate, steps):
    pl = importlib.import_module("lightning" if importlib.util.find_spec("lightning") else "pytorch_lightning")

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch, _):
            self.log("tokens", batch["attention_mask"].sum().float(), on_step=False, on_epoch=True, reduce_fx="sum")
            loss = self.model(**batch).loss
            self.log("loss", loss, on_step=False, on_epoch=True, batch_size=len(batch["labels"]))
            return loss

        def validation_step(self, batch, _):
            self.log("first", self.model(**batch).logits[:, :8].mean())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)

    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "enable_progress_bar": False,
    }
    trainer = pl.Trainer(accelerator="cpu", max_steps=steps, accumulate_grad_batches=2, num_sanity_val_steps=0, **quiet)
    loaders = [
        torch.utils.data.DataLoader(part, size, collate_fn=collate) for part, size in ((data, 4), (data[:18], 6))
    ]
    trainer.fit(Module(), *loaders)
    return trainer, [trainer.callback_metrics[name] for name in ("first", "tokens", "loss")]


if __name__ == "__main__":
    main(sys.argv[1], **json.loads(sys.argv[2]))
