import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bioacoustic.audio.scanning import scan, scan_starts


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 40), st.integers(1, 100))
def test_a_stream_gives_the_same_windows_whatever_its_blocks(length, window, hop, block):
    hop = min(hop, window)
    samples = np.arange(length, dtype=np.float32)
    windows = list(scan((samples[i : i + block] for i in range(0, length, block)), window, hop))

    assert [start for start, _ in windows] == scan_starts(length, window, hop).tolist()
    for start, values in windows:
        assert values.tolist() == list(range(start, start + min(window, length)))
    assert set(np.concatenate([values for _, values in windows])) == set(samples)
