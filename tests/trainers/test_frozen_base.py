"""An attached PEFT model's frozen base is recorded by its hash."""

import shutil
import subprocess
from pathlib import Path

from catalog import trl

import supervise

CHANGE_BASE = """
import transformers
model = transformers.AutoModelForCausalLM.from_pretrained("tiny")
model.lm_head.weight.data[3, 3] += 1
model.save_pretrained("tiny")
"""


def test_a_checkpoint_leaves_the_base_out_and_does_not_load_onto_another(box, environment):
    shutil.copy(Path(__file__).parent / "programs/make_language_model.py", box.path)
    box.env |= environment("huggingface")
    subprocess.run(["python", "make_language_model.py"], cwd=box.path, env=box.env, check=True)
    command = trl("sft", "--use_peft --lora_r 1 --lora_target_modules q_proj").split()
    box.supervise("--", *command).ends()
    stored = supervise.load(box.run_dir, only=["model"])["model"]
    assert [name for name in stored if "weight" in name] == [name for name in stored if "lora_" in name] != []

    subprocess.run(["python", "-c", CHANGE_BASE], cwd=box.path, env=box.env, check=True)
    job = box.supervise("--", *command, "--max_steps", 14).ends(125)
    assert "the frozen base model differs" in job.err
