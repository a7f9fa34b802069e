import json
import shutil
from pathlib import Path

import pytest
import yaml

from bioacoustic import compare, load_recipe, load_run

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
OLD_EVENTS = {
    "precision": 0.8,
    "recall": 0.4,
    "f1": 8 / 15,
    "average_precision": 0.5,
    "false_alarms_per_hour": 0.5,
    "calls": 10,
    "found": 4,
    "missed": 6,
    "false_alarms": 1,
}


@pytest.mark.parametrize("run_format", [1, 2])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"train": {"schedule": "plateau"}, "split": {"holdout": [7.0, 2.0, 1.0], "set_aside": 0.2}},
        {"augment": [{"name": "gain"}]},
    ],
)
def test_an_old_run_has_the_recipe_that_fitting_it_again_would_store(tmp_path, run_format, changes):
    old = shutil.copytree(FORMAT_1, tmp_path / "old")
    recipe = yaml.safe_load((old / "recipe.yaml").read_bytes())
    for key, change in changes.items():
        recipe[key] = recipe[key] | change if isinstance(change, dict) else change
    (old / "recipe.yaml").write_text(yaml.safe_dump(recipe), "utf-8")
    metrics = json.loads((old / "metrics.json").read_bytes()) | {"format": run_format}
    (old / "metrics.json").write_text(json.dumps(metrics), "utf-8")
    new = shutil.copytree(old, tmp_path / "new")
    today = load_recipe(old / "recipe.yaml", {"data.tight_clips": False}).to_yaml()
    (new / "recipe.yaml").write_text(today, "utf-8")

    loaded = load_run(old)

    assert loaded.recipe == yaml.safe_load(today)
    assert loaded.metrics == metrics
    assert compare([old, new]).settings.empty


def test_an_old_detector_keeps_its_scores_and_is_ranked_by_windows(
    tmp_path, make_predictions, make_run, capsys
):
    events = OLD_EVENTS | {"hours": 2.0, "per_class": {"owl": OLD_EVENTS}}
    old = make_run(tmp_path / "old", make_predictions(["owl"], skill=3, multilabel=True), events=events)
    loaded = load_run(old)
    loaded.show()
    assert "F1 of calls 53.3% at any overlap: 4 of 10 calls found" in capsys.readouterr().out
    upgraded = loaded.metrics["events"]
    assert upgraded.items() >= OLD_EVENTS.items()
    assert (upgraded["min_iou"], upgraded["any_overlap"]["f1"], upgraded["time_flagged"]) == (0, 8 / 15, None)

    added = {"headline": "event_f1", "event_f1": 0.99, "events": upgraded | {"min_iou": 0.5}}
    new = make_run(tmp_path / "new", make_predictions(["owl"], skill=1, multilabel=True), **added)
    comparison = compare([new, old])
    assert list(comparison.table["run"]) == ["old", "new"]
    assert list(comparison.table["average_precision"]) == [
        run.metrics["average_precision"] for run in (old, new)
    ]
    assert "ranked by average precision of windows" in " ".join(comparison.sentences)
