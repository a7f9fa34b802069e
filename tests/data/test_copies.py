import numpy as np
import pytest
import scipy.signal
import soundfile

from bioacoustic.data.copies import OCTAVES, candidates
from bioacoustic.data.inputs.labelled_clips import read_clips
from bioacoustic.data.survey import usable
from bioacoustic.settings import DataSettings

RATE = 22_050
TIME = np.arange(RATE) / RATE


def noise(seed, level=0.02):
    return np.random.default_rng(seed).normal(0, level, RATE)


def call(seed):
    background = scipy.signal.lfilter([1], [1, -0.9], noise(seed, 0.01))
    return 0.2 * scipy.signal.chirp(TIME, 900, 1, 3000) * np.hanning(RATE) + background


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
    ],
    ids=["silence", "one tone", "one low tone", "near tones", "one chirp", "harmonics", "clicks"],
)
def test_clips_that_only_sound_alike_stay_apart(tmp_path, sound):
    survey = survey_of(tmp_path, {f"{seed}.wav": (sound(seed), RATE) for seed in range(10)})
    assert len(set(survey.copies)) == 10


def test_candidates_find_planted_pairs_and_stay_linear_among_lookalikes():
    random = np.random.default_rng(0)
    bits = random.random((6000, OCTAVES, 64)) < 0.5
    bits[:, 4:] = False
    bits[1000:2000, :4] = bits[:1000, :4] ^ (random.random((1000, 4, 64)) < 0.08)
    bits[3000:] = bits[3000]
    signatures = np.packbits(bits, axis=2).view(np.uint64)[..., 0]
    pairs = candidates(signatures, np.ones(6000), np.arange(6000))
    assert {(row, row + 1000) for row in range(1000)} <= set(map(tuple, pairs))
    assert len(pairs) < 3 * 6000
