from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from bioacoustic.audio import recording
from bioacoustic.audio.clock import start_time, time_pattern
from bioacoustic.audio.metadata import Metadata, read_metadata, trigger_gaps
from bioacoustic.errors import InputError

REAL = Path(__file__).resolve().parents[3] / "shared/data/inputs/audio"
COMMENT = "Recorded at 23:59:58 03/09/2024 ({}) by AudioMoth 24E144055E080032 at medium gain."


def began(path, metadata=None, pattern=None):
    found = start_time(Path(path), metadata or Metadata(), pattern)
    return found and found[0].isoformat(" ")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("20210502_040000.WAV", "2021-05-02 04:00:00"),
        ("5E90A4D4.WAV", "2020-04-10 16:54:44+00:00"),
        ("60000000.WAV", "2021-01-14 08:25:36+00:00"),
        ("S4A03895_20190522_060000.wav", "2019-05-22 06:00:00"),
        ("SITE_0+1_20130511$051000.wav", "2013-05-11 05:10:00"),
        ("7817.230831000102.wav", "2023-08-31 00:01:02"),
        ("pond 2021-10-11_13-11-09.flac", "2021-10-11 13:11:09"),
        ("2021_10_11 13h11m09s.wav", "2021-10-11 13:11:09"),
        ("20211011131109.wav", "2021-10-11 13:11:09"),
        ("20211011T131109Z.wav", "2021-10-11 13:11:09+00:00"),
        ("20211302_040000.wav", None),
        ("11-10-2021_131109.wav", None),
        ("6102500A.wav", None),
    ],
)
def test_names_give_the_start(name, expected):
    assert began(name) == expected


@pytest.mark.parametrize(("zone", "offset"), [("UTC", "+00:00"), ("UTC+1", "+01:00"), ("UTC-3:30", "-03:30")])
def test_an_audiomoths_comment_comes_before_the_name(tmp_path, zone, offset):
    path = tmp_path / "20200101_000000.wav"
    with soundfile.SoundFile(path, "w", 8000, 1) as sound:
        sound.comment = COMMENT.format(zone)
        sound.write(np.zeros(10))
    assert began(path, read_metadata(path)) == f"2024-09-03 23:59:58{offset}"


def test_guano_comes_first_unless_its_time_is_damaged():
    comment = COMMENT.format("UTC")
    guano = b"GUANO|Version: 1.0\nstray line\nTimestamp: 2024-05-31T22:39:11.250-04:00\0"
    assert began("a.wav", Metadata(guano, comment)) == "2024-05-31 22:39:11.250000-04:00"
    assert began("a.wav", Metadata(b"Timestamp: soon", comment)) == "2024-09-03 23:59:58+00:00"


def test_a_soundtraps_log_gives_the_offset(tmp_path):
    (tmp_path / "7817.230831000000.log.xml").write_bytes(
        b'<ST><WavFileHandler SamplingStartTimeLocal="2023-08-31T00:00:01"/>'
        b'<WavFileHandler SamplingStartTimeUTC="2023-08-30T12:00:01"/></ST>'
    )
    assert began(tmp_path / "7817.230831000000.wav") == "2023-08-31 00:00:01+12:00"


@given(st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)))
def test_a_pattern_reads_what_strftime_wrote(time):
    time = time.replace(second=0, microsecond=0)
    for pattern in ("%d-%m-%y_%H%M", "%Y/%j/x%H.%M", "%d%b%Y %I%M%p"):
        assert began(f"/a 1/b_{time:{pattern}}_7.wav", pattern=pattern) == str(time)


def test_a_pattern_overrules_a_header_that_disagrees():
    metadata, pattern = Metadata(comment=COMMENT.format("UTC+1")), "%Y%m%d*%H%M%S"
    assert began("20240903_235958.wav", metadata, pattern) == "2024-09-03 23:59:58+01:00"
    assert began("20240904_part_000058.wav", metadata, pattern) == "2024-09-04 00:00:58"
    with pytest.raises(InputError, match="year, month, day and hour"):
        time_pattern("%Y%m%d")


@pytest.mark.parametrize("size", [100, 300, 10_000])
def test_gaps_are_found_across_blocks(tmp_path, monkeypatch, size):
    marker = np.append([1 if 1000 >> bit & 1 else -1 for bit in range(32)], np.zeros(224))
    sound = np.random.default_rng(0).integers(-3, 4, 500)
    path = tmp_path / "20240903_193130T.WAV"
    soundfile.write(path, np.concatenate([sound, marker, marker, sound]).astype(np.int16), 1000)
    monkeypatch.setattr(recording.Recording.blocks, "__defaults__", (size,))
    assert trigger_gaps(path, Metadata()) == [(0.5, 0.756, 255.744), (0.756, 1.012, 255.744)]


@pytest.mark.skipif(not REAL.is_dir(), reason="needs the real recordings")
def test_real_recorders():
    expected = {
        "AudiomothNoBatCalls.WAV": "2024-09-03 19:31:30+01:00",
        "metadata.wav": "2020-04-04 10:25:00+00:00",
        "0166_20240531_223911.wav": "2024-05-31 22:39:11",
    }
    assert {name: began(REAL / name, read_metadata(REAL / name)) for name in expected} == expected
    path = REAL / "AudiomothNoBatCalls.WAV"
    ((_, _, skipped),) = trigger_gaps(path, read_metadata(path))
    assert skipped + soundfile.info(path).duration == pytest.approx(10, abs=0.001)
