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


def has_unforkable_state() -> bool:
    """Whether an import has left something that a fork would lose, or that one rank would remove for the next."""
    made_temporary_file = getattr(sys.modules.get("tempfile"), "_name_sequence", None) is not None
    return made_temporary_file or len(os.listdir("/proc/self/task")) > 1 or _has_children()


def fork_orphan() -> int | None:
    """Forks twice, so that the supervisor adopts the new process. Returns 0 there, and here its pid or None."""
    sys.stdout.flush()
    sys.stderr.flush()
    from_child, to_standby = os.pipe()
    try:
        child = os.fork()
        if child == 0:
            try:
                successor = os.fork()
            except OSError:
                os._exit(1)
            if successor == 0:
                return 0
            os.write(to_standby, b"%d" % successor)
            os._exit(0)
        return int(os.read(from_child, 32)) if os.waitpid(child, 0)[1] == 0 else None
    except OSError:
        return None
    finally:
        os.close(from_child)
        os.close(to_standby)


def start_session() -> None:
    """Gives the successor a session of its own and a parent-death signal, as the supervisor gives its children."""
    os.setsid()
    try:
        import ctypes
    except ImportError:
        return  # It still ends when its socket closes, and a rank is killed with its pool.
    ctypes.CDLL(None).prctl(ctypes.c_ulong(PR_SET_PDEATHSIG), ctypes.c_ulong(SIGKILL))
