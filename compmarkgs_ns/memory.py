"""Settings of the allocator and the garbage collector that our commands gain from."""

import atexit
import ctypes
import gc
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc returns large blocks to the kernel, and each step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        for option in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 1 << 30)


def start_quickly() -> None:
    """Importing torch makes so many objects that a quarter of its time goes on sweeping them."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    keep_freed_memory()
