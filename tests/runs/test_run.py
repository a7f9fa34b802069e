import json
from dataclasses import replace

import numpy as np
import pytest

from bioacoustic.errors import InputError
from bioacoustic.metrics.predictions import score_table
from bioacoustic.runs.run import load_run, suspects, worst_mistakes


def test_score_columns_are_prefixed_only_when_they_collide():
    classes = ["owl", "file", "score_file", "predicted"]
    table = score_table(classes, np.eye(4)[:2], np.array([[1, 1, 0, 0], [0, 0, 0, 0]], bool))
    assert list(table) == ["predicted", "owl", "score_score_file", "score_file", "score_predicted"]
    assert list(table["predicted"]) == ["owl; file", ""]


@pytest.mark.parametrize("multilabel", [False, True])
def test_a_run_reads_back_as_it_was_written(tmp_path, make_predictions, make_run, awkward_names, multilabel):
    written = make_predictions(awkward_names, multilabel=multilabel, unit_size=4)
    written = replace(written, weights=np.arange(len(written)) % 7 / 2)
    run = make_run(tmp_path / "run", written)

    loaded = load_run(run.folder)

    assert (loaded.recipe, loaded.metrics) == (run.recipe, run.metrics)
    assert loaded.predictions.classes == awkward_names
    for name in ("targets", "decided", "scores", "units", "weights"):
        np.testing.assert_allclose(getattr(loaded.predictions, name), getattr(written, name))
    text = (run.folder / "predictions.csv").read_text("utf-8")
    assert text.startswith("file,start,end,label,predicted,fold,")
    assert ",=1+1" not in text


def test_unfinished_damaged_and_newer_runs_are_refused(tmp_path, make_predictions, make_run):
    with pytest.raises(InputError, match="not a finished run"):
        load_run(tmp_path)
    run = make_run(tmp_path / "run", make_predictions())
    table = run.folder / "predictions.csv"
    table.write_bytes(b"\n".join(table.read_bytes().splitlines()[:50]))
    with pytest.raises(InputError, match="damaged"):
        load_run(run.folder)
    (run.folder / "metrics.json").write_bytes(json.dumps({"format": 99}).encode())
    with pytest.raises(InputError, match="Upgrade"):
        load_run(run.folder)


def test_opening_a_run_reads_no_environment_and_runs_no_code(
    tmp_path, make_predictions, make_run, monkeypatch
):
    monkeypatch.setenv("SECRET", "hunter2")
    run = make_run(tmp_path / "run", make_predictions(), recipe={"data": {"label": "${oc.env:SECRET}"}})
    assert load_run(run.folder).recipe["data"]["label"] == "${oc.env:SECRET}"
    code = f"seed: !!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']"
    (run.folder / "recipe.yaml").write_text(code, encoding="utf-8")
    with pytest.raises(InputError, match="not valid YAML"):
        load_run(run.folder)
    assert not (tmp_path / "ran").exists()


def test_suspects_are_the_clips_whose_labels_were_swapped(make_predictions):
    predictions = make_predictions(skill=8)
    predictions.targets[[0, 1]] = predictions.targets[[1, 0]]
    found = {(clip["file"], clip["label"], clip["predicted"]) for clip in suspects(predictions)}
    assert found == {("0.wav", "b", "a"), ("1.wav", "a", "b")}


def test_a_class_that_the_model_never_finds_has_no_suspects(make_predictions):
    predictions = make_predictions(skill=8)
    lost = predictions.targets[:, 2]
    predictions.scores[lost], predictions.decided[lost] = [1, 0, 0], [True, False, False]
    assert suspects(predictions) == []


def test_an_unannotated_call_is_a_suspect_unless_it_is_unscored(make_predictions):
    predictions = make_predictions("a", skill=12, multilabel=True)
    predictions.targets[[0, 2]] = False
    predictions.weights[2] = 0
    assert [(clip["file"], clip["label"]) for clip in suspects(predictions)] == [("0.wav", "")]


def test_one_confusion_does_not_crowd_out_the_other_mistakes(make_predictions):
    predictions = make_predictions(skill=50)
    lost = predictions.targets[:, 2]
    predictions.scores[lost], predictions.decided[lost] = [1, 0, 0], [True, False, False]
    predictions.scores[0], predictions.decided[0] = [0.4, 0.6, 0], [False, True, False]
    rows = worst_mistakes(predictions)
    assert len(rows) == 12
    assert rows[-1] == 0
    assert lost[rows[:-1]].all()


def test_a_call_is_listed_once_however_many_windows_hold_it(make_predictions):
    predictions = make_predictions("a", skill=50, multilabel=True)
    rows = [0, 2, 4, 6, 8]
    predictions.table.loc[rows, "file"] = ["x", "x", "x", "x", "y"]
    predictions.table.loc[rows, "start"] = [0, 0.5, 1, 2.5, 0.5]
    predictions.table["end"] = predictions.table["start"] + 2
    predictions.scores[rows, 0], predictions.decided[rows] = [0.02, 0.01, 0.03, 0.04, 0.05], False
    assert list(worst_mistakes(predictions)) == [2, 6, 8]
    assert [clip["start"] for clip in suspects(predictions)] == [0.5, 2.5, 0.5]
