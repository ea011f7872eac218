"""`every_step.py FRAMEWORK` tries the adapter with whichever release is installed, and prints a line for each case.

A case is trained three times: with no adapter, with a crash in every step, and with its batches cut in two.
"""

import json
import logging
import sys
import tempfile
import warnings

import torch
import trainers

COMMON = {
    "plain": {},
    "augmented": {"noisy": "from every generator"},
    "gathers": {"gathers": True},
    "stream": {"stream": True, "noisy": True, "dropout": 0},
}
CASES = {
    "huggingface": {
        **COMMON,
        "stream": {**COMMON["stream"], "max_steps": 12},
        "workers": {"noisy": True, "dataloader_num_workers": 2, "num_train_epochs": 2},
        "max_steps": {"max_steps": 8, "eval_strategy": "steps", "eval_steps": 3},
        "ragged": {"dataloader_drop_last": True},  # Eleven batches, so an epoch ends in half an update.
        "mean": {"mean_loss": True},
    },
    "lightning": {
        **COMMON,
        "workers": {"noisy": True, "loading": {"num_workers": 2}, "max_epochs": 2},
        "max_steps": {"max_steps": 8, "val_check_interval": 4},
        "limited": {"limit_train_batches": 7},
        "own sampler": {"shuffle": "own sampler"},
    },
}


class CrashError(Exception):
    pass


def with_crashes(framework, options, **remedy):
    crashed = set()

    def seen(step, _):
        if step and step not in crashed:
            crashed.add(step)
            raise CrashError

    with tempfile.TemporaryDirectory() as run_dir:
        while True:
            try:
                return trainers.train(framework, run_dir, seen, every=1, **remedy, **options), len(crashed)
            except CrashError:
                continue


def outcome(model):
    return [trainers.digest(model), getattr(model, "logged", None), round(getattr(model, "training_loss", 0), 4)]


def distance(one, other):
    return max(float((a - b).abs().max()) for a, b in zip(one.state_dict().values(), other.state_dict().values()))


def main(framework, *names):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name in names or CASES[framework]:
        options = CASES[framework][name]
        resumed, crashes = with_crashes(framework, options)
        plain = trainers.train(framework, None, **options)
        calm = {**options, "dropout": 0, "noisy": False, "gathers": False}
        if framework == "huggingface":
            calm["mean_loss"] = True  # In old releases, GPT-2's own loss is a mean over unequal numbers of tokens.
        sizes = set()
        whole = trainers.train(framework, None, **calm)
        cut = with_crashes(framework, calm, micro_batch=2)[0]
        with tempfile.TemporaryDirectory() as run_dir:
            trainers.train(framework, run_dir, lambda step, rows: sizes.add(step and len(rows)), micro_batch=2, **calm)  # noqa: B023
        line = {"case": name, "plain": outcome(plain), "resumed": outcome(resumed), "crashes": crashes}
        print(json.dumps({**line, "cut_differs_by": distance(whole, cut), "largest_cut": max(filter(None, sizes))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
