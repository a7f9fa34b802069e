"""From scored windows to events."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

# A dip in a run of overlapping windows parts two calls if both stand this far above it, in log-odds.
_DIP = 2.0
# Beyond this, scores are all just "certain", and their wobbles are not dips.
_CERTAIN = 1e-4
# Runs whose middles are closer than this share of a window saw the same call.
_SAME_CALL = 0.75


@dataclass(frozen=True)
class Event:
    start: float
    end: float
    score: float
    peak: int
    """Which of the windows scored highest."""


def merge_windows(start: np.ndarray, end: np.ndarray, score: np.ndarray, hop: float) -> list[Event]:
    """The events in one recording, given its windows that passed one class's threshold, in order.

    Times are in seconds. The events are in order and do not overlap.
    """
    if not len(start):
        return []
    window = float((end - start).max())
    runs: list[tuple[int, int]] = []
    for first, last in _runs(start, score, hop, overlapping=hop < 0.99 * window):
        if (
            runs
            and start[first] + start[last] - start[runs[-1][0]] - start[runs[-1][1]] < 2 * _SAME_CALL * window
        ):
            first = runs.pop()[0]
        runs.append((first, last))

    spans = np.array([_span(start[first], end[first], start[last], end[last], hop) for first, last in runs])
    meet = (spans[:-1, 1] + spans[1:, 0]) / 2
    spans[:-1, 1], spans[1:, 0] = np.minimum(spans[:-1, 1], meet), np.maximum(spans[1:, 0], meet)
    peaks = [first + int(score[first : last + 1].argmax()) for first, last in runs]
    return [Event(a, b, float(score[peak]), peak) for (a, b), peak in zip(spans.tolist(), peaks, strict=True)]


def _runs(start: np.ndarray, score: np.ndarray, hop: float, overlapping: bool) -> Iterator[tuple[int, int]]:
    """The first and last of each series of consecutive windows that has no dip."""
    bounded = np.clip(score.astype(float), _CERTAIN, 1 - _CERTAIN)
    odds = np.log(bounded / (1 - bounded)).tolist()
    after_gap = (np.diff(start) > 1.5 * hop).tolist()
    first = peak = dip = 0
    for index in range(1, len(odds)):
        if after_gap[index - 1]:
            yield first, index - 1
            first = peak = dip = index
        elif overlapping and min(odds[peak], odds[index]) - odds[dip] >= _DIP:
            yield first, dip - 1
            first, peak, dip = dip + 1, index, index
        elif odds[index] >= odds[peak]:
            peak = dip = index
        elif odds[index] < odds[dip]:
            dip = index
    yield first, len(odds) - 1


def _span(
    first_start: float, first_end: float, last_start: float, last_end: float, hop: float
) -> tuple[float, float]:
    """Where the sound is that made a run of windows fire.

    A short call lies in what all the windows share. A long sound begins in the last hop of the first
    window and ends in the first hop of the last. Between those cases only the middle is well known, so
    an event is at least half a window long.
    """
    start = max(min(last_start, first_end - hop), first_start)
    end = min(max(first_end, last_start + hop), last_end)
    margin = max((first_end - first_start) / 2 - (end - start), 0) / 2
    return max(start - margin, first_start), min(end + margin, last_end)
