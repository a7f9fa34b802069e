import numpy as np
import pandas as pd
import pytest
import soundfile

from bioacoustic import audit, detect, evaluate, fit, load_model, sweep
from bioacoustic.config.settings import DataSettings, SplitSettings
from bioacoustic.training.dataset import Dataset

RATE = 8000
pytestmark = pytest.mark.usefixtures("no_report")


def recording(path, seconds, calls=(), rate=RATE, length=0.4):
    """Noise of its own, with an upsweep at each of `calls`."""
    random = np.random.default_rng(list(path.name.encode() + path.parent.name[:2].encode()))
    samples, times = random.normal(0, 0.02, int(seconds * rate)), np.arange(int(length * rate)) / rate
    for start in calls:
        sweep = np.sin(2 * np.pi * random.uniform(800, 1000) * (times + times**2 / length))
        samples[int(start * rate) :][: len(times)] += 0.15 * sweep * np.hanning(len(times))
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, samples, rate)
    return path


def annotate(folder, lengths, tops=(3000, 3000, 3000)):
    """Three recordings, each a fold, whose calls have these lengths and highest frequencies."""
    rows = []
    for fold, (length, top) in enumerate(zip(lengths, tops, strict=True)):
        starts = np.arange(1.0, 20, 4)
        file = recording(folder / f"{fold}.wav", 22, starts, length=length).name
        rows += [(file, start, start + length, "up", 700, top, fold) for start in starts]
    columns = ["file", "start", "end", "label", "freq_min", "freq_max", "fold"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "calls.csv", index=False)
    return folder / "calls.csv"


@pytest.fixture
def recipe(tmp_path):
    """It leaves the window to the data."""
    path = tmp_path / "plain.yaml"
    path.write_text(
        "split: {folds: 3}\nfrontend: {name: log_mel, bands: 24}\nencoder: identity\nhead: pool\nclassifier: ridge\n",
        encoding="utf-8",
    )
    return path


def test_a_fold_chooses_its_window_and_band_without_its_test_annotations(tmp_path):
    table = annotate(tmp_path, (0.4, 0.4, 1.8), (1500, 1500, 3500))
    data = Dataset.load(DataSettings(path=str(table), task="detect"), SplitSettings())
    assert (data.settings.window, data.settings.high_hz) == (2, 4000)
    fold = data.for_fold("2")
    assert (fold.settings.window, fold.settings.high_hz) == (0.5, 2000)
    assert set(fold.clips.table["file"][fold.folds.test("2")]) == {"2.wav"}
    assert data.for_fold("0") is data


def test_folds_with_different_windows_are_pooled_and_led_by_the_f1_of_calls(recipe, tmp_path):
    run = fit(
        recipe, {"data.path": annotate(tmp_path, (0.4, 0.4, 0.9)), "data.task": "detect"}, tmp_path / "run"
    )
    table, events = run.predictions.table, run.metrics["events"]
    assert (table["end"] - table["start"]).groupby(table["fold"]).max().round(3).tolist() == [1, 1, 0.5]
    assert events["calls"] == 15 and events["any_overlap"]["found"] >= 13
    assert run.metrics[run.metrics["headline"]] == 2 * events["found"] / (
        15 + events["found"] + events["false_alarms"]
    )


def test_annotations_that_are_set_aside_choose_nothing(recipe, tmp_path):
    settings = {"data.task": "detect", "data.fold": "none"}
    found = sweep(
        recipe, settings | {"data.path": annotate(tmp_path, (0.2, 0.4, 1.8))}, tmp_path / "s", holdout=0.3
    )
    longest_left = {"0.wav": 2, "1.wav": 2, "2.wav": 0.5}
    (aside,) = found.holdout["files"]
    assert load_model(found.best).data.window == longest_left[aside]
    assert found.holdout["events"]["calls"] == 5
    for seed in range(20):
        given = DataSettings(path=str(tmp_path / "calls.csv"), task="detect", fold="none")
        data = Dataset.load(given, SplitSettings(holdout=0.3, seed=seed))
        if set(data.holdout.table["file"]) == {"2.wav"}:
            break
    assert data.settings.window == 0.5


def test_one_recording_at_a_low_rate_does_not_narrow_the_band(tmp_path):
    table = annotate(tmp_path, (0.4, 0.4, 0.4))
    with table.open("a", encoding="utf-8") as file:
        print(recording(tmp_path / "quiet.wav", 5, rate=2000).name + ",,,,,,0", file=file)
    assert audit(table, ["data.task=detect"]).audio["high_hz"] == 4000


def test_evaluate_does_not_inherit_how_completely_the_fit_was_annotated(recipe, tmp_path):
    calls = pd.read_csv(table := annotate(tmp_path, (0.4, 0.4, 0.4)))
    quiet = calls.assign(start=calls["start"] + 1, end=calls["start"] + 3, label="background")
    pd.concat([calls, quiet]).to_csv(table, index=False)
    run = fit(
        recipe, {"data.path": table, "data.task": "detect", "data.annotated": "partly"}, tmp_path / "run"
    )
    calls[:1].to_csv(table, index=False)
    assert evaluate(run, table).metrics["precision"] == pytest.approx(0.2)
    assert evaluate(run, table, ["data.annotated=partly"]).metrics["precision"] == 1


@pytest.mark.parametrize("padded", [False, True])
def test_calls_cut_tight_against_long_noise_are_found_in_a_recording(padded, recipe, tmp_path):
    (tmp_path / "clips").mkdir()
    for number, seconds in enumerate(np.linspace(0.45, 0.8, 15)):
        samples, _ = soundfile.read(call := recording(tmp_path / f"clips/up/{number}.wav", seconds, [0.02]))
        soundfile.write(call, np.pad(samples, (0, padded * (3 * RATE - len(samples)))), RATE)
        recording(tmp_path / f"clips/noise/{number}.wav", 3)
    run = fit(recipe, {"data.path": tmp_path / "clips"}, tmp_path / "run")
    assert run.metrics["baselines"]["length"] == 1
    starts = np.arange(1.0, 30, 3)
    events = detect(run, recording(tmp_path / "long.wav", 31, starts), tmp_path / "found").events
    assert ((events["start"] + events["end"]) / 2).tolist() == pytest.approx(starts + 0.2, abs=0.25)


def test_digital_silence_changes_no_score_and_is_not_trained_on(small_recipe, write_tones, tmp_path):
    folder = write_tones(tmp_path / "clips", {"low": 400, "high": 2500})
    soundfile.write(folder / "low" / "dead.wav", np.zeros(RATE), RATE)
    run = fit(small_recipe, {"data.path": folder}, tmp_path / "run")
    assert run.metrics["tested"] == 20 and any("low/dead.wav" in note for note in run.metrics["notes"])
    assert evaluate(run, folder).metrics["tested"] == 20
    model, (samples, _) = load_model(run), soundfile.read(folder / "low" / "0.wav")
    for padding in [(0, 20_000), (20_000, 0), (300, 5000)]:
        assert model.score(np.pad(samples, padding), RATE) == pytest.approx(
            model.score(samples, RATE), abs=1e-6
        )


@pytest.mark.parametrize(
    ("parts", "test", "tested", "trained", "validated", "final"),
    [
        ("train val test", None, ["test"], {"train", "val"}, {"val"}, 3),
        ("Training Dev Evaluation", None, ["Evaluation"], {"Training", "Dev"}, {"Dev"}, 3),
        ("train val train", None, ["val"], {"train"}, set(), 2),
        ("train val test", ["val"], ["val"], {"train"}, set(), 2),
        ("train test_a test_b", None, ["test_a", "test_b"], {"train"}, set(), 3),
    ],
)
def test_named_parts_are_used_as_named(parts, test, tested, trained, validated, final, tones, tmp_path):
    files = sorted(tones.rglob("*.wav"))
    names = np.resize(parts.split(), len(files))
    pd.DataFrame({"file": files, "label": [file.parent.name for file in files], "fold": names}).to_csv(
        tmp_path / "clips.csv", index=False
    )
    folds = Dataset.load(DataSettings(path=str(tmp_path / "clips.csv")), SplitSettings(test=test)).folds
    assert folds.names == tested
    assert set(names[folds.train(tested[0])]) == trained
    assert set(names[folds.validation]) == validated
    assert len(set(names[folds.final])) == final
