"""Real trainers lose their machine, and end as they would have with no supervisor."""

import re
import shutil
import sys
from pathlib import Path

import pytest

pytest.importorskip("transformers")

E2E = Path(__file__).parent.parent / "e2e"


def losses(job):
    return {int(step): float(loss) for step, loss in re.findall(r"^step (\d+) loss (\S+)", job.out, re.MULTILINE)}


def test_a_sharded_run_is_stopped_wiped_and_resumed_on_other_ranks(machine, url):
    llama = sys.executable, E2E / "sharded/programs/llama.py"
    old, new = machine(), machine()
    job = old.supervise("--mirror", url, "--", *llama, 2, 1000000)
    job.until_printed("^step 3 loss")
    old.stop(job).ends(75)
    step = old.saved_step()
    assert f"step {step} is safe in the mirror {url}" in job.err
    assert old.events("linked")[-1]["sharded"]
    shutil.rmtree(old.run_dir)

    job = new.supervise("--mirror", url, "--", *llama, 3, step + 8).ends()
    assert new.resumed_from() == step
    assert new.events("checkpoint")[-1]["snapshot"]["ranks"] == 3
    expected = losses(new.start(*llama, "plain", step + 8).ends())
    assert losses(job) == pytest.approx({later: expected[later] for later in range(step + 1, step + 9)}, abs=1e-3)


@pytest.mark.parametrize(("flag", "mode"), [("--checkpoint-every=1", "attached"), ("--no-attach", "observed")])
def test_an_unmodified_trainer_ends_on_the_same_weights_on_another_machine(machine, url, flag, mode):
    options = "--use_cpu --per_device_train_batch_size 2 --max_steps 10 --save_steps 3 --save_total_limit 2"
    options += " --report_to none --learning_rate 0.01 --disable_tqdm true --output_dir out"
    trainer = sys.executable, E2E / "wrap/programs/hf_script.py", *options.split()
    old, new, alone = machine(), machine(), machine()
    job = old.supervise("--mirror", url, flag, "--", *trainer, env={"FAULTS": "1"})
    job.until_printed(r"waiting \d+")
    old.until_mirrored(job, 6 if mode == "observed" else 1)
    old.vanish(job)

    new.supervise("--mirror", url, flag, "--", *trainer).ends()
    assert (new.status()["mode"], new.causes()) == (mode, [])
    assert (
        new.resumed_from() > 0
        if mode == "attached"
        else new.events("attempt")[-1]["resume"]["path"] == "out/checkpoint-6"
    )
    alone.start(*trainer).ends()
    assert (new.path / "out/model.safetensors").read_bytes() == (alone.path / "out/model.safetensors").read_bytes()
