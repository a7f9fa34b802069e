"""A detection with what surrounds it, as a spectrogram and as sound that a person can hear."""

import io
import math
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
import soundfile
from PIL import Image
from scipy import fft, ndimage

from bioacoustic.audio.decode import Channel, read, resample
from bioacoustic.audio.recording import open_recording
from bioacoustic.errors import InputError

MAX_VIEW_SECONDS = 300
MAX_VIEW_SAMPLES = 2**23
MAX_PLAYED_SECONDS = 60
PLAYBACK_RATE = 32_000

_WIDTH, _HEIGHT = 720, 360
_FEWEST_SAMPLES = 512
_PALETTE = matplotlib.colormaps["magma"](np.arange(256), bytes=True)[:, :3]


@dataclass(frozen=True)
class Box:
    """Seconds in the recording, and Hz. An infinite `high` is the whole band."""

    start: float
    end: float
    low: float = 0.0
    high: float = math.inf


@dataclass(frozen=True)
class Excerpt:
    view: Box
    samples: np.ndarray
    rate: int
    speed: float
    """The speed of playback that brings the call into a laptop's range."""


def excerpt(path: Path, channel: Channel, call: Box, zoom: float = 1, whole_band: bool = False) -> Excerpt:
    """The call with a margin, which `zoom` widens."""
    recording = open_recording(path)
    rate, seconds = recording.rate, recording.frames / recording.rate
    if call.start > seconds:
        raise InputError(f"{path} ends at {seconds:g} s, before a detection at {call.start:g} s.")
    length = call.end - call.start
    span = max(length + 2 * min(2 * length, 0.7 + 0.15 * length), _FEWEST_SAMPLES / rate) * zoom
    span = min(span if length else zoom, seconds, MAX_VIEW_SECONDS, MAX_VIEW_SAMPLES / rate)
    start = min(max((call.start + call.end - span) / 2, 0), seconds - span)
    low, high = (call.low, min(call.high, rate / 2)) if call.low < min(call.high, rate / 2) else (0, rate / 2)
    margin = math.inf if whole_band else max(0.5 * (high - low), 0.25 * high)
    view = Box(start, start + span, max(low - margin, 0), min(high + margin, rate / 2))
    samples, _ = read(path, view.start, view.end, channel)
    samples = samples - samples.mean()
    if (enough := math.ceil(2.5 * view.high)) < rate / 2:
        samples, rate = resample(samples, rate, enough), enough
    return Excerpt(view, samples, rate, audible_speed(low, high))


def audible_speed(low: float, high: float) -> float:
    """Ultrasound is slowed, and what a small loudspeaker cannot give is sped up."""
    if low > 12_000 or high > 25_000:
        return next((1 / times for times in (10, 20, 50) if high / times <= 13_000), 1 / 100)
    return 1 if high > 400 else next((times for times in (2, 4, 8, 16, 32) if high * times >= 700), 64)


def picture(sound: Excerpt) -> bytes:
    """A JPEG whose edges are those of the view."""
    view, count = sound.view, len(sound.samples)
    # The window at which time and frequency are about as sharp as each other in the picture.
    seconds = 1.8 * math.sqrt(count / sound.rate / (view.high - view.low) * _HEIGHT / _WIDTH)
    size = int(np.clip(seconds * sound.rate, 16, 2**15))
    frames = _WIDTH * math.ceil(2 * count / _WIDTH / size)
    centres = ((np.arange(frames) + 0.5) * count / frames).astype(int)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(_unit_peak(sound.samples), size, "reflect"), size
    )
    points = fft.next_fast_len(2 * size, real=True)
    spectra = fft.rfft(windows[centres + size - size // 2] * np.hanning(size).astype(np.float32), points)
    low, high = view.low * points / sound.rate + 0.5, view.high * points / sound.rate + 0.5
    power = np.abs(spectra[:, int(low) : math.ceil(high)]) ** 2
    power = power.reshape(_WIDTH, -1, power.shape[1]).max(
        axis=1
    )  # A short call must not vanish in a long view.
    edges = (0, low - int(low), _WIDTH, min(high - int(low), power.shape[1]))
    image = Image.fromarray(np.ascontiguousarray(power.T)).resize(
        (_WIDTH, _HEIGHT), Image.Resampling.BILINEAR, edges
    )
    decibels = 10 * np.log10(np.asarray(image)[::-1] + 1e-12)

    # Take out the slope of the background, so that rumble does not outshine a faint call above it.
    floor = ndimage.gaussian_filter1d(np.percentile(decibels[:, ::4], 30, axis=1), _HEIGHT / 20)
    decibels -= 0.8 * np.maximum(floor, np.percentile(floor, 25))[:, None]
    black, white = np.percentile(decibels[::2, ::2], [35, 99.97])
    black = max(black, white - 55)
    levels = np.clip((decibels - black) / max(white - black, 22), 0, 1)
    file = io.BytesIO()
    Image.fromarray(_PALETTE[(255 * levels).astype(np.uint8)]).save(file, "JPEG", quality=88, subsampling=0)
    return file.getvalue()


def playback(sound: Excerpt, speed: float) -> tuple[bytes, tuple[float, float]]:
    """A WAV file of the band that is shown, at this speed and at one loudness, and the seconds that it spans."""
    view, kept = sound.view, min(len(sound.samples), round(MAX_PLAYED_SECONDS * speed * sound.rate))
    first = (len(sound.samples) - kept) // 2
    fade = np.clip(np.minimum(np.arange(kept), np.arange(kept)[::-1]) / (0.01 * speed * sound.rate + 1), 0, 1)
    points = fft.next_fast_len(kept, real=True)
    hertz, slope = fft.rfftfreq(points, 1 / sound.rate), 0.05 * (view.high - view.low)
    passed = np.clip(1 + np.minimum(hertz - view.low, view.high - hertz) / slope, 0, 1)
    spectrum = fft.rfft(sound.samples[first : first + kept] * fade, points) * passed
    samples = resample(fft.irfft(spectrum, points)[:kept], max(round(sound.rate * speed), 1), PLAYBACK_RATE)
    file = io.BytesIO()
    soundfile.write(file, 0.6 * _unit_peak(samples), PLAYBACK_RATE, "PCM_16", format="WAV")
    return file.getvalue(), (view.start + first / sound.rate, view.start + (first + kept) / sound.rate)


def _unit_peak(samples: np.ndarray) -> np.ndarray:
    return samples / (np.abs(samples).max() or 1)
