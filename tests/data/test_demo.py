import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import signal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bioacoustic.audio.decode import probe, read
from bioacoustic.data import demo
from bioacoustic.errors import InputError


@pytest.fixture
def small_demo(tmp_path, monkeypatch):
    monkeypatch.setenv("BIOACOUSTIC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(demo, "SESSIONS", 1)


def contents(table):
    return {file: (table.parent / file).read_bytes() for file in pd.read_csv(table)["file"]}


def test_every_session_has_every_class():
    table = demo.demo_table()
    clips = pd.read_csv(table)
    assert pd.crosstab(clips["group"], clips["label"]).to_numpy().tolist() == [[5] * 4] * 10
    assert all(1 <= probe(table.parent / file).seconds <= 3 for file in clips["file"])
    assert len(set(contents(table).values())) == 200


def test_the_calls_tell_the_classes_apart_and_the_background_does_not():
    table = demo.demo_table()
    clips = pd.read_csv(table)
    floors, calls = [], []
    for file in clips["file"]:
        power = signal.spectrogram(read(table.parent / file)[0], nperseg=256, window="hann")[2][1:] + 1e-20
        floor = np.percentile(power, 10, axis=1, keepdims=True)
        bands = (power / floor).reshape(4, 32, -1)
        broadband, tonal = bands.mean(axis=1), bands.max(axis=1) / bands.mean(axis=1)
        floors.append(np.log(floor.reshape(8, -1).mean(axis=1)))
        calls.append(np.log(np.percentile([broadband, tonal], [50, 90, 97, 100], axis=-1)).ravel())

    def accuracy(features):
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        return cross_val_score(
            model, features, clips["label"], groups=clips["group"], cv=GroupKFold(5)
        ).mean()

    assert accuracy(floors) < 0.5
    assert 0.7 < accuracy(calls) < 1


def test_a_deleted_clip_comes_back_the_same(small_demo):
    table = demo.demo_table()
    before = contents(table)
    (table.parent / list(before)[7]).unlink()
    assert contents(demo.demo_table()) == before


def test_another_generator_gets_another_folder(small_demo, tmp_path, monkeypatch):
    first = demo.demo_table()
    (tmp_path / "synthesis.py").write_text("changed", encoding="utf-8")
    monkeypatch.setattr(demo.synthesis, "__file__", str(tmp_path / "synthesis.py"))
    assert demo.demo_table().parent != first.parent


def test_two_processes_at_once(small_demo, tmp_path, monkeypatch):
    code = "from bioacoustic.data import demo; demo.SESSIONS = 1; demo.demo_table()"
    racers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]
    assert [racer.wait(120) for racer in racers] == [0, 0]
    (raced,) = tmp_path.glob("cache/demo/*/clips.csv")
    monkeypatch.setenv("BIOACOUSTIC_CACHE", str(tmp_path / "alone"))
    assert contents(raced) == contents(demo.demo_table())


@pytest.mark.parametrize("make", [demo.demo_table, demo.demo_recordings])
def test_an_unwritable_cache_is_explained(small_demo, tmp_path, make):
    (tmp_path / "cache").touch()
    with pytest.raises(InputError, match="BIOACOUSTIC_CACHE"):
        make()


def test_deleted_labels_come_back_and_their_recording_is_not_replaced(small_demo, monkeypatch):
    monkeypatch.setattr(demo, "RECORDINGS", 1)
    (labels,) = demo.demo_recordings().glob("*.txt")
    before = labels.read_bytes(), labels.with_suffix(".wav").stat().st_ino
    labels.unlink()
    demo.demo_recordings()
    assert (labels.read_bytes(), labels.with_suffix(".wav").stat().st_ino) == before
