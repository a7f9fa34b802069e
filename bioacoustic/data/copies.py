"""Finding clips that hold the same audio, without comparing every pair.

The fine ripple in a whole clip's spectrum is as good as random, yet survives delay, padding, gain,
resampling and lossy coding. Clips with a similar ripple are candidates, and their waveforms decide.
"""

import numpy as np
import pandas as pd
import scipy.fft
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bioacoustic import console
from bioacoustic.audio.decode import resample
from bioacoustic.data.reader import ClipReader

OCTAVES = 14
_BITS = 64
# Octaves from 14 Hz to 224 kHz, each ending a little below the Nyquist frequency of a common rate.
_OCTAVE_EDGES_HZ = 3500 * 2.0 ** np.arange(-8, OCTAVES - 7)
# Two spare bands at each end give every band four neighbours.
_BAND_EDGES_HZ = _OCTAVE_EDGES_HZ[0] * 2 ** (np.arange(-2, OCTAVES * _BITS + 3) / _BITS)
_BITS_SET = np.array([byte.bit_count() for byte in range(256)], np.uint8)

_COMPARED_SECONDS = 30
_SORTS_PER_OCTAVE = 12
_MAX_DIFFERING_BITS = 10
_CANDIDATES_PER_CLIP = 3
_MAX_PADDING_SECONDS = 0.35  # What MP3 adds at 8 kHz.
_MIN_CORRELATION = 0.7
_MIN_PHASE_AGREEMENT = 0.75


def signature(samples: np.ndarray, rate: int) -> np.ndarray:
    """64 bits an octave: whether each narrow band is louder than its neighbours. 0 where unmeasurable."""
    samples = samples[: _COMPARED_SECONDS * rate]
    padded = len(samples) + min(3 * len(samples), 8192)
    step = 1 << max(padded.bit_length() - 3, 0)  # Few distinct sizes, so that FFT plans are reused.
    size = scipy.fft.next_fast_len(-(-padded // step) * step, real=True)
    power = np.abs(scipy.fft.rfft(samples, size)) ** 2
    below = np.concatenate([[0], np.cumsum(power, dtype=float)])
    edges = np.minimum(_BAND_EDGES_HZ * size / rate + 0.5, len(power) - 1)
    bins = edges.astype(int)
    level = np.log(np.diff(below[bins] + (edges - bins) * power[bins]).clip(min=1e-30))
    louder = level[2:-2] > np.convolve(level, np.full(5, 0.2), "valid")
    resolved = _OCTAVE_EDGES_HZ[:-1] * len(samples) / rate >= _BITS / 2
    return np.packbits(louder).view(np.uint64) * (resolved & (_OCTAVE_EDGES_HZ[1:] < 0.46 * rate))


def find_copies(
    identical: np.ndarray, signatures: np.ndarray, seconds: np.ndarray, reader: ClipReader
) -> np.ndarray:
    """A number per clip, equal for copies. `identical` is already equal for clips with the same samples."""
    _, rows, distinct = np.unique(identical, return_index=True, return_inverse=True)
    files = pd.factorize(np.array([reader.spans[row][0] for row in rows], object))[0]
    pairs = candidates(signatures[rows], seconds[rows], files)
    confirmed = [
        pair
        for pair in console.track(pairs, "Comparing similar clips", len(pairs))
        if same_audio(*reader.read(rows[pair[0]]), *reader.read(rows[pair[1]]))
    ]
    return joined(len(rows), np.array(confirmed, int).reshape(-1, 2))[distinct]


def joined(count: int, pairs: np.ndarray) -> np.ndarray:
    """A number for each of `count` items, equal for those that a chain of `pairs` connects."""
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def candidates(signatures: np.ndarray, seconds: np.ndarray, files: np.ndarray) -> np.ndarray:
    """A few pairs per clip to compare: neighbours when sorted by an octave's bits, in various orders."""
    random = np.random.default_rng(0)
    found = [np.empty((0, 2), int)]
    for words in signatures.T:
        rows = np.flatnonzero(words)
        bits = np.unpackbits(words[rows, None].view(np.uint8), axis=1)
        for _ in range(_SORTS_PER_OCTAVE):
            shuffled = np.packbits(bits.take(random.permutation(_BITS), axis=1)).view(">u8")
            order = rows[np.argsort(shuffled, kind="stable")]
            a, b = np.concatenate([order[:-1], order[:-2]]), np.concatenate([order[1:], order[2:]])
            close = _differing_bits(words[a], words[b]) <= _MAX_DIFFERING_BITS
            close &= (np.abs(seconds[a] - seconds[b]) <= _MAX_PADDING_SECONDS) & (files[a] != files[b])
            found.append(np.sort(np.column_stack([a[close], b[close]]), axis=1))
    pairs = pd.DataFrame(np.concatenate(found)).drop_duplicates().to_numpy()

    first, second = signatures[pairs[:, 0]], signatures[pairs[:, 1]]
    likeness = ((_BITS / 2 - _differing_bits(first, second)) * ((first > 0) & (second > 0))).sum(axis=1)
    pairs = pairs[np.argsort(-likeness, kind="stable")]
    ranks = pd.Series(pairs.ravel()).groupby(pairs.ravel()).cumcount().to_numpy().reshape(-1, 2)
    return pairs[ranks.min(axis=1) < _CANDIDATES_PER_CLIP]


def _differing_bits(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _BITS_SET[(a ^ b)[..., None].view(np.uint8)].sum(axis=-1)


def same_audio(a: np.ndarray, a_rate: int, b: np.ndarray, b_rate: int) -> bool:
    """Whether two clips match once aligned, in their quiet parts as well as their loud ones."""
    rate = min(a_rate, b_rate)
    a, b = a[: _COMPARED_SECONDS * a_rate], b[: _COMPARED_SECONDS * b_rate]
    a, b = resample(a, a_rate, rate).astype(float), resample(b, b_rate, rate).astype(float)
    a, b = a - a.mean(), b - b.mean()
    size = scipy.fft.next_fast_len(len(a) + len(b), real=True)
    cross = scipy.fft.rfft(a, size) * scipy.fft.rfft(b, size).conj()
    correlation = np.abs(scipy.fft.irfft(cross, size)).max() / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-30)
    if correlation < _MIN_CORRELATION:
        return False
    if correlation > 1 - 1e-6:  # Only rounding differs, so there may be no background to compare.
        return True
    # Whitened, because a tone correlates with itself at every period.
    lag = int(np.abs(scipy.fft.irfft(cross / (np.abs(cross) ** 0.75 + 1e-30), size)).argmax())
    a, b = (a[lag:], b) if lag < len(a) else (a, b[size - lag :])
    shared = min(len(a), len(b))
    return _phase_agreement(a[:shared], b[:shared]) >= _MIN_PHASE_AGREEMENT


def _phase_agreement(a: np.ndarray, b: np.ndarray) -> float:
    """How well the spectrograms' phases agree in their best octave, from 0 to 1.

    Every cell counts alike, so the same call over different noise scores low.
    """
    size = min(2048, len(a) // 4)
    if size < 64:
        return 0.0
    window = np.kaiser(size, 12)
    first, second = (
        scipy.fft.rfft(np.lib.stride_tricks.sliding_window_view(clip, size)[:: size // 2] * window)
        for clip in (a, b)
    )
    cross = first * second.conj()
    sounding = (cross != 0).any(axis=1)
    phases = (cross / (np.abs(cross) + 1e-300)).sum(axis=0) / max(sounding.sum(), 1)
    lows = 16 * 2 ** np.arange(int(np.log2(size / 32)))
    return float(max(abs(phases[low : 2 * low].mean()) for low in lows))
