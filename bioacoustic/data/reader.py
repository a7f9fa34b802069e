"""The audio of each row of a clip table, decoded once, and a cache key for its content."""

import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bioacoustic.audio import decode
from bioacoustic.data.clips import ClipSet
from bioacoustic.errors import InputError
from bioacoustic.storage import digest, file_digest

MEMORY_BYTES = 800_000_000

Span = tuple[str, float | None, float | None]


class ClipReader:
    """Threads may share a reader. Pickling drops the decoded audio."""

    def __init__(self, clips: ClipSet, channel: decode.Channel) -> None:
        self.channel = channel
        self.spans: list[Span] = [
            (str(path), _seconds(start), _seconds(end))
            for path, start, end in clips.table[["path", "start", "end"]].itertuples(index=False)
        ]
        self._digests: dict[str, str] = {}
        self._start_memory()

    def _start_memory(self) -> None:
        self._decoded: dict[Span, tuple[np.ndarray, int]] = {}
        self._decoded_bytes = 0
        self._memory_lock = threading.Lock()
        self._file_locks: dict[str, threading.Lock] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"channel": self.channel, "spans": self.spans, "_digests": dict(self._digests)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start_memory()

    def keep(self, rows: np.ndarray) -> None:
        """Renumber the rows as `ClipSet.select` does."""
        self.spans = [self.spans[row] for row in rows]

    def forget(self, rows: Iterable[int]) -> None:
        """Free the decoded audio of rows that are done with."""
        with self._memory_lock:
            for row in rows:
                if held := self._decoded.pop(self.spans[row], None):
                    self._decoded_bytes -= held[0].nbytes

    def keys(self) -> list[str]:
        return [self.key(row) for row in range(len(self.spans))]

    def key(self, row: int) -> str:
        """A cache key for the row's audio. It changes with the file's content, and not with the file's name."""
        path, start, end = self.spans[row]
        return digest(self.content(path), start, end, self.channel)

    def content(self, path: str) -> str:
        """A digest of a file's bytes."""
        # Windows of one long file arrive together, and must not each hash it.
        with self._file_locks.setdefault(path, threading.Lock()):
            if path not in self._digests:
                try:
                    self._digests[path] = file_digest(Path(path))
                except OSError as error:
                    raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
        return self._digests[path]

    def read(self, row: int) -> tuple[np.ndarray, int]:
        """The row's samples, which the caller may change, and their native rate."""
        span = path, start, end = self.spans[row]
        samples, rate = self._decoded.get(span) or decode.read(Path(path), start, end, self.channel)
        with self._memory_lock:
            # Nothing is evicted: passes over the data run in order, so evicting would miss every time.
            if span not in self._decoded and self._decoded_bytes + samples.nbytes <= MEMORY_BYTES:
                self._decoded[span] = samples, rate
                self._decoded_bytes += samples.nbytes
        return samples.copy(), rate


def _seconds(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
