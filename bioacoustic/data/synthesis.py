"""Synthetic hydrophone clips: toothed whales over the noise of a recording session."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

SAMPLE_RATE = 32_000


@dataclass(frozen=True)
class Session:
    """What stays the same through one deployment, whatever is calling."""

    slope: float
    """Noise power falls as frequency to this power."""
    level_db: float
    cutoff_hz: float
    hum_hz: float
    hum_level: float
    snaps_per_second: float
    echo_seconds: float

    @classmethod
    def draw(cls, random: Generator) -> "Session":
        return cls(
            slope=random.uniform(0.6, 1.7),
            level_db=random.uniform(-58, -40),
            cutoff_hz=random.uniform(11_000, 16_000),
            hum_hz=random.choice([50, 60]),
            hum_level=random.uniform(0, 1.5),
            snaps_per_second=random.choice([0, 0.5, 2, 5]),
            echo_seconds=random.uniform(0.008, 0.04),
        )


def synthesise(label: str, session: Session, random: Generator) -> np.ndarray:
    """One to three seconds of a class in `CALLS`."""
    length = 1600 * int(random.integers(20, 61))
    sound = _coloured_noise(length, session.slope, random)
    sound += _harmonics(length, session.hum_hz, 5, random) * session.hum_level
    sound += _shrimp(length, session.snaps_per_second, random)
    if random.random() < 0.35:
        sound += _ship(length, random)
    for call in CALLS[label]:
        direct = call(length, random) * _decibels(random.uniform(-7, 7))
        delay = int(session.echo_seconds * SAMPLE_RATE)
        sound += direct
        sound[delay:] -= 0.35 * direct[:-delay]  # The surface reflects with the opposite sign.
    sound = _filtered(sound, lambda hz: 1 / np.sqrt(1 + (hz / session.cutoff_hz) ** 12))
    sound *= _decibels(session.level_db + random.uniform(-3, 3))
    return sound / max(1.0, np.abs(sound).max() / 0.95)


def _sperm_whale_clicks(length: int, random: Generator) -> np.ndarray:
    """Slow, regular clicks. Each echoes within the head, as fading pulses a few milliseconds apart."""
    pulse = _pulse(random.uniform(2500, 6500), 0.0004, random)
    gap = int(random.uniform(0.003, 0.007) * SAMPLE_RATE)
    click = np.zeros(3 * gap + len(pulse))
    for index in range(4):
        click[index * gap : index * gap + len(pulse)] += 0.45**index * pulse
    interval = random.uniform(0.25, 0.8)
    times = random.uniform(0.05, interval) + np.cumsum([0, *random.normal(interval, 0.02, 12)])
    return 22 * _repeated(click, times, random.uniform(0.7, 1, len(times)), length)


def _dolphin_clicks(length: int, random: Generator) -> np.ndarray:
    """A fast train of very short clicks, which swells and fades as the beam sweeps past."""
    seconds = length / SAMPLE_RATE
    span = random.uniform(0.5, 0.95) * seconds
    first, last = random.uniform(0.015, 0.09, 2)
    count = int(2 * span / (first + last))
    times = random.uniform(0, seconds - span) + np.cumsum(np.linspace(first, last, count))
    levels = (0.3 + 0.7 * np.hanning(count)) * random.uniform(0.7, 1, count)
    return 28 * _repeated(_pulse(random.uniform(9000, 14_000), 0.00008, random), times, levels, length)


def _dolphin_whistles(length: int, random: Generator) -> np.ndarray:
    """One or two sweeping tones, each with a second harmonic while that fits under half the sample rate."""
    sound = np.zeros(length)
    for _ in range(random.integers(1, 3)):
        size = int(random.uniform(0.35, 0.95) * SAMPLE_RATE)
        position = np.linspace(0, 1, size)
        wave = np.sin(2 * np.pi * (random.uniform(0.4, 2) * position + random.random()))
        hz = random.uniform(6500, 10_000) + random.uniform(800, 2500) * wave
        hz += random.uniform(-2500, 2500) * (position - 0.5)
        phase = 2 * np.pi * np.cumsum(hz) / SAMPLE_RATE
        second = 0.25 * np.clip((15_500 - 2 * hz) / 1000, 0, 1) * np.sin(2 * phase)
        start = random.integers(length - size)
        sound[start : start + size] += (np.sin(phase) + second) * np.sqrt(np.hanning(size))
    return 0.7 * sound


def _shrimp(length: int, per_second: float, random: Generator) -> np.ndarray:
    """Broadband snaps at random times: easy to take for clicks."""
    count = random.poisson(per_second * length / SAMPLE_RATE)
    times = random.uniform(0, length / SAMPLE_RATE, count)
    snap = _pulse(random.uniform(4000, 10_000), 0.00006, random)
    return 9 * _repeated(snap, times, random.lognormal(0, 0.5, count), length)


def _ship(length: int, random: Generator) -> np.ndarray:
    """Engine tones and a steady whine, which is easy to take for a whistle."""
    engine = _harmonics(length, random.uniform(90, 400), 6, random) * random.uniform(0.5, 3)
    return engine + _harmonics(length, random.uniform(2000, 9000), 1, random) * random.uniform(0, 0.4)


def _coloured_noise(length: int, slope: float, random: Generator) -> np.ndarray:
    """Noise that swells slowly, with the power of unit white noise at 3 kHz."""
    noise = _filtered(random.standard_normal(length), lambda hz: ((hz + 200) / 3200) ** (-slope / 2))
    return noise * (1 + 0.2 * _harmonics(length, random.uniform(0.1, 0.6), 1, random))


def _harmonics(length: int, hz: float, count: int, random: Generator) -> np.ndarray:
    phase = 2 * np.pi * hz / SAMPLE_RATE * np.arange(length, dtype=np.float32)
    return np.sum([np.sin(k * phase + random.uniform(0, 2 * np.pi)) / k for k in range(1, count + 1)], axis=0)


def _pulse(hz: float, decay_seconds: float, random: Generator) -> np.ndarray:
    time = np.arange(int(8 * decay_seconds * SAMPLE_RATE)) / SAMPLE_RATE
    ringing = np.cos(2 * np.pi * hz * time) + 0.3 * random.standard_normal(len(time))
    return ringing * np.exp(-time / decay_seconds)


def _repeated(pulse: np.ndarray, times: np.ndarray, levels: np.ndarray, length: int) -> np.ndarray:
    sound = np.zeros(length)
    for start, level in zip((times * SAMPLE_RATE).astype(int), levels, strict=True):
        part = sound[start : start + len(pulse)]
        part += level * pulse[: len(part)]
    return sound


def _filtered(sound: np.ndarray, gain: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return np.fft.irfft(np.fft.rfft(sound) * gain(np.fft.rfftfreq(len(sound), 1 / SAMPLE_RATE)), len(sound))


def _decibels(decibels: float) -> float:
    return 10 ** (decibels / 20)


CALLS: dict[str, list[Callable[[int, Generator], np.ndarray]]] = {
    "ambient_noise": [],
    "dolphin_clicks": [_dolphin_clicks],
    "dolphin_whistles_and_clicks": [_dolphin_whistles, _dolphin_clicks],
    "sperm_whale_clicks": [_sperm_whale_clicks],
}
