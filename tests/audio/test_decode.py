import csv
import struct
import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import wavfile

from bioacoustic.audio import decode
from bioacoustic.audio.decode import probe, read, resample, stream
from bioacoustic.errors import InputError

RATE = 44_100
FORMATS = ["wav", "flac", "mp3", "ogg", "aiff"]


def tone(hz, seconds, rate=RATE):
    return (0.4 * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def save(path, samples, rate=RATE, subtype=None):
    soundfile.write(path, samples, rate, subtype)
    return path


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Longer than a lossy decoder's run-up, so that seeking is really used."""
    folder = tmp_path_factory.mktemp("recordings")
    samples = tone(440, 14) + np.random.default_rng(0).normal(0, 0.05, 14 * RATE)
    return {suffix: save(folder / f"Bélouga, n°1.{suffix}", samples) for suffix in FORMATS}


def altered(original, folder, change):
    path = folder / f"altered{original.suffix}"
    path.write_bytes(change(original.read_bytes()))
    return path


def test_real_files_decode_as_ffmpeg_does(shared_data):
    text = (shared_data / "inputs/audio_expected.csv").read_text(encoding="utf-8")
    rows = list(csv.DictReader(text.splitlines()))
    assert len(rows) > 20
    for row in rows:
        path = shared_data / "inputs/audio" / row["file"]
        if not row["seconds"]:
            with pytest.raises(InputError, match=r"proprietary \.wac"):
                probe(path)
            continue
        info = probe(path)
        assert (info.sample_rate, info.channels) == (int(row["sample_rate"]), int(row["channels"]))
        assert info.seconds == pytest.approx(float(row["seconds"]), abs=1e-4)
        assert info.truncated == path.name.startswith("cut short")
        if info.frames:
            assert len(read(path)[0]) == info.frames


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
@pytest.mark.filterwarnings("ignore::scipy.io.wavfile.WavFileWarning")
def test_wav_depths_match_scipy(tmp_path, subtype):
    path = save(tmp_path / "a.wav", tone(440, 0.1), subtype=subtype)
    rate, raw = wavfile.read(path)
    samples, our_rate = read(path)
    assert (our_rate, samples.dtype) == (rate, np.float32)
    full_scale = -np.iinfo(raw.dtype).min if raw.dtype.kind == "i" else 1
    np.testing.assert_allclose(samples, raw / full_scale, atol=1e-7)


@pytest.mark.parametrize("suffix", FORMATS)
def test_parts_and_streams_equal_one_whole_read(recordings, suffix):
    path = recordings[suffix]
    whole = read(path, np.nan, np.nan)[0]
    assert (probe(path).frames, probe(path).truncated) == (len(whole), False)
    np.testing.assert_allclose(whole, soundfile.read(path, dtype="float32")[0], atol=1e-5)
    np.testing.assert_allclose(np.concatenate(list(stream(path, RATE, block_seconds=0.23))), whole, atol=1e-6)
    for start, end in [(0.1, 0.2), (5, 5.5), (13, 13.1), (13.9, 99)]:
        expected = whole[round(start * RATE) : round(end * RATE)]
        np.testing.assert_allclose(read(path, start, end)[0], expected, atol=1e-6)


def test_a_sound_mp3_prints_nothing(tmp_path, capfd):
    path = save(tmp_path / "a.mp3", np.random.default_rng(0).normal(0, 0.1, 80_000), 16_000)
    probe(path), read(path, 2, 3), list(stream(path, 8000, block_seconds=0.3))
    assert capfd.readouterr().err == ""


@given(block_seconds=st.floats(0.001, 3), rate=st.sampled_from([1000, 8000, 11_025, 22_050]))
def test_streamed_samples_do_not_depend_on_the_block_size(tmp_path_factory, block_seconds, rate):
    samples = np.random.default_rng(0).normal(0.2, 0.1, 20_011)
    path = save(tmp_path_factory.getbasetemp() / "blocks.wav", samples, 8000)
    streamed = np.concatenate(list(stream(path, rate, block_seconds=block_seconds)))
    np.testing.assert_array_equal(streamed, resample(*read(path), rate))


def test_streaming_holds_only_a_block(recordings):
    tracemalloc.start()
    count = sum(map(len, stream(recordings["wav"], 22_050, block_seconds=0.2)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 14 * 22_050
    assert peak < count


def test_resampling_keeps_a_tone_and_drops_what_would_alias():
    resampled = resample(tone(440, 1) + tone(7000, 1), RATE, 8000)
    np.testing.assert_allclose(resampled[200:-200], tone(440, 1, 8000)[200:-200], atol=1e-3)


def test_resampling_makes_no_clicks_from_a_dc_offset():
    np.testing.assert_allclose(resample(np.full(5000, 0.5, np.float32), RATE, 8000), 0.5, atol=1e-5)


def test_resampling_never_gives_nothing():
    assert len(resample(tone(50_000, 0.0004, 500_000), 500_000, 1000)) == 1


def test_channels(tmp_path):
    left = tone(440, 0.1)
    path = save(tmp_path / "a.wav", np.stack([left, -left], axis=1), subtype="FLOAT")
    np.testing.assert_array_equal(read(path)[0], left)
    np.testing.assert_array_equal(read(path, channel=2)[0], -left)
    assert not read(path, channel="mean")[0].any()
    with pytest.raises(InputError, match="no channel 3"):
        read(path, channel=3)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_file_cut_short_gives_what_it_has(recordings, tmp_path, suffix):
    path = altered(recordings[suffix], tmp_path, lambda content: content[: len(content) // 2])
    info, samples = probe(path), read(path)[0]
    assert info.truncated
    assert 6 < info.seconds < 7.5
    np.testing.assert_allclose(samples, read(recordings[suffix])[0][: info.frames], atol=1e-6)
    assert sum(map(len, stream(path, RATE, block_seconds=1))) == info.frames
    with pytest.raises(InputError, match="cut short and ends at"):
        read(path, 13, 14)


@pytest.mark.parametrize("riff_size", [0, 8, 36])
def test_a_wav_whose_recorder_died_gives_its_audio(recordings, tmp_path, riff_size):
    def unfinished(content):
        return content[:4] + struct.pack("<I", riff_size) + content[8:40] + bytes(4) + content[44:]

    path = altered(recordings["wav"], tmp_path, unfinished)
    assert probe(path).truncated
    np.testing.assert_array_equal(read(path, 1)[0], read(recordings["wav"], 1)[0])


@pytest.mark.parametrize("unfinished", [True, False])
def test_a_wav_is_known_to_be_incomplete_behind_a_long_header(recordings, tmp_path, unfinished):
    def chunk(name, content):
        return name + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)

    notes = b"".join(chunk(name, b"metadata" * 180) for name in (b"ICMT", b"ISBJ"))
    header = chunk(b"LIST", b"INFO" + notes) + chunk(b"JUNK", bytes(5001))

    def incomplete(old):
        return old[:36] + header + old[36:40] + (bytes(4) if unfinished else old[40:44]) + old[44:20_044]

    path = altered(recordings["wav"], tmp_path, incomplete)
    assert probe(path).truncated
    np.testing.assert_array_equal(read(path)[0], read(recordings["wav"])[0][:10_000])


@pytest.mark.parametrize("subtype", ["GSM610", "G721_32"])
def test_codecs_that_cannot_seek_are_read_from_the_start(tmp_path, subtype):
    path = save(tmp_path / "a.wav", tone(441, 2, 8000), 8000, subtype)
    whole = soundfile.read(path, 16_000, dtype="float32")[0]
    np.testing.assert_array_equal(read(path, 1.5, 2)[0], whole[12_000:])


@pytest.mark.parametrize("suffix", ["flac", "mp3", "ogg"])
def test_damage_in_the_middle_is_refused(recordings, tmp_path, suffix):
    path = altered(recordings[suffix], tmp_path, lambda old: old[:40_000] + bytes(3000) + old[43_000:])
    with pytest.raises(InputError, match=r"altered\.\w+ is damaged"):
        read(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.wav", None, "does not exist"),
        ("a.wav", b"", "empty"),
        ("a.wav", b"not audio at all", "not WAV"),
        ("a.raw", b"not audio at all", "not WAV"),
        ("a.WAC", b"WAac", "Kaleidoscope"),
    ],
)
def test_what_is_not_audio_is_refused_by_name(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        probe(tmp_path / name)


@pytest.mark.parametrize(
    ("samples", "cause"), [([], "empty"), ([0, np.nan], "NaN"), ([-np.inf, 0], "infinite"), ([1e30], "large")]
)
def test_unusable_samples_are_refused(tmp_path, samples, cause):
    path = save(tmp_path / "a.wav", np.array(samples, float), subtype="FLOAT")
    with pytest.raises(InputError, match=cause):
        read(path)
    with pytest.raises(InputError, match=cause):
        list(stream(path, 8000))


@pytest.mark.parametrize(("channels", "rate"), [(1, 1), (1, 0), (1, 2**31 - 1), (1000, RATE), (0, RATE)])
def test_absurd_headers_are_refused(recordings, tmp_path, channels, rate):
    path = altered(
        recordings["wav"], tmp_path, lambda old: old[:22] + struct.pack("<HI", channels, rate) + old[28:]
    )
    with pytest.raises(InputError, match="damaged"):
        read(path)


def test_a_header_that_claims_days_of_audio_costs_nothing(recordings, tmp_path):
    path = altered(recordings["flac"], tmp_path, lambda old: old[:21] + b"\xff" * 5 + old[26:])
    assert len(read(path)[0]) == 14 * RATE


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [(14, None, "ends at 14 s"), (1e300, None, "ends at"), (-1, 2, "cannot run"), (3, 3, "cannot run")],
)
def test_impossible_spans_are_refused(recordings, start, end, cause):
    with pytest.raises(InputError, match=cause):
        read(recordings["wav"], start, end)


def test_too_long_a_clip_points_to_detect(recordings, monkeypatch):
    monkeypatch.setattr(decode, "MAX_CLIP_SAMPLES", 2 * RATE)
    samples, _ = read(recordings["wav"], 1, 3)
    with pytest.raises(InputError, match="bioacoustic detect"):
        read(recordings["wav"])
    with pytest.raises(InputError, match="bioacoustic detect"):
        resample(samples, RATE, 48_000)
