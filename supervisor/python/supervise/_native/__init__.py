"""The Worker library, through its C interface (supervise/worker_c.h) and ctypes, so that one build serves every Python.

library.py loads it, and turns its statuses into exceptions. The other modules wrap its objects.
"""

from supervise._native.checkpoints import Checkpoint, SaveJob
from supervise._native.library import version
from supervise._native.state import Memory, Reader, Scope, Shard, Table, Writer
from supervise._native.worker import Sampler, Worker, ask_to_stop

__all__ = [
    "Checkpoint",
    "Memory",
    "Reader",
    "Sampler",
    "SaveJob",
    "Scope",
    "Shard",
    "Table",
    "Worker",
    "Writer",
    "ask_to_stop",
    "version",
]
