import pytest
from scipy.stats import binomtest

from bioacoustic.metrics.intervals import wilson_interval


@pytest.mark.parametrize(("right", "trials"), [(0, 5), (7, 20), (30, 30)])
def test_wilsons_interval_agrees_with_scipy(right, trials):
    expected = binomtest(right, trials).proportion_ci(method="wilson")
    assert wilson_interval(right / trials, trials) == pytest.approx(list(expected), abs=1e-6)
