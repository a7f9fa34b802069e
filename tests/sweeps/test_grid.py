import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioacoustic.errors import InputError
from bioacoustic.sweeps.grid import Range, Space, split_values
from bioacoustic.sweeps.optimize import optimize

VALUES = ["1", "-2e-3", "[1,2]", "[[1,2],[3]]", "{a: 1, b: [2,3]}", '"a,b"', "'[,'", "it's", r"C:\x (1,2)\y"]


@given(st.lists(st.sampled_from(VALUES), min_size=1))
def test_only_commas_between_values_split(values):
    assert split_values(",".join(values)) == values


def test_paths_and_patterns_keep_their_commas(small_recipe):
    pattern = r"^(\d{2,4}),[a-z]"
    space = Space([small_recipe], ["data.path=calls, 2024", f"data.group_pattern={pattern}", "seed=1,2"])
    assert space.varied == ["seed"]
    data = space.grid()[0].recipe.data
    assert data.path.endswith("calls, 2024") and data.group_pattern == pattern


def test_a_setting_applies_to_the_recipes_that_have_it():
    trials = Space(["mfcc_svm", "resnet"], ["encoder.model=resnet18,resnet50"]).grid()
    assert {trial.name: trial.recipe.encoder.get("model") for trial in trials} == {
        "mfcc_svm": None,
        "resnet_model-resnet18": "resnet18",
        "resnet_model-resnet50": "resnet50",
    }


def test_names_are_distinct_and_safe_as_folders(small_recipe):
    settings = {"head.statistics": [["mean"], ["mean", "max"]], "classifier.alpha": [1, 1.0, [1, 2], [12]]}
    names = [trial.name for trial in Space([small_recipe], settings).grid()]
    assert len(names) == len(set(names)) == 6  # 1 and 1.0 are one recipe.
    assert not set("".join(names)) & set("<>:\"/\\|?*[] ,'")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["classifier.alpah=1,2"], "classifier.alpah: no such setting. Did you mean 'alpha'"),
        (["frontend.bands=16,-1"], r"frontend.bands: should be .*In small frontend.bands=-1"),
        (["split.seed=1,2"], "split.seed: .* could not be ranked"),
        (["data.channel=1,2"], "data.channel: .* could not be ranked"),
        (["classifier.alpha=0.1..10"], "needs a budget"),
        (["classifier.alpha=10..1"], "LOW below HIGH"),
        (["seed=1,"], "empty value"),
        (["seed=1", "seed=2"], "give it once"),
        ([f"{key}={','.join(map(str, range(1, 51)))}" for key in ("seed", "train.epochs")], "2,500 comb"),
    ],
)
def test_a_grid_that_cannot_work_is_refused(small_recipe, settings, message):
    with pytest.raises(InputError, match=message):
        Space([small_recipe], settings).grid()


def searched(recipe, budget, seed=0):
    space = Space([recipe], ["classifier.alpha=1e-4..1e4", "frontend.bands=8..40", "head.name=pool,gru"])
    assert space.axes["classifier.alpha"] == Range(1e-4, 1e4)
    seen = []

    def score(points):
        seen.extend(points)
        return [None if p["head.name"] == "gru" else 1 / (1 + abs(p["frontend.bands"] - 30)) for p in points]

    optimize(space, budget, seed, score)
    return seen


def test_a_search_is_seeded_and_a_larger_budget_goes_on_from_a_smaller(small_recipe):
    longer = searched(small_recipe, 21)
    assert len(longer) == 21
    assert searched(small_recipe, 10) == longer[:10] != searched(small_recipe, 10, seed=1)


def test_a_search_spreads_over_decades_and_learns_from_scores_and_failures(small_recipe):
    points = searched(small_recipe, 60)
    assert sum(point["classifier.alpha"] < 1 for point in points[:8]) >= 2
    assert sum(p["head.name"] == "pool" and abs(p["frontend.bands"] - 30) <= 4 for p in points[30:]) >= 12


def test_mappings_are_merged_and_none_is_null(small_recipe, tones):
    settings = ["data={'window': 0.5, 'hop': None},{'window': 1}", "train.patience=None,2"]
    trials = Space([small_recipe], settings).grid()
    assert len({trial.name for trial in trials}) == 4
    assert {(t.recipe.data.path, t.recipe.data.window, t.recipe.train.patience) for t in trials} == {
        (str(tones), window, patience) for window in (0.5, 1) for patience in (None, 2)
    }
