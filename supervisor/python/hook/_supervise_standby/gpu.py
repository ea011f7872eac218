"""Finds out whether this process holds a GPU, without touching one."""

from __future__ import annotations

import os

OTHER_DEVICES = ("/dev/kfd", "/dev/dri/", "/dev/accel", "/dev/vfio/")


def _has_cuda_context() -> bool:
    """Asking the driver which devices there are opens them, but only a context takes their memory."""
    try:
        import ctypes

        cuda = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except (ImportError, OSError):
        return False
    count, flags, active, context = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int(), ctypes.c_void_p()
    if cuda.cuDeviceGetCount(ctypes.byref(count)) != 0:
        return False
    for device in range(count.value):
        if cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active)) == 0 and active.value:
            return True
    return cuda.cuCtxGetCurrent(ctypes.byref(context)) == 0 and context.value is not None


def holds_gpu() -> bool:
    files = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
    return any(file.startswith(OTHER_DEVICES) for file in files) or _has_cuda_context()
