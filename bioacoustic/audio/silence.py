"""Digital silence: samples that are all the same, at zero or at a DC offset."""

from bisect import bisect_right
from collections.abc import Iterable

import numpy as np

# Real sound never stays on one value for this long.
_SHORTEST_SECONDS, _SHORTEST_FRAMES = 0.25, 64
_SHORTEST_PADDING = 32


def is_silent(blocks: Iterable[np.ndarray]) -> bool:
    """Whether these mono blocks hold one value only. It stops at the first that has sound."""
    level = None
    for block in blocks:
        level = block[0] if level is None else level
        if (block != level).any():
            return False
    return True


def trim_silence(samples: np.ndarray) -> np.ndarray:
    """The clip without digital silence at either end. A wholly silent clip is left as it is."""
    if len(samples) <= _SHORTEST_PADDING:
        return samples
    # Resampling and lossy coding leave rounding errors in silence.
    tolerance = 1e-6 * float(np.abs(samples[:: max(len(samples) // 4096, 1)]).max())
    first, last = _run_length(samples, tolerance), len(samples) - _run_length(samples[::-1], tolerance)
    return samples[first:last] if first < last else samples


def _run_length(samples: np.ndarray, tolerance: float) -> int:
    """How many samples at the start are silence."""
    if np.ptp(samples[:_SHORTEST_PADDING]) > tolerance:
        return 0
    return int(np.append(np.abs(samples - samples[0]) > tolerance, True).argmax())


class Silences:
    """The silent stretches of a recording, found as its mono blocks go by."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._shortest = max(_SHORTEST_SECONDS * rate, _SHORTEST_FRAMES)
        self._closed: list[tuple[float, float]] = []
        self._frames = 0
        self._level = np.nan
        self._since = 0
        """The first frame of the run of equal samples that the last block ended with."""

    def add(self, block: np.ndarray) -> None:
        repeats = np.concatenate([[False, block[0] == self._level], block[1:] == block[:-1], [False]])
        edges = np.flatnonzero(repeats[1:] != repeats[:-1]) + self._frames
        starts, ends = edges[::2] - 1, edges[1::2]
        if repeats[1]:
            starts[0] = self._since
        else:
            starts, ends = np.append(self._since, starts), np.append(self._frames, ends)
        self._frames, self._level = self._frames + len(block), block[-1]
        self._since = int(starts[-1]) if ends[-1] == self._frames else self._frames - 1
        long = (ends - starts >= self._shortest) & (ends < self._frames)
        self._closed += zip(
            (starts[long] / self._rate).tolist(), (ends[long] / self._rate).tolist(), strict=True
        )

    @property
    def spans(self) -> list[tuple[float, float]]:
        """The start and end of each stretch so far, in seconds."""
        if self._since and self._frames - self._since < self._shortest:
            return self._closed
        return [*self._closed, (self._since / self._rate, self._frames / self._rate)]

    def covers(self, start: float, end: float) -> bool:
        if start >= self._since / self._rate:
            return True
        index = bisect_right(self._closed, (start, np.inf))
        return index > 0 and end <= self._closed[index - 1][1]
