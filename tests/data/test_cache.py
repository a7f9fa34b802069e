from pathlib import Path

from bioacoustic.data.cache import cache_folder


def test_the_cache_may_be_under_a_home_that_no_shell_expanded(monkeypatch):
    monkeypatch.setenv("BIOACOUSTIC_CACHE", "~/features")
    assert cache_folder() == Path.home() / "features"
