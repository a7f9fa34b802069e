import json
from dataclasses import replace

import numpy as np
import pytest

from bioacoustic.errors import InputError
from bioacoustic.metrics.predictions import score_table
from bioacoustic.runs.folder import claimed
from bioacoustic.runs.run import RUN_FORMAT, load_run, save_run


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


def test_a_run_is_finished_only_after_its_report(tmp_path, make_predictions, make_run):
    run = replace(make_run(tmp_path / "first", make_predictions()), folder=tmp_path / "run")
    del run.metrics["format"]
    seen = []
    save_run(run, "seed: 0", lambda result: seen.extend(path.name for path in result.folder.iterdir()))
    assert sorted(seen) == ["predictions.csv", "recipe.yaml"]
    assert json.loads((run.folder / "metrics.json").read_bytes()) == run.metrics
    assert run.metrics["format"] == RUN_FORMAT


def test_logs_block_no_command_and_are_kept(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "field.txt").write_bytes(b"mine")
    with pytest.raises(KeyboardInterrupt), claimed(tmp_path, "mistyped"):
        raise KeyboardInterrupt
    with claimed(tmp_path, "corrected"):
        pass
    assert (tmp_path / "logs" / "field.txt").read_bytes() == b"mine"


@pytest.mark.parametrize("name", ["0.fold", "0/last.ckpt"])
def test_work_in_progress_keeps_the_folder_for_its_own_run(tmp_path, name):
    with pytest.raises(KeyboardInterrupt), claimed(tmp_path, "first") as work:
        (work / name).parent.mkdir(exist_ok=True)
        (work / name).touch()
        raise KeyboardInterrupt
    with pytest.raises(InputError, match="an unfinished run"), claimed(tmp_path, "second"):
        pass
    with claimed(tmp_path, "first") as work:
        assert (work / name).is_file()
