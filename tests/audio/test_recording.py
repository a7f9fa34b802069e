"""All the audio in a file is read at its true time, whatever its header says, or the file is refused."""

import io
import os
import struct
import subprocess
import sys

import av
import numpy as np
import pytest
import soundfile

from bioacoustic.audio.decode import probe, read, stream
from bioacoustic.errors import InputError

RATE = 16_000
SAMPLES = (np.random.default_rng(0).integers(-4000, 4000, 3 * RATE) / 2**15).astype(np.float32)
ID3V2 = b"ID3\3\0\0\0\0\x10\0" + b"\xff\xf3\x88\xc4" * 512  # Its content looks like MP3 headers.
ID3V1 = b"TAG" + b"title".ljust(125)


def encoded(format, samples=SAMPLES, rate=RATE, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, format=format, **options)
    return file.getvalue()


def chunk(name, content):
    return name + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)


def patched(content, at, new):
    return content[:at] + new + content[at + len(new) :]


def beep(rate, at, seconds=2):
    times = np.arange(seconds * rate) / rate
    return 0.5 * np.sin(2 * np.pi * 1000 * times) * np.exp(-(((times - at) / 0.01) ** 2))


def by_ffmpeg(path):
    with av.open(path) as container:
        return np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])


@pytest.fixture
def saved(tmp_path):
    def save(suffix, content):
        (tmp_path / f"a.{suffix}").write_bytes(content)
        return tmp_path / f"a.{suffix}"

    return save


def assert_holds(path, expected, atol=1e-6):
    rate = probe(path).sample_rate
    assert probe(path).frames == len(expected)
    np.testing.assert_allclose(read(path)[0], expected, atol=atol)
    np.testing.assert_allclose(
        np.concatenate(list(stream(path, rate, block_seconds=0.3))), expected, atol=atol
    )
    for first in np.linspace(1, len(expected) - 900, 9).astype(int):
        np.testing.assert_allclose(
            read(path, first / rate, (first + 900) / rate)[0], expected[first : first + 900], atol=atol
        )


@pytest.mark.parametrize("stated", [0, 1000, 2 * len(SAMPLES), 2 * len(SAMPLES) - 2, 2**31, 2**32 - 1])
@pytest.mark.parametrize(
    "tail",
    [b"", chunk(b"LIST", b"INFOx") + chunk(b"abcd", b"x" * 99), chunk(b"id3 ", ID3V2) + ID3V1],
    ids=["bare", "chunks", "tags"],
)
def test_a_wav_gives_all_its_audio_and_none_of_its_metadata(saved, stated, tail):
    path = saved("wav", patched(encoded("WAV"), 40, struct.pack("<I", stated)) + tail)
    assert_holds(path, SAMPLES)
    assert probe(path).truncated == (stated != 2 * len(SAMPLES))


@pytest.mark.parametrize("tail", [chunk(b"abcd", b"x" * 99), ID3V1, ID3V2, bytes(468), b"LIST\xff\0\0\0cut"])
def test_what_follows_a_sound_wav_is_not_audio(saved, tail):
    path = saved("wav", encoded("WAV") + tail)
    assert (probe(path).frames, probe(path).truncated) == (len(SAMPLES), False)


@pytest.mark.skipif(os.name == "nt", reason="needs a sparse file")
@pytest.mark.parametrize("stated", [2 * len(SAMPLES), 2**32 - 1])
def test_a_wav_past_4_gib_is_read_to_its_end(saved, stated):
    content = encoded("WAV")
    path = saved("wav", patched(content, 40, struct.pack("<I", stated)))
    with path.open("r+b") as file:
        file.seek(44 + 2**32)
        file.write(content[44:] + chunk(b"LIST", b"INFO"))
    assert probe(path).frames == 2**31 + len(SAMPLES)
    np.testing.assert_array_equal(read(path, 2**31 / RATE)[0], SAMPLES)


@pytest.mark.parametrize("stated", [0, 1000])
@pytest.mark.parametrize(
    ("format", "marker", "offset", "layout"),
    [
        ("RF64", b"ds64", 16, "<Q"),
        ("AIFF", b"SSND", 4, ">I"),
        ("W64", b"data", 16, "<Q"),
        ("CAF", b"data", 4, ">Q"),
        ("AU", b".snd", 8, ">I"),
        ("FLAC", b"fLaC", 22, ">I"),
    ],
)
def test_other_formats_with_a_stale_size(saved, format, marker, offset, layout, stated):
    content = encoded(format)
    assert_holds(saved(format, content), SAMPLES)
    assert not probe(saved(format, content)).truncated
    assert_holds(
        saved(format, patched(content, content.index(marker) + offset, struct.pack(layout, stated))), SAMPLES
    )


@pytest.mark.parametrize("format", ["WAV", "AIFF", "FLAC", "OGG"])
def test_joined_files_are_read_one_after_the_other(saved, format):
    files = [encoded(format), encoded(format, SAMPLES[::-2])]
    expected = np.concatenate([soundfile.read(io.BytesIO(file))[0] for file in files])
    assert_holds(saved(format, b"".join(files)), expected)


@pytest.fixture(scope="module")
def mp3():
    """Variable bitrate, with a loud start: a length estimated from that is far too short."""
    samples = np.concatenate([SAMPLES, beep(RATE, 1)])
    return encoded("MP3", samples, bitrate_mode="VARIABLE", compression_level=0.3)


def test_an_mp3_with_no_length_is_read_to_its_end(saved, mp3):
    path = saved("mp3", mp3[mp3.index(mp3[:2], 200) :])
    assert b"Xing" not in path.read_bytes() and 5 < probe(path).seconds < 5.2 and not probe(path).truncated
    assert_holds(path, by_ffmpeg(path))


@pytest.mark.parametrize("between", [b"", ID3V1 + ID3V2, bytes(300)], ids=["bare", "tags", "padding"])
def test_joined_mp3s_keep_the_times_that_a_player_shows(saved, mp3, between):
    played = by_ffmpeg(saved("mp3", mp3 + mp3))
    path = saved("mp3", ID3V2 + mp3 + between + mp3 + ID3V1)
    assert 10 < probe(path).seconds < 10.2 and not probe(path).truncated
    assert_holds(path, played[: probe(path).frames])


@pytest.mark.parametrize("format", ["MP3", "OGG"])
def test_joined_files_may_differ_in_rate_and_channels(saved, format):
    stereo = np.column_stack([beep(44_100, 0.5)] * 2)
    path = saved(format, encoded(format, beep(RATE, 1)) + encoded(format, stereo, 44_100))
    samples, rate = read(path)
    peaks = np.abs(samples[: 2 * rate]).argmax() / rate, 2 + np.abs(samples[2 * rate :]).argmax() / rate
    assert rate == 44_100 and peaks == (pytest.approx(1, abs=0.002), pytest.approx(2.55, abs=0.06))
    assert_holds(path, samples, atol=1e-4)


@pytest.mark.parametrize(
    "damage",
    [
        lambda old: patched(old, 5000, bytes(900)),
        lambda old: old[:5000] + old[5900:],
        lambda old: patched(old, old.index(old[:2], 5000), b"\0"),
        lambda old: patched(old, 0, bytes(4000)),
    ],
)
def test_damage_that_would_shift_an_mp3_is_refused(saved, mp3, damage):
    with pytest.raises(InputError, match="damaged"):
        read(saved("mp3", damage(mp3)), 4, 4.5)


def test_a_damaged_first_page_of_ogg_audio_is_refused(saved):
    content = encoded("OGG")
    second = content.index(b"OggS", 4)
    with pytest.raises(InputError, match="damaged"):
        read(saved("ogg", patched(content, content.index(b"OggS", second + 4) + 500, bytes(50))))


@pytest.mark.parametrize(("suffix", "codec"), [("m4a", "aac"), ("m4a", "alac"), ("aac", "aac")])
def test_phone_recordings(tmp_path, suffix, codec):
    with av.open(path := tmp_path / f"a.{suffix}", "w") as container:
        track = container.add_stream(codec, RATE, {"aac_pns": "0"} if codec == "aac" else {}, layout="mono")
        frame = av.AudioFrame.from_ndarray(SAMPLES[None], "fltp", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux(track.encode(frame) + track.encode())
    expected = SAMPLES if codec == "alac" else by_ffmpeg(path)
    assert_holds(path, expected[: len(SAMPLES)] if suffix == "m4a" else expected)
    assert not probe(path).truncated


@pytest.mark.parametrize("suffix", ["mp3", "m4a", "aac"])
def test_a_playlist_is_not_followed(saved, suffix):
    saved("wav", encoded("WAV"))
    with pytest.raises(InputError, match="is not WAV"):
        read(saved(suffix, b"ffconcat version 1.0\nfile a.wav\n"))


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
@pytest.mark.parametrize(
    ("fields", "rate"),
    [
        ("TE: 10", 160_000),
        ("Samplerate: 160000\nTE:10", 160_000),
        ("Samplerate: 160005\nTE: 10", 160_005),
        ("Samplerate: 16000\nTE: 10", 16_000),
        ("Samplerate: 16000\nTE: 10\nLength: 0.30", 160_000),
        ("TE: 1\nSamplerate: 160000", 16_000),
        ("TE:\nNote: TE: 10\nXX|TE: 10", 16_000),
    ],
)
def test_time_expansion_is_undone(saved, subtype, fields, rate):
    guano = chunk(b"guan", f"GUANO|Version: 1.0\n{fields}".encode())
    path = saved("wav", encoded("WAV", subtype=subtype) + guano)
    assert (probe(path).sample_rate, probe(path).time_expansion) == (rate, rate / RATE)
    np.testing.assert_array_equal(read(path, 0.1, 0.2)[0], SAMPLES[round(0.1 * rate) : round(0.2 * rate)])


def test_reading_a_wav_does_not_import_av(saved):
    script = "import sys, bioacoustic.audio.decode as d; d.read(sys.argv[1]); assert 'av' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, saved("wav", encoded("WAV"))], check=True)
