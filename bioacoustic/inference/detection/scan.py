"""Searching one recording: stream it, score its windows, and merge them into events."""

import zlib
from array import array
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bioacoustic.audio.decode import AudioInfo, Channel, probe, stream
from bioacoustic.audio.silence import Silences
from bioacoustic.data.clips import is_background_name
from bioacoustic.data.defaults import checked_channel
from bioacoustic.errors import InputError
from bioacoustic.inference.detection.window_scores import averaged, scored_windows
from bioacoustic.inference.ensemble import Scorer, members_of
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
        model: Scorer,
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
    model: Scorer, path: Path, scan: Scan, advance: Callable[[float], None] = lambda seconds: None
) -> Hits:
    """Score every window of the recording. `advance` is told of each stretch of seconds that is done."""
    leader, *others = members_of(model)
    classes = list(scan.thresholds)
    kept = {name: array("d") for name in classes}
    reached = 0.0
    info, checksum = probe(path, scan.channel), 0
    silences = Silences(info.sample_rate)

    def watch(block: np.ndarray) -> None:
        nonlocal checksum
        checksum = zlib.crc32(block.data, checksum)
        silences.add(block)

    blocks = stream(path, leader.sample_rate, scan.channel, watch=watch)
    streams = [scored_windows(leader, path, blocks, silences, scan.hop, classes)]
    for member in others:  # Each has its own rate and window, and overlaps its windows as the leader does.
        own = Silences(info.sample_rate)
        blocks = stream(path, member.sample_rate, scan.channel, watch=own.add)
        hop = max(1, round(member.window * scan.hop / leader.window))
        streams.append(scored_windows(member, path, blocks, own, hop, classes))
    with ExitStack() as stack:
        for spans, scores in averaged(*(stack.enter_context(closing(each)) for each in streams)):
            for name, column in zip(classes, scores.T, strict=True):
                passed = column >= scan.thresholds[name]
                kept[name].frombytes(np.column_stack([spans[passed], column[passed]]).tobytes())
            advance(spans[-1, 1] - reached)
            reached = float(spans[-1, 1])
    windows = {name: np.reshape(rows, (-1, 3)) for name, rows in kept.items()}
    audio = f"{info.frames}-{checksum:08x}"
    return Hits(windows, scan.hop / leader.sample_rate, reached, silences.spans, info, audio)
