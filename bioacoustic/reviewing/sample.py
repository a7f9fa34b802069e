"""The random sample of a class's detections: bands of score, and the order in which they are heard."""

import zlib

import numpy as np
import pandas as pd

from bioacoustic.data.results.verdict_table import base_name

BANDS_ABOVE, BANDS_BELOW = 6, 2
_MOST_BELOW = 0.25


def score_bands(scores: np.ndarray, threshold: float | None) -> np.ndarray:
    """The lowest score of each band. Bands are equally wide above the threshold, and likewise below it."""
    low, high = scores.min(), scores.max()
    cut = threshold if threshold is not None and low < threshold <= high else low
    below, above = np.linspace(low, cut, BANDS_BELOW + 1), np.linspace(cut, high, BANDS_ABOVE + 1)
    edges = np.unique(np.append(below[:-1], above[:-1]).astype(scores.dtype))
    return edges[np.bincount(band_of(scores, edges), minlength=len(edges)) > 0]


def band_of(scores: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.maximum(np.searchsorted(edges, scores, "right") - 1, 0)


def lots(detections: pd.DataFrame, recordings: pd.DataFrame) -> np.ndarray:
    """A random number for each detection, which depends only on its recording, times and score.

    So the sample is the same every time, and mostly stays when a card is added. Other scores draw a new one.
    """
    rows, used = pd.factorize(detections["recording"])
    own = recordings.iloc[np.asarray(used)]
    names = zip(own["checksum"].tolist(), own["file"].tolist(), strict=True)
    named = [zlib.crc32(f"{checksum} {base_name(file)}".encode(errors="replace")) for checksum, file in names]
    state = np.array(named, np.uint64)[rows]
    for column in ("start", "end", "score"):
        state = _mixed(
            state ^ np.round(detections[column].to_numpy(float) * 1e4).astype(np.int64).view(np.uint64)
        )
    return (state >> np.uint64(11)) / 2**53


def sample_order(scores: np.ndarray, lots: np.ndarray, threshold: float | None) -> np.ndarray:
    """The detections in the order to hear them. Wherever one stops, each band has a simple random sample.

    A band's share grows with the root of its size: small bands pin down a threshold, and large ones the count.
    """
    edges = score_bands(scores, threshold)
    bands = band_of(scores, edges)
    sizes = np.bincount(bands)
    shares = np.sqrt(sizes)
    below = np.zeros(len(edges), bool) if threshold is None else np.append(edges[1:], np.inf) <= threshold
    if below.any():
        shares[below] *= min(1, _MOST_BELOW / (1 - _MOST_BELOW) * shares[~below].sum() / shares[below].sum())
    shares = shares / shares.sum() + 0.25 / len(shares)
    by_band = np.argsort(bands + lots * 0.5, kind="stable")
    place = np.arange(len(scores)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return by_band[np.argsort((place + 0.25) / shares[bands[by_band]], kind="stable")]


def _mixed(state: np.ndarray) -> np.ndarray:
    """A step of SplitMix64. Changing it would redraw every sample that people have begun."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> np.uint64(31)
