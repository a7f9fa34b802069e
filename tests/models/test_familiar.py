import json
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import scipy.stats
import soundfile
import torch
from sklearn.neighbors import NearestNeighbors

from bioacoustic import (
    InputError,
    KFoldDataModule,
    RecipeModule,
    detect,
    fit,
    load_model,
    load_recipe,
    predict,
)
from bioacoustic.models.familiar import Neighbours, spectrum_shape
from bioacoustic.pipeline.base import Context
from bioacoustic.training import familiar
from bioacoustic.training.dataset import load_dataset
from bioacoustic.training.familiar import Sample, calibrated, limit

PITCHES = {"low": 400, "unfamiliar": 1100}
CONTEXT = Context(8000, 4800, 0, 4000, 2)


@pytest.fixture(scope="module")
def trained_on(write_tones, tmp_path_factory):
    return {"data.path": str(write_tones(tmp_path_factory.mktemp("known"), PITCHES, clips=20))}


@pytest.fixture(scope="module")
def run(small_recipe, trained_on, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bioacoustic.training.fit.write_report", lambda result: None)
        return fit(small_recipe, trained_on, tmp_path_factory.mktemp("run")).folder


@pytest.fixture(scope="module")
def clips(write_tones, tmp_path_factory):
    """Twenty new clips of the known kinds, then a buzz and a silence."""
    folder = write_tones(tmp_path_factory.mktemp("new"), PITCHES, seed=1)
    soundfile.write(folder / "y.wav", 0.3 * scipy.signal.square(np.arange(8000) * 0.41), 8000)
    soundfile.write(folder / "z.wav", np.zeros(8000), 8000)
    return [folder / "low", folder / "unfamiliar", folder / "y.wav", folder / "z.wav"]


def test_predict_marks_a_new_kind_of_sound_in_its_last_column(run, clips):
    result = predict(run, clips)
    assert list(result.table) == ["file", "predicted", "low", "score_unfamiliar", "unfamiliar"]
    *known, buzz, silence = marks = result.table["unfamiliar"]
    assert sum(known) <= 2 and buzz and not silence
    assert any(f"{sum(marks)} of 22 files marked unfamiliar" in note for note in result.notes)


@pytest.mark.parametrize("members", [1, 2])
def test_detect_and_ensembles_mark_the_same_sounds(run, clips, tmp_path, members):
    models = [run] * members
    assert predict(models, clips).table["unfamiliar"].equals(predict(run, clips).table["unfamiliar"])
    call, rate = soundfile.read(clips[0] / "0.wav")
    buzz = soundfile.read(clips[2])[0]
    soundfile.write(tmp_path / "a.wav", np.concatenate([call, np.zeros(3 * rate), buzz]), rate)
    for _ in range(2):  # The second is read back from the first.
        result = detect(models, tmp_path / "a.wav", tmp_path / "out", threshold=0.5)
        table = pd.read_csv(tmp_path / "out" / "detections.csv")
        assert table.columns[-1] == "unfamiliar" and not table["unfamiliar"][0]
        assert table["unfamiliar"].iloc[-1] and result.events["unfamiliar"].equals(table["unfamiliar"])
        assert any(f"{table['unfamiliar'].sum()} of {len(table)} detections" in note for note in result.notes)


def test_marks_survive_in_a_table_that_is_added_to(run, clips, tmp_path):
    for given in (clips[2], clips[3]):
        out = predict(run, given, tmp_path / "a.csv").out
    pd.testing.assert_frame_equal(
        pd.read_csv(out).drop(columns="predicted"),
        predict(run, clips[2:]).table.drop(columns="predicted"),
        check_dtype=False,
    )


def test_novelty_is_of_the_sound_and_is_skipped_below_the_least_score(run, clips):
    model = load_model(run)
    files = [clips[0] / "0.wav", clips[1] / "0.wav", clips[2]]
    windows = [soundfile.read(file, 2400, dtype="float32")[0] for file in files]
    scores, novelty = model.assess_windows(windows)
    np.testing.assert_array_equal(scores, model.score_windows(windows))
    np.testing.assert_allclose(model.assess_windows([windows[2] / 8])[1], novelty[2], atol=0.01)
    wanted = model.assess_windows(windows[:2], np.array([np.inf, 0.5]))[1]
    np.testing.assert_allclose(wanted, [np.nan, novelty[1]], atol=1e-3)


def test_a_module_gives_the_same_record_as_fit_and_it_reloads_exactly(
    run, small_recipe, trained_on, tmp_path
):
    recipe = load_recipe(small_recipe, trained_on)
    model = RecipeModule(recipe, KFoldDataModule(recipe, None)).to_model()
    model.save(tmp_path)
    windows = list(np.random.default_rng(0).normal(size=(3, 4000)).astype(np.float32))
    for other in (load_model(tmp_path), load_model(run)):
        np.testing.assert_array_equal(other.assess_windows(windows)[1], model.assess_windows(windows)[1])
    assert load_model(tmp_path).fingerprint == model.fingerprint


def test_a_damaged_record_is_refused_and_a_model_without_one_has_no_column(run, clips, tmp_path):
    folder = shutil.copytree(run / "model", tmp_path / "model")
    record = folder / "familiar.safetensors"
    record.write_bytes(record.read_bytes()[:-4] + b"oops")
    for spoil in (lambda: None, record.unlink):
        spoil()
        with pytest.raises(InputError, match=r"familiar\.safetensors is .*damaged"):
            load_model(folder)
    description = json.loads((folder / "model.json").read_bytes())
    del description["familiar"]
    (folder / "model.json").write_text(json.dumps(description), encoding="utf-8")
    assert list(predict(folder, clips[2]).table) == ["file", "predicted", "low", "unfamiliar"]
    assert predict(folder, clips[2]).table["unfamiliar"].dtype == np.float32


def test_the_sample_is_bounded_and_has_every_class(small_recipe, monkeypatch):
    monkeypatch.setattr(familiar, "MOST_WINDOWS", 9)
    dataset = load_dataset(load_recipe(small_recipe))
    sample = Sample.of(dataset, np.arange(22), CONTEXT, cached=False)
    assert len(sample.rows) <= 9 and sample.rows.max() < 22
    assert dataset.clips.targets[sample.rows].any(axis=0).all()


def test_distances_agree_with_scikit_learn():
    points, queries = np.random.default_rng(0).normal(size=(2, 40, 6)).astype(np.float32)
    found = Neighbours.of(torch.tensor(points), torch.arange(40), local=1).distance(torch.tensor(queries))
    scale = points.std(axis=0) + 0.1 * points.std(axis=0).mean()
    search = NearestNeighbors().fit(points / scale)
    spacing = search.kneighbors(n_neighbors=5)[0].mean(axis=1)
    distances, places = search.kneighbors(queries / scale, 3)
    np.testing.assert_allclose(
        found, np.log(distances.mean(axis=1) / spacing[places].mean(axis=1)), atol=5e-3
    )


def test_the_spectrum_is_of_the_models_band_alone():
    noise = np.random.default_rng(0).normal(size=4800).astype(np.float32)
    tone = noise + 3 * np.sin(2 * np.pi * 3030 / 8000 * np.arange(4800), dtype=np.float32)
    assert spectrum_shape(tone, CONTEXT)[:64].argmax() == 3030 * 64 // 4000
    below = Context(8000, 4800, 0, 2000, 2)
    np.testing.assert_allclose(spectrum_shape(tone, below), spectrum_shape(noise, below), atol=0.05)
    for window in (noise[:1], noise[:7], 0 * noise, 1e30 * noise):
        assert np.isfinite(spectrum_shape(window, CONTEXT)).all()


def _groups(count, random, spread=1.0):
    """Ten close windows for each group, in two views."""
    values = spread * random.normal(size=(2, count, 1, 8)) + 0.1 * random.normal(size=(2, count, 10, 8))
    return list(torch.tensor(values).float().flatten(1, 2))


def test_the_limit_holds_for_new_groups_and_not_just_new_clips():
    random, rows, marked = np.random.default_rng(0), np.arange(400), []
    for _ in range(5):
        known = calibrated(None, _groups(40, random), rows, np.ones((400, 1), bool), rows // 10)
        novelty = [known.novelty(*_groups(100, random, spread), np.ones(1000, int)) for spread in (1, 4)]
        marked.append(np.greater(novelty, 0).mean(axis=1))
    alike, far = np.mean(marked, axis=0)
    assert 0.005 < alike <= 0.05 and far > 0.95
    assert calibrated(None, _groups(40, random), rows, np.ones((400, 1), bool), 0 * rows) is None


def test_a_detectors_limit_holds_for_its_rare_calls():
    random, rows = np.random.default_rng(0), np.arange(1000)
    views = torch.tensor(random.normal(size=(2, 1100, 8))).float()
    views[:, 975:] *= 4
    known = calibrated(None, list(views[:, :1000]), rows, rows[:, None] >= 975, rows)
    assert (known.novelty(*views[:, 1000:], np.ones(100, int)) > 0).mean() <= 0.1


def test_few_groups_widen_the_limit():
    distances = np.linspace(-1, 1, 101)
    expected = scipy.stats.t.ppf(0.96, 3) * np.sqrt(1.25) * distances.std(ddof=1)
    assert limit(distances, 4) == pytest.approx(expected)
    assert limit(np.r_[np.zeros(95), np.ones(5)], 100) == 1
