"""`sharded_trainer.py SETUP [lora] [bf16] [kill] [oom] [save] [resume]` fine-tunes tiny/ with TRL's SFTTrainer.

SETUP is fsdp, hsdp, tp or 2d for transformers' own sharding, accelerate1 or accelerate2 for Accelerate's FSDP, or zero1
to zero3 for DeepSpeed. Accelerate's also takes the options offload, recompute and efficient.
It prints the Trainer's log.
"""

import hashlib
import os
import signal
import sys
from pathlib import Path

import accelerate
import datasets
import peft
import torch
import transformers
import trl

SETUP, *OPTIONS = sys.argv[1:]
RANKS = int(os.environ["WORLD_SIZE"])
ON_CPU = not torch.cuda.is_available()
NATIVE = {
    "fsdp": {"fsdp_size": RANKS},
    "hsdp": {"fsdp_size": RANKS // 2, "dp_replicate_size": 2},
    "tp": {"tp_size": RANKS},
    "2d": {"tp_size": 2, "fsdp_size": RANKS // 2},
}


def let_accelerate_shard_on_cpus():
    """It shards only on accelerators, though all that it calls runs anywhere."""
    plain = accelerate.state.AcceleratorState.__init__

    def with_fsdp(state, *arguments, fsdp_plugin=None, **options):
        plain(state, *arguments, fsdp_plugin=fsdp_plugin, **options)
        if fsdp_plugin is not None:
            state.distributed_type, state.fsdp_plugin = accelerate.DistributedType.FSDP, fsdp_plugin
            state.device = torch.device("cpu")

    accelerate.state.AcceleratorState.__init__ = with_fsdp
    accelerate.state.PartialState._prepare_backend = lambda *_: ("gloo", accelerate.DistributedType.MULTI_CPU)
    accelerate.ParallelismConfig._validate_accelerator = lambda *_: None
    transformers.training_args.is_torch_bf16_gpu_available = lambda: True


class Faults(transformers.TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, **_):
        if "kill" in OPTIONS and state.global_step == 7 and args.process_index == 1 and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)


def refuse_large_batches(_, arguments):
    if "oom" in OPTIONS and torch.is_grad_enabled() and trainer.state.global_step >= 7 and len(arguments[0]) > 2:
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


def local_bytes(weight):
    local = weight.to_local() if hasattr(weight, "to_local") else getattr(weight, "ds_tensor", weight)
    return local.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes() if local.numel() else b""


if ON_CPU and SETUP not in ("fsdp", "hsdp"):
    let_accelerate_shard_on_cpus()
sharding, loading = {}, {}
if SETUP in NATIVE:
    loading["distributed_config"] = transformers.distributed.DistributedConfig(**NATIVE[SETUP])
elif SETUP.startswith("accelerate"):
    extras = {
        "offload": "cpu_offload",
        "recompute": "activation_checkpointing",
        "efficient": "cpu_ram_efficient_loading",
    }
    config = {key: True for option, key in extras.items() if option in OPTIONS}
    sharding = {"fsdp": True, "fsdp_config": {"version": int(SETUP[-1]), "sync_module_states": not ON_CPU, **config}}
else:
    zero = {"stage": int(SETUP[-1]), "stage3_param_persistence_threshold": 100, "reduce_bucket_size": 100_000}
    auto = dict.fromkeys(("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping"), "auto")
    # With no optimizer here, Accelerate would compile one for the CPU.
    adam = {"type": "AdamW", "params": {"lr": "auto", "torch_adam": True}}
    sharding = {"deepspeed": {"zero_optimization": zero, "optimizer": adam, "bf16": {"enabled": "auto"}, **auto}}

arguments = trl.SFTConfig(
    "out",
    max_steps=12,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    learning_rate=1e-3,
    logging_steps=1,
    eval_strategy="steps",
    eval_steps=6,
    save_strategy="steps" if "save" in OPTIONS else "no",
    save_steps=3,
    bf16="bf16" in OPTIONS,
    use_cpu=ON_CPU and "deepspeed" not in sharding,
    gradient_checkpointing=False,
    disable_tqdm=True,
    report_to="none",
    **sharding,
)
transformers.set_seed(0)
model = transformers.AutoModelForCausalLM.from_pretrained("tiny", **loading)
model.get_input_embeddings().register_forward_pre_hook(refuse_large_batches)
texts = datasets.Dataset.from_json("sft/train.jsonl")
trainer = trl.SFTTrainer(
    model,
    arguments,
    train_dataset=texts,
    eval_dataset=texts.select(range(16)),
    peft_config=peft.LoraConfig(task_type="CAUSAL_LM", r=3, target_modules=["q_proj", "v_proj"])
    if "lora" in OPTIONS
    else None,
    callbacks=[Faults()],
)
trainer.train("out/checkpoint-3" if "resume" in OPTIONS else None)
if arguments.process_index == 0:
    for module in trainer.model.modules():
        getattr(module, "reshard", lambda: None)()
    print("losses", *(one.get("loss", one.get("eval_loss", "")) for one in trainer.state.log_history))
    print("weights", hashlib.sha256(b"".join(map(local_bytes, trainer.model.parameters()))).hexdigest(), flush=True)
torch.distributed.barrier()
os._exit(0)  # gloo's threads may abort a process whose peers have left first.
