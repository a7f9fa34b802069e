"""Finding clips that hold the same audio, in whole or in part, without comparing every pair.

Shared landmarks propose pairs of clips and how they line up. The waveforms of the overlap decide.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.fft
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bioacoustic import console
from bioacoustic.audio import decode
from bioacoustic.data.landmarks import candidates
from bioacoustic.data.reader import ClipReader

_MIN_OVERLAP = 0.2  # As a share of the shorter clip.
_MISSES_PER_CLIP = 2
_COMPARED_SAMPLES = 2**18
_MIN_CORRELATION = 0.7
_EXACT_CORRELATION = 1 - 1e-6
_MIN_PHASE_AGREEMENT = 0.75
_FRAME = 2048
_LEAKAGE = 10 ** (-85 / 10)  # What the window spreads from a frame's loudest bin to the others.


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
        # Each comparison joins two sets or uses up a miss, so their number is linear in the clips.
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


def same_audio(a: np.ndarray, a_rate: int, b: np.ndarray, b_rate: int) -> bool:
    """Whether two roughly aligned stretches match, in their quiet parts as well as their loud ones."""
    rate = min(a_rate, b_rate)
    a, b = decode.resample(a, a_rate, rate).astype(float), decode.resample(b, b_rate, rate).astype(float)
    a, b = a - a.mean(), b - b.mean()
    size = scipy.fft.next_fast_len(len(a) + len(b), real=True)
    cross = scipy.fft.rfft(a, size) * scipy.fft.rfft(b, size).conj()
    # The correlation's envelope, because a resampled cut may lie between two samples.
    correlation = 2 * np.abs(scipy.fft.ifft(cross, size)).max()
    if correlation <= _MIN_CORRELATION * np.linalg.norm(a) * np.linalg.norm(b):
        return False
    # Whitened, because a tone correlates with itself at every period.
    lag = int(np.abs(scipy.fft.irfft(cross / (np.abs(cross) ** 0.75 + 1e-300), size)).argmax())
    a, b = (a[lag:], b) if lag < len(a) else (a, b[size - lag :])
    shared = min(len(a), len(b))
    a, b = a[:shared] - a[:shared].mean(), b[:shared] - b[:shared].mean()
    if shared < 64 or _repeats(a):
        return False
    # Where only rounding differs, there may be no background to compare.
    return bool(abs(a @ b) > _EXACT_CORRELATION * np.linalg.norm(a) * np.linalg.norm(b)) or _phases_agree(a, b)


def _repeats(samples: np.ndarray) -> bool:
    """Whether the samples repeat exactly, as a synthetic tone does. That is no sign of a common source."""
    half = len(samples) // 2
    size = scipy.fft.next_fast_len(2 * len(samples), real=True)
    lags = np.arange(half // 2, half)
    products = scipy.fft.irfft(np.abs(scipy.fft.rfft(samples, size)) ** 2, size)[lags]
    energy = np.cumsum(samples**2)
    norms = np.sqrt(energy[-1 - lags] * (energy[-1] - energy[lags - 1]))
    return bool(((products > _EXACT_CORRELATION * norms) & (norms > energy[-1] / 4)).any())


def _phases_agree(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether the phases agree across some octave, both in short frames and in one long one.

    Every cell counts alike. A call fills few cells of the short frames, and a hum few of the long one, so the
    same sound over different noise fails.
    """
    frame = min(_FRAME, len(a) // 4)
    if frame < 64:
        return False
    short, long = _mean_phases(a, b, frame), _mean_phases(a, b, len(a))
    scale = len(a) / frame
    return any(
        min(abs(short[low : 2 * low].mean()), abs(long[int(low * scale) : int(2 * low * scale)].mean()))
        >= _MIN_PHASE_AGREEMENT
        for low in 16 * 2 ** np.arange(int(np.log2(frame / 32)))
    )


def _mean_phases(a: np.ndarray, b: np.ndarray, frame: int) -> np.ndarray:
    """Each bin's phase difference as a unit vector, averaged over the frames that have sound."""
    window = np.kaiser(frame, 12)
    first, second = (
        scipy.fft.rfft(np.lib.stride_tricks.sliding_window_view(clip, frame)[:: frame // 2] * window)
        for clip in (a, b)
    )
    cross = first * second.conj()
    level = np.abs(cross)
    loudest = level.max(axis=1, keepdims=True)
    phases = cross / (level + 1e-300) * (level > _LEAKAGE * loudest)
    return phases.sum(axis=0) / max(np.count_nonzero(loudest), 1)
