"""A found call's band, peak frequency and signal-to-noise ratio, measured on its window's spectrogram."""

import numpy as np

_BELOW_PEAK_DB = 20
"""A measured band holds what comes this near to the call's strongest band."""
_ABOVE_NOISE_DB = 6
"""It also holds only what is this far above the background."""


def measure_calls(
    found: np.ndarray, features: np.ndarray, spans: np.ndarray, bounds: np.ndarray, frequencies: np.ndarray
) -> np.ndarray:
    """Fill in the measured fields of `found`. `spans` are in frames. `bounds` are in bands, or NaN to measure them."""
    if not len(found):
        return found
    levels, plain = np.split(features, 2)
    power = np.exp(plain * np.float32(np.log(10) / 10))
    sound = np.flatnonzero(levels.any(axis=0))  # The front end gives digital silence a level of 0.
    first, last = spans.round().astype(int).T
    noise = np.median(power[:, sound[:: 1 + len(sound) // 128]], axis=1) if len(sound) else power[:, 0]
    mean = np.array([power[:, start : end + 1].mean(axis=1) for start, end in zip(first, last, strict=True)])

    bands, rows = np.arange(len(frequencies)), np.arange(len(found))
    ratio, excess = mean / noise, np.maximum(mean - noise, 1e-20)
    # Bands that stand out at all. In a faint call, those that stand out at least half as much as the best.
    clear = ratio >= np.minimum(10 ** (_ABOVE_NOISE_DB / 10), (1 + ratio.max(axis=1, keepdims=True)) / 2)
    clear[rows, ratio.argmax(axis=1)] = True
    strong = clear & (excess >= (excess * clear).max(axis=1, keepdims=True) / 10 ** (_BELOW_PEAK_DB / 10))
    measured = np.column_stack([strong.argmax(axis=1), bands[-1] - strong[:, ::-1].argmax(axis=1)])
    low, high = np.where(np.isnan(bounds), measured, bounds).T
    spare = np.maximum(1 - (high - low), 0) / 2  # A box is at least one band high.
    low, high = low - spare, high + spare

    inside = (bands >= low[:, None] - 0.5) & (bands <= high[:, None] + 0.5)
    around = excess * (np.abs(bands - (excess * inside).argmax(axis=1)[:, None]) <= 1)
    peak = ((around @ bands) / around.sum(axis=1)).clip(low, high)
    for name, place in (("freq_min", low), ("freq_max", high), ("peak_freq", peak)):
        found[name] = np.interp(place, bands, frequencies)
    found["snr"] = 10 * np.log10((mean * inside).sum(axis=1) / (inside @ noise))
    return found[np.isin((first + last) // 2, sound)]
