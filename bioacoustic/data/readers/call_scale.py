"""A call detector's time scale and band, chosen to suit its training calls."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft, rfftfreq

from bioacoustic.audio.decode import read
from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import Annotations

CALLS_IN_WINDOW, HOP_SHARE = 25.6, 0.75
_LEAST_CALLS = 5
"""A class with fewer does not set the time scale, unless no class has more."""
_POINT_SAMPLES = 8000
"""The length taken for a call that is marked by a point, up to a second. High rates tend to mean short calls."""
_BAND_MARGIN = 1.3
_CALLS_MEASURED, _LEAST_EXCESS_DB = 24, 1.0
# Few values to choose from, so that the folds usually choose the same and can share cached features.
_STEPS = np.array([1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.4, 8])


def choose_scale_and_band(
    calls: pd.DataFrame, annotations: Annotations, settings: DataSettings
) -> DataSettings:
    """The settings, with the typical call and band of these calls where they give none. Window and hop follow."""
    rates = calls["path"].map(annotations.recordings.set_index("path")["sample_rate"])
    typical = settings.call_seconds or _rounded(_typical_length(calls, rates.median()))
    window = round(CALLS_IN_WINDOW * typical, 9)
    low, high = settings.low_hz, settings.high_hz
    if low is None or high is None:
        bands = np.array([_band(own, typical, settings) for _, own in calls.groupby("label")])
        top = min(_rounded(bands[:, 1].max() * _BAND_MARGIN), (settings.sample_rate or rates.max()) / 2)
        high = high or (top if top > (low or 0) else None)
        bottom = _rounded(bands[:, 0].min() / _BAND_MARGIN) if bands[:, 0].all() else 0.0
        low = (bottom if bottom < (high or 0) else 0.0) if low is None else low
    chosen = {"call_seconds": typical, "window": window, "hop": round(HOP_SHARE * window, 9)}
    return settings.model_copy(update=chosen | {"multilabel": True, "low_hz": low, "high_hz": high})


def class_lengths(calls: pd.DataFrame) -> pd.Series:
    """The median length of each class that has calls with a length."""
    lengths = calls["end"] - calls["start"]
    return lengths[lengths > 0].groupby(calls["label"]).median()


def has_bounds(calls: pd.DataFrame) -> bool:
    return bool((calls["high_hz"] > calls["low_hz"]).mean() >= 0.5)


def _typical_length(calls: pd.DataFrame, rate: float) -> float:
    """Halfway, on a log scale, between the shortest class and the longest."""
    counts = calls["label"].map(calls["label"].value_counts())
    lengths = class_lengths(calls[counts >= min(_LEAST_CALLS, counts.max())])
    if len(lengths):
        return float(np.sqrt(lengths.min() * lengths.max()))
    # Points. Most calls end before the next begins.
    gaps = calls.sort_values("start").groupby(["path", "label"])["start"].diff()
    return float(np.nanmin([_POINT_SAMPLES / rate, 1.0, gaps[gaps > 0].median() / 1.5]))


def _rounded(value: float) -> float:
    choices = np.append(_STEPS, 10) * 10 ** np.floor(np.log10(value))
    return float(f"{choices[np.abs(np.log(choices / value)).argmin()]:.3g}")


def _band(calls: pd.DataFrame, typical: float, settings: DataSettings) -> tuple[float, float]:
    """The band of nine in ten of one class's calls."""
    if has_bounds(calls):
        return calls["low_hz"].quantile(0.1), calls["high_hz"].quantile(0.9)
    chosen = calls.iloc[:: -(-len(calls) // _CALLS_MEASURED)]
    spectra = [
        _excess(path, start, end, typical, settings)
        for path, start, end in chosen[["path", "start", "end"]].values
    ]
    hertz = max((own for own, _ in spectra), key=lambda own: own[-1])
    excess = np.array([np.interp(hertz, *spectrum, right=0) for spectrum in spectra])
    # What is left beyond chance, so that a sound in only a few of the calls does not move the band.
    sure = excess.mean(axis=0) - 2 * excess.std(axis=0) / np.sqrt(len(excess))
    if sure.max() < _LEAST_EXCESS_DB:
        return 0.0, hertz[-1]
    heard = hertz[sure >= max(_LEAST_EXCESS_DB, sure.max() / 4)]
    return (heard[0] - hertz[0]) / _BAND_MARGIN, heard[
        -1
    ] * _BAND_MARGIN  # People draw wider boxes than this.


def _excess(
    path: str, start: float, end: float, typical: float, settings: DataSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies, and at each the decibels by which the call stands above the sound around it."""
    if start == end:
        start, end = max(start - typical / 2, 0), end + typical / 2
    end, first = min(end, start + 4 * typical), max(start - 6 * typical, 0)
    samples, rate = read(path, first, end + 6 * typical, settings.channel)
    size = int(np.clip(typical * rate / 16, 16, 2048))
    samples = np.pad(samples, (0, max(size - len(samples), 0)))
    frames = samples[: len(samples) // size * size].reshape(-1, size) - samples.mean()
    power = np.abs(rfft(frames * np.hanning(size))[:, 1:-1]) ** 2 + 1e-20
    place = min(int((start - first) * rate / size), len(power) - 1)
    length = int(np.clip((end - start) * rate / size, 1, len(power) - place))
    # The mean spectrum of every stretch that is as long as the call, smoothed over frequency.
    means = sliding_window_view(np.pad(power, [(0, 0), (1, 1)], "edge"), (length, 3)).mean(axis=(2, 3))
    return rfftfreq(size, 1 / rate)[1:-1], 10 * np.log10(means[place] / np.median(means, axis=0))
