import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bioacoustic.audio.windows import cut_windows


@given(st.integers(1, 5000), st.integers(1, 700))
def test_the_fewest_equal_windows_cover_every_sample(length, window):
    windows = cut_windows(np.arange(length), window)
    assert set(np.concatenate(windows)) == set(range(length))
    assert {len(each) for each in windows} == {min(length, window)}
    assert (len(windows) - 1) * window < length
