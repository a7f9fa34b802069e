"""The windows that scan a long recording: one every hop, and a last one flush with the end."""

from collections.abc import Iterable, Iterator

import numpy as np


def scan_starts(n_samples: int, window: int, hop: int) -> np.ndarray:
    """The first sample of each window. A recording shorter than a window has one, short, window."""
    last = max(n_samples - window, 0)
    return np.append(np.arange(0, last, hop), last)


def scan(blocks: Iterable[np.ndarray], window: int, hop: int) -> Iterator[tuple[int, np.ndarray]]:
    """The windows of `scan_starts` with their starts, from a stream. `hop` is at most `window`."""
    held, held_from, start = np.empty(0, np.float32), 0, 0
    for block in blocks:
        held = np.concatenate([held, block])
        last = held_from + len(held) - window
        while start < last:
            yield start, held[start - held_from :][:window]
            start += hop
        held, held_from = held[-window:], max(last, 0)
    yield held_from, held
