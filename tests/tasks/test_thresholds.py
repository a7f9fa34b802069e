import numpy as np
import pandas as pd
import pytest
import soundfile

from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.readers.event_windows import read_event_windows
from bioacoustic.tasks.clips import MultiLabel
from bioacoustic.tasks.presence import Presence
from bioacoustic.tasks.window_events import WindowEvents


@pytest.fixture
def annotated(tmp_path):
    for name in "ab":
        soundfile.write(tmp_path / f"{name}.wav", np.zeros(200_000), 2000)
        (tmp_path / f"{name}.txt").write_text("10\t11\towl\n50\t51\towl\n", encoding="utf-8")
    return lambda **more: read_event_windows(DataSettings(path=str(tmp_path), window=2, **more))[0]


def test_the_threshold_lies_well_between_calls_and_background(annotated):
    clips = annotated()
    scores = np.where(clips.targets, 0.3, 0.001)
    scores[clips.table["start"].isin([30, 70, 90]).to_numpy()] = 0.04
    (threshold,) = Presence().choose_thresholds(clips, scores)
    assert 0.08 < threshold < 0.18


def test_firing_all_the_time_is_not_taken_for_a_good_threshold(annotated):
    clips = annotated()
    scores = np.random.default_rng(0).uniform(0.3, 0.7, (len(clips), 1))
    assert Presence().choose_thresholds(clips, scores)[0] >= 0.5


def test_clips_get_a_threshold_per_class_and_the_default_without_examples():
    targets = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 0]], bool)
    clips = ClipSet(pd.DataFrame(index=range(4)), ["a", "b", "c"], targets, multilabel=True)
    scores = np.where(targets, [0.2, 0.99, 0], [0.05, 0.8, 0.9])
    a, b, c = MultiLabel().choose_thresholds(clips, scores)
    assert 0.05 < a < 0.2 and 0.8 < b < 0.99 and c == 0.5


def test_events_are_counted_only_in_the_rows_given(annotated):
    clips = annotated()
    clips = clips.take(np.flatnonzero(clips.table["file"] == "b.wav")[::-1])
    windows, passed = WindowEvents(clips), clips.table["start"].isin([9, 9.5, 10, 80, 80.5]).to_numpy()
    matched = windows.matcher.match(windows.detections("owl", 0.9 * passed, passed))
    assert (len(windows.matcher.calls), matched["found"].tolist()) == (2, [True, False])
    assert windows.seconds == pytest.approx(100, rel=0.03)


def test_a_false_alarm_in_sampled_background_stands_for_several(annotated):
    clips = annotated(max_background=80)
    passed = np.arange(len(clips)) == clips.weights.argmax()
    (weight,) = WindowEvents(clips).detections("owl", 0.9 * passed, passed)["weight"]
    assert weight == clips.weights.max() > 1
