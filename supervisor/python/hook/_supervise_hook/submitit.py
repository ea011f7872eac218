"""For a rank that is submitit's own process, `python -m submitit.core._submit`.

submitit takes each life of this process for the whole job. Under a supervisor a failure may be followed by a restart,
and the supervisor requeues the job. launch/scheduler/submitit.h is the other side of this.
"""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

from . import is_attached, is_linked


def _shares_its_task(job: Any) -> bool:
    """Whether -n has started several ranks in each task, which submitit cannot tell apart."""
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) != job.num_tasks


def _take_signals(job: Any, handler: Any, speaks_for_task: bool) -> None:
    """The supervisor gets Slurm's signals too. It has a Worker save by itself, and sends SIGTERM to any other rank."""

    def save_and_exit(number: int, _: object) -> None:
        if speaks_for_task and not is_linked() and not is_attached():
            handler.checkpoint_and_exit(number)

    signal.signal(job._usr_sig(), handler.bypass)
    signal.signal(signal.SIGTERM, save_and_exit)


def _hold_back_result(utils: Any, paths: Any, speaks_for_task: bool) -> None:
    """The client reads a result as soon as it exists. But a function may raise and be restarted, or return because it
    was told to stop. So what it leaves is put aside, and the supervisor publishes it once the run has ended."""
    result, original = paths.result_pickle, utils.temporary_save_path
    held, note = Path(f"{result}.held"), Path(f"{result}.traceback")
    if speaks_for_task:
        # submitit refuses to write a file if a process that was killed has left half of it.
        halves = [f"{held}.save_tmp", *([f"{paths.submitted_pickle}.save_tmp"] if paths.task_id == 0 else [])]
        for stale in (str(held), str(note), *halves):
            with contextlib.suppress(FileNotFoundError):
                os.remove(stale)

    @functools.wraps(original)
    def temporary_save_path(path: Any) -> Any:
        has_failed = sys.exc_info()[0] is not None
        if Path(path) != result:
            return original(path)
        if speaks_for_task and not has_failed:
            return original(held)
        if speaks_for_task:
            note.write_text(traceback.format_exc(), encoding="utf-8", errors="replace")
        return contextlib.nullcontext(Path(os.devnull))

    utils.temporary_save_path = temporary_save_path


def _export_over_ours(kind: Any, job: Any) -> None:
    """`TorchDistributedEnvironment.export()` refuses to set RANK and the like if they are set, as we have."""
    original = kind.export
    ours = {name: os.environ[name.upper()] for name in ("rank", "world_size", "local_rank", "local_world_size")}
    has_other_ranks = _shares_its_task(job)

    @functools.wraps(original)
    def export(self: Any, *arguments: Any, **options: Any) -> Any:
        self.master_addr = os.environ.get("MASTER_ADDR", self.master_addr)
        if has_other_ranks:
            vars(self).update({name: int(value) for name, value in ours.items()})
        for name in (*ours, "master_addr", "master_port"):
            os.environ.pop(name.upper(), None)
        return original(self, *arguments, **options)

    kind.export = export


def enter(helpers: Any) -> None:
    """Call it once `submitit.helpers` has been imported, which submitit's own package does."""
    environments = sys.modules["submitit.core.job_environment"]
    original = environments.JobEnvironment._handle_signals

    @functools.wraps(original)
    def handle_signals(job: Any, paths: Any, submission: Any) -> None:
        original(job, paths, submission)
        # A trainer may itself submit jobs, which inherit the hook.
        if Path(os.environ.get("SUPERVISE_SUBMITIT_RESULT", "")) != paths.result_pickle:
            return
        speaks_for_task = not _shares_its_task(job) or os.environ["LOCAL_RANK"] == "0"
        _take_signals(job, environments.SignalHandler(job, paths, submission), speaks_for_task)
        _hold_back_result(sys.modules["submitit.core.utils"], paths, speaks_for_task)
        if "TORCHELASTIC_RUN_ID" in os.environ and hasattr(helpers, "TorchDistributedEnvironment"):
            _export_over_ours(helpers.TorchDistributedEnvironment, job)

    environments.JobEnvironment._handle_signals = handle_signals
