from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import soundfile

from bioacoustic.config.settings import DataSettings
from bioacoustic.data import copies
from bioacoustic.data.landmarks import LANDMARK, candidates, landmarks
from bioacoustic.data.readers.labelled_clips import read_clips
from bioacoustic.data.survey import usable

RATE = 22_050
TIME = np.arange(RATE) / RATE


def noise(seed, level=0.02):
    return np.random.default_rng(seed).normal(0, level, RATE)


def call(seed):
    background = scipy.signal.lfilter([1], [1, -0.9], noise(seed, 0.01))
    return 0.2 * scipy.signal.chirp(TIME, 900, 1, 3000) * np.hanning(RATE) + background


def recording(seed, seconds, rate=RATE):
    return np.random.default_rng(seed).normal(0, 0.05, int(seconds * rate))


def hum(seed):
    """Mains hum with 150 harmonics, from a moment that depends on the seed."""
    period = sum(np.sin(2 * np.pi * 50 * k * TIME[: RATE // 50] + k**2) for k in range(1, 150)) / 100
    return np.roll(np.tile(period, 50), 37 * seed)


def survey_of(folder, sounds):
    (folder / "class").mkdir()
    for name, (samples, rate) in sounds.items():
        soundfile.write(folder / "class" / name, samples, rate)
    settings = DataSettings(path=str(folder))
    return usable(read_clips(settings), settings)[2]


@pytest.mark.parametrize(
    ("suffix", "change", "rate"),
    [
        ("wav", lambda x: x * 0.1, RATE),
        ("wav", lambda x: -x, RATE),
        ("wav", lambda x: scipy.signal.resample(x, 8000), 8000),
        ("flac", lambda x: scipy.signal.resample(x, 48_000) * 2, 48_000),
        ("ogg", lambda x: x, RATE),
        ("mp3", lambda x: np.pad(x, (1105, 1500)), RATE),
    ],
    ids=["gain", "polarity", "lower rate", "higher rate and gain", "ogg", "mp3 with delay and padding"],
)
def test_a_changed_copy_is_found_and_the_same_call_over_other_noise_is_not(tmp_path, suffix, change, rate):
    sounds = {"a.wav": (call(0), RATE), f"b.{suffix}": (change(call(0)), rate), "c.wav": (call(1), RATE)}
    survey = survey_of(tmp_path, sounds)
    assert survey.copies[0] == survey.copies[1] != survey.copies[2]
    assert len(set(survey.identical)) == 3


def test_the_same_samples_are_identical_in_any_container(tmp_path):
    samples = (call(0) * 32767).astype(np.int16)
    survey = survey_of(tmp_path, {"a.wav": (samples, RATE), "b.flac": (samples, RATE)})
    assert len(set(survey.identical)) == len(set(survey.copies)) == 1


@pytest.mark.parametrize(("rate", "size"), [(1000, 5000), (384_000, 4000)])
def test_copies_are_found_at_extreme_rates(tmp_path, rate, size):
    samples = noise(0)[:size]
    sounds = {"a.wav": (samples, rate), "b.wav": (scipy.signal.resample(samples, size // 2) * 3, rate // 2)}
    assert len(set(survey_of(tmp_path, sounds).copies)) == 1


@pytest.mark.parametrize(
    "sound",
    [
        lambda seed: np.zeros(RATE),
        lambda seed: 0.5 * np.sin(2 * np.pi * 1000 * TIME) + noise(seed, 0.003),
        lambda seed: 0.5 * np.sin(2 * np.pi * 200 * TIME) + noise(seed, 0.003),
        lambda seed: 0.5 * np.sin(2 * np.pi * (1000 + seed) * TIME),
        lambda seed: 0.5 * scipy.signal.chirp(TIME, 500, 1, 9000) + noise(seed, 0.003),
        lambda seed: 0.1 * sum(np.sin(2 * np.pi * 300 * k * TIME) for k in range(1, 6)) + noise(seed),
        lambda seed: 0.8 * (np.arange(RATE) % 4000 == 100) + noise(seed, 0.003),
        lambda seed: 0.5 * np.sin(2 * np.pi * 440 * TIME[1000 * seed :]),
        lambda seed: (hum(seed) + noise(seed, 0.001))[: 5000 + 500 * seed],
        lambda seed: (
            np.pad(recording(99, 0.3), (800 + 100 * seed, 2000)) + noise(seed, 0.002)[: 9415 + 100 * seed]
        ),
        lambda seed: np.pad(call(seed), (900 * seed, 9000)),
    ],
    ids=[
        *["silence", "one tone", "one low tone", "near tones", "one chirp", "harmonics", "clicks"],
        *["a clean tone of any length", "mains hum", "one broadband call", "one call padded with zeros"],
    ],
)
def test_clips_that_only_sound_alike_stay_apart(tmp_path, sound):
    survey = survey_of(tmp_path, {f"{seed}.wav": (sound(seed), RATE) for seed in range(10)})
    assert len(set(survey.copies)) == 10


@pytest.mark.parametrize(
    ("suffix", "change", "rate"),
    [
        ("wav", lambda x: x, RATE),
        ("wav", lambda x: -0.2 * scipy.signal.resample_poly(x, 320, 441), 16_000),
        ("wav", lambda x: np.pad(x, (RATE, RATE)), RATE),
        ("ogg", lambda x: x, RATE),
        ("mp3", lambda x: x, RATE),
    ],
    ids=["plain", "gain and rate", "padded with zeros", "ogg", "mp3"],
)
def test_half_a_second_from_anywhere_in_a_long_clip_is_found(tmp_path, suffix, change, rate):
    whole, size = recording(0, 35), RATE // 2
    sounds = {"a.wav": (whole, RATE), "b.wav": (recording(1, 0.5), RATE)}
    for start in (0, 123_457, 32 * RATE + 1, len(whole) - size):
        sounds[f"cut{start}.{suffix}"] = change(whole[start : start + size]), rate
    found = survey_of(tmp_path, sounds).copies
    assert list(found == found[0]) == [True, False, True, True, True, True]


@pytest.mark.parametrize(("rate", "seconds", "cut"), [(1000, 10, 1), (500_000, 5, 0.02)])
def test_excerpts_are_found_at_extreme_rates(tmp_path, rate, seconds, cut):
    whole = recording(0, seconds, rate)
    excerpt = whole[int(0.7 * len(whole)) + 1 :][: int(cut * rate)]
    assert len(set(survey_of(tmp_path, {"a.wav": (whole, rate), "b.wav": (excerpt / 2, rate)}).copies)) == 1


@pytest.mark.parametrize(("overlap", "sets"), [(0.6, 1), (0.3, 1), (0.1, 2), (0, 2)])
def test_two_cuts_are_copies_if_they_overlap_by_a_quarter(tmp_path, overlap, sets):
    whole = recording(0, 2)
    sounds = {"a.wav": (whole[:RATE], RATE), "b.wav": (whole[int((1 - overlap) * RATE) :][:RATE], RATE)}
    assert len(set(survey_of(tmp_path, sounds).copies)) == sets


@pytest.mark.parametrize(
    "whole",
    [hum(0) + noise(0, 0.002), np.tile(recording(0, 0.3), 4), 0.5 * scipy.signal.chirp(TIME, 500, 1, 9000)],
    ids=["under hum", "looped", "no background"],
)
def test_an_excerpt_of_a_regular_sound_is_found(tmp_path, whole):
    sounds = {"a.wav": (whole, RATE), "b.wav": (whole[3001:] / 2, RATE)}
    assert len(set(survey_of(tmp_path, sounds).copies)) == 1


def test_windows_of_one_file_are_not_compared_and_hide_no_excerpt(tmp_path, monkeypatch):
    whole = recording(0, 12, 8000)
    soundfile.write(tmp_path / "long.wav", whole, 8000)
    soundfile.write(tmp_path / "cut.wav", whole[80_001:84_001], 8000)
    starts = [*np.arange(60) / 20, 9.5]
    table = pd.DataFrame({"file": "long.wav", "start": starts, "end": np.add(starts, 2), "label": "a"})
    table.loc[len(table)] = "cut.wav", 0, 0.5, "b"
    table.to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setattr(copies, "same_audio", comparing := Mock(wraps=copies.same_audio))
    settings = DataSettings(path=str(tmp_path / "t.csv"))
    found = usable(read_clips(settings), settings)[2].copies
    assert found[-1] == found[-2]
    assert (len(set(found)), comparing.call_count) == (61, 1)


def test_every_window_that_holds_an_excerpt_is_a_candidate_at_the_true_offset():
    whole = recording(0, 3, 8000).astype(np.float32)
    starts = np.arange(40) * 101
    clips = [landmarks(clip, 8000) for clip in [*(whole[start:] for start in starts), whole[9001:17_001]]]
    pairs = candidates(clips, np.array([0] * 40 + [1])).sort_values("a")
    assert list(pairs["a"]) == list(range(40))
    np.testing.assert_allclose(pairs["a_seconds"] - pairs["b_seconds"], (9001 - starts) / 8000, atol=0.002)


def test_candidates_find_planted_pairs_and_stay_linear_among_lookalikes():
    random = np.random.default_rng(0)
    bits = random.random((6000, 6, 64)) < 0.5
    bits[1000:2000] = bits[:1000] ^ (random.random((1000, 6, 64)) < 0.08)
    bits[3000:] = bits[3000]
    marks = np.zeros((6000, 6), LANDMARK)
    marks["hash"], marks["seconds"] = np.packbits(bits, axis=2).view(np.uint64)[..., 0], np.arange(6)
    pairs = candidates(list(marks), np.arange(6000))
    assert {(row, row + 1000) for row in range(1000)} <= set(zip(pairs["a"], pairs["b"], strict=True))
    assert len(pairs) < 3 * 6000
