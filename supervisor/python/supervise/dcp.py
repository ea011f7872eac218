"""Lets torch.distributed.checkpoint use supervise's store: incremental, compressed, checksummed, and with retention.

dcp.save(state, storage_writer=supervise.dcp.Writer("checkpoints", step=step))
dcp.load(state, storage_reader=supervise.dcp.Reader("checkpoints"))
"""

from __future__ import annotations

from supervise._dcp.export import export
from supervise._dcp.reader import Reader
from supervise._dcp.writer import Writer

__all__ = ["Reader", "Writer", "export"]
