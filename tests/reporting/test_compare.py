from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

from bioacoustic.errors import InputError
from bioacoustic.metrics.paired import paired_p_value
from bioacoustic.reporting.compare import compare
from bioacoustic.sweeps.plot import plot_sweep


def right(predictions):
    return (predictions.targets & predictions.decided).any(axis=1).astype(float)


@pytest.fixture
def sweep(tmp_path, make_predictions, make_run):
    folder = tmp_path / "sweep"
    make_run(folder / "a weak", make_predictions(skill=0.5, seed=1), recipe={"head": {"name": "<script>|"}})
    make_run(folder / "=1+1", make_predictions(skill=2.0, seed=3), recipe={"train": {"epochs": 5}})
    make_run(folder / "strong", make_predictions(skill=2.2, seed=2), recipe={"wandb": {"project": "x"}})
    return folder


@pytest.mark.parametrize("unit_size", [1, 10])
def test_the_paired_test_is_a_t_test_over_units(make_predictions, unit_size):
    first, second = (make_predictions(skill=skill, seed=skill, unit_size=unit_size) for skill in (1, 2))
    by_unit = [right(one).reshape(-1, unit_size).mean(axis=1) for one in (first, second)]
    assert paired_p_value(first, second) == pytest.approx(stats.ttest_rel(*by_unit).pvalue)


def test_the_paired_test_at_its_edges(make_predictions):
    assert paired_p_value(make_predictions(), make_predictions()) == 1
    assert paired_p_value(make_predictions(unit_size=500), make_predictions(seed=1, unit_size=500)) is None
    perfect = make_predictions(skill=50, unit_size=40)
    assert paired_p_value(perfect, replace(perfect, decided=np.roll(perfect.decided, 1, axis=1))) == 0.25
    weak, strong = (make_predictions("a", skill=skill, multilabel=True) for skill in (0.5, 3))
    assert paired_p_value(weak, strong) < 0.01


def test_a_sweep_folder_is_ranked_with_the_settings_that_differ(sweep, capsys):
    comparison = compare([sweep, sweep / "strong"])
    table = comparison.table
    assert list(table["run"]) == ["strong", "=1+1", "a weak"]
    assert table["p_value"][1] > 0.05 > table["p_value"][2]
    assert set(comparison.settings) == {"head.name", "train.epochs"}
    comparison.show()
    text = capsys.readouterr().out
    assert "train.epochs=5" in text and "1,234" in text and "<0.001" in text


def test_rows_are_paired_by_clip_and_not_by_place(tmp_path, make_predictions, make_run):
    first, second = make_predictions(skill=2), make_predictions(skill=1.5)
    make_run(tmp_path / "one" / "run", first)
    make_run(tmp_path / "two" / "run", second.select(np.random.default_rng(0).permutation(120)))
    table = compare([tmp_path / "one", tmp_path / "two"]).table
    assert list(table["run"]) == ["one/run", "two/run"]
    assert table["p_value"][1] == pytest.approx(stats.ttest_rel(right(first), right(second)).pvalue)


def test_moved_files_are_paired_and_renamed_ones_are_not(tmp_path, make_predictions, make_run):
    for name, prefix, skill in [("best", "", 3), ("moved", "C:\\audio\\", 2), ("renamed", "x", 1)]:
        predictions = make_predictions(skill=skill)
        predictions.table["file"] = prefix + predictions.table["file"]
        make_run(tmp_path / "runs" / name, predictions)
    assert list(compare(tmp_path / "runs").table["p_value"].notna()) == [False, True, False]


@pytest.mark.parametrize(
    ("fingerprint", "recipe", "message"),
    [
        (
            {"data": "d1", "folds": "f2"},
            {"split": {"seed": 7}},
            r"different folds \(split.seed is 0 against 7\)",
        ),
        ({"data": "d2", "folds": "f2"}, {"data": {"label": "call"}}, r"different data \(data.label is"),
        ({"data": "d2", "folds": "f1"}, {}, "the files themselves changed"),
    ],
)
def test_unlike_runs_are_refused(sweep, make_predictions, make_run, fingerprint, recipe, message):
    make_run(sweep / "other", make_predictions(), recipe=recipe, fingerprint=fingerprint)
    with pytest.raises(InputError, match=message):
        compare(sweep)


def test_a_wrong_folder_or_suffix_is_refused(sweep, tmp_path):
    with pytest.raises(InputError, match="not a finished run"):
        compare([sweep, tmp_path / "absent"])
    with pytest.raises(InputError, match=r"\.csv, \.md, \.html"):
        compare(sweep, tmp_path / "table.xlsx")


def test_names_stay_text_in_csv_and_markdown(sweep, tmp_path):
    table = compare(sweep, tmp_path / "table.CSV").table
    written = pd.read_csv(tmp_path / "table.CSV")
    assert list(written["run"]) == ["strong", "'=1+1", "a weak"]
    assert list(written["accuracy"]) == pytest.approx(list(table["accuracy"]))
    compare(sweep, tmp_path / "table.md")
    assert r"| head.name | gru | gru | \<script\>\| |" in (tmp_path / "table.md").read_text("utf-8")


def test_names_stay_text_in_a_browser(sweep, tmp_path, in_browser):
    compare(sweep, tmp_path / "table.html")
    script = 'report([...page.querySelectorAll("td, script")].map(cell => cell.tagName + cell.textContent))'
    cells = in_browser(tmp_path / "table.html", script)
    assert {"TD=1+1", "TD<script>|"} <= set(cells)
    assert all(cell.startswith("TD") for cell in cells)


@pytest.mark.filterwarnings("error")
def test_a_sweep_plot_has_a_panel_for_any_kind_of_value(tmp_path):
    table = pd.DataFrame(
        {
            "rate": [1e-4, 1e-3, 1e-2, 1e-1],
            "layers": [[64], [64, 32], None, "$x^$"],
            "flag": [True, False, True, False],
            "accuracy": [0.5, 0.7, 0.6, None],
        }
    )
    shapes = []
    for parameters in (["rate"], ["rate", "layers", "flag"]):
        plot_sweep(table.assign(low=0.4, high=0.8), parameters, "accuracy", tmp_path / "sweep.png")
        with Image.open(tmp_path / "sweep.png") as image:
            shapes.append(image.width)
    assert shapes[1] / shapes[0] == pytest.approx(3, abs=0.2)


def test_settings_are_shown_briefly_and_only_where_they_had_an_effect(
    tmp_path, make_predictions, make_run, capsys
):
    runs = [
        make_run(
            tmp_path / name,
            make_predictions(skill=size),
            recipe={
                "frontend": {
                    "name": "log_mel",
                    "hop": hop,
                    "deltas": bool(hop),
                    **dict.fromkeys("uvwxyz", size),
                },
                "head": {"name": name},
                "train": {"epochs": size},
            },
            curves={},
        )
        for name, size, hop in [("best", 1, None), ("other", 3, 64)]
    ]
    comparison = compare(runs, tmp_path / "table.md")
    comparison.show()
    text = capsys.readouterr().out
    assert "best: head.name=best, frontend.deltas=false, frontend.hop=null, " in text and "and 4 more" in text
    assert "vs top" in text and f"Wrote {tmp_path / 'table.md'}" in text
    assert "epochs" not in (tmp_path / "table.md").read_text("utf-8")
    assert list(comparison.table["train.epochs"]) == ["3", "1"]
    assert list(compare(runs[0]).table["run"]) == ["best"]


def test_other_data_are_refused_without_all_that_follows_from_them(sweep, make_predictions, make_run):
    data = {"path": "elsewhere", "task": "detect", "window": 2}
    make_run(sweep / "other", make_predictions(), recipe={"data": data}, fingerprint={"data": "d2"})
    with pytest.raises(InputError, match=r"\(data.path is .* against elsewhere\), so"):
        compare(sweep)


def test_repeats_are_shown_and_a_fast_dev_run_is_last_with_a_warning(
    tmp_path, make_predictions, make_run, capsys
):
    repeats = {"scores": [0.6, 0.8], "mean": 0.7, "sd": 0.14, "folds_vary": True}
    make_run(tmp_path / "trial", make_predictions(skill=9), fast_dev_run=True, warnings=["Odd."])
    make_run(tmp_path / "twice", make_predictions(), repeats=repeats, warnings=["Odd."])
    comparison = compare(tmp_path)
    comparison.show()
    text = capsys.readouterr().out
    assert list(comparison.table["run"]) == ["twice", "trial"]
    assert "70.0% ± 14.0 of 2" in text and "WARNING: twice, trial: Odd." in text
    assert all(
        "trial: This is a train.fast_dev_run" in each
        for each in (text, *map(comparison.text, (".md", ".html")))
    )


def test_a_slots_own_rate_and_the_first_weights_are_differences(tmp_path, make_predictions, make_run):
    first, second = ({"init_from": str(tmp_path / "secret" / name / "model")} for name in "ab")
    second |= {"learning_rates": {"encoder": 0.5}, "warmup_epochs": 2.0}
    for curves, more in [
        ({}, {}),
        (
            {"1": {"train_loss": [1]}},
            {"train.warmup_epochs": ["0.0", "2.0"], "train.learning_rates.encoder": ["null", "0.5"]},
        ),
    ]:
        runs = [
            make_run(tmp_path / name, make_predictions(), recipe={"train": train}, curves=curves)
            for name, train in [("one", first), ("two", second)]
        ]
        assert compare(runs).settings.to_dict("list") == {"train.init_from": ["a/model", "b/model"]} | more
