"""Searching one recording: stream it, score its windows, and merge them into events."""

from array import array
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bioacoustic.audio.decode import Channel, probe, stream
from bioacoustic.audio.silence import Silences
from bioacoustic.data.clips import is_background_name
from bioacoustic.data.defaults import checked_channel
from bioacoustic.errors import InputError
from bioacoustic.inference.detection.hits import Hits, Watcher
from bioacoustic.inference.detection.window_scores import averaged, scored_windows
from bioacoustic.inference.ensemble import Scorer, WindowScorer, marks_unfamiliar, members_of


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
