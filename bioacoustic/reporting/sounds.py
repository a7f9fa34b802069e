"""A clip as a small picture, and as audio that a person can hear."""

import io
import math
from dataclasses import dataclass

import matplotlib
import numpy as np
import soundfile
from PIL import Image, ImageDraw

from bioacoustic.audio.decode import read, resample
from bioacoustic.reporting.drawing import BLUE, ORANGE
from bioacoustic.runs.run import RunResult

PICTURE_WIDTH = 400
PLAYBACK_RATE = 44_100
MAX_PLAYBACK_SECONDS = 8

_WAVEFORM_HEIGHT, _SPECTROGRAM_HEIGHT, _ATTENTION_HEIGHT = 40, 140, 30
_RANGE_DB = 60
_FACTORS = (2, 5, 10, 20, 50, 100)
_PALETTE = matplotlib.colormaps["magma"](np.arange(256), bytes=True)[:, :3]


@dataclass(frozen=True)
class Excerpt:
    """As much of a clip as is shown and played."""

    samples: np.ndarray
    rate: int
    band: tuple[float, float]
    speed: float
    """The playback speed that brings the band into human hearing. 1 is the recorded speed."""
    offset: float
    """Seconds from the start of the clip."""
    clip_seconds: float
    attention: tuple[np.ndarray, np.ndarray] | None

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    extent: str
    """The time and frequency that it spans."""


def excerpt(result: RunResult, row: int) -> Excerpt:
    """A long clip is cut around where the model attended most, or else where it is loudest."""
    clip, data = result.predictions.table.iloc[row], result.recipe["data"]
    samples, rate = read(clip["path"], clip["start"], clip["end"], data["channel"])
    high = min(data["high_hz"], rate / 2)
    speed = _audible_speed(high)
    samples, attention = samples - samples.mean(), result.attention.get(row)
    length = round(MAX_PLAYBACK_SECONDS * speed * rate)
    centre = np.abs(samples).argmax() if attention is None else attention[0][attention[1].argmax()] * rate
    first = max(0, min(int(centre) - length // 2, len(samples) - length))
    band = (data["low_hz"] if data["low_hz"] < high else 0, high)
    return Excerpt(
        samples[first : first + length], rate, band, speed, first / rate, len(samples) / rate, attention
    )


def _audible_speed(high_hz: float) -> float:
    if high_hz > 24_000:
        return 1 / next(factor for factor in _FACTORS if high_hz / factor <= 16_000)
    if high_hz < 2_000:
        return next((factor for factor in _FACTORS if high_hz * factor >= 2_000), _FACTORS[-1])
    return 1


def playback_note(sound: Excerpt) -> str:
    if sound.speed == 1:
        return ""
    return f"plays {sound.speed:g}× faster" if sound.speed > 1 else f"plays {1 / sound.speed:g}× slower"


def audible(sound: Excerpt) -> np.ndarray:
    """The excerpt at its audible speed and at one loudness, at `PLAYBACK_RATE`."""
    samples = resample(sound.samples, round(sound.rate * sound.speed), PLAYBACK_RATE)
    # Browsers refuse an MP3 of only a frame or two.
    return np.pad(0.7 * _unit_peak(samples), (0, max(0, PLAYBACK_RATE // 4 - len(samples))))


def mp3(sound: Excerpt) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, audible(sound), PLAYBACK_RATE, format="MP3")
    return file.getvalue()


def picture(sound: Excerpt) -> Picture:
    """The waveform, the spectrogram and, when there is any, the attention, on one time axis."""
    low, high = sound.band[0], _highest_visible(sound)
    height = _WAVEFORM_HEIGHT + _SPECTROGRAM_HEIGHT + (0 if sound.attention is None else _ATTENTION_HEIGHT)
    image = Image.new("RGB", (PICTURE_WIDTH, height), "white")
    brightness = spectrogram(sound.samples, sound.rate, low, high, (PICTURE_WIDTH, _SPECTROGRAM_HEIGHT))
    image.paste(Image.fromarray(_PALETTE[(255 * brightness).astype(np.uint8)]), (0, _WAVEFORM_HEIGHT))
    pen, columns = ImageDraw.Draw(image), np.arange(PICTURE_WIDTH)

    wave, starts = _unit_peak(sound.samples), columns * len(sound.samples) // PICTURE_WIDTH
    middle = _WAVEFORM_HEIGHT / 2 - 1
    for x, top, bottom in zip(
        range(PICTURE_WIDTH),
        np.maximum.reduceat(wave, starts),
        np.minimum.reduceat(wave, starts),
        strict=True,
    ):
        pen.line([x, middle * (1 - top), x, middle * (1 - bottom)], BLUE)
    if sound.attention is not None:
        times, weights = sound.attention
        order = np.argsort(times)
        seconds = sound.offset + (columns + 0.5) / PICTURE_WIDTH * sound.seconds
        for x, level in enumerate(np.interp(seconds, times[order], _unit_peak(weights)[order])):
            pen.line([x, height, x, height - float(level) * (_ATTENTION_HEIGHT - 3)], ORANGE)

    time = f"{sound.clip_seconds:.3g} s"
    if sound.seconds < sound.clip_seconds:
        time = f"{sound.offset:.1f}–{sound.offset + sound.seconds:.1f} s of {sound.clip_seconds:.1f} s"
    band = f"{low:.0f}–{high:.0f} Hz" if high < 2000 else f"{low / 1000:.3g}–{high / 1000:.3g} kHz"
    return Picture(image, f"{time}, {band}")


def _highest_visible(sound: Excerpt) -> float:
    """The highest frequency with visible energy. The picture ends there, so that low calls are legible."""
    low, high = sound.band
    power, hertz = _power(sound.samples, sound.rate, 1024, 1024, low, high)
    peaks = power.max(axis=0)
    visible = hertz[peaks >= peaks.max() * 10 ** (-_RANGE_DB / 10)]
    return min(high, max(1.1 * visible[-1], low + (high - low) / 50))


def spectrogram(samples: np.ndarray, rate: int, low: float, high: float, size: tuple[int, int]) -> np.ndarray:
    """Brightness from 0 to 1, as an image of this width and height."""
    # The FFT size at which time and frequency are about as sharp as each other in the picture.
    ideal = math.sqrt(2 * len(samples) * rate / (high - low) * size[1] / size[0])
    n_fft = 2 ** max(4, round(math.log2(ideal)))
    power, _ = _power(samples, rate, n_fft, n_fft // 4, low, high)
    scaled = Image.fromarray(np.ascontiguousarray(power.T[::-1], np.float32)).resize(
        size, Image.Resampling.BILINEAR
    )
    decibels = 10 * np.log10(_unit_peak(np.asarray(scaled)) + 1e-12)
    # Black is set 5 dB below the noise floor, so that calls in loud noise keep their contrast.
    depth = np.clip(5 - np.percentile(decibels, 25), _RANGE_DB / 3, _RANGE_DB)
    return np.clip(1 + decibels / depth, 0, 1)


def _power(
    samples: np.ndarray, rate: int, size: int, hop: int, low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """Power as `[frames, bins]` between two frequencies, and the bins' frequencies."""
    padded = np.pad(_unit_peak(samples), size // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, size)[::hop]
    bins = slice(math.floor(low * size / rate), math.ceil(high * size / rate) + 1)
    spectrum = np.fft.rfft(frames * np.hanning(size).astype(np.float32))[:, bins]
    return np.abs(spectrum) ** 2, np.fft.rfftfreq(size, 1 / rate)[bins]


def _unit_peak(values: np.ndarray) -> np.ndarray:
    return values / (np.abs(values).max() or 1)
