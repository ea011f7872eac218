"""attach_in_process.py CASE...: trains each case with no adapter, then with one and a crash in every step.

It prints a line of JSON for each. All runs share one process, since importing the libraries takes longer than they do.
"""

import contextlib
import gc
import hashlib
import json
import sys
import warnings

import datasets
import peft
import tokenizers
import torch
import transformers
import trl

import supervise

STEPS = 6
LAYERS = {"target_modules": ["q_proj", "v_proj"]}
PROMPT = {"task_type": "CAUSAL_LM", "num_virtual_tokens": 4}
PEFT = {
    "lora": lambda: peft.LoraConfig(r=2, lora_dropout=0.1, modules_to_save=["norm"], **LAYERS),
    "qlora": lambda: peft.LoraConfig(r=2, **LAYERS),
    "dora": lambda: peft.LoraConfig(r=2, use_dora=True, **LAYERS),
    "adalora": lambda: peft.AdaLoraConfig(
        init_r=4, target_r=2, tinit=1, tfinal=2, total_step=STEPS, task_type="CAUSAL_LM", **LAYERS
    ),
    "ia3": lambda: peft.IA3Config(feedforward_modules=[], **LAYERS),
    "loha": lambda: peft.LoHaConfig(r=2, **LAYERS),
    "lokr": lambda: peft.LoKrConfig(r=2, **LAYERS),
    "oft": lambda: peft.OFTConfig(oft_block_size=4, **LAYERS),
    "vera": lambda: peft.VeraConfig(r=2, **LAYERS),
    "vblora": lambda: peft.VBLoRAConfig(r=2, vector_length=4, num_vectors=8, save_only_topk_weights=True, **LAYERS),
    "fourierft": lambda: peft.FourierFTConfig(n_frequency=8, **LAYERS),
    "shira": lambda: peft.ShiraConfig(r=2, **LAYERS),
    "layer-norm": lambda: peft.LNTuningConfig(target_modules=["input_layernorm"]),
    "tokens": lambda: peft.TrainableTokensConfig(token_indices=[3, 4]),
    "prompt": lambda: peft.PromptTuningConfig(**PROMPT),
    "prefix": lambda: peft.PrefixTuningConfig(prefix_projection=True, encoder_hidden_size=8, **PROMPT),
    "p-tuning": lambda: peft.PromptEncoderConfig(encoder_reparameterization_type="LSTM", encoder_dropout=0.2, **PROMPT),
}


def make_model():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{index}": index for index in range(64)}, "w1"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w0", pad_token="w1")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=64, bos_token_id=0, eos_token_id=0, pad_token_id=1, **sizes)
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained("tiny")
    tokenizer.save_pretrained("tiny")


def base_model(case):
    four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_use_double_quant=True)
    options = {"quantization_config": four_bits, "device_map": "cpu"} if case == "qlora" else {}
    return transformers.AutoModelForCausalLM.from_pretrained("tiny", **options)


def text(row, shift):
    return " ".join(f"w{2 + (row * 7 + shift + index) % 60}" for index in range(2 + (row + shift) % 5)) + " "


def make_trainer(case, callback):
    transformers.set_seed(0)
    common = {"output_dir": "out", "max_steps": STEPS, "learning_rate": 0.01, "logging_steps": 2, "use_cpu": True}
    common |= {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "save_strategy": "no"}
    common |= {"report_to": "none", "disable_tqdm": True, "bf16": False, "gradient_checkpointing": False}
    if case in PEFT:
        rows = [{"input_ids": row, "labels": row} for row in torch.randint(2, 64, (30, 8))]
        model, args = peft.get_peft_model(base_model(case), PEFT[case]()), transformers.TrainingArguments(**common)
        return transformers.Trainer(model, args, train_dataset=rows, callbacks=[callback])

    def data(count, **shifts):
        columns = {name: [text(row, shift) for row in range(count)] for name, shift in shifts.items()}
        return {"train_dataset": datasets.Dataset.from_dict(columns), "callbacks": [callback]}

    if case == "sft":
        return trl.SFTTrainer("tiny", args=trl.SFTConfig(**common), **data(30, text=0))
    if case.startswith("dpo"):
        args = trl.DPOConfig(sync_ref_model=case == "dpo-moving-reference", ref_model_sync_steps=2, **common)
        return trl.DPOTrainer("tiny", args=args, **data(30, prompt=0, chosen=1, rejected=2))

    def reward(completions, **_):
        return [float(len(one)) for one in completions]

    common |= {"num_generations": 2, "max_completion_length": 4}
    common |= {"steps_per_generation": 4, "num_iterations": 2} if case == "grpo-buffered" else {}
    kind, config = (trl.RLOOTrainer, trl.RLOOConfig) if case == "rloo" else (trl.GRPOTrainer, trl.GRPOConfig)
    return kind("tiny", reward_funcs=reward, args=config(**common), **data(9, prompt=0))


class Crashing(transformers.TrainerCallback):
    def __init__(self, steps):
        self.steps = steps

    def on_optimizer_step(self, args, state, control, model, **_):
        if state.global_step in self.steps:
            self.steps.remove(state.global_step)
            raise InterruptedError
        if hasattr(model.base_model, "rankallocator"):
            model.base_model.update_and_allocate(state.global_step)


def train(case, run_dir=None, crashes=(), micro_batch=None):
    trainer, caveats = make_trainer(case, Crashing(crashes)), {}
    trainer.remove_callback(transformers.PrinterCallback)
    if run_dir:
        worker = supervise.Worker(run_dir=run_dir, checkpoint_every=1)
        worker.describe_knob = lambda name, changes_results, label: caveats.update({label: changes_results})
        worker.micro_batch = lambda wanted: micro_batch or wanted
        supervise.huggingface.attach(trainer, worker)
    loss = trainer.train().training_loss
    weights = torch.cat([one.detach().flatten() for one in trainer.model.parameters() if one.requires_grad])
    logs = [entry for entry in trainer.state.log_history if "loss" in entry]
    logs = [{name: value for name, value in entry.items() if "time" not in name} for entry in logs]
    result = {"weights": hashlib.sha256(weights.numpy().tobytes()).hexdigest(), "train_loss": loss, "logs": logs}
    return result, weights, caveats.get("per_device_train_batch_size"), trainer.model


def exports_what_peft_saves(case, model):
    model.save_pretrained(f"saved-{case}")
    supervise.huggingface.export(f"run-{case}", f"exported-{case}")
    wanted, found = (peft.load_peft_weights(f"{kind}-{case}", "cpu") for kind in ("saved", "exported"))
    # The encoder of P-tuning has dropout, so no two saves are equal.
    alike = (lambda one, two: one.shape == two.shape) if case == "p-tuning" else torch.equal
    return wanted.keys() == found.keys() and all(alike(wanted[name], found[name]) for name in wanted)


def check(case):
    plain, weights, _, _ = train(case)
    crashes = set(range(1, STEPS))
    while crashes:
        with contextlib.suppress(InterruptedError):
            train(case, f"run-{case}", crashes)
    resumed, _, caveat, model = train(case, f"run-{case}")
    found = {"plain": plain, "resumed": resumed, "caveat": caveat}
    if case in PEFT:
        found["exports"] = exports_what_peft_saves(case, model)
    elif caveat is not None:
        found["cut_differs_by"] = float((train(case, f"cut-{case}", micro_batch=3)[1] - weights).abs().max())
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    datasets.disable_progress_bars()
    make_model()
    gc.freeze()  # Trainer collects garbage as it starts, which would take longer than the training.
    for name in sys.argv[1:]:
        try:
            print(json.dumps({"case": name} | check(name)), flush=True)
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
