"""The disk cache: entries named by everything that they were computed from."""

import os
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
import safetensors.numpy

from bioacoustic import console
from bioacoustic.errors import InputError
from bioacoustic.storage import DRAFT_SUFFIX, write_bytes

DEFAULT_LIMIT_GB = 20.0
_SUFFIX = ".entry"


def cache_folder() -> Path:
    return Path(
        os.environ.get("BIOACOUSTIC_CACHE") or platformdirs.user_cache_dir("bioacoustic")
    ).expanduser()


def _limit_bytes() -> int:
    text = os.environ.get("BIOACOUSTIC_CACHE_GB", DEFAULT_LIMIT_GB)
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError):
        raise InputError(f"BIOACOUSTIC_CACHE_GB must be a number of gigabytes, not '{text}'.") from None


def _entries() -> list[tuple[Path, os.stat_result]]:
    found = []
    for path in cache_folder().glob("entries/*/*"):
        with suppress(FileNotFoundError):  # Another fit may be trimming.
            status = path.stat()
            # A fit that is killed leaves its temporary file behind.
            abandoned = path.suffix == DRAFT_SUFFIX and status.st_mtime < time.time() - 3600
            if path.suffix == _SUFFIX or abandoned:
                found.append((path, status))
    return found


class DiskCache:
    """The entries made by one computation. Any number of processes may share it."""

    def __init__(self, name: str) -> None:
        self.folder = cache_folder() / "entries" / name
        self._unchecked_bytes = 0

    def get(self, key: str) -> dict[str, np.ndarray] | None:
        """The stored arrays, or None if the entry is absent or damaged."""
        path = self.folder / (key + _SUFFIX)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        if stored[:4] != _checksum(key, stored[4:]):
            return None
        with suppress(OSError):
            os.utime(path)
        return safetensors.numpy.load(stored[4:])

    def put(self, key: str, arrays: dict[str, np.ndarray]) -> None:
        content = safetensors.numpy.save({name: np.asarray(a, order="C") for name, a in arrays.items()})
        path = self.folder / (key + _SUFFIX)
        try:
            write_bytes(path, _checksum(key, content) + content, durable=False)
        except InputError as error:
            # Windows cannot replace an entry that another fit is reading. That entry has the same content.
            if not (isinstance(error.__cause__, PermissionError) and path.exists()):
                raise InputError(
                    f"{error} Set BIOACOUSTIC_CACHE to a folder with room for the cache."
                ) from error
        self._unchecked_bytes += len(content)
        if self._unchecked_bytes > max(_limit_bytes() / 10, 1e8):
            self._unchecked_bytes = 0
            trim()


def _checksum(key: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(4)


def trim(limit_bytes: int | None = None) -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    room = _limit_bytes() if limit_bytes is None else limit_bytes
    for path, status in sorted(_entries(), key=lambda entry: -entry[1].st_mtime):
        room -= status.st_size
        if room < 0:
            with suppress(OSError):
                path.unlink()


@dataclass(frozen=True)
class CacheUsage:
    folder: Path
    entries: int
    size_bytes: int
    limit_bytes: int

    def show(self) -> None:
        console.say(
            f"{self.folder}: {self.entries:,} entries, "
            f"{self.size_bytes / 1e9:.2f} of {self.limit_bytes / 1e9:g} GB"
        )


def cache(clear: bool = False) -> CacheUsage:
    """Where the cache is and how full, after emptying it if asked."""
    if clear:
        trim(0)
    sizes = [status.st_size for _, status in _entries()]
    return CacheUsage(cache_folder(), len(sizes), sum(sizes), _limit_bytes())
