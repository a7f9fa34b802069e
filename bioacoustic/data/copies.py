"""Finding clips that hold the same audio, in whole or in part, without comparing every pair.

Shared landmarks give candidate pairs and their time offset. The overlapping waveforms are then compared.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bioacoustic import console
from bioacoustic.audio import decode
from bioacoustic.data.landmarks import candidates
from bioacoustic.data.reader import ClipReader
from bioacoustic.data.same_audio import same_audio

_MIN_OVERLAP = 0.25  # As a share of the shorter clip.
_MISSES_PER_CLIP = 2
_COMPARED_SAMPLES = 2**17


def find_copies(
    identical: np.ndarray, landmarks: Sequence[np.ndarray], table: pd.DataFrame, reader: ClipReader
) -> np.ndarray:
    """A number per clip, equal for copies. `identical` is already equal for clips with the same samples.

    `table` has each clip's `seconds` and `sample_rate`.
    """
    _, rows, distinct = np.unique(identical, return_index=True, return_inverse=True)
    files = pd.factorize(np.array([reader.spans[row][0] for row in rows], object))[0]
    seconds, rates = table["seconds"].to_numpy()[rows], table["sample_rate"].to_numpy()[rows]
    pairs = candidates([landmarks[row] for row in rows], files)

    def read(clip: int, start: float, length: float) -> tuple[np.ndarray, int]:
        path, clip_start, _ = reader.spans[rows[clip]]
        start += clip_start or 0
        return decode.read(Path(path), start, start + length, reader.channel)

    sets, misses = DisjointSet(range(len(rows))), np.zeros(len(rows), int)
    for a, b, a_seconds, b_seconds in console.track(
        pairs.itertuples(index=False), "Comparing similar clips", len(pairs)
    ):
        # Each comparison joins two sets or counts as a miss. Misses are capped, so the time is linear.
        if sets.connected(a, b) or min(misses[a], misses[b]) >= _MISSES_PER_CLIP:
            continue
        before, after = min(a_seconds, b_seconds), min(seconds[a] - a_seconds, seconds[b] - b_seconds)
        if before + after < _MIN_OVERLAP * min(seconds[a], seconds[b]):
            continue
        length = min(before + after, _COMPARED_SAMPLES / min(rates[a], rates[b]))
        before = min(before, max(length / 2, length - after))
        if same_audio(*read(a, a_seconds - before, length), *read(b, b_seconds - before, length)):
            sets.merge(a, b)
        else:
            misses[[a, b]] += 1
    return pd.factorize(np.array([sets[clip] for clip in range(len(rows))]))[0][distinct]


def joined(count: int, pairs: np.ndarray) -> np.ndarray:
    """A number for each of `count` items, equal for those that a chain of `pairs` connects."""
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return connected_components(links, directed=False)[1]
