"""The frozen prefix's output for every window of the data, computed once and kept in the cache."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from bioacoustic import console, registry
from bioacoustic.audio.windows import Windows
from bioacoustic.data.cache import DiskCache, trim
from bioacoustic.errors import InputError
from bioacoustic.memory import return_freed_memory
from bioacoustic.models.embedder import chunk_windows
from bioacoustic.models.network import Network
from bioacoustic.pipeline.padding import Padded, Streams, pad, unpad
from bioacoustic.prefetch import prefetched
from bioacoustic.storage import digest
from bioacoustic.training.dataset import Dataset

MEMORY_BYTES = 1_200_000_000

Entry = dict[str, np.ndarray]
"""One clip: an array for each window and stream, named `window.stream`."""


def in_batches(items: np.ndarray, size: int) -> list[np.ndarray]:
    return [items[first : first + size] for first in range(0, len(items), size)]


class Features:
    """Windows are numbered through all the clips. `owners` gives each one's row of the clip table.

    Whatever fits in memory stays there; the rest is read from the cache, or recomputed, when it is needed.
    """

    def __init__(self, embedder: Network, dataset: Dataset, cached: bool) -> None:
        """This computes whatever the cache lacks. `embedder` is never trained: each fold takes a copy."""
        self.embedder, self.reader = embedder, dataset.reader
        self.settings = embedder.frozen_settings
        reader, seconds = dataset.reader, dataset.survey.table["sound_seconds"].to_numpy()
        libraries = [version(name) for name in ("torch", "timm", "soundfile", "soxr", "av")]
        name = digest(embedder.frozen_version, embedder.device.type, registry.built_in_code(), libraries)
        self._cache = DiskCache(name) if cached else None
        self._keys = reader.keys()
        self._memory: dict[str, Entry] = {}
        self._room, self._room_lock = MEMORY_BYTES, threading.Lock()
        sizes = (
            self._fill(seconds)
            if cached
            else [[len(w) for w in self._cut(row)] for row in range(len(seconds))]
        )
        self.counts = np.array([len(clip) for clip in sizes])
        self.sizes = np.concatenate(sizes)
        """Each window's length, in no particular unit, for putting like with like."""
        self.owners = np.repeat(np.arange(len(sizes)), self.counts)
        self.firsts = np.cumsum(self.counts) - self.counts

    def __getstate__(self) -> dict[str, Any]:
        # Another process reads the features from the cache.
        return vars(self) | {"_memory": {}, "_room": MEMORY_BYTES, "_room_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _room_lock=threading.Lock())

    def windows_of(self, rows: np.ndarray) -> np.ndarray:
        """The windows of these clips, in their order."""
        counts = self.counts[rows]
        return np.arange(counts.sum()) + np.repeat(self.firsts[rows] - (np.cumsum(counts) - counts), counts)

    def waves(self, windows: np.ndarray) -> Padded:
        clips = {row: self._cut(row) for row in set(self.owners[windows])}
        return pad([torch.from_numpy(clips[row][place]) for row, place in self._places(windows)])

    def streams(self, windows: np.ndarray, device: torch.device) -> Streams:
        """What `embedder.forward_frozen` gives for these windows."""
        if self._cache is None:
            computed = self.embedder.forward_frozen(self.waves(windows).to(self.embedder.device))
            return [stream.to(device) for stream in computed]
        clips = {row: self._entry(row) for row in set(self.owners[windows])}
        places = self._places(windows)
        first = places[0][0]
        return [
            pad([torch.from_numpy(clips[row][f"{place}.{stream}"]) for row, place in places]).to(device)
            for stream in range(len(clips[first]) // self.counts[first])
        ]

    def _places(self, windows: np.ndarray) -> list[tuple[int, int]]:
        rows = self.owners[windows]
        return list(zip(rows.tolist(), (windows - self.firsts[rows]).tolist(), strict=True))

    def _cut(self, row: int) -> Windows:
        return self.embedder.windows(*self.reader.read(row))

    def _entry(self, row: int) -> Entry:
        return self._stored(row) or self._compute({row: self._cut(row)})[row]

    def _stored(self, row: int) -> Entry | None:
        assert self._cache
        key = self._keys[row]
        if key not in self._memory and (entry := self._cache.get(key)):
            return self._remember(key, entry)
        return self._memory.get(key)

    def _remember(self, key: str, entry: Entry) -> Entry:
        with self._room_lock:  # The next chunk is read in another thread.
            self._room -= sum(array.nbytes for array in entry.values())
            if self._room >= 0:
                self._memory[key] = entry
        return entry

    def _fill(self, seconds: np.ndarray) -> list[list[int]]:
        """Compute what the cache lacks, and give the sizes of each clip's windows."""
        sizes: dict[str, list[int]] = {}
        with (
            console.progress("Computing features", len(set(self._keys))) as bar,
            ThreadPoolExecutor() as pool,
        ):
            for stored, audio in prefetched(self._fetch(rows, pool) for rows in self._chunks(seconds)):
                entries = stored or self._compute(audio)
                for row, entry in entries.items():
                    count = sum(name.endswith(".0") for name in entry)
                    sizes[self._keys[row]] = [entry[f"{place}.0"].shape[-1] for place in range(count)]
                self.reader.forget(entries)  # Their audio is no longer needed.
                bar.advance(len(entries))
        trim()
        return_freed_memory()
        return [sizes[key] for key in self._keys]

    def _fetch(
        self, rows: list[int], pool: ThreadPoolExecutor
    ) -> tuple[dict[int, Entry], dict[int, Windows]]:
        """These rows' entries, or else their audio."""
        stored = {row: entry for row in rows if (entry := self._stored(row))}
        if len(stored) == len(rows):
            return stored, {}
        # A chunk is computed whole, so that a resumed fit rounds exactly as an undisturbed one.
        return {}, dict(zip(rows, pool.map(self._cut, rows), strict=True))

    def _chunks(self, seconds: np.ndarray) -> Iterator[list[int]]:
        """Rows of like length, one for each distinct audio."""
        context = self.embedder.context
        rows: list[int] = []
        windows = 0.0
        for row in sorted(
            {key: row for row, key in enumerate(self._keys)}.values(), key=lambda row: -seconds[row]
        ):
            rows.append(row)
            windows += np.ceil(seconds[row] * context.sample_rate / context.window)
            if windows >= chunk_windows(context.window):
                yield rows
                rows, windows = [], 0
        if rows:
            yield rows

    def _compute(self, clips: dict[int, Windows]) -> dict[int, Entry]:
        assert self._cache
        places = [(row, place) for row, windows in clips.items() for place in range(len(windows))]
        entries: dict[int, Entry] = {row: {} for row in clips}
        computed = self.embedder.map_windows(self._frozen_rows, [clips[row][place] for row, place in places])
        for (row, place), streams in zip(places, computed, strict=True):
            entries[row] |= {f"{place}.{stream}": values for stream, values in enumerate(streams)}
        for row, entry in entries.items():
            if not all(np.isfinite(array).all() for array in entry.values()):
                raise InputError(
                    f"The front end or encoder gave NaN or infinite features for {self.reader.spans[row][0]}. "
                    "Check their settings."
                )
            self._cache.put(self._keys[row], entry)
            self._remember(self._keys[row], entry)
        return entries

    def _frozen_rows(self, waves: Padded) -> list[list[np.ndarray]]:
        """For each window, an array for each stream."""
        streams = [unpad(batch.to(torch.device("cpu"))) for batch in self.embedder.forward_frozen(waves)]
        return [[values.float().numpy().copy() for values in row] for row in zip(*streams, strict=True)]
