import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioacoustic.config.settings import MAX_WINDOW_SAMPLES, DataSettings
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.defaults import choose_audio_settings
from bioacoustic.data.survey import Survey
from bioacoustic.errors import InputError


def chosen_for(labels, rates, seconds=2.0, bandwidth=None, peak_hz=0.0, **keys):
    rates = np.resize(rates, 50)
    bandwidth = rates / 2 if bandwidth is None else bandwidth
    table = pd.DataFrame(
        {"sample_rate": rates, "sound_seconds": seconds, "bandwidth": bandwidth, "peak_hz": peak_hz}
    )
    classes, rows = sorted(set(labels)), np.arange(50)
    clips = ClipSet(table, classes, np.resize(labels, 50)[:, None] == np.array(classes))
    return choose_audio_settings(DataSettings(**keys), clips, Survey(table, np.zeros((50, 1)), rows, rows))


def choose(*arguments, **keys):
    chosen, _ = chosen_for(["a", "b"], *arguments, **keys)
    return chosen.sample_rate, chosen.low_hz, chosen.high_hz, chosen.window


@pytest.mark.parametrize(
    ("rate", "seconds", "window"),
    [
        (44_100, 60, 3),
        (44_100, 0.8, 1),
        (8000, 1.8, 2),
        (250_000, 0.004, 0.02),
        (500_000, 5, 0.3),
        (1000, 15, 20),
    ],
)
def test_defaults_follow_the_data(rate, seconds, window):
    assert choose(rate, seconds) == (rate, 0, rate / 2, window)


def test_no_single_clip_decides():
    odd_one = choose([384_000] + [48_000] * 49, [600.0] + [0.9] * 49, [190_000] + [3000] * 49)
    assert odd_one == choose(48_000, 0.9, 3000) == (8000, 0, 4000, 1)


def test_a_few_wide_clips_keep_the_rate():
    assert choose(192_000, bandwidth=[90_000] * 3 + [5000] * 47)[0] == 192_000


def test_the_band_asked_for_sets_the_rate():
    assert choose(48_000, high_hz=400)[:3] == (1000, 0, 400)
    assert choose(48_000, high_hz=400, window=1)[0] == 8000
    assert choose(48_000, bandwidth=3000, low_hz=10_000)[:3] == (48_000, 10_000, 24_000)
    assert choose([48_000, 48_000, 192_000], high_hz=80_000)[0] == 192_000


def test_given_settings_are_kept():
    assert choose(48_000, sample_rate=32_000, low_hz=50, high_hz=900, window=7) == (32_000, 50, 900, 7)
    assert choose(8000, sample_rate=32_000)[2] == 4000


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"low_hz": 500, "high_hz": 500}, "data.low_hz"),
        ({"low_hz": 30_000}, "data.low_hz"),
        ({"high_hz": 30_000}, "nothing above 24000 Hz"),
        ({"sample_rate": 8000, "high_hz": 4001}, "nothing above 4000 Hz"),
        ({"window": 0.005}, "data.window"),
        ({"window": 400}, "data.window"),
    ],
)
def test_inconsistent_settings_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        choose(48_000, **keys)


@given(st.integers(100, 2_000_000), st.floats(1e-5, 1e4), st.floats(0, 0.5))
def test_defaults_are_always_usable(native, seconds, share):
    rate, low, high, window = choose(native, seconds, native * share)
    assert 0 <= low < high <= rate / 2 <= native / 2
    assert high >= native * share
    assert 4096 <= window * rate <= MAX_WINDOW_SAMPLES


BIRDS_AND_A_BAT = ["bird"] * 45 + ["bat"] * 5


def test_the_band_holds_every_class_and_no_more():
    rates = [32_000] * 45 + [192_000] * 5
    assert chosen_for(BIRDS_AND_A_BAT, rates, peak_hz=[3000] * 45 + [45_000] * 5)[0].high_hz == 96_000
    assert chosen_for(BIRDS_AND_A_BAT, rates, peak_hz=3000)[0].high_hz == 16_000


def test_a_class_above_the_band_that_was_asked_for_is_named():
    _, (note,) = chosen_for(BIRDS_AND_A_BAT, 192_000, peak_hz=[3000] * 45 + [45_000] * 5, high_hz=10_000)
    assert "bat lies above the band" in note


@pytest.mark.parametrize(
    ("labels", "lengths", "window"),
    [
        (["call", "other"], [(0.55, 0.9), (3, 3)], 0.5),
        (["call", "noise"], [(3, 3), (1.1, 1.4)], 1),
        (["a", "b", "noise"], [(0.4, 0.5), (0.4, 4), (2, 5)], 0.4),
        (["a", "b"], [(0.3, 3), (0.8, 3)], None),
    ],
)
def test_the_window_is_filled_by_every_class_if_length_would_tell_them_apart(labels, lengths, window):
    seconds = np.random.default_rng(0).uniform(*np.resize(lengths, (50, 2)).T)
    chosen, notes = chosen_for(labels, 16_000, seconds)
    assert (chosen.tight_clips, len(notes)) == (bool(window), bool(window))
    assert (chosen.window, chosen.hop) == ((window, window / 4) if window else (3, None))
