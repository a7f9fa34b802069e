"""Searching one recording: stream it, score its windows, and merge them into events."""

from array import array
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from bioacoustic.audio.decode import Channel, stream
from bioacoustic.audio.scanning import scan
from bioacoustic.data.defaults import checked_channel
from bioacoustic.errors import InputError
from bioacoustic.inference.detection.merge import Event, merge_windows
from bioacoustic.inference.model import Model
from bioacoustic.pipeline.network import chunk_windows
from bioacoustic.prefetch import prefetched

BACKGROUND_NAMES = frozenset(
    {"ambient", "ambient noise", "background", "background noise", "noise", "silence"}
)
"""Classes with these names are what a classifier calls the absence of a call, so they are not reported."""


@dataclass(frozen=True)
class Search:
    """What to look for, and how closely."""

    thresholds: dict[str, float]
    """For each class that is reported."""
    hop: int
    """In samples at the model's rate."""
    channel: Channel

    @classmethod
    def plan(
        cls,
        model: Model,
        threshold: float | None = None,
        hop: float | None = None,
        channel: Channel | None = None,
    ) -> "Search":
        if threshold is not None and not 0 < threshold <= 1:
            raise InputError(f"The threshold is {threshold:g}, but must be above 0 and at most 1.")
        shortest, longest = 1 / model.sample_rate, model.window / model.sample_rate
        if hop is not None and not shortest <= hop < longest + shortest:
            raise InputError(
                f"The hop is {hop:g} s, but must be from {shortest:g} s to the model's window, {longest:g} s."
            )
        every = {
            name: float(threshold or own) for name, own in zip(model.classes, model.thresholds, strict=True)
        }
        calls = {name: value for name, value in every.items() if not _is_background(name)}
        hop_samples = model.hop if hop is None else round(hop * model.sample_rate)
        return cls(calls or every, min(hop_samples, model.window), checked_channel(channel) or model.channel)


def _is_background(class_name: str) -> bool:
    return class_name.lower().replace("_", " ").strip() in BACKGROUND_NAMES


@dataclass(frozen=True)
class Hits:
    """The windows of one recording that passed a threshold. The rest are not kept, so memory stays flat."""

    windows: dict[str, np.ndarray]
    """For each class, rows of start, end and score."""
    hop: float
    seconds: float

    def events(self, label: str, threshold: float = 0.0) -> list[Event]:
        start, end, score = self.windows[label][self.windows[label][:, 2] >= threshold].T
        return merge_windows(start, end, score, self.hop)


def search_recording(
    model: Model, path: Path, search: Search, advance: Callable[[float], None] = lambda seconds: None
) -> Hits:
    """Score every window of the recording. `advance` is told of each stretch of seconds that is done."""
    rate = model.sample_rate
    columns = {name: model.classes.index(name) for name in search.thresholds}
    kept = {name: array("d") for name in columns}
    reached = 0.0
    with closing(_batches(model, path, search)) as decoded, closing(prefetched(decoded)) as batches:
        for batch in batches:
            spans = np.array([(start, start + len(samples)) for start, samples in batch]) / rate
            audible = [index for index, (_, samples) in enumerate(batch) if not _is_silent(samples)]
            if audible:
                scores = np.asarray(model.score_windows([batch[index][1] for index in audible]), float)
                if not np.isfinite(scores).all():
                    raise InputError(f"{path}: the model gives no finite score after {spans[0, 0]:g} s.")
                for name, column in columns.items():
                    rows = np.column_stack([spans[audible], scores[:, column]])
                    kept[name].frombytes(rows[rows[:, 2] >= search.thresholds[name]].tobytes())
            advance(spans[-1, 1] - reached)
            reached = float(spans[-1, 1])
    return Hits({name: np.reshape(rows, (-1, 3)) for name, rows in kept.items()}, search.hop / rate, reached)


def _batches(model: Model, path: Path, search: Search) -> Generator[list[tuple[int, np.ndarray]]]:
    windows = scan(stream(path, model.sample_rate, search.channel), model.window, search.hop)
    while batch := list(islice(windows, chunk_windows(model.window))):
        yield batch


def _is_silent(samples: np.ndarray) -> bool:
    """Constant, but for the rounding that resampling leaves. A model would see only that rounding."""
    low, high = float(samples.min()), float(samples.max())
    return high - low <= max(1e-6 * abs(high), 1e-10)
