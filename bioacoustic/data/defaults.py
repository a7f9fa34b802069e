"""The audio settings: checked, or chosen to suit the data. Labels play no part, so no fold leaks into them."""

from typing import TYPE_CHECKING, cast

import numpy as np

from bioacoustic.errors import InputError
from bioacoustic.settings import MAX_SAMPLE_RATE, MAX_WINDOW_SAMPLES, DataSettings

if TYPE_CHECKING:
    from bioacoustic.audio.decode import Channel
    from bioacoustic.data.survey import Survey

MIN_WINDOW_SAMPLES = 256
MIN_DEFAULT_WINDOW_SAMPLES = 4096

# Coarse steps, so that adding or removing a few clips rarely changes the model.
_RATES = (250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000, 48_000, 96_000, 192_000, 384_000)
_WINDOWS = tuple(step * 10**power / 1000 for power in range(5) for step in (1, 2, 3, 5))
# Resampling keeps frequencies up to about this share of the rate.
_PASSBAND = 0.45


def choose_audio_settings(settings: DataSettings, survey: "Survey") -> DataSettings:
    """The settings with `sample_rate`, `low_hz`, `high_hz` and `window` filled in and checked."""
    clips = survey.table.iloc[survey.readable]
    native = _native_rate(clips["sample_rate"].to_numpy(), settings.high_hz)
    rate = settings.sample_rate or _lowered_rate(native, clips["bandwidth"].to_numpy(), settings)
    low = settings.low_hz or 0.0
    high = settings.high_hz or min(rate, native) / 2
    window = settings.window or _window(clips["seconds"].to_numpy(), rate)
    chosen = settings.model_copy(
        update={"sample_rate": rate, "low_hz": low, "high_hz": high, "window": window}
    )
    check_audio_settings(chosen)
    return chosen


def _native_rate(rates: np.ndarray, high_hz: float | None) -> int:
    """The median rate, or the next one in the data that holds the band asked for."""
    usual = np.sort(rates)[len(rates) // 2]
    enough = rates[rates >= max(usual, 2 * (high_hz or 0))]
    return min(int(enough.min() if len(enough) else usual), MAX_SAMPLE_RATE)


def _lowered_rate(native: int, bandwidths: np.ndarray, settings: DataSettings) -> int:
    top = settings.high_hz
    if top is None:
        # All but the widest hundredth of the clips, and never the single widest.
        top = np.sort(bandwidths)[: -max(1, len(bandwidths) // 100)].max(initial=0)
        if not (settings.low_hz or 0) < top <= native / 8:
            return native
    needed = max(top / _PASSBAND, MIN_DEFAULT_WINDOW_SAMPLES / settings.window if settings.window else 0)
    return next((rate for rate in _RATES if needed <= rate < native), native)


def _window(seconds: np.ndarray, rate: int) -> float:
    """The shortest step that holds three quarters of the clips whole, within what suits the rate."""
    # A window has a fixed number of frames, so a long one blurs calls, and high sounds are the quick ones.
    longest = min(3.2 * (44_100 / rate) ** 0.5, 150_000 / rate)
    steps = [window for window in _WINDOWS if window * rate >= MIN_DEFAULT_WINDOW_SAMPLES]
    steps = [window for window in steps if window <= longest] or steps[:1]
    wanted = np.quantile(seconds, 0.75, method="lower")
    return next((window for window in steps if window >= wanted), steps[-1])


def check_audio_settings(settings: DataSettings) -> None:
    rate, low, high, window = settings.sample_rate, settings.low_hz or 0.0, settings.high_hz, settings.window
    if not (rate and high and window):
        raise InputError("data.sample_rate, data.high_hz and data.window each need a value.")
    if high > rate / 2:
        raise InputError(
            f"data.high_hz is {high:g}, but audio at {rate:,} Hz holds nothing above {rate / 2:g} Hz. "
            "Lower data.high_hz, or raise data.sample_rate."
        )
    if low >= high:
        raise InputError(f"data.low_hz ({low:g}) must be below the top of the band, data.high_hz ({high:g}).")
    if not MIN_WINDOW_SAMPLES <= round(window * rate) <= MAX_WINDOW_SAMPLES:
        raise InputError(
            f"data.window is {window:g} s, or {round(window * rate):,} samples at {rate:,} Hz. "
            f"It must be from {MIN_WINDOW_SAMPLES / rate:g} to {MAX_WINDOW_SAMPLES / rate:g} s "
            f"({MIN_WINDOW_SAMPLES} to {MAX_WINDOW_SAMPLES:,} samples)."
        )


def checked_channel(channel: int | str | None) -> "Channel | None":
    """The channel that a command or function was given, as a number if it is one."""
    if channel in (None, "first", "mean"):
        return cast("Channel | None", channel)
    if str(channel).isdecimal() and (number := int(str(channel))):
        return number
    raise InputError(f"The channel is {channel!r}, but must be a number from 1, or 'mean'.")
