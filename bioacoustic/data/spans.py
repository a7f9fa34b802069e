"""Spans of time, for finding quickly those that overlap another."""

import numpy as np
from numpy.typing import ArrayLike


class Spans:
    def __init__(self, start: ArrayLike, end: ArrayLike, positions: np.ndarray | None = None) -> None:
        """`positions` are what `touching` gives for each span. By default they count from 0."""
        order = np.argsort(start, kind="stable")
        self._start, self._end = np.asarray(start, float)[order], np.asarray(end, float)[order]
        self._reached = np.maximum.accumulate(self._end)
        self._positions = order if positions is None else positions[order]

    def _range(self, start: ArrayLike, end: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        return np.searchsorted(self._reached, np.asarray(start), "right"), np.searchsorted(
            self._start, np.asarray(end)
        )

    def touch(self, start: ArrayLike, end: ArrayLike) -> np.ndarray:
        """For each of these, whether any span overlaps it."""
        first, last = self._range(start, end)
        return first < last

    def touching(self, start: float, end: float) -> np.ndarray:
        """The positions of the spans that overlap this one, by their start."""
        near = slice(*self._range(start, end))
        return self._positions[near][self._end[near] > start]
