import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile

from bioacoustic import InputError, embed, evaluate, fit, load_model, load_run, predict


@pytest.fixture(scope="module")
def run(small_recipe, tmp_path_factory):
    return fit(small_recipe, out=tmp_path_factory.mktemp("run")).folder


def scores(result):
    return result.table.set_index("file")[["high", "low", "middle"]]


def test_a_files_scores_do_not_depend_on_its_company(run, tones):
    together = scores(predict(run, tones))
    for file in together.index[::7]:
        np.testing.assert_allclose(
            scores(predict(run / "model", file)).loc[file], together.loc[file], atol=1e-5
        )
    samples, rate = soundfile.read(file)
    np.testing.assert_allclose(load_model(run).score(samples, rate), together.loc[file], atol=1e-5)


def test_a_run_serves_as_its_model(run, tones):
    result, file = load_run(run), tones / "low" / "0.wav"
    assert list(predict(result, file).table["predicted"]) == ["low"]
    assert repr(load_model(result)) == "Model(classes=['high', 'low', 'middle'])"
    for name in (file, str(file)):
        with pytest.raises(InputError, match=r"use bioacoustic\.predict"):
            load_model(result).score(name, 8000)


def test_a_long_clip_is_heard_to_its_end(run, tones):
    model = load_model(run)
    call, rate = soundfile.read(tones / "low" / "0.wav")
    noise = 0.1 * np.random.default_rng(0).standard_normal(3 * rate)
    ending = noise.copy()
    ending[-len(call) :] = call
    low = model.classes.index("low")
    assert model.score(ending, rate)[low] > 2 * model.score(noise, rate)[low]


def test_bad_files_are_listed_and_take_no_other_files_scores(run, tones, tmp_path):
    shutil.copy(tones / "low" / "0.wav", tmp_path / "b.wav")
    shutil.copy(tones / "high" / "0.wav", tmp_path / "d.wav")
    (tmp_path / "a.wav").write_bytes(b"not audio")
    soundfile.write(tmp_path / "c.wav", [0.1, np.nan, 0.2], 8000, "FLOAT")
    result = predict(run, [tmp_path, tmp_path / "e.wav"], tmp_path / "scores.csv")
    assert list(result.failed) == [str(tmp_path / name) for name in ("a.wav", "c.wav", "e.wav")]
    assert "NaN" in result.failed[str(tmp_path / "c.wav")]
    table = pd.read_csv(tmp_path / "scores.csv")
    assert table[["file", "predicted"]].to_numpy().tolist() == [
        [str(tmp_path / "b.wav"), "low"],
        [str(tmp_path / "d.wav"), "high"],
    ]


def test_audio_that_lacks_the_band_is_pointed_out(run, tones, write_tones, tmp_path):
    assert not predict(run, tones).notes
    note, *_ = predict(run, write_tones(tmp_path, {"low": 400}, clips=2, rate=2000)).notes
    assert "1,000 Hz" in note
    assert "4,000 Hz" in note


def test_an_empty_folder_and_a_bad_out_are_refused(run, tones, tmp_path):
    with pytest.raises(InputError, match="no audio files"):
        predict(run, tmp_path)
    with pytest.raises(InputError, match=r"should end in \.csv"):
        predict(run, tones, tmp_path / "call.wav")


@pytest.mark.parametrize("channel", [0, "left"])
def test_a_channel_that_cannot_be_is_refused(run, tones, channel):
    with pytest.raises(InputError, match="channel"):
        predict(run, tones, channel=channel)


def test_embeddings_are_the_same_in_either_format(run, tones, tmp_path):
    embed(run, tones, tmp_path / "e.csv")
    embed(run, tones, tmp_path / "e.npz")
    table, arrays = pd.read_csv(tmp_path / "e.csv", index_col="file"), np.load(tmp_path / "e.npz")
    assert arrays["embeddings"].shape == (30, 48)
    assert list(arrays["files"]) == list(table.index)
    np.testing.assert_allclose(table, arrays["embeddings"], rtol=1e-6)


def test_evaluate_counts_unknown_classes_as_errors(run, write_tones, tmp_path):
    write_tones(tmp_path, {"low": 400, "high": 2500, "new": 3500}, clips=4, seed=3)
    (tmp_path / "low" / "broken.wav").write_bytes(b"")
    result = evaluate(run, tmp_path)
    assert result.metrics["accuracy"] == pytest.approx(8 / 12)
    assert any("does not know new" in note for note in result.metrics["notes"])
    assert list(result.failed) == ["low/broken.wav"]
    assert evaluate(run, tmp_path, ["data.labels.new=ignore"]).metrics["accuracy"] == 1


def test_a_model_needs_no_cache_data_or_training_library(run, tones, tmp_path, monkeypatch):
    moved = shutil.copytree(run / "model", tmp_path / "moved")
    assert str(tones) not in (moved / "model.json").read_text("utf-8")
    monkeypatch.setenv("BIOACOUSTIC_CACHE", str(tmp_path / "cache"))
    script = (
        "import sys, bioacoustic\n"
        "bioacoustic.load_recipe('best')\n"  # This imports timm, as opening some models does.
        "print(bioacoustic.predict(*sys.argv[1:]).table['predicted'][0], "
        "{'lightning', 'wandb', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, moved, tones / "low"], text=True)
    assert output.strip() == "low set()"
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda stored: stored.update(format=99, novelty=1), "format 99.*Upgrade"),
        (lambda stored: stored["pipeline"]["head"].update(name="os.system"), "no head 'os.system'.*plugin"),
        (lambda stored: stored["data"].update(window=3600), "data.window"),
        (lambda stored: stored["pipeline"]["frontend"].update(bands=32), "does not fit"),
        (lambda stored: stored["pipeline"].update(classifier={"name": "knn"}), "does not fit"),
        (lambda stored: stored.pop("classes"), "classes"),
    ],
)
def test_a_model_that_cannot_be_opened_says_why(run, tmp_path, change, cause):
    folder = shutil.copytree(run / "model", tmp_path / "model")
    stored = json.loads((folder / "model.json").read_bytes())
    change(stored)
    (folder / "model.json").write_text(json.dumps(stored), encoding="utf-8")
    with pytest.raises(InputError, match=cause):
        load_model(folder)


def test_weights_cut_short_are_named(run, tmp_path):
    weights = shutil.copytree(run / "model", tmp_path / "model") / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        load_model(tmp_path)


@pytest.mark.parametrize("command", [predict, embed])
def test_damaged_weights_give_a_message_and_never_nan(run, tones, command):
    model = load_model(run)
    model.network.frontend.power.taper[0] = np.nan
    with pytest.raises(InputError, match="damaged"):
        command(model, tones / "low" / "0.wav")


def test_a_tilde_is_the_home_folder(run, tones, tmp_path, home):
    shutil.copytree(run, tmp_path / "run")
    predict("~/run", tones / "low" / "0.wav", "~/scores.csv")
    assert (tmp_path / "scores.csv").is_file()
