"""The socket to the supervisor. A packet holds fields that each end in a NUL; see standby/hook_link.h."""

from __future__ import annotations

import os

MAX_SENT_BYTES = 64 << 10
MAX_RECEIVED_BYTES = 1 << 20
MAX_FILES = 3


class Link:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor
        self._owner = self._identify()

    def _identify(self) -> tuple[int, int, int]:
        status = os.fstat(self._descriptor)
        return os.getpid(), status.st_dev, status.st_ino

    def send(self, *fields: str) -> None:
        """Does nothing in a forked child, or if the script has closed the descriptor and used its number again."""
        try:
            packet = b"".join(os.fsencode(field) + b"\0" for field in fields)
            if len(packet) <= MAX_SENT_BYTES and self._identify() == self._owner:
                os.write(self._descriptor, packet)
        except (OSError, UnicodeError):
            pass

    def receive(self) -> list[str]:
        packet = os.read(self._descriptor, MAX_RECEIVED_BYTES)
        if not packet:
            os._exit(1)
        return [os.fsdecode(field) for field in packet.split(b"\0")[:-1]]

    def receive_files(self) -> list[int]:
        import _socket

        socket = _socket.socket(fileno=self._descriptor)
        try:
            socket.setblocking(True)  # An import may have set a default timeout.
            attached = socket.recvmsg(MAX_SENT_BYTES, _socket.CMSG_SPACE(MAX_FILES * 4))[1]
        finally:
            socket.detach()
        return [file for _, _, data in attached for file in memoryview(data).cast("i")]

    def replace(self, descriptor: int) -> None:
        """Switches a forked process over to a socket of its own."""
        os.dup2(descriptor, self._descriptor, inheritable=False)
        self._owner = self._identify()


def counted(fields: list[str]) -> tuple[list[str], list[str]]:
    """Splits off as many fields as the first one says."""
    end = 1 + int(fields[0])
    return fields[1:end], fields[end:]


def parse_changes(fields: list[str]) -> dict[str, str | None]:
    """NAME=VALUE sets a variable, and NAME alone removes it."""
    return {name: value if equals else None for name, equals, value in (field.partition("=") for field in fields)}


def set_variables(changes: dict[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
