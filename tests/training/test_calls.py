"""The call detector, from annotations to boxes. The audio is synthetic, so no score here is an accuracy."""

import json
from functools import partial
from pathlib import Path

import lightning
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import soundfile

from bioacoustic import (
    InputError,
    KFoldDataModule,
    RecipeModule,
    compare,
    detect,
    embed,
    evaluate,
    export,
    fit,
    load_model,
    load_recipe,
    load_run,
    predict,
    sweep,
)
from bioacoustic.audio import decode
from bioacoustic.inference.detection import call_scan
from bioacoustic.training.call_batches import crop_loader

RATE = 8000
STORED = Path(__file__).parents[1] / "fixtures" / "call-detector"
KINDS = {"up": (0.1, 600, 1200), "down": (0.3, 2800, 2000)}
"""Seconds, and the first and last frequency."""
SMALL = {
    "frontend.bands": 24,
    "frontend.frames_per_call": 8,
    "encoder.channels": [8, 20],
    "encoder.width": 24,
    "head.units": 12,
    "train.epochs": 6,
    "split.folds": 2,
}


def record(path, calls, seconds, seed=0):
    """Writes sweeps in noise. `calls` are starts and kinds. Gives their rows."""
    samples, rows = 0.02 * np.random.default_rng(seed).standard_normal(seconds * RATE), []
    for start, kind in calls:
        length, first, last = KINDS[kind]
        hertz = np.linspace(first, last, round(length * RATE))
        samples[round(start * RATE) :][: len(hertz)] += 0.15 * np.sin(2 * np.pi * np.cumsum(hertz) / RATE)
        rows.append((path.name, start, start + length, kind, min(first, last), max(first, last)))
    soundfile.write(path, samples, RATE)
    return pd.DataFrame(rows, columns=["file", "start", "end", "label", "freq_min", "freq_max"])


def scattered(seed):
    random = np.random.default_rng(seed)
    ups = 0.3 + np.cumsum(random.uniform(0.13, 1, 18))
    downs = 0.3 + np.cumsum(random.uniform(0.4, 1.5, 10))
    return [(start, "up") for start in ups] + [(start, "down") for start in downs]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    rows = pd.concat(record(folder / f"{seed}.wav", scattered(seed), 16, seed) for seed in range(4))
    rows.assign(fold=rows["file"].str[0].astype(int) % 2).to_csv(folder / "calls.csv", index=False)
    return folder / "calls.csv"


def changed(table, tmp_path, change):
    change(pd.read_csv(table)).to_csv(tmp_path / "calls.csv", index=False)
    return SMALL | {"data.path": str(tmp_path / "calls.csv"), "data.audio": str(table.parent)}


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    return fit("detector", SMALL | {"data.path": str(table)}, tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def bout(tmp_path_factory):
    """Calls that nearly touch, that overlap another class, that cross windows, and that end the recording."""
    calls = [(1 + 0.14 * place, "up") for place in range(50)] + [(3.0, "down"), (19.6, "down")]
    path = tmp_path_factory.mktemp("bout") / "bout.wav"
    record(path, calls, 20, seed=9).to_csv(path.with_suffix(".csv"), index=False)
    return path


def test_a_fit_finds_calls_out_of_fold_and_reports_their_boxes(run):
    events = run.metrics["events"]
    assert (events["calls"], run.metrics["headline"]) == (112, "event_f1")
    assert events["f1"] > 0.85 > 3 * run.metrics["baselines"]["majority"]
    assert events["errors"]["onset"] < 0.03 and events["errors"]["freq_max"] < 400
    held_out = pd.read_csv(run.folder / "held_out_calls.csv")
    assert (held_out["passed"] & held_out["found"]).sum() == events["found"]
    page = run.report_path.read_text("utf-8")
    assert "Annotated and found" in page and "Precision against recall" in page
    assert compare(run.folder).table["event_f1"].tolist() == pytest.approx([events["f1"]])
    assert load_recipe(run.folder / "recipe.yaml").data.call_seconds == 0.16


def test_each_call_of_a_bout_is_counted_once_and_measured(run, bout, tmp_path):
    events = detect(run, bout, tmp_path, format="raven").events
    assert events["label"].value_counts().to_dict() == {"up": 50, "down": 2}
    ups = events[events["label"] == "up"]
    assert ups["start"].to_numpy() == pytest.approx(1 + 0.14 * np.arange(50), abs=0.05)
    assert ups["duration"].to_numpy() == pytest.approx(ups["end"] - ups["start"], abs=1e-5)
    assert ups["peak_freq"].between(550, 1250).all() and (ups["freq_min"] < ups["freq_max"]).all()
    raven = pd.read_csv(next(tmp_path.glob("*.selections.txt")), sep="\t")
    assert raven["High Freq (Hz)"].to_numpy() == pytest.approx(events["freq_max"], abs=0.1)
    # The power of a sweep, against the noise in a band as wide as its box.
    down = events[events["label"] == "down"].iloc[-1]
    noise = 0.02**2 * (down["freq_max"] - down["freq_min"]) / (RATE / 2)
    assert down["snr"] == pytest.approx(10 * np.log10(0.15**2 / 2 / noise), abs=3)


def test_the_calls_are_the_same_wherever_blocks_fall_and_with_more_workers(run, bout, tmp_path, monkeypatch):
    plain = detect(run, bout, tmp_path / "plain").events
    pd.testing.assert_frame_equal(detect(run, bout, tmp_path / "workers", workers=2).events, plain, atol=1e-2)
    monkeypatch.setattr(call_scan, "stream", partial(decode.stream, block_seconds=0.77))
    monkeypatch.setattr(call_scan, "chunk_windows", lambda window: 2)
    pd.testing.assert_frame_equal(detect(run, bout, tmp_path / "blocks").events, plain, atol=1e-2)
    pd.testing.assert_frame_equal(detect([run, run], bout, tmp_path / "twice").events, plain, atol=1e-2)


def test_digital_silence_makes_no_calls_and_hides_none(run, tmp_path):
    record(path := tmp_path / "gaps.wav", [(3.2, "up")], 8)
    samples, _ = soundfile.read(path)
    samples[: 2 * RATE] = samples[4 * RATE : 7 * RATE] = 0
    soundfile.write(path, samples, RATE)
    assert detect(run, path, tmp_path / "out").events["start"].tolist() == pytest.approx([3.2], abs=0.05)


def test_evaluate_takes_a_threshold_and_gives_intervals(run, table):
    usual, strict = (evaluate(run, table, threshold=least).metrics for least in (None, 0.999))
    assert strict["found"] < usual["found"] and set(strict["thresholds"].values()) == {0.999}
    assert usual["intervals"]["f1"][0] <= usual["f1"] <= usual["intervals"]["f1"][1]
    assert usual["errors"]["offset"] < 0.03


def test_predict_gives_each_class_the_score_of_its_best_call(run, tmp_path):
    record(path := tmp_path / "clip.wav", [(1.0, "down")], 2)
    best = detect(run, path, tmp_path / "out").events["score"].max()
    assert predict(run, path).table.loc[0, ["predicted", "down"]].tolist() == [
        "down",
        pytest.approx(best, abs=1e-3),
    ]


def test_onnx_gives_the_same_scores_and_boxes(run, bout, tmp_path):
    model, session = load_model(run), onnxruntime.InferenceSession(export(run, tmp_path / "calls.onnx"))
    samples = soundfile.read(bout, dtype="float32")[0][RATE // 2 :][: model.window]
    names = [output.name for output in session.get_outputs()]
    outputs = {
        name: own[0] for name, own in zip(names, session.run(None, {"waveform": samples[None]}), strict=True)
    }
    (found,) = model.find_calls([samples], 0.3)
    best = found[found["score"].argmax()]
    place = np.unravel_index(outputs["scores"].argmax(), outputs["scores"].shape)
    assert (place[1], outputs["scores"][place]) == (best["label"], pytest.approx(best["score"], abs=1e-3))
    assert [outputs[name][place] for name in ("start", "end")] == pytest.approx(
        [best["start"], best["end"]], abs=0.03
    )
    assert outputs["freq_max"][place] == pytest.approx(best["freq_max"], abs=150)


def test_five_points_in_one_recording_teach_it_and_bands_are_then_measured(tmp_path, bout, no_report):
    rows = record(tmp_path / "one.wav", [(start, "down") for start in (1, 3.5, 5, 8, 10.3)], 12)
    rows.assign(start=rows["start"] + 0.15, end=rows["start"] + 0.15).iloc[:, :4].to_csv(
        tmp_path / "a.csv", index=False
    )
    settings = {"data.path": str(tmp_path / "a.csv"), "data.call_seconds": 0.3, "train.epochs": 3}
    run = fit("detector", SMALL | settings, tmp_path / "run")
    assert run.metrics["events"]["found"] >= 4 and "stretches" in " ".join(run.metrics["notes"])
    assert 1000 <= run.recipe["data"]["low_hz"] < 2000  # Measured, since the table gives no band.
    last = detect(run, bout, tmp_path / "out").events.iloc[-1]
    assert last[["freq_min", "freq_max"]].tolist() == pytest.approx([2000, 2800], abs=250)


def test_unreviewed_time_is_unknown(table, tmp_path):
    def partly(rows):
        rows = rows[(rows["file"] != "1.wav") | (rows["start"] < 3)]
        return rows.assign(annotated=np.where(rows["file"] == "1.wav", "partly", "fully"))

    fold = KFoldDataModule(load_recipe("detector", changed(table, tmp_path, partly)), "0").fold
    windows = fold.dataset.clips.table.iloc[fold.train]
    assert windows["start"][windows["file"] == "1.wav"].max() < 3.3
    known = crop_loader(fold, fold.train).dataset.known
    shares = pd.Series([own.mean() for own in known]).groupby(windows["file"].to_numpy()).max()
    assert shares["3.wav"] == 1 and 0 < shares["1.wav"] < 0.4


def test_a_fold_trains_the_same_whatever_its_test_calls_are_also_in_a_users_trainer(table, tmp_path):
    def trained(change):
        recipe = load_recipe("detector", changed(table, tmp_path, change) | {"split.validation": 0.4})
        data = KFoldDataModule(recipe, "0")
        lightning.seed_everything(0)
        module = RecipeModule(recipe, data)
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer("cpu", max_epochs=1, limit_train_batches=4, **quiet)
        trainer.fit(module, data)
        assert "val_loss" in trainer.callback_metrics
        assert {"test_loss", "test_event_f1"} <= trainer.test(module, data, verbose=False)[0].keys()
        assert trainer.predict(module, data)[0].shape[1] == 2
        return module.to_model().fingerprint

    def longer_and_lower(rows):
        tested = rows["fold"] == 0
        return rows.assign(end=rows["end"] + 0.5 * tested, freq_min=rows["freq_min"] - 500 * tested)

    assert trained(lambda rows: rows) == trained(longer_and_lower)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:1], "1 call in one place.*bioacoustic search"),
        (lambda rows: rows.assign(annotated="partly"), "nothing to tell them from"),
        (lambda rows: rows.assign(start=0, end=16), "whole recording.*`presence`"),
    ],
)
def test_annotations_that_cannot_teach_it_are_refused_with_the_cause(table, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        fit("detector", changed(table, tmp_path, change), tmp_path / "run")


@pytest.mark.parametrize(
    "setting",
    [
        "data: {window: 2}",
        "data: {hop: 0.5}",
        "data: {task: detect}",
        "frontend: {gain: 0.9}",
        "encoder: {stage: 3}",
        "encoder: birdnet",
        "head: pool",
        "classifier: {alpha: [2.0]}",
        "classifier: svm",
        "train: {hard_negative_rounds: 1}",
    ],
)
def test_a_recipe_with_settings_for_windows_is_told_to_extend_presence(setting, tmp_path):
    (recipe := tmp_path / "mine.yaml").write_text(f"extends: detector\n{setting}\n", "utf-8")
    with pytest.raises(InputError, match="extend the recipe `presence`"):
        load_recipe(recipe)


def test_a_stored_call_detector_finds_the_calls_that_it_always_found(tmp_path):
    place = np.arange(3 * RATE, dtype=np.int64)  # No random generator, whose streams may change.
    hiss, phase = (place * place * 7919 % 10_007) / 10_007 - 0.5, place % RATE / RATE - 0.4
    sweeps = np.sin(2 * np.pi * (600 + 3000 * phase) * phase) * (phase >= 0) * (phase < 0.1)
    soundfile.write(tmp_path / "sweeps.wav", 0.07 * hiss + 0.15 * sweeps, RATE)
    events = detect(STORED, tmp_path / "sweeps.wav", tmp_path / "out").events
    expected = pd.DataFrame(json.loads((STORED / "expected_calls.json").read_bytes()))
    pd.testing.assert_frame_equal(events[expected.columns], expected, rtol=2e-3, check_dtype=False)
    assert load_run(STORED).metrics["events"]["calls"] == 112
    assert load_recipe(STORED / "recipe.yaml").pipeline == load_model(STORED).network.specs


def test_a_stray_label_does_not_set_the_time_scale_and_noise_is_no_class(table, tmp_path):
    strays = pd.DataFrame({"file": "0.wav", "start": 1, "end": 11, "label": ["plane", "noise"], "fold": 0})
    recipe = load_recipe("detector", changed(table, tmp_path, lambda rows: pd.concat([rows, strays])))
    data = KFoldDataModule(recipe, None)
    assert (data.recipe.data.call_seconds, data.classes) == (0.16, ["down", "plane", "up"])


def test_embed_gives_a_vector_for_each_class(run, bout):
    assert embed(run, bout).table.shape == (1, 1 + 2 * (24 + 2 * 12))


def test_the_time_scale_can_be_swept_with_data_set_aside_and_no_cache(table, tmp_path, no_report):
    fixed = SMALL | {"data.path": table, "train.epochs": 1, "train.cache": "false"}
    settings = [f"{key}={value}".replace(", ", ",") for key, value in fixed.items()]
    swept = sweep(
        ["detector"], [*settings, "data.call_seconds=0.16,0.2", "data.fold=none"], tmp_path, holdout=0.25
    )
    assert not swept.failed and swept.holdout["events"]["calls"] == 28
