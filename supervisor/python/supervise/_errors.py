import sys


def with_hint(error: Exception, hint: str) -> Exception:
    """A traceback shows the hint below the message."""
    if sys.version_info >= (3, 11):
        error.add_note(f"hint: {hint}")
    else:
        error.args = (f"{error}\nhint: {hint}",)
    return error


class Error(Exception):
    """A problem that the user can put right. The message names the thing and the cause; `hint` says what to try."""

    __module__ = "supervise"

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint
        if hint:
            with_hint(self, hint)


class StateMismatch(Error):
    """The checkpoint is sound, but belongs to another model or program."""

    __module__ = "supervise"
