"""Loads the library, and carries errors across its border in both directions."""

from __future__ import annotations

import ctypes
import os
import threading
from typing import Any, Callable

from supervise._errors import Error, StateMismatch

PATH = os.path.join(os.path.dirname(os.path.dirname(__file__)), "libsupervise_c.so.1")
# A call through the first releases the GIL. The second is for calls that never wait: it is quicker, and another thread
# cannot take the GIL from the training thread in between.
_WAITING, _QUICK = ctypes.CDLL(PATH), ctypes.PyDLL(PATH)

ERROR, STATE_MISMATCH, SYSTEM_ERROR, INVALID_ARGUMENT, OUT_OF_ORDER, OUT_OF_MEMORY, CALLBACK_FAILED = range(1, 8)

_thread = threading.local()  # Its `raised` is what a callback has raised, until the call that ran it returns.


def _check(status: int) -> None:
    raised = vars(_thread).pop("raised", None)
    if status == 0:
        return
    try:
        raise raised if status == CALLBACK_FAILED and raised is not None else _last_error(status)
    finally:
        del raised  # The traceback holds this frame, which must not hold the exception in turn.


def _last_error(status: int) -> Exception:
    # A path in a message need not be UTF-8.
    message = _error_message().decode(errors="backslashreplace")
    if status == ERROR:
        return Error(message, _error_hint().decode(errors="backslashreplace"))
    if status == SYSTEM_ERROR:
        return OSError(_error_number(), message)
    if status in (INVALID_ARGUMENT, OUT_OF_ORDER):
        message = message.replace("::", ".")
    kinds = {STATE_MISMATCH: StateMismatch, INVALID_ARGUMENT: ValueError, OUT_OF_MEMORY: MemoryError}
    error: Exception = kinds.get(status, RuntimeError)(message)
    return error


def function(name: str, *arguments: Any, result: Any = _check, waits: bool = False) -> Any:
    """Declares supervise_NAME. By default it returns a status, which becomes an exception."""
    declared = getattr(_WAITING if waits else _QUICK, f"supervise_{name}")
    declared.argtypes, declared.restype = arguments, result
    return declared


def callback(body: Callable[..., object], *arguments: Any) -> Any:
    """Makes a C function that takes a context, the arguments and `ok`. Keep it for as long as it may be called."""

    def call(_: object, *values: Any) -> None:
        try:
            body(*values[:-1])
        except BaseException as error:
            _thread.raised = error
        else:
            values[-1][0] = True

    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, *arguments, ctypes.POINTER(ctypes.c_bool))(call)


def to_c(text: str) -> bytes:
    """A name that a C++ trainer gave need not be UTF-8. Python has it as it would a file's name."""
    if not isinstance(text, str):
        raise TypeError(f"expected a str, not {text!r}")
    return text.encode(errors="surrogateescape")


def from_c(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


class Handle:
    """Owns one of the library's objects. A call holds a reference, so the object cannot be closed under it."""

    def __init__(self, pointer: ctypes.c_void_p, close: Callable[[ctypes.c_void_p], None], *needs: object) -> None:
        self._as_parameter_, self._close, self.needs = pointer, close, list(needs)

    def __del__(self) -> None:
        self._close(self._as_parameter_)


_error_message = function("error_message", result=ctypes.c_char_p)
_error_hint = function("error_hint", result=ctypes.c_char_p)
_error_number = function("error_number", result=ctypes.c_int)
version: str = function("version", result=ctypes.c_char_p)().decode()
