"""`gated.py SCRIPT ARGS` runs a trainer, which waits before update N for as long as the file `gate-N` exists."""

import runpy
import sys
import time
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_pre_hook


def wait_at_gate(optimizer, *_):
    update = 1 + max((int(state["step"]) for state in optimizer.state.values() if "step" in state), default=0)
    if Path(f"gate-{update}").exists():
        print(f"at gate {update}", flush=True)
    while Path(f"gate-{update}").exists():
        time.sleep(0.01)


register_optimizer_step_pre_hook(wait_at_gate)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
