"""Searching one recording: stream it, score its windows, and merge them into events."""

import zlib
from array import array
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from bioacoustic.audio.decode import AudioInfo, Channel, probe, stream
from bioacoustic.audio.scanning import scan as scan_windows
from bioacoustic.audio.silence import Silences
from bioacoustic.data.clips import is_background_name
from bioacoustic.data.defaults import checked_channel
from bioacoustic.errors import InputError
from bioacoustic.models.embedder import chunk_windows
from bioacoustic.models.model import Model
from bioacoustic.prefetch import prefetched
from bioacoustic.tasks.merge import Event, merge_windows


@dataclass(frozen=True)
class Scan:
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
    ) -> "Scan":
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
        calls = {name: value for name, value in every.items() if not is_background_name(name)}
        hop_samples = model.hop if hop is None else round(hop * model.sample_rate)
        return cls(calls or every, min(hop_samples, model.window), checked_channel(channel) or model.channel)


@dataclass(frozen=True)
class Hits:
    """The windows of one recording that passed a threshold. The rest are not kept, so memory stays flat."""

    windows: dict[str, np.ndarray]
    """For each class, rows of start, end and score."""
    hop: float
    seconds: float
    """The recording's length, silence included."""
    silences: list[tuple[float, float]] = field(default_factory=list)
    """The start and end of each stretch of digital silence."""
    info: AudioInfo | None = None
    audio: str = ""
    """A checksum of the samples, which does not change with the file's name or metadata."""

    @property
    def sound_seconds(self) -> float:
        """How much was really searched."""
        return sound_seconds(self.info.seconds if self.info else self.seconds, self.silences)

    def events(self, label: str, threshold: float = 0.0) -> list[Event]:
        start, end, score = self.windows[label][self.windows[label][:, 2] >= threshold].T
        return merge_windows(start, end, score, self.hop)


def sound_seconds(seconds: float, silences: list[tuple[float, float]]) -> float:
    return max(seconds - sum(end - start for start, end in silences), 0.0)


def scan_recording(
    model: Model, path: Path, scan: Scan, advance: Callable[[float], None] = lambda seconds: None
) -> Hits:
    """Score every window of the recording. `advance` is told of each stretch of seconds that is done."""
    rate = model.sample_rate
    columns = {name: model.classes.index(name) for name in scan.thresholds}
    kept = {name: array("d") for name in columns}
    reached = 0.0
    info, checksum = probe(path, scan.channel), 0
    silences = Silences(info.sample_rate)

    def watch(block: np.ndarray) -> None:
        nonlocal checksum
        checksum = zlib.crc32(block.data, checksum)
        silences.add(block)

    windows = scan_windows(stream(path, rate, scan.channel, watch=watch), model.window, scan.hop)
    with closing(_batches(model, windows, silences)) as decoded, closing(prefetched(decoded)) as batches:
        for batch, spans, audible in batches:
            if audible:
                scores = np.asarray(model.score_windows([batch[index] for index in audible]), float)
                if not np.isfinite(scores).all():
                    raise InputError(f"{path}: the model gives no finite score after {spans[0, 0]:g} s.")
                for name, column in columns.items():
                    rows = np.column_stack([spans[audible], scores[:, column]])
                    kept[name].frombytes(rows[rows[:, 2] >= scan.thresholds[name]].tobytes())
            advance(spans[-1, 1] - reached)
            reached = float(spans[-1, 1])
    passed = {name: np.reshape(rows, (-1, 3)) for name, rows in kept.items()}
    return Hits(passed, scan.hop / rate, reached, silences.spans, info, f"{info.frames}-{checksum:08x}")


def _batches(
    model: Model, windows: Iterator[tuple[int, np.ndarray]], silences: Silences
) -> Generator[tuple[list[np.ndarray], np.ndarray, list[int]]]:
    """Windows, their spans in seconds, and which of them have sound."""
    while batch := list(islice(windows, chunk_windows(model.window))):
        spans = np.array([(start, start + len(samples)) for start, samples in batch]) / model.sample_rate
        audible = [
            index
            for index, (_, samples) in enumerate(batch)
            if not (silences.covers(*spans[index]) or _is_silent(samples))
        ]
        yield [samples for _, samples in batch], spans, audible


def _is_silent(samples: np.ndarray) -> bool:
    """Constant, but for the rounding that resampling leaves. A model would see only that rounding."""
    low, high = float(samples.min()), float(samples.max())
    return high - low <= max(1e-6 * abs(high), 1e-10)
