import os
import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import safetensors.torch
import soundfile
import timm
import torch

from bioacoustic import cache, fit, load_recipe
from bioacoustic.audio import decode
from bioacoustic.models.network import Network
from bioacoustic.training.cross_validation import compute_features
from bioacoustic.training.dataset import load_dataset, with_settings

CNN = ["encoder.name=timm", "encoder.pretrained=false", "encoder.stage=1"]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BIOACOUSTIC_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def computed(monkeypatch):
    """The number of windows in each batch that goes through a frozen prefix."""
    sizes, frozen = [], Network.forward_frozen
    monkeypatch.setattr(
        Network, "forward_frozen", lambda self, batch: sizes.append(len(batch.lengths)) or frozen(self, batch)
    )
    return sizes


def features_of(recipe, *overrides):
    recipe = load_recipe(recipe, overrides)
    dataset = load_dataset(recipe)
    return compute_features(with_settings(recipe, dataset), dataset)


def features(recipe, *overrides):
    found = features_of(recipe, *overrides)
    return torch.cat(
        [stream.values.flatten() for stream in found.streams(np.arange(len(found.owners)), "cpu")]
    )


def test_audio_is_decoded_once_and_a_partly_frozen_trunk_runs_once(
    small_recipe, tmp_path, computed, monkeypatch, no_report
):
    reads, read = [], decode.read
    monkeypatch.setattr(decode, "read", lambda path, *rest: reads.append(path) or read(path, *rest))
    monkeypatch.setattr("bioacoustic.training.fold_result.worst_mistakes", lambda predictions: [])
    tuned = [*CNN, "encoder.trainable=last_conv", "classifier.name=dense", "train.epochs=2"]
    fit(small_recipe, tuned, tmp_path / "first")
    windows = sum(np.ceil(soundfile.info(path).frames / 4800) for path in reads)
    assert len(reads) == len(set(reads)) == 30
    assert sum(computed) == windows
    fit(small_recipe, [*tuned, "head.name=lstm", "head.units=4"], tmp_path / "second")
    assert (len(reads), sum(computed)) == (30, windows)


def test_cached_features_equal_uncached_ones_even_past_the_memory_limit(small_recipe, monkeypatch):
    monkeypatch.setattr("bioacoustic.training.features.MEMORY_BYTES", 1000)
    torch.testing.assert_close(
        features(small_recipe), features(small_recipe, "train.cache=false"), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize(
    "change", ["frontend.range_db=10", "data.low_hz=300", "data.sample_rate=4000", "head.statistics=[sd,max]"]
)
def test_other_settings_never_get_stale_features(small_recipe, change):
    features(small_recipe)
    fresh = features(small_recipe, change, "train.cache=false")
    torch.testing.assert_close(features(small_recipe, change), fresh, atol=1e-3, rtol=0)


def test_changed_audio_under_the_same_name_size_and_date_is_noticed(small_recipe, tones, tmp_path):
    folder = shutil.copytree(tones, tmp_path / "audio")
    before = features(small_recipe, f"data.path={folder}")
    file = folder / "low" / "0.wav"
    status = file.stat()
    soundfile.write(file, np.random.default_rng(0).uniform(-1, 1, soundfile.info(file).frames), 8000)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not torch.allclose(features(small_recipe, f"data.path={folder}"), before, atol=0.1)


def test_other_weights_in_the_same_file_are_noticed(small_recipe, home):
    path, results = home / "weights.safetensors", []
    for _ in range(2):
        safetensors.torch.save_file(timm.create_model("resnet10t").state_dict(), path)
        results.append(
            features(small_recipe, *CNN, "encoder.model=resnet10t", f"encoder.weights=~/{path.name}")
        )
    assert not torch.allclose(*results, atol=1e-3)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-2] + b"\xff\x7f"])
def test_a_damaged_entry_is_recomputed(small_recipe, tmp_path, damage):
    before = features(small_recipe)
    for entry in (tmp_path / "cache").rglob("*.entry"):
        entry.write_bytes(damage(entry.read_bytes()))
    assert torch.equal(features(small_recipe), before)


def test_two_fits_can_fill_the_cache_at_once(small_recipe):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(features, [small_recipe] * 2)
    assert torch.equal(first, second)
    assert torch.equal(first, features(small_recipe))


def test_two_fits_can_share_a_cache_that_is_being_cleared(small_recipe, monkeypatch):
    expected = features(small_recipe, "train.cache=false")
    monkeypatch.setattr("bioacoustic.training.features.MEMORY_BYTES", 0)  # Every use goes to the disk.
    with ThreadPoolExecutor(2) as pool:
        fits = [pool.submit(features, small_recipe) for _ in range(4)]
        while wait(fits, timeout=0.002).not_done:
            cache(clear=True)
    for finished in fits:
        torch.testing.assert_close(finished.result(), expected, atol=1e-3, rtol=0)


def test_the_cache_keeps_to_its_cap_and_clearing_it_spares_other_files(small_recipe, tmp_path, monkeypatch):
    before = features(small_recipe)
    (tmp_path / "cache" / "entries" / "notes.txt").touch()
    monkeypatch.setenv("BIOACOUSTIC_CACHE_GB", "0.00001")
    monkeypatch.setattr("bioacoustic.training.features.MEMORY_BYTES", 0)
    features_of(small_recipe).streams(np.arange(1), "cpu")
    assert 0 < cache().size_bytes <= 12_000
    torch.testing.assert_close(features(small_recipe), before, atol=1e-3, rtol=0)
    folder = next((tmp_path / "cache").rglob("*.entry")).parent
    for name in (".being-written.part", ".abandoned.part"):
        (folder / name).touch()
    os.utime(folder / ".abandoned.part", (0, 0))
    assert cache(clear=True).entries == 0
    assert [path.name for path in folder.iterdir()] == [".being-written.part"]
    assert (tmp_path / "cache" / "entries" / "notes.txt").exists()
