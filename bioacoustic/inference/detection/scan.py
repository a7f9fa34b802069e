"""Searching one recording: stream it, score its windows, and merge them into events."""

from array import array
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bioacoustic.audio.checksum import Checksum
from bioacoustic.audio.decode import AudioInfo, Channel, probe, stream
from bioacoustic.audio.silence import Silences
from bioacoustic.data.clips import is_background_name
from bioacoustic.data.defaults import checked_channel
from bioacoustic.errors import InputError
from bioacoustic.inference.detection.window_scores import averaged, scored_windows
from bioacoustic.inference.ensemble import Scorer, WindowScorer, marks_unfamiliar, members_of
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
        threshold, hop_samples = checked_threshold(threshold), checked_hop(model, hop)
        every = {
            name: float(threshold or own) for name, own in zip(model.classes, model.thresholds, strict=True)
        }
        calls = {name: value for name, value in every.items() if not is_background_name(name)}
        return cls(calls or every, hop_samples, checked_channel(channel) or model.channel)

    def threshold_of(self, label: str) -> float:
        return self.thresholds[label]


FLOOR = 0.1
"""The lowest score that is stored below the threshold, so that a summary can lower that."""


def checked_threshold(threshold: float | None) -> float | None:
    if threshold is not None and not 0 < threshold <= 1:
        raise InputError(f"The threshold is {threshold:g}, but must be above 0 and at most 1.")
    return threshold


def checked_hop(model: Scorer | WindowScorer, seconds: float | None) -> int:
    """The hop in samples. By default it is the model's own."""
    shortest, longest = 1 / model.sample_rate, model.window / model.sample_rate
    if seconds is not None and not shortest <= seconds < longest + shortest:
        raise InputError(
            f"The hop is {seconds:g} s, but must be from {shortest:g} s to the model's window, {longest:g} s."
        )
    return min(model.hop if seconds is None else round(seconds * model.sample_rate), model.window)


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
    merges: bool = True
    """Whether neighbouring windows are one event."""
    unfamiliar: dict[str, np.ndarray] | None = None
    """A mark for each row of `windows`, if the model can tell."""
    measures: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    """For each further column, such as `freq_min`, and each class, a number for each row of `windows`."""
    floor: float = 1.0
    """`windows` also has those from this score up to the threshold. Only for windows that do not merge."""

    @property
    def sound_seconds(self) -> float:
        """How much was really searched."""
        return sound_seconds(self.info.seconds if self.info else self.seconds, self.silences)

    def events(self, label: str, threshold: float = 0.0) -> list[Event]:
        start, end, score = self.windows[label][self.windows[label][:, 2] >= threshold].T
        if self.merges:
            return merge_windows(start, end, score, self.hop)
        rows = zip(start.tolist(), end.tolist(), score.tolist(), strict=True)
        return [Event(*row, peak=place) for place, row in enumerate(rows)]


class Watcher:
    """Finds a recording's silences and checksum as its blocks go by."""

    def __init__(self, info: AudioInfo) -> None:
        self.info, self.silences, self._checksum = info, Silences(info.sample_rate), Checksum()

    def add(self, block: np.ndarray) -> None:
        self._checksum.add(block)
        self.silences.add(block)

    def hits(self, kept: Mapping[str, array], hop: float, seconds: float, merges: bool = True) -> Hits:
        """`kept` has the start, end and score of each window in turn."""
        windows = {name: np.reshape(rows, (-1, 3)) for name, rows in kept.items()}
        return Hits(windows, hop, seconds, self.silences.spans, self.info, str(self._checksum), merges)


def sound_seconds(seconds: float, silences: list[tuple[float, float]]) -> float:
    return max(seconds - sum(end - start for start, end in silences), 0.0)


def scan_recording(
    model: Scorer, path: Path, scan: Scan, advance: Callable[[float], None] = lambda seconds: None
) -> Hits:
    """Score every window of the recording. `advance` is told of each stretch of seconds that is done."""
    leader, *others = members_of(model)
    classes = list(scan.thresholds)
    kept = {name: array("d") for name in classes}
    marks = {name: bytearray() for name in classes}
    reached, watcher = 0.0, Watcher(probe(path, scan.channel))
    blocks = stream(path, leader.sample_rate, scan.channel, watch=watcher.add)
    streams = [
        scored_windows(leader, path, blocks, watcher.silences, scan.hop, classes, thresholds=scan.thresholds)
    ]
    for member in others:  # Each has its own rate and window, and overlaps its windows as the leader does.
        own = Silences(watcher.info.sample_rate)
        blocks = stream(path, member.sample_rate, scan.channel, watch=own.add)
        hop = max(1, round(member.window * scan.hop / leader.window))
        streams.append(scored_windows(member, path, blocks, own, hop, classes, thresholds=scan.thresholds))
    with ExitStack() as stack:
        for spans, scores, novelty in averaged(*(stack.enter_context(closing(each)) for each in streams)):
            for name, column in zip(classes, scores.T, strict=True):
                passed = column >= scan.thresholds[name]
                kept[name].frombytes(np.column_stack([spans[passed], column[passed]]).tobytes())
                marks[name] += (novelty[passed] > 0).tobytes()
            advance(spans[-1, 1] - reached)
            reached = float(spans[-1, 1])
    hits = watcher.hits(kept, scan.hop / leader.sample_rate, reached)
    if not marks_unfamiliar(model):
        return hits
    return replace(hits, unfamiliar={name: np.array(own, bool) for name, own in marks.items()})
