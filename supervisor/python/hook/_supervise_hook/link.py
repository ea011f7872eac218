"""The connection to the agent. supervisor/protocol/observation.h has the messages."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import json
import mmap
import os
import socket
import struct
from typing import Any

MAX_MESSAGE_BYTES = 64 << 10
SECONDS_FOR_ANSWER = 60
# From <sys/mman.h> and <fcntl.h>. A Python that was built for an old glibc has no names for them.
CLOSE_ON_EXEC_AND_ALLOW_SEALING, ADD_SEALS, NO_RESIZING = 0x3, 1033, 0x7
# As in supervise/diagnosis.h.
STARTUP, TRAIN, EVAL, SAVE = 1, 2, 3, 4
PULSE = struct.Struct("Qqqdi")  # As in supervisor/protocol/heartbeat_page.h: beats, step, epoch, loss and phase.


class Link:
    """Once it is closed, by either side, its methods do nothing."""

    def __init__(self, rank: int, accountable: bool) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.settimeout(SECONDS_FOR_ANSWER)
        self._socket.connect("\0" + os.environ["SUPERVISE_OBSERVER"])
        page = ctypes.CDLL(None).memfd_create(b"supervise-pulse", CLOSE_ON_EXEC_AND_ALLOW_SEALING)
        try:
            os.ftruncate(page, mmap.PAGESIZE)
            fcntl.fcntl(page, ADD_SEALS, NO_RESIZING)
            self._page = mmap.mmap(page, mmap.PAGESIZE)
            self.beats, self.step, self.phase = 0, 0, STARTUP
            self.counts_from_start = True  # False after a resume from a step that is not known.
            self.show(STARTUP)
            hello = {
                "message": "hello",
                "token": os.environ["SUPERVISE_TOKEN"],
                "rank": rank,
                "accountable": accountable,
            }
            attached = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", page)
            self._socket.sendmsg([json.dumps(hello).encode()], [attached], socket.MSG_NOSIGNAL)
        finally:
            os.close(page)

    def close(self) -> None:
        """A forked child calls it too, and must then not write to its parent's page."""
        self._socket.close()
        self._page = mmap.mmap(-1, mmap.PAGESIZE)

    def show(self, phase: int) -> None:
        self.beats, self.phase = self.beats + 1, phase
        # Not pack_into(), which first clears the fields, so that the agent could read a step of 0.
        self._page[: PULSE.size] = PULSE.pack(self.beats, self.step, -1, float("nan"), phase)

    def tell(self, message: str, **fields: Any) -> bool:
        with contextlib.suppress(OSError, ValueError):
            text = json.dumps({"message": message, **fields}, allow_nan=False, ensure_ascii=False).encode()
            return len(text) <= MAX_MESSAGE_BYTES and self._socket.send(text, socket.MSG_NOSIGNAL) > 0
        return False

    def ask(self, message: str, **fields: Any) -> None:
        """Waits until the supervisor lets training go on. If it will not, it ends this process instead."""
        if self.tell(message, **fields):
            try:
                self._socket.recv(MAX_MESSAGE_BYTES)
            except OSError:
                self.close()
