from itertools import groupby

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from bioacoustic.audio.decode import probe, read, stream
from bioacoustic.audio.faults import fault_notes
from bioacoustic.audio.silence import Silences


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 130)), min_size=1, max_size=8), st.integers(1, 200)
)
def test_silent_stretches_do_not_depend_on_the_blocks(runs, size):
    samples = np.concatenate([np.full(length, level, np.float32) for level, length in runs])
    silences, expected, start = Silences(1), [], 0
    for first in range(0, len(samples), size):
        silences.add(samples[first : first + size])
    for length in (len(list(run)) for _, run in groupby(samples)):
        expected += [(start, start + length)] if length >= min(64, len(samples)) else []
        start += length
    assert silences.spans == expected


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg"])
def test_the_first_channel_with_sound_is_read(tmp_path, suffix):
    live = np.random.default_rng(0).normal(0, 0.1, 16_000) * (np.arange(16_000) > 8000)
    soundfile.write(path := tmp_path / f"a.{suffix}", np.column_stack([0 * live, live]), 8000)
    second = read(path, channel=2)[0]
    np.testing.assert_array_equal(read(path, 1.5, 2)[0], second[12_000:])
    np.testing.assert_array_equal(np.concatenate(list(stream(path, 8000))), second)
    assert fault_notes({"a": probe(path), "b": probe(path, 1), "c": probe(path, 2)}) == [
        "Channel 1 is silent (dead), so channel 2 was used: a.",
        "Channel 1 is silent (dead) from start to end: b.",
    ]


def test_a_first_channel_that_wakes_late_is_kept_for_every_span(tmp_path):
    samples = np.random.default_rng(0).normal(0, 0.1, (80_000, 2))
    samples[:-10, 0] = 0
    soundfile.write(path := tmp_path / "a.wav", samples, 8000)
    assert probe(path).channel == 1 and not probe(path).silent and not read(path, 0, 1)[0].any()
