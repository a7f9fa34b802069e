"""One view's features for each clip: in memory while there is room, and in the disk cache."""

import threading
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from bioacoustic import registry
from bioacoustic.audio.windows import Windows
from bioacoustic.data.cache import DiskCache
from bioacoustic.models.embedder import Embedder
from bioacoustic.pipeline.padding import Padded, unpad
from bioacoustic.storage import digest

Entry = dict[str, np.ndarray]
"""One clip: an array for each window and stream, named `window.stream`."""


class ViewCache:
    def __init__(self, embedder: Embedder, view: int, name: str, memory_bytes: int) -> None:
        """`name` is the view's in `embedder.view_versions`."""
        self.embedder, self.view, self._memory_bytes = embedder, view, memory_bytes
        libraries = [version(library) for library in ("torch", "timm", "soundfile", "soxr", "av")]
        self._disk = DiskCache(digest(name, embedder.device.type, registry.built_in_code(), libraries))
        self._start_memory()

    def _start_memory(self) -> None:
        self._memory: dict[str, Entry] = {}
        self._room, self._room_lock = self._memory_bytes, threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        # Another process reads the features from the disk.
        return vars(self) | {"_memory": None, "_room_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_memory()

    def get(self, key: str) -> Entry | None:
        if key not in self._memory and (entry := self._disk.get(key)):
            return self._remember(key, entry)
        return self._memory.get(key)

    def put(self, key: str, entry: Entry) -> None:
        self._disk.put(key, entry)
        self._remember(key, entry)

    def _remember(self, key: str, entry: Entry) -> Entry:
        with self._room_lock:  # The next chunk is read in another thread.
            self._room -= sum(array.nbytes for array in entry.values())
            if self._room >= 0:
                self._memory[key] = entry
        return entry

    def compute(self, clips: dict[int, Windows]) -> dict[int, Entry]:
        places = [(row, place) for row, windows in clips.items() for place in range(len(windows))]
        entries: dict[int, Entry] = {row: {} for row in clips}
        computed = self.embedder.map_windows(self._rows, [clips[row][place] for row, place in places])
        for (row, place), streams in zip(places, computed, strict=True):
            entries[row] |= {f"{place}.{stream}": values for stream, values in enumerate(streams)}
        return entries

    def _rows(self, waves: Padded) -> list[list[np.ndarray]]:
        """For each window, an array for each stream."""
        streams = [
            unpad(batch.to(torch.device("cpu"))) for batch in self.embedder.forward_view(self.view, waves)
        ]
        return [[values.float().numpy().copy() for values in row] for row in zip(*streams, strict=True)]
