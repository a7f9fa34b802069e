"""Keeping freed memory for the next batch."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def reuse_freed_memory() -> None:
    """glibc hands large blocks back to the system at once, and every batch then pays to fault them in again.

    This is a policy for the whole process, so the command line sets it and the Python API does not.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_TRIM_THRESHOLD, 2**29), (_MMAP_THRESHOLD, 2**27), (_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)
