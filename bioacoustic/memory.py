"""Memory policies, which hold for the whole process."""

import atexit
import ctypes
import functools
import gc
import platform
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


@functools.cache
def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system at once, and every batch then pays to fault them in again."""
    _call_glibc("mallopt", _TRIM_THRESHOLD, 2**29)
    for size in (2**25, 2**27):  # An older glibc refuses more than the first.
        _call_glibc("mallopt", _MMAP_THRESHOLD, size)


def return_freed_memory() -> None:
    """For when the batches are over. Very large arrays cannot use what was kept for them."""
    _call_glibc("malloc_trim", 0)


def tune_own_process() -> None:
    """What would be rude in someone else's program."""
    # Importing torch makes a million objects that stay. By default they are searched again and again.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(_skip_last_collection)
    keep_freed_memory()
    _call_glibc("mallopt", _ARENA_MAX, 1)  # So that what one thread frees, another can use.


def _call_glibc(function: str, *arguments: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None)[function](*arguments)


def _skip_last_collection() -> None:
    """That saves half a second. Triton, which training imports, would report its objects as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()
