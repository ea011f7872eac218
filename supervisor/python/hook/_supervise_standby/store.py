"""Warm ranks reach PyTorch's store together, and one that calls before rank 0 listens would sleep for half a second."""

from __future__ import annotations

import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_WAIT_SECONDS = 0.5


def _is_free(host: str, port: int) -> bool:
    """Whether the address is local and nothing listens on it. It binds, since the store logs an empty connection."""
    socket = sys.modules["socket"]
    try:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
    except (OSError, OverflowError, TypeError):
        return False
    return True


def wait_for_store_before_calling() -> None:
    rendezvous: Any = sys.modules.get("torch.distributed.rendezvous")
    create = getattr(rendezvous, "_create_c10d_store", None)
    if create is None or "socket" not in sys.modules:
        return

    def create_once_listening(*arguments: Any, **options: Any) -> Any:
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        while len(arguments) > 2 and arguments[2] != 0 and _is_free(*arguments[:2]) and time.monotonic() < deadline:
            time.sleep(0.001)
        return create(*arguments, **options)

    rendezvous._create_c10d_store = create_once_listening
