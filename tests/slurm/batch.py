"""A batch job on the tests' Slurm."""

import re
import time
from pathlib import Path

from harness import TOY, wait_for, weights

SCRIPT = Path(__file__).parents[2] / "examples/cluster/train.sbatch"
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")
# Its first start is slow enough never to finish, and the weights do not depend on the pace.
STEPS = "steps=1000"
TRAINER = ["sh", "-c", f'exec "$0" "$@" {STEPS} pace=$((SLURM_RESTART_COUNT > 0 ? 0 : 200000))', TOY]


class Batch:
    def __init__(self, slurm, box, name):
        self.slurm, self.box, self.name = slurm, box, name

    @classmethod
    def submit(cls, slurm, box, *words):
        return cls(slurm, box, slurm.call("sbatch", "--parsable", *words, env=box.env, cwd=box.path).strip())

    @property
    def log(self):
        file = self.box.path / f"slurm-{self.name}.out"
        return file.read_text() if file.exists() else ""

    def __repr__(self):
        return f"{self.slurm.show(self.name)}\n{self.log[-6000:]}\n{self.slurm.logs()}"

    def has_ended(self):
        # Slurm slows down under a flood of questions.
        time.sleep(0.2)
        return self.slurm.show(self.name)["JobState"] in ENDED

    def until_printed(self, pattern, count=1):
        def check():
            ended = self.has_ended()
            found = re.findall(pattern, self.log, re.MULTILINE)[count - 1 : count]
            assert found or not ended, f"it ended first: {self}"
            return found

        return wait_for(check, self.__repr__)[0]

    def trains(self):
        self.box.run_dir = self.box.path / self.until_printed(r"run directory is (\S+)")
        self.until_printed("^step 10$")
        return self

    def preempt(self):
        Batch.submit(self.slurm, self.box, "--partition=urgent", "--nodes=2", "--exclusive", "--wrap", "true")

    def ends(self, state="COMPLETED", restarts=0):
        wait_for(self.has_ended, self.__repr__)
        shown = self.slurm.show(self.name)
        assert (shown["JobState"], int(shown["Restarts"])) == (state, restarts), self
        return self

    def resumes_once_and_finishes(self):
        self.ends(restarts=1)
        assert int(re.findall(r"rank 0 pid \d+ begins at (\d+)", self.log)[-1]) > 0, self
        assert weights(self.log) == weights(self.box.start(TOY, STEPS, "pace=0").ends().out)


def rank(box, number):
    [(pid, env)] = [(pid, env) for pid, env in box.processes().items() if env.get("RANK") == str(number)]
    return pid, env
