import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioacoustic import InputError, search
from bioacoustic.data.results.folder import open_results
from bioacoustic.data.results.verdicts import add_verdicts
from bioacoustic.inference.search import templates
from bioacoustic.inference.search.boxes import find_call
from bioacoustic.inference.search.descriptors import SIZE
from bioacoustic.inference.search.query import Query
from bioacoustic.inference.search.ranking import Pool, Sounds, rank
from bioacoustic.inference.search.spectrogram import HEIGHT, MARGIN, PATCH, Scale, spectrogram
from bioacoustic.inference.search.store import Store

FIXTURE = Path(__file__).parents[2] / "fixtures" / "search-1"
NONE = np.zeros(0, int)


@given(st.sampled_from([2000, 44_100, 384_000]), st.floats(0.02, 0.2), st.integers(MARGIN, HEIGHT - MARGIN))
def test_a_tone_lies_in_its_own_row_and_column(rate, share, row):
    scale = Scale.of(300 / (share * rate), 0.6 * share * rate, 1.4 * share * rate)
    time = np.arange(round(12 * scale.seconds * rate)) / rate
    tone = np.sin(2 * np.pi * scale.hertz(row) * time) * np.exp(-((time / scale.seconds - 7) ** 2) * 50)
    samples = np.float32(tone + np.random.default_rng(0).normal(0, 1e-3, len(time)))
    image = spectrogram(samples, rate, scale)
    column, found = np.unravel_index(image.values.argmax(), image.values.shape)
    assert abs(found - row) <= 1
    assert abs(column - image.column(7 * scale.seconds)) <= 1
    np.testing.assert_allclose(spectrogram(samples / 1000, rate, scale).values, image.values, atol=0.01)


def test_the_match_is_pearsons_correlation(monkeypatch):
    monkeypatch.setattr(templates, "_ANY_SOUND", 0)
    image = np.random.default_rng(0).random((5000, HEIGHT), np.float32)
    patch = image[4090 - PATCH // 2 :][:PATCH].copy()  # Where two batches of columns meet.
    peaks = templates.Templates(Scale(1, 1000, 1), patch[None]).peaks(image)
    assert peaks.columns[peaks.match.argmax()] == 4090
    plain = (peaks.stretch == 1) & (peaks.shift == 0) & (abs(peaks.columns - 2500) < 2400)
    template = patch[PATCH // 2 - 18 :][:37, MARGIN:-MARGIN].ravel()
    under = [image[column - 18 :][:37, MARGIN:-MARGIN].ravel() for column in peaks.columns[plain]]
    assert len(under) >= 3
    np.testing.assert_allclose(peaks.match[plain], np.corrcoef(template, under)[0, 1:], atol=1e-4)


def test_a_clips_call_is_its_loudest_sound_with_the_notes_that_follow_closely(sweep):
    samples = np.random.default_rng(0).normal(0, 0.003, 32_000)
    for start, level in [(1.0, 0.3), (1.4, 0.25), (3.0, 0.15)]:
        samples[round(start * 8000) :][:2400] += level * sweep()
    box = find_call(np.float32(samples), 8000)
    assert box[:2] == pytest.approx((1.0, 1.7), abs=0.04)
    assert box[2:] == pytest.approx((800, 1600), abs=100)


@given(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=3), min_size=1, max_size=3))
def test_a_table_gives_back_what_was_added(tmp_path_factory, files):
    root, random, added = tmp_path_factory.mktemp("store"), np.random.default_rng(0), {}
    for number, counts in enumerate(files):
        new = {
            f"{number}-{place}": {
                "vector": random.integers(-128, 128, (n, 5), np.int8),
                "x": random.random(n),
            }
            for place, n in enumerate(counts)
        }
        Store(root).table("t").add(new)
        added |= new
    table, query = Store(root).table("t"), random.normal(size=5)
    for key, first, count in zip(added, *table.spans(added), strict=True):
        rows, own = np.arange(first, first + count), added[key]
        np.testing.assert_allclose(table.dot(query)[rows], own["vector"] @ query, atol=1e-3)
        np.testing.assert_array_equal(table.columns("x")["x"][rows], own["x"])
        if count:
            np.testing.assert_array_equal(table.take(rows[::-1])["vector"], own["vector"][::-1])


def test_a_store_that_cannot_be_read_says_why(tmp_path):
    Store(tmp_path / "store").table("t").add({"a": {"vector": np.zeros((9, 5), np.int8)}})
    (part,) = tmp_path.rglob("*.arrow")
    part.write_bytes(part.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{part.name}.*Delete it"):
        Store(tmp_path / "store").table("t")
    with pytest.raises(InputError, match="holds other files"):
        Store(tmp_path)
    (tmp_path / "store" / "store.json").write_text('{"format": 2}', encoding="utf-8")
    with pytest.raises(InputError, match="Upgrade"):
        Store(tmp_path / "store")


@pytest.mark.parametrize("agrees", [True, False])
def test_birdnet_has_weight_only_where_it_agrees_with_the_spectrogram(agrees):
    random, call = np.random.default_rng(0), np.arange(301) % 10 == 0
    seen, heard = (random.normal(0, 10, (301, size)) for size in (SIZE, 1024))
    seen[call] += random.normal(0, 10, SIZE)
    heard[call if agrees else np.isin(np.arange(301), [0, 5, 15, 25])] += random.normal(0, 10, 1024)
    pool = Pool(Sounds(seen[1:], heard[1:]), random.normal(size=300) + call[1:], np.arange(300))
    ranking = rank(pool, Sounds(seen[:1], heard[:1]), NONE, NONE > 0)
    assert ranking.birdnet_weight == pytest.approx(float(agrees), abs=0.1)
    assert call[1:][np.argsort(-ranking.scores)[:30]].all()


def test_a_search_of_format_1_is_ranked_again_with_no_audio(tmp_path):
    """The fixture is a search of `scene` with BirdNET. It is never regenerated."""
    out = shutil.copytree(FIXTURE, tmp_path / "moved")
    before = pd.read_csv(out / "detections.csv")
    add_verdicts(out, before[:1].assign(verdict="yes"))
    found = search(out=out)
    boxes = ["file", "start", "end", "freq_min", "freq_max"]
    assert sorted(found.events[boxes].to_numpy().tolist()) == sorted(before[boxes].to_numpy().tolist())
    assert found.events["start"][:2].tolist() == pytest.approx([2, 2], abs=0.05)
    assert found.classes.loc["up", ["confirmed", "without_birdnet"]].tolist() == [1, ""]


def test_a_store_of_format_1_has_the_descriptors_that_are_computed_today(scene):
    """If this fails, raise the version in query.py, so that old and new descriptors are not compared."""
    search("box.csv", "audio", "out")
    old, new = (Store(root / ".bioacoustic" / "store") for root in (FIXTURE, scene / "out"))
    (name,) = (path.stem for path in (old.root / "queries").iterdir())
    if not (new.root / "queries" / f"{name}.safetensors").exists():
        pytest.skip("the version was raised, or this system makes other test audio")
    np.testing.assert_allclose(Query.load(new, name).descriptors, Query.load(old, name).descriptors, atol=2)


def test_audio_that_moved_with_its_results_is_still_found_after_ranking_again(scene):
    search("box.csv", shutil.move("audio", "old/audio"), "old/results/2024/owl")
    shutil.move("old", "new")
    search(out="new/results/2024/owl")
    assert open_results("new/results/2024/owl").audio_path(0).is_relative_to(scene / "new" / "audio")
