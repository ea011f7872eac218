"""Forks a standby, so that the one after it need not import everything again."""

from __future__ import annotations

import os
import sys

PR_SET_PDEATHSIG, SIGKILL = 1, 9
WITHOUT_REAPING = os.WEXITED | os.WNOHANG | os.WNOWAIT


def shared_memory() -> set[str]:
    with open("/proc/self/maps", errors="replace") as maps:
        return {line for line in maps if line.split()[1][1::2] == "ws"}


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, WITHOUT_REAPING)
    except ChildProcessError:
        return False
    return True


def has_company() -> bool:
    """Whether an import has left something that a fork would lose, or that one rank would remove for the next."""
    made_temporary_file = getattr(sys.modules.get("tempfile"), "_name_sequence", None) is not None
    return made_temporary_file or len(os.listdir("/proc/self/task")) > 1 or _has_children()


def fork_orphan() -> int | None:
    """Returns 0 in the new process, and here its id once the supervisor has adopted it, or None if there is none."""
    sys.stdout.flush()
    sys.stderr.flush()
    from_between, to_standby = os.pipe()
    try:
        between = os.fork()
        if between == 0:
            try:
                spare = os.fork()
            except OSError:
                os._exit(1)
            if spare == 0:
                return 0
            os.write(to_standby, b"%d" % spare)
            os._exit(0)
        return int(os.read(from_between, 32)) if os.waitpid(between, 0)[1] == 0 else None
    except OSError:
        return None
    finally:
        os.close(from_between)
        os.close(to_standby)


def stand_alone() -> None:
    """Gives the spare what the supervisor gives a process that it starts."""
    os.setsid()
    try:
        import ctypes
    except ImportError:
        return  # It still ends when its socket closes, and as a rank the keeper ends it.
    ctypes.CDLL(None).prctl(ctypes.c_ulong(PR_SET_PDEATHSIG), ctypes.c_ulong(SIGKILL))
