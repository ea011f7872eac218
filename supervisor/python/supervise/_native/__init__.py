"""The Worker library, through its C interface (supervise/worker_c.h) and ctypes, so that one build serves every Python.

library.py loads it, and turns its statuses into exceptions. state.py and worker.py wrap its objects.
"""

from supervise._native.library import version
from supervise._native.state import Memory, Reader, Scope, Table, Writer, load
from supervise._native.worker import Sampler, Worker, ask_to_stop

__all__ = ["Memory", "Reader", "Sampler", "Scope", "Table", "Worker", "Writer", "ask_to_stop", "load", "version"]
