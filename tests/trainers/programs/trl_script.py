"""A user's own script around one of TRL's trainers: trl_script.py sft|dpo|grpo|qlora [--attach] [--derived]"""

import os
import sys

import datasets
import peft
import rewards
import transformers
import trl

method = sys.argv[1]
transformers.set_seed(0)
data = datasets.load_dataset("sft" if method == "qlora" else method, split="train")
settings = {
    "output_dir": "out",
    "per_device_train_batch_size": 8,
    "gradient_accumulation_steps": 2,
    "max_steps": 12,
    "learning_rate": 1e-3,
    "save_strategy": "no",
    "use_cpu": True,
    "bf16": False,
    "report_to": "none",
}
if "--derived" in sys.argv:
    settings["gradient_accumulation_steps"] = 6 // int(os.environ["WORLD_SIZE"])
if method == "sft":
    trainer = trl.SFTTrainer("tiny", train_dataset=data, args=trl.SFTConfig(**settings))
elif method == "dpo":
    trainer = trl.DPOTrainer("tiny", train_dataset=data, args=trl.DPOConfig(**settings))
elif method == "grpo":
    config = trl.GRPOConfig(num_generations=4, max_completion_length=6, **settings)
    trainer = trl.GRPOTrainer("tiny", reward_funcs=rewards.length, train_dataset=data, args=config)
else:
    four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = transformers.AutoModelForCausalLM.from_pretrained("tiny", quantization_config=four_bits, device_map="cpu")
    lora = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    trainer = trl.SFTTrainer(model, train_dataset=data, peft_config=lora, args=trl.SFTConfig(**settings))
if "--attach" in sys.argv:
    import supervise

    supervise.huggingface.attach(trainer)
trainer.train()
trainer.save_model()
