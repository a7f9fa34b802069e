"""Landmarks: audio fingerprints that any excerpt of the same audio shares, and finding clips that share them.

A landmark lies on a peak of one band's loudness, so it moves with the audio wherever a clip is cut. Its hash
is the fine ripple of the spectrum there, which is as good as random, yet survives gain, resampling and lossy
coding. Landmarks with similar hashes vote for the time offset between their clips.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
import scipy.fft

LANDMARK = np.dtype([("hash", "<u8"), ("seconds", "<f4"), ("band", "u1")])

# The bands lie an octave apart, and cover 12 Hz to 230 kHz. Each is shifted down to 0 Hz and sampled at its own
# rate. It spans 2/3 to 3/2 of that rate, which ends a little below a common Nyquist frequency.
_BAND_RATES = 4800 * 2.0 ** np.arange(-8, 6)
_BAND_LOW, _BAND_HIGH = 2 / 3, 3 / 2
_PIECE_SAMPLES = 2**21
_SMOOTHING = np.hanning(11)[1:-1].astype(np.float32)
_FRAME = 128
_WINDOW = np.hanning(_FRAME).astype(np.float32)
_HASHED_BINS = np.linspace(4, 102, 64).round().astype(int)
_NO_SOUND = 1e-13  # As a share of the clip's power: the rounding error of float32.

_BITS_SET = np.array([value.bit_count() for value in range(2**16)], np.uint8)
_MAX_DIFFERING_BITS = 11
_MIN_VOTES = 8  # A match gets 12 votes, less one for each differing bit.


def landmarks(samples: np.ndarray, rate: int) -> np.ndarray:
    """A clip's landmarks, as an array of `LANDMARK`. A long clip is taken in pieces, to spare memory."""
    pieces = np.array_split(samples, -(-len(samples) // _PIECE_SAMPLES))
    found, start = [], 0
    for piece in pieces:
        found.append(_landmarks(piece, rate))
        found[-1]["seconds"] += start / rate
        start += len(piece)
    return np.concatenate(found)


def _landmarks(samples: np.ndarray, rate: int) -> np.ndarray:
    seconds = len(samples) / rate
    highest_hz, lengths = _BAND_RATES * _BAND_HIGH, _BAND_RATES * seconds
    bands = np.flatnonzero((highest_hz <= 0.46 * rate) & (lengths >= _FRAME / 4))
    if not len(bands):
        return np.empty(0, LANDMARK)
    padded = _padded_seconds(seconds)
    spectrum = scipy.fft.rfft(samples, round(padded * rate), norm="forward")
    no_sound = _NO_SOUND * float(samples.var())

    frames, times = [], []
    for depth, band_rate in enumerate(_BAND_RATES[bands[::-1]].tolist()):
        size, length = round(padded * band_rate), math.ceil(seconds * band_rate)
        taper = _taper(size)
        part = spectrum[round(size * _BAND_LOW) :][: len(taper)]
        signal = scipy.fft.ifft(part * taper, size, norm="forward", overwrite_x=True)[:length]
        # Ten landmarks a second, and more in short clips and ultrasound. The lowest bands get fewer.
        spacing = int(max(min(band_rate / 10, 1024, length / 8), min(16 << depth, _FRAME)))
        peaks = _peaks(signal, spacing, no_sound)
        margin = np.zeros(_FRAME // 2, signal.dtype)
        frames.append(np.concatenate([margin, signal, margin])[peaks[:, None] + np.arange(_FRAME)])
        times.append(peaks / band_rate)

    found = np.empty(sum(map(len, times)), LANDMARK)
    found["hash"] = _hashes(np.concatenate(frames))
    found["seconds"] = np.concatenate(times)
    found["band"] = np.repeat(bands[::-1], list(map(len, times)))
    return found


def _padded_seconds(seconds: float) -> float:
    """A slightly longer duration that is a whole number of samples in every band, and quick to transform."""
    unit = 2.0 ** math.floor(math.log2(seconds * 50 / 8)) / 50
    return unit * next(count for count in (9, 10, 12, 14, 16, 18) if count * unit > seconds)


@lru_cache(maxsize=128)
def _taper(size: int) -> np.ndarray:
    width = size * (_BAND_HIGH - _BAND_LOW)
    return np.sin(np.pi * np.arange(int(width)) / width).astype(np.float32)


def _peaks(signal: np.ndarray, spacing: int, no_sound: float) -> np.ndarray:
    """The loudest sample in each stretch of `spacing` samples that has any sound."""
    power = np.zeros(-(-len(signal) // spacing) * spacing, np.float32)
    # Smoothed, so that a peak's height does not depend on where the samples fall.
    power[: len(signal)] = np.convolve(np.abs(signal) ** 2, _SMOOTHING, "same")
    peaks = power.reshape(-1, spacing).argmax(axis=1) + np.arange(0, len(power), spacing)
    return peaks[power[peaks] > no_sound]


def _hashes(frames: np.ndarray) -> np.ndarray:
    """64 bits a frame: whether each of 64 bins is louder than its neighbours."""
    level = np.abs(scipy.fft.fft(frames * _WINDOW, overwrite_x=True))
    louder = level[:, 2:-2] ** 2 > level[:, :-4] * level[:, 4:]
    return np.packbits(louder.take(_HASHED_BINS - 2, axis=1)).view("<u8")


def candidates(clips: Sequence[np.ndarray], files: np.ndarray) -> pd.DataFrame:
    """Pairs of clips from different `files` that share landmarks, the likeliest copies first.

    The columns are the clips `a` and `b`, and the times `a_seconds` and `b_seconds` of a moment in both.
    """
    marks = np.concatenate(clips)
    owners = np.repeat(np.arange(len(clips), dtype=np.int32), list(map(len, clips)))
    matches = []
    for band, band_rate in enumerate(_BAND_RATES):
        rows = np.flatnonzero(marks["band"] == band)
        hashes = marks["hash"][rows]
        first, second = _similar(hashes, files[owners[rows]])
        bits = _differing_bits(hashes[first], hashes[second])
        first, second = rows[first], rows[second]
        columns = {
            "a": owners[first],
            "b": owners[second],
            "a_seconds": marks["seconds"][first],
            "b_seconds": marks["seconds"][second],
            "tolerance": np.full(len(bits), 2 / band_rate, np.float32),
            "bits": bits,
        }
        matches.append(pd.DataFrame(columns))
    return _vote(pd.concat(matches, ignore_index=True))


def _similar(hashes: np.ndarray, files: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of similar hashes from different files: neighbours when sorted from each byte in turn."""
    found = []
    for turn in range(8):
        turned = np.roll(hashes[:, None].view(np.uint8), turn, axis=1).view("<u8").ravel()
        order = np.argsort(turned, kind="stable")
        turned = turned[order]
        # Overlapping spans of one file sort side by side, so a run of one file counts as one neighbour.
        starts_run = np.diff(files[order], prepend=-1) != 0
        starts, run = np.flatnonzero(starts_run), np.cumsum(starts_run) - 1
        ends = np.append(starts[1:], len(order)) - 1
        for step, edges in [(1, starts), (2, starts), (-1, ends)]:
            own = np.flatnonzero((run + step >= 0) & (run + step < len(starts)))
            other = edges[run[own] + step]
            close = _differing_bits(turned[own], turned[other]) <= _MAX_DIFFERING_BITS
            a, b = order[own[close]], order[other[close]]
            found.append((np.minimum(a, b) * len(hashes) + np.maximum(a, b))[files[a] != files[b]])
    return np.divmod(pd.unique(np.concatenate(found)), len(hashes))


def _differing_bits(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    counts = _BITS_SET[(a ^ b).view(np.uint16)]
    return counts[::4] + counts[1::4] + counts[2::4] + counts[3::4]


def _vote(matches: pd.DataFrame) -> pd.DataFrame:
    """For each pair of clips, the best match at the time offset that most matches agree on."""
    matches["offset"] = matches["a_seconds"] - matches["b_seconds"]
    matches = matches.sort_values(["a", "b", "offset"], ignore_index=True)
    agrees = matches["offset"].diff() <= matches["tolerance"] + matches["tolerance"].shift()
    agrees &= (matches["a"].diff() == 0) & (matches["b"].diff() == 0)
    weights = _MAX_DIFFERING_BITS + 1 - matches["bits"].astype(int)
    matches["votes"] = weights.groupby((~agrees).cumsum()).transform("sum")
    matches = matches[matches["votes"] >= _MIN_VOTES]
    matches = matches.sort_values(["votes", "tolerance", "bits"], ascending=[False, True, True])
    return matches.drop_duplicates(["a", "b"])[["a", "b", "a_seconds", "b_seconds"]]
