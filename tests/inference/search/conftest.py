import numpy as np
import pandas as pd
import pytest
import soundfile

RATE = 8000
BOX = {"freq_min": 800, "freq_max": 1600}


def _sweep(first=800, last=1600, seconds=0.3, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    edges = np.minimum(np.minimum(time, time[::-1]) / (0.05 * seconds), 1)
    return edges * np.sin(2 * np.pi * (first * time + (last - first) * time**2 / (2 * seconds)))


def _record(path, sounds, seconds=12, seed=0, rate=RATE):
    """Noise, with each of `{start: samples}` added."""
    samples = np.random.default_rng(seed).normal(0, 0.02, round(seconds * rate))
    for start, sound in sounds.items():
        samples[round(start * rate) :][: len(sound)] += 0.1 * sound
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate)
    return path


@pytest.fixture(scope="session")
def sweep():
    return _sweep


@pytest.fixture(scope="session")
def record():
    return _record


@pytest.fixture
def scene(tmp_path, monkeypatch):
    """`box.csv` marks a rising sweep. Each of two recordings has one at 2 s, and a falling one at 7 s."""
    monkeypatch.chdir(tmp_path)
    _record(tmp_path / "example.wav", {5: _sweep()}, seed=9)
    box = {"file": "example.wav", "start": 5, "end": 5.3, "label": "up", **BOX}
    pd.DataFrame([box]).to_csv("box.csv", index=False)
    for seed, name in enumerate(["north/20240501_050000.wav", "south/20240502_050000.wav"]):
        _record(tmp_path / "audio" / name, {2: _sweep(850, 1650), 7: _sweep(1600, 800)}, seed=seed)
    return tmp_path
