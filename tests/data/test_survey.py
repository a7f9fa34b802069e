from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import soundfile

from bioacoustic.audio import decode
from bioacoustic.config.settings import DataSettings
from bioacoustic.data.readers.labelled_clips import read_clips
from bioacoustic.data.survey import usable
from bioacoustic.errors import InputError


def noise(seed, size=16_000):
    return np.random.default_rng(seed).normal(0, 0.05, size).astype(np.float32)


def look_at(folder, sounds, **keys):
    """Survey a table of these files, each its own class. A sound is (samples, rate), or None to leave be."""
    for name, sound in sounds.items():
        if sound:
            soundfile.write(folder / name, *sound, "FLOAT")
    pd.DataFrame({"file": list(sounds), "label": list(sounds)}).to_csv(folder / "t.csv", index=False)
    settings = DataSettings(path=str(folder / "t.csv"), **keys)
    return usable(read_clips(settings), settings)


def test_flags_truncated_silent_and_clipped_files_and_no_others(tmp_path):
    soundfile.write(tmp_path / "cut.wav", noise(0), 8000)
    (tmp_path / "cut.wav").write_bytes((tmp_path / "cut.wav").read_bytes()[:16_044])
    sounds = {
        "cut.wav": None,
        "offset.wav": (np.full(8000, 0.25), 8000),
        "clipped.wav": ((noise(1) * 10).clip(-0.8, 0.8), 8000),
        "full_scale.wav": (np.sin(np.arange(8000) * np.pi / 4), 8000),
        "quiet.wav": (np.round(noise(2) * 8) / 32768, 8000),
    }
    table = look_at(tmp_path, sounds)[2].table
    np.testing.assert_array_equal(table[["truncated", "silent", "clipped"]], np.eye(5, 3, dtype=bool))
    assert list(table["seconds"]) == [1, 1, 2, 1, 2]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rate", [100, 1000, 500_000, 1_000_000])
def test_any_length_level_and_rate_gives_finite_measurements(tmp_path, rate):
    sounds = {
        f"{size}_{level}.wav": (noise(size, size) * level, rate)
        for size in (1, 2, 3, 100, 1025)
        for level in (0, 1e-25, 1, 1e9)
    }
    survey = look_at(tmp_path, sounds)[2]
    assert np.isfinite(survey.floor).all()
    assert survey.table["bandwidth"].between(0, rate / 2).all()


def test_floor_ignores_calls_and_is_comparable_between_rates(tmp_path):
    background = noise(0, 320_000)
    call = np.sin(np.arange(320_000) * 0.3) * (np.arange(320_000) < 60_000)
    sounds = {
        "plain.wav": (background, 32_000),
        "call.wav": (background + call, 32_000),
        "lower_rate.wav": (decode.resample(background, 32_000, 16_000), 16_000),
        "louder.wav": (background * 10, 32_000),
    }
    plain, call, lower_rate, louder = look_at(tmp_path, sounds)[2].floor
    np.testing.assert_allclose(call, plain, atol=3)
    np.testing.assert_allclose(lower_rate[40:68], plain[40:68], atol=3)
    np.testing.assert_allclose(louder[:80], plain[:80] + 20, atol=0.01)
    assert plain[80] == pytest.approx(10 * np.log10(0.05**2 / 16_000), abs=2.5)


def test_bandwidth_sees_through_upsampling(tmp_path):
    sounds = {"up.wav": (decode.resample(noise(0), 8000, 48_000), 48_000), "full.wav": (noise(1), 48_000)}
    assert list(look_at(tmp_path, sounds)[2].table["bandwidth"]) == pytest.approx([4000, 24_000], rel=0.1)


def test_a_second_survey_decodes_only_what_changed(tmp_path, monkeypatch):
    first = look_at(tmp_path, {"a.wav": (noise(10), 8000), "b.wav": (noise(11), 8000)})[2]
    monkeypatch.setattr(decode, "read", decoding := Mock(wraps=decode.read))
    second = look_at(tmp_path, {"a.wav": None, "b.wav": (noise(12, 4000), 8000)})[2]
    assert [call.args[0].name for call in decoding.call_args_list] == ["b.wav"]
    np.testing.assert_array_equal(first.floor[0], second.floor[0])
    assert list(second.table["seconds"]) == [2, 0.5]


def test_bad_files_are_named_together_or_skipped(tmp_path):
    (tmp_path / "text.wav").write_bytes(b"not audio")
    sounds = {
        "missing.wav": None,
        "one.wav": (noise(1), 8000),
        "text.wav": None,
        "nan.wav": (np.full(100, np.nan), 8000),
        "two.wav": (noise(2, 4000), 8000),
    }
    with pytest.raises(InputError, match=r"(?s)3 of 5.*missing.wav.*text.wav.*nan.wav.*skip_bad_files=true"):
        look_at(tmp_path, sounds)

    clips, reader, survey = look_at(tmp_path, sounds, skip_bad_files=True)
    assert clips.classes == list(clips.table["file"]) == ["one.wav", "two.wav"]
    assert list(survey.table["seconds"]) == [2, 0.5]
    np.testing.assert_array_equal(reader.read(1)[0], noise(2, 4000))
    assert "Skipped 3 of 5" in clips.notes[-1]


def test_nothing_readable_is_refused_even_when_skipping(tmp_path):
    (tmp_path / "text.wav").write_bytes(b"not audio")
    with pytest.raises(InputError, match="None of the clips"):
        look_at(tmp_path, {"text.wav": None}, skip_bad_files=True)
