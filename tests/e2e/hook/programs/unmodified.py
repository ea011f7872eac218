"""`unmodified.py FRAMEWORK JSON` trains one of tests/e2e/python/trainers.py, and makes no call of ours.

`kill_at` and `too_large_from` are the steps of its faults. `quirk` names something else that scripts do.
"""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import trainers


class OutOfTimeError(Exception):
    pass


def add_unsavable_state(trainer):
    trainer.create_optimizer().param_groups[0]["note"] = object()


def break_the_adapter(_):
    from supervise._adapters import hf_data

    hf_data.Data.piece = None


def own_loop():
    import transformers

    class OwnLoop(transformers.Trainer):
        def _inner_training_loop(self, *arguments, **options):
            return getattr(transformers.Trainer, "_inner" + "_training_loop"[:])(self, *arguments, **options)

    return OwnLoop


def own_inputs():
    import transformers

    class OwnInputs(transformers.Trainer):
        def _prepare_inputs(self, inputs):
            return super()._prepare_inputs(inputs)

    return OwnInputs


def main(framework, kill_at=None, too_large_from=None, quirk="", **options):
    def seen(step, samples):
        is_due = step == kill_at is not None or (kill_at == "evaluation" and step is None)
        if is_due and os.environ.get("RANK", "0") == "0" and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if step and too_large_from and step >= too_large_from and len(samples) > 2:
            raise RuntimeError("CUDA error: out of memory")  # It may have broken the context, so it costs a restart.
        if step == 5 and quirk == "time limit":
            raise OutOfTimeError
        if step == 3 and quirk == "meet":
            Path(f"met-{options['output_dir']}").touch()
            while len(list(Path().glob("met-*"))) < 2:
                os.sched_yield()
        if step:
            os.write(1, f"step {step}: {len(samples)} rows\n".encode())

    torch.set_num_threads(1)
    if kind := {"own loop": own_loop, "own inputs": own_inputs}.get(quirk):
        options["kind"] = kind()
    prepare = {"unsavable": add_unsavable_state, "broken adapter": break_the_adapter}.get(quirk, lambda _: None)
    try:
        model = getattr(trainers, framework)(prepare, seen, **options)
    except OutOfTimeError:
        print("weights none")
        return
    if os.environ.get("RANK", "0") == "0":
        print(f"weights {trainers.digest(model)}")
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], **json.loads(sys.argv[2]))
