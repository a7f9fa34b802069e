import os

# Test workers run side by side, so each keeps to one thread. Libraries read this as they are imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Some tests import onnxruntime before the package can say this.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import errno
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["BIOACOUSTIC_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real recordings in ../shared/data are absent")
    return SHARED_DATA


@pytest.fixture(scope="session")
def write_tones():
    """Writes a folder per class of noisy tones, `{label: hertz}`, and gives the folder."""

    def write(folder, pitches, clips=10, rate=8000, seconds=(0.3, 1.2), seed=0):
        random = np.random.default_rng(seed)
        for label, hertz in pitches.items():
            (folder / label).mkdir(parents=True)
            for number in range(clips):
                times = np.arange(int(random.uniform(*seconds) * rate)) / rate
                tone = np.sin(2 * np.pi * hertz * random.uniform(0.97, 1.03) * times) * np.hanning(len(times))
                samples = 0.2 * tone + 0.1 * random.standard_normal(len(times))
                soundfile.write(folder / label / f"{number}.wav", samples, rate)
        return folder

    return write


@pytest.fixture(scope="session")
def tones(write_tones, tmp_path_factory):
    return write_tones(tmp_path_factory.mktemp("tones"), {"low": 400, "middle": 1100, "high": 2500})


@pytest.fixture(scope="session")
def small_recipe(tones, tmp_path_factory):
    """A recipe that fits `tones` in a moment, with no weights to download."""
    path = tmp_path_factory.mktemp("recipe") / "small.yaml"
    path.write_text(
        f"data: {{path: '{tones}', window: 0.6}}\n"
        "split: {folds: 3}\n"
        "frontend: {name: log_mel, bands: 24, hop: 256}\n"
        "encoder: identity\nhead: pool\nclassifier: ridge\n"
        "train: {epochs: 8, learning_rate: 0.02, batch_size: 8}\n",
        encoding="utf-8",
    )
    return path


@pytest.fixture
def full_disk(monkeypatch):
    """Within this, a write to a folder that matches the pattern leaves `0123456789` and fails."""

    @contextmanager
    def full(pattern):
        write = Path.write_bytes

        def fills_up(path, content):
            if not path.parent.match(pattern):
                return write(path, content)
            write(path, b"0123456789")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", fills_up)
            yield

    return full


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    return tmp_path


@pytest.fixture
def no_report(monkeypatch):
    """Drawing is most of the time of a small fit."""
    monkeypatch.setattr("bioacoustic.training.fit.write_report", lambda result: None)
