"""Runs a trainer under the observer, and reads what that saw."""

import collections
import hashlib
import json
import math
import re
import shutil
from pathlib import Path

from harness import free_ports

HERE = Path(__file__).parent


class Run:
    """A run that has ended. `updates` are those that its final weights descend from, the first at index 0."""

    def __init__(self, box, job):
        self.box, self.job = box, job
        seen = box.path / "observed.jsonl"
        lines = [json.loads(line) for line in seen.read_text().splitlines()] if seen.exists() else []
        self.updates = []
        self.began_at = {}  # By process: how many updates it took over from a checkpoint.
        # By update and rank. A restart may have fewer ranks, so it voids all lines from its first update on.
        shares, processes, first_update = collections.defaultdict(dict), {}, None
        for line in lines:
            # All ranks of an attempt begin with the same update. One that a restart has added may write first.
            known = processes.get(line["rank"])
            if known != line["pid"] and (known or line["update"] != first_update):
                processes, first_update = {}, line["update"]
                shares = collections.defaultdict(dict, {n: shares[n] for n in shares if n < line["update"]})
            processes[line["rank"]] = line["pid"]
            shares[line["update"]][line["rank"]] = line
            if line["rank"] == 0:
                self.began_at.setdefault(line["pid"], line["update"] - 1)
        for _, ranks in sorted(shares.items()):
            samples = sorted(sample for share in ranks.values() for sample in share["samples"])
            self.updates.append(ranks[min(ranks)] | {"samples": samples})

    def column(self, name):
        return [update[name] for update in self.updates]

    @property
    def results(self):
        """What the script printed about the model that it went on to use."""
        return re.findall(r"result: (\S+)", self.job.out)

    def drift_from(self, other):
        """The distance between the two runs' weights, as a share of the distance that the other's moved."""
        start, right = other.updates[0]["initial"], other.updates[-1]["excerpt"]
        return math.dist(self.updates[-1]["excerpt"], right) / math.dist(start, right)

    def lost_files(self):
        """Those of the trainer's last checkpoint before the fault whose bytes are now nowhere."""
        saved = json.loads((self.box.path / "saved-before-fault.json").read_text())
        assert saved, "the trainer had saved nothing before the fault"
        files = [path for path in self.box.path.rglob("*") if path.is_file()]
        present = {hashlib.sha1(path.read_bytes()).hexdigest()[:12] for path in files}
        return [name for name, digest in saved.items() if digest not in present]


def run(box, trainer, project, variables, fault=None, rows=None, supervised=True):
    """Copies the project into the sandbox, and runs the trainer there to its end."""
    shutil.copytree(project, box.path, dirs_exist_ok=True)
    (box.path / "observe.json").write_text(json.dumps(vars(trainer) | {"fault": fault, "rows": rows}))
    box.env |= variables | {"OBSERVED": str(box.path), "PYTHONPATH": str(HERE / "observer")}
    # Under pytest or GitHub Actions, ultralytics writes its runs into its own package.
    for name in "PYTEST_CURRENT_TEST", "GITHUB_ACTIONS":
        box.env.pop(name, None)
    command = trainer.command.format(port=free_ports(1)[0]).split()
    if not supervised:
        if trainer.ranks:
            launcher = f"-m torch.distributed.run --nproc-per-node {trainer.ranks} --master-addr 127.0.0.1"
            command[1:1] = [*launcher.split(), "--master-port", *free_ports(1)]
        return Run(box, box.start(*command).ends())
    options = (["--no-attach"] if trainer.no_attach else []) + (["-n", trainer.ranks] if trainer.ranks else [])
    if trainer.attach:
        options += ["--checkpoint-every", 1]  # The whole job takes less time than the automatic interval.
        command.append(trainer.attach)
    return Run(box, box.supervise(*options, "--", *command).ends(None))
