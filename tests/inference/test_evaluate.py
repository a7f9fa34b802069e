from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import soundfile

from bioacoustic import InputError, evaluate, fit, load_model, predict


@pytest.fixture(scope="module")
def fitted_with(small_recipe, tmp_path_factory):
    """Gives one model, as if it had been fitted with these data settings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bioacoustic.training.fit.write_report", lambda result: None)
        model = load_model(fit(small_recipe, out=tmp_path_factory.mktemp("fitted") / "run").folder)
    return lambda **settings: replace(model, data=model.data.model_copy(update=settings))


@pytest.fixture
def table(tones, tmp_path):
    files = sorted(tones.rglob("*.wav"))
    rows = pd.DataFrame({"file": files, "kind": [file.parent.name for file in files]})
    rows.to_csv(tmp_path / "new.csv", index=False)
    return tmp_path / "new.csv"


def test_new_data_may_keep_their_labels_elsewhere_than_the_training_data(fitted_with, tones, table):
    for fitted, data, overrides in [
        (fitted_with(label="kind"), table, []),
        (fitted_with(label="kind"), tones, []),
        (fitted_with(label_pattern="^(.+)_"), table, ["data.label=kind"]),
        (fitted_with(label_pattern="^(.+)_"), tones, ["data.label_level=1"]),
    ]:
        assert evaluate(fitted, data, overrides).metrics["accuracy"] == 1


def test_a_missing_label_column_is_traced_to_the_fit_only_if_it_came_from_there(fitted_with, table):
    with pytest.raises(InputError, match=r"no column 'Espèce'.*model's fit.*data\.label=label"):
        evaluate(fitted_with(label="Espèce"), table)
    with pytest.raises(InputError, match=r"Choices: file, kind\.$"):
        evaluate(fitted_with(label="Espèce"), table, ["data.label=typo"])


def test_a_pattern_that_finds_nothing_is_traced_to_the_fit_only_if_it_came_from_there(fitted_with, tones):
    fitted = fitted_with(label_pattern="^(.+)_")
    with pytest.raises(InputError, match=r"finds nothing in 30 .*model's fit.*data\.label_pattern=null"):
        evaluate(fitted, tones)
    assert evaluate(fitted, tones, ["data.label_pattern=null"]).metrics["accuracy"] == 1
    with pytest.raises(InputError, match=r"'\(x\)' finds nothing in .* more\.$"):
        evaluate(fitted, tones, ["data.label_pattern=(x)"])


def test_the_fits_groups_do_not_apply_to_new_data(fitted_with, tones):
    assert evaluate(fitted_with(group="site", group_pattern="^(.+)_"), tones).metrics["accuracy"] == 1


@pytest.mark.parametrize("key", ["window", "hop", "sample_rate", "low_hz", "high_hz", "max_background"])
def test_a_setting_that_cannot_apply_to_a_saved_model_is_refused(fitted_with, tones, key):
    with pytest.raises(InputError, match=rf"^data\.{key}: 200 cannot apply"):
        evaluate(fitted_with(), tones, [f"data.{key}=200"])


def test_tight_clips_is_refused_in_the_words_of_a_recipe(fitted_with, tones):
    for fitted in (False, None):
        with pytest.raises(InputError, match="true cannot apply here: the saved model has false"):
            evaluate(fitted_with(tight_clips=fitted), tones, ["data.tight_clips=true"])
        assert (
            evaluate(fitted_with(tight_clips=fitted), tones, ["data.tight_clips=false"]).metrics["accuracy"]
            == 1
        )


def test_the_models_own_settings_may_be_repeated(fitted_with, tones):
    assert evaluate(fitted_with(), tones, ["data.window=0.6", "data.low_hz=null"]).metrics["accuracy"] == 1


def test_predict_points_to_detect_for_a_detector_on_long_files(fitted_with, tones, tmp_path):
    soundfile.write(tmp_path / "long.wav", np.random.default_rng(0).normal(0, 0.1, 80_000), 8000)
    assert "bioacoustic detect" in predict(fitted_with(task="detect"), tmp_path).notes[0]
    assert not predict(fitted_with(task="detect"), tones / "low").notes
    assert not any("bioacoustic detect" in note for note in predict(fitted_with(), tmp_path).notes)
