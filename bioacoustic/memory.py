"""Memory policies for the whole process. The command line sets them; the Python API leaves them alone."""

import atexit
import ctypes
import gc
import platform
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def tune_memory() -> None:
    # Importing torch makes a million objects that stay. By default they are searched again and again.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(_skip_last_collection)
    # glibc hands large blocks back to the system at once, and every batch then pays to fault them in again.
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_TRIM_THRESHOLD, 2**29), (_MMAP_THRESHOLD, 2**27), (_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def _skip_last_collection() -> None:
    """That saves half a second. Triton, which training imports, would report its objects as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()
