"""The audio settings: checked, or chosen to suit the training clips."""

from typing import TYPE_CHECKING, cast

import numpy as np

from bioacoustic.config.settings import MAX_SAMPLE_RATE, MAX_WINDOW_SAMPLES, DataSettings
from bioacoustic.data.lengths import telltale_length
from bioacoustic.errors import InputError, listing

if TYPE_CHECKING:
    from bioacoustic.audio.decode import Channel
    from bioacoustic.data.clips import ClipSet
    from bioacoustic.data.survey import Survey

MIN_WINDOW_SAMPLES = 256
MIN_DEFAULT_WINDOW_SAMPLES = 4096

# Coarse steps, so that adding or removing a few clips rarely changes the model.
_RATES = (250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000, 48_000, 96_000, 192_000, 384_000)
_WINDOWS = tuple(step * 10**power / 1000 for power in range(5) for step in (1, 2, 3, 5))
_SHORT_WINDOWS = tuple(step * 10**power / 1000 for power in range(5) for step in (1, 1.5, 2, 3, 4, 5, 7))
# Resampling keeps frequencies up to about this share of the rate.
_PASSBAND = 0.45


def choose_audio_settings(
    settings: DataSettings, clips: "ClipSet", survey: "Survey", usual_window: float | None = None
) -> tuple[DataSettings, list[str]]:
    """The settings with `sample_rate`, `low_hz`, `high_hz` and `window` filled in, and notes on the choice."""
    rates, seconds = survey.table["sample_rate"].to_numpy(), survey.table["sound_seconds"].to_numpy()
    peaks = _class_peaks(clips, survey.table["peak_hz"].to_numpy())
    highest = max(peaks.values(), default=0.0)
    native = _native_rate(rates, 2 * settings.high_hz if settings.high_hz else highest / _PASSBAND)
    bandwidths = survey.table["bandwidth"].to_numpy()
    rate = settings.sample_rate or _lowered_rate(native, bandwidths, highest, settings)
    high = settings.high_hz or min(rate, native) / 2
    window, hop, notes = settings.window or usual_window or _window(seconds, rate), settings.hop, []
    short = None if settings.window else telltale_length(clips, np.minimum(seconds, window))
    tight = bool(short) if settings.tight_clips is None else settings.tight_clips
    if tight and not settings.window:
        window = _tight_window(short or float(np.quantile(seconds, 0.25)), rate)
        notes.append(
            f"The length of a clip would give its class away, so windows are {window:g} s, which most clips "
            "fill, and steady background is removed."
        )
    if tight:
        # A window is about one call long, so `detect` must overlap them.
        hop = min(hop or window / 4, window)
    # A detector's band comes from its annotations, and louder sounds often lie outside it.
    if not clips.annotations and (unheard := [name for name, peak in peaks.items() if peak > high]):
        notes.append(
            f"The strongest sound of {listing(unheard)} lies above the band, which ends at {high:,g} Hz. "
            "Raise data.sample_rate and data.high_hz, or leave them empty."
        )
    update = {"sample_rate": rate, "low_hz": settings.low_hz or 0.0, "high_hz": high}
    chosen = settings.model_copy(update=update | {"window": window, "hop": hop, "tight_clips": tight})
    check_audio_settings(chosen)
    return chosen, notes


def _class_peaks(clips: "ClipSet", peak_hz: np.ndarray) -> dict[str, float]:
    """For each class, the frequency of its strongest sound in a typical clip."""
    return {
        name: float(np.median(peak_hz[members]))
        for name, members in zip(clips.classes, clips.targets.T, strict=True)
        if members.any()
    }


def _native_rate(rates: np.ndarray, needed: float) -> int:
    """The median rate, or the next one in the data that reaches `needed`, or the highest."""
    usual = np.sort(rates)[len(rates) // 2]
    return min(int(rates[rates >= max(usual, min(needed, rates.max()))].min()), MAX_SAMPLE_RATE)


def _lowered_rate(native: int, bandwidths: np.ndarray, highest_peak: float, settings: DataSettings) -> int:
    top = settings.high_hz
    if top is None:
        # The largest bandwidth, leaving out the top 1% of clips (at least one) as outliers.
        top = np.sort(bandwidths)[: -max(1, len(bandwidths) // 100)].max(initial=2 * highest_peak)
        if not (settings.low_hz or 0) < top <= native / 8:
            return native
    needed = max(top / _PASSBAND, MIN_DEFAULT_WINDOW_SAMPLES / settings.window if settings.window else 0)
    return next((rate for rate in _RATES if needed <= rate < native), native)


def _window(seconds: np.ndarray, rate: int) -> float:
    """The shortest standard window that holds three quarters of the clips whole, capped by the rate."""
    # A window has a fixed number of frames, so a long one blurs calls. High rates tend to mean short calls.
    longest = min(3.2 * (44_100 / rate) ** 0.5, 150_000 / rate)
    steps = [window for window in _WINDOWS if window * rate >= MIN_DEFAULT_WINDOW_SAMPLES]
    steps = [window for window in steps if window <= longest] or steps[:1]
    wanted = np.quantile(seconds, 0.75, method="lower")
    return next((window for window in steps if window >= wanted), steps[-1])


def _tight_window(seconds: float, rate: int) -> float:
    """The longest standard window that a clip of this length fills."""
    steps = [window for window in _SHORT_WINDOWS if window * rate >= MIN_WINDOW_SAMPLES]
    return max((window for window in steps if window <= seconds + 1e-6), default=steps[0])


def describe_audio(data: DataSettings) -> str:
    scale = f"typical call {data.call_seconds:g} s" if data.call_seconds else f"window {data.window:g} s"
    return f"{data.sample_rate:,} Hz, band {data.low_hz:,g}–{data.high_hz:,g} Hz, {scale}"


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
