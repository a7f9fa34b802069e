import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import soundfile

from bioacoustic.data import reader as reading
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.reader import ClipReader

NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, (16_000, 2)).astype(np.float32)
WHOLE = (np.nan, np.nan)


@pytest.fixture
def path(tmp_path):
    soundfile.write(tmp_path / "a.wav", NOISE, 8000, "FLOAT")
    return tmp_path / "a.wav"


def reader_of(path, spans=(WHOLE,), channel="first"):
    table = pd.DataFrame(spans, columns=["start", "end"]).assign(path=str(path))
    return ClipReader(ClipSet(table, ["a"], np.ones((len(table), 1), bool)), channel)


def test_reads_the_span_and_channel(path):
    samples, rate = reader_of(path, [(0.5, 1.0)], channel=2).read(0)
    assert rate == 8000
    np.testing.assert_array_equal(samples, NOISE[4000:8000, 1])


def test_key_follows_content_span_and_channel_but_not_the_name(path):
    key = reader_of(path).key(0)
    assert reader_of(path, [(0.0, 1.0)]).key(0) != key
    assert reader_of(path, channel=2).key(0) != key
    renamed = path.rename(path.with_name("b.wav"))
    assert reader_of(renamed).key(0) == key
    soundfile.write(renamed, -NOISE, 8000, "FLOAT")
    assert reader_of(renamed).key(0) != key


def test_threads_hash_a_file_once(path, monkeypatch):
    monkeypatch.setattr(reading, "file_digest", hashing := Mock(wraps=reading.file_digest))
    reader = reader_of(path, [(start / 100, 2.0) for start in range(50)])
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(reader.key, range(50)))) == 50
    assert hashing.call_count == 1


def test_decodes_once_while_memory_lasts(path, monkeypatch):
    monkeypatch.setattr(reading, "MEMORY_BYTES", 40_000)
    monkeypatch.setattr(reading.decode, "read", decoding := Mock(wraps=reading.decode.read))
    reader = reader_of(path, [(0.0, 1.0), (1.0, 2.0)])
    for row in (0, 1, 0, 1):
        reader.read(row)
    assert [call.args[1] for call in decoding.call_args_list] == [0.0, 1.0, 1.0]


def test_forgotten_audio_leaves_room_for_more(path, monkeypatch):
    monkeypatch.setattr(reading, "MEMORY_BYTES", 40_000)
    monkeypatch.setattr(reading.decode, "read", decoding := Mock(wraps=reading.decode.read))
    reader = reader_of(path, [(0.0, 1.0), (1.0, 2.0)])
    reader.read(0)
    reader.forget([0, 1])
    for row in (1, 1, 0):
        reader.read(row)
    assert [call.args[1] for call in decoding.call_args_list] == [0.0, 1.0, 0.0]


def test_a_caller_cannot_spoil_the_remembered_audio(path):
    reader = reader_of(path)
    reader.read(0)[0][:] = 0
    np.testing.assert_array_equal(reader.read(0)[0], NOISE[:, 0])


def test_pickles_without_its_audio(path):
    reader = reader_of(path)
    samples, _ = reader.read(0)
    pickled = pickle.dumps(reader)
    assert len(pickled) < 2000
    np.testing.assert_array_equal(pickle.loads(pickled).read(0)[0], samples)
