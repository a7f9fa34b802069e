"""Optional animal models as views, and how the views are weighed."""

import numpy as np
import pytest

from bioacoustic import fit, load_model, load_recipe, predict
from bioacoustic.models.embedder import Embedder

pytestmark = pytest.mark.usefixtures("no_report")

MEL = {"frontend": {"name": "log_mel", "bands": 24, "hop": 256}, "encoder": "identity", "head": "pool"}
DEAF = MEL | {"frontend": {"name": "log_mel", "bands": 2, "n_fft": 16, "hop": 2000}}
BIRDNET = {"optional": True, "encoder": {"name": "birdnet", "output": 1}, "head": "pool"}


def views(mixes=(), **branches):
    return {
        "frontend.name": "waveform",
        "encoder": {"name": "parallel", "balance": True, "branches": branches},
        "head.statistics": ["mean"],
        "classifier.standardize": False,
        "classifier.mixes": list(mixes),
    }


def test_the_first_mix_is_kept_unless_another_is_clearly_better(small_recipe, tmp_path):
    def shares(name, *weights):
        run = fit(small_recipe, views([{"mel": w} for w in weights], deaf=DEAF, mel=MEL), tmp_path / name)
        return {round(setting["mix"]["mel"], 2) for setting in run.metrics["chosen"].values()}

    assert shares("poor first", 0, 9) == {0.9}
    assert shares("good first", 9, 0) == {0.9}


def test_without_an_animal_model_the_run_is_that_of_the_other_views(small_recipe, tmp_path):
    offered = fit(small_recipe, views([{"birdnet": 1}], mel=MEL, birdnet=BIRDNET), tmp_path / "offered")
    plain = fit(small_recipe, views(mel=MEL), tmp_path / "plain")
    np.testing.assert_array_equal(offered.predictions.scores, plain.predictions.scores)
    assert not offered.recipe["encoder"]["branches"].get("birdnet")
    assert not (offered.model_folder / "LICENCE.txt").exists()


def test_best_says_once_how_to_add_an_animal_model(monkeypatch):
    said = []
    monkeypatch.setattr("bioacoustic.console.note_once", said.append)
    load_recipe("best")
    assert len(said) == 1
    assert "bioacoustic download birdnet" in said[0]


def test_an_installed_model_is_recorded_cached_alone_and_credited(
    small_recipe, tones, tmp_path, monkeypatch, birdnet
):
    fit(small_recipe, views(mel=MEL), tmp_path / "first")
    computed, forward = set(), Embedder.forward_view
    monkeypatch.setattr(
        Embedder, "forward_view", lambda self, view, waves: computed.add(view) or forward(self, view, waves)
    )
    run = fit(small_recipe, views(mel=MEL, birdnet=BIRDNET), tmp_path / "second")
    assert computed == {1}
    assert run.recipe["encoder"]["branches"]["birdnet"]["optional"] is False
    assert load_model(run).familiar.columns.min() >= 2 * 48  # Past the mel view's 48 features, pooled twice.
    assert "CC BY-NC-SA 4.0" in (run.model_folder / "LICENCE.txt").read_text(encoding="utf-8")

    monkeypatch.setenv("BIOACOUSTIC_MODELS", str(tmp_path / "none"))
    assert set(predict(load_model(run), tones / "low").table["predicted"]) == {"low"}


def test_naming_birdnet_is_enough_to_fit_on_it(birdnet):
    recipe = load_recipe("fast", ["encoder.name=birdnet"])
    assert (recipe.frontend["name"], recipe.encoder["name"]) == ("waveform", "birdnet")
