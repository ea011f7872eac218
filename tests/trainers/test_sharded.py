"""Sharded trainers, each against a run that had no supervisor."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import SUPERVISE, free_ports, weights

PROGRAMS = Path(__file__).parent / "programs"
TRL, LIGHTNING = "sharded_trainer.py", "sharded_lightning.py"
LOADS = """
import sys, peft, transformers
kind = peft.AutoPeftModelForCausalLM if sys.argv[1] == "True" else transformers.AutoModelForCausalLM
model, base = kind.from_pretrained("exported"), transformers.AutoModelForCausalLM.from_pretrained("tiny")
tokens = transformers.AutoTokenizer.from_pretrained("exported")("w1 w2 w3", return_tensors="pt").input_ids
assert tokens.tolist() == [[4, 5, 6]]
assert 0 < (model(tokens).logits.float() - base(tokens).logits).abs().max() < 1
"""


def unsupervised(box, program, options, ranks=2):
    torchrun = "python", "-m", "torch.distributed.run", f"--master-port={free_ports(1)[0]}"
    return box.start(*torchrun, f"--nproc-per-node={ranks}", program, *options.split()).ends()


@pytest.fixture
def run(box, environment):
    for name in (TRL, LIGHTNING, "make_language_model.py"):
        shutil.copy(PROGRAMS / name, box.path)
    box.env |= environment("huggingface") | {"DS_ACCELERATOR": "cpu"}

    def both(program, options, fault, ranks=2):
        if program == TRL:
            subprocess.run(["python", "make_language_model.py"], cwd=box.path, env=box.env, check=True)
        plain = unsupervised(box, program, options, ranks)
        shutil.rmtree(box.path / "checkpoints", ignore_errors=True)
        command = "python", program, *options.split(), *fault.split()
        job = box.supervise("-n", ranks, "--checkpoint-every", 2, "--", *command)
        job.ends()
        assert box.status()["mode"] == "attached", job
        assert box.status()["restarts"] == 1, job
        assert box.events("restored")[-1]["step"] >= 3
        return plain.out, job.out

    return both


def losses(text):
    return list(map(float, re.findall(r"^losses (.*)", text, re.MULTILINE)[-1].split()))


@pytest.mark.parametrize(
    ("program", "options"),
    [
        *((TRL, one) for one in ("fsdp", "fsdp lora", "tp", "accelerate1", "accelerate2 lora")),
        *((TRL, one) for one in ("zero1", "zero2 bf16", "zero3", "zero3 bf16 lora")),
        *((LIGHTNING, one) for one in ("fsdp2", "tp", "fsdp1", "zero")),
    ],
)
def test_a_kill_changes_no_bit(box, run, program, options):
    plain, resumed = run(program, options, "kill")
    assert (weights(resumed), losses(resumed)) == (weights(plain), losses(plain))
    assert not box.status()["changes_results"]
    if program == TRL:
        box.tool("export", "run", "exported", "--format", "pretrained")
        box.start("python", "-c", LOADS, "lora" in options).ends()


@pytest.mark.parametrize("setup", ["zero2", "zero3", "accelerate1"])
def test_a_run_starts_from_the_trainers_own_checkpoint_and_goes_on_writing_them(box, run, setup):
    _, resumed = run(TRL, f"{setup} save", "resume kill")
    assert weights(resumed) == weights(unsupervised(box, TRL, f"{setup} save resume").out)


def test_four_ranks_in_two_dimensions_resume_to_the_bit(run):
    plain, resumed = run(TRL, "2d", "kill", ranks=4)
    assert (weights(resumed), losses(resumed)) == (weights(plain), losses(plain))


@pytest.mark.parametrize(("program", "options"), [(TRL, "fsdp"), (TRL, "tp"), (LIGHTNING, "fsdp2")])
def test_all_ranks_take_a_smaller_batch_together(box, run, program, options):
    plain, adapted = run(program, options, "oom")
    assert losses(adapted) == pytest.approx(losses(plain), abs=1e-3)
    assert list(box.status()["knobs"].values()) == [2]
    assert not box.events("rescued")


OWN_LOOP = """
import os, sys, deepspeed, supervise, torch
deepspeed.init_distributed("gloo")
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
zero = {"stage": 2, "reduce_bucket_size": 100}
config = {"train_batch_size": 8, "gradient_accumulation_steps": 2, "zero_optimization": zero}
engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]
worker = supervise.Worker()
worker.track("engine", engine, supervise.Layout.DATA_PARALLEL)
for step in range(worker.restore(), int(sys.argv[1])):
    for _ in range(int(sys.argv[2])):
        engine.backward(engine(torch.randn(2, 4) + worker.rank).square().mean())
        engine.step()
    worker.step()
if worker.rank == 0:
    print("weights", model.weight.detach().numpy().tobytes().hex(), flush=True)
os._exit(worker.finish())
"""


def test_a_deepspeed_loop_resumes_to_the_bit_and_may_not_step_in_the_middle_of_an_update(box, run):
    def train(folder, steps, micro_batches=2):
        loop = "python", "-c", OWN_LOOP, steps, micro_batches
        return box.start(SUPERVISE, "--run-dir", folder, "-n", 2, "--max-restarts", 0, "--", *loop)

    train("stopped", 2).ends()
    assert weights(train("stopped", 4).ends().out) == weights(train("calm", 4).ends().out)
    assert "while DeepSpeed is accumulating gradients" in train("early", 4, micro_batches=1).ends(1).err
