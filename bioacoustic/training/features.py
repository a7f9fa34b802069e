"""The frozen prefix's output for every window of the data, computed once and kept in the cache."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from bioacoustic import console
from bioacoustic.audio.windows import Windows
from bioacoustic.data.cache import trim
from bioacoustic.errors import InputError
from bioacoustic.memory import return_freed_memory
from bioacoustic.models.embedder import chunk_windows
from bioacoustic.models.network import Network
from bioacoustic.pipeline.padding import Padded, Streams, pad
from bioacoustic.prefetch import prefetched
from bioacoustic.training.dataset import Dataset
from bioacoustic.training.view_cache import Entry, ViewCache

MEMORY_BYTES = 1_200_000_000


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
        names = embedder.view_versions if cached else []
        self._views = [
            ViewCache(embedder, view, name, MEMORY_BYTES // len(names)) for view, name in enumerate(names)
        ]
        self._keys = reader.keys()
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

    def windows_of(self, rows: np.ndarray) -> np.ndarray:
        """The windows of these clips, in their order."""
        counts = self.counts[rows]
        return np.arange(counts.sum()) + np.repeat(self.firsts[rows] - (np.cumsum(counts) - counts), counts)

    def waves(self, windows: np.ndarray) -> Padded:
        clips = {row: self._cut(row) for row in set(self.owners[windows])}
        return pad([torch.from_numpy(clips[row][place]) for row, place in self._places(windows)])

    def streams(self, windows: np.ndarray, device: torch.device) -> Streams:
        """What `embedder.forward_frozen` gives for these windows."""
        if not self._views:
            computed = self.embedder.forward_frozen(self.waves(windows).to(self.embedder.device))
            return [stream.to(device) for stream in computed]
        places, streams = self._places(windows), []
        first = places[0][0]
        for view in self._views:
            clips = {row: self._entry(view, row) for row in set(self.owners[windows])}
            streams += [
                pad([torch.from_numpy(clips[row][f"{place}.{stream}"]) for row, place in places]).to(device)
                for stream in range(len(clips[first]) // self.counts[first])
            ]
        return streams

    def _places(self, windows: np.ndarray) -> list[tuple[int, int]]:
        rows = self.owners[windows]
        return list(zip(rows.tolist(), (windows - self.firsts[rows]).tolist(), strict=True))

    def _cut(self, row: int) -> Windows:
        return self.embedder.windows(*self.reader.read(row))

    def _entry(self, view: ViewCache, row: int) -> Entry:
        return view.get(self._keys[row]) or self._compute(view, {row: self._cut(row)})[row]

    def _fill(self, seconds: np.ndarray) -> list[list[int]]:
        """Compute what the cache lacks, and give the sizes of each clip's windows."""
        sizes: dict[str, list[int]] = {}
        with (
            console.progress("Computing features", len(set(self._keys))) as bar,
            ThreadPoolExecutor() as pool,
        ):
            for stored, audio in prefetched(self._fetch(rows, pool) for rows in self._chunks(seconds)):
                entries, *_ = [
                    own or self._compute(view, audio) for view, own in zip(self._views, stored, strict=True)
                ]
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
    ) -> tuple[list[dict[int, Entry]], dict[int, Windows]]:
        """Each view's entries for these rows, or none. If a view has none, also the rows' audio."""
        found = [{row: entry for row in rows if (entry := view.get(self._keys[row]))} for view in self._views]
        # A chunk is computed whole, so that a resumed fit rounds exactly as an undisturbed one.
        stored = [entries if len(entries) == len(rows) else {} for entries in found]
        return stored, {} if all(stored) else dict(zip(rows, pool.map(self._cut, rows), strict=True))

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

    def _compute(self, view: ViewCache, clips: dict[int, Windows]) -> dict[int, Entry]:
        entries = view.compute(clips)
        for row, entry in entries.items():
            if not all(np.isfinite(array).all() for array in entry.values()):
                raise InputError(
                    f"The front end or encoder gave NaN or infinite features for {self.reader.spans[row][0]}. "
                    "Check their settings."
                )
            view.put(self._keys[row], entry)
        return entries
