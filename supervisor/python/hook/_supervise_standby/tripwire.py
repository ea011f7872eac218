"""This process's side of standby/tripwire.h."""

from __future__ import annotations

import os

READ_AND_WRITE, MAP_SHARED, PROCESS_SHARED, ROBUST = 3, 1, 1, 1


def hold_tripwire(descriptor: int) -> bool:
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_long
        size, offset = ctypes.c_size_t(os.fstat(descriptor).st_size), ctypes.c_long(0)
        address = libc.mmap(None, size, READ_AND_WRITE, MAP_SHARED, descriptor, offset)
        mutex, attributes = ctypes.c_void_p(address), (ctypes.c_long * 8)()
        return address != -1 and not (
            libc.pthread_mutexattr_init(attributes)
            or libc.pthread_mutexattr_setpshared(attributes, PROCESS_SHARED)
            or libc.pthread_mutexattr_setrobust(attributes, ROBUST)
            or libc.pthread_mutex_init(mutex, attributes)
            or libc.pthread_mutex_lock(mutex)
        )
    except (ImportError, OSError, AttributeError):
        return False
    finally:
        os.close(descriptor)
