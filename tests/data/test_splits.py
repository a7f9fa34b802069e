from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioacoustic.config.settings import SplitSettings
from bioacoustic.data.clips import ClipSet
from bioacoustic.data.splits import make_folds
from bioacoustic.errors import InputError


def clip_set(labels, **columns):
    """One letter a label; a space is background. Columns are given in the same way."""
    table = pd.DataFrame({"label": list(labels), "start": np.nan, "end": np.nan})
    table = table.assign(file=table.index.astype(str)).assign(**{k: list(v) for k, v in columns.items()})
    classes = sorted(set(labels) - {" "})
    targets = np.array(list(labels))[:, None] == np.array(classes)
    return ClipSet(table.assign(path=table["file"]), classes, targets, multilabel=" " in labels)


def folds_of(clips, copies=None, **keys):
    return make_folds(clips, np.array(copies or range(len(clips))), SplitSettings(**keys))


# Label, group, recording, audio. The fixed rows are separate, and make sure that folds exist.
rows = st.lists(st.tuples(st.sampled_from("abcd "), *[st.integers(0, 40)] * 3), max_size=40).map(
    lambda drawn: drawn + [(label, *[100 + row] * 3) for row, label in enumerate("ab" * 6)]
)


@given(rows, st.integers(2, 6), st.integers(0, 99))
def test_every_clip_is_tested_once_and_nothing_crosses(rows, count, seed):
    labels, groups, files, copies = zip(*rows, strict=True)
    clips = clip_set(labels, group=groups, file=map(str, files), start=range(len(rows)))
    folds = folds_of(clips, copies, folds=count, seed=seed)
    assert len(folds.names) == count
    assert sorted(row for name in folds.names for row in folds.test(name)) == list(range(len(rows)))
    unknown = set()
    for name in folds.names:
        train, test = folds.train(name), folds.test(name)
        assert sorted([*train, *test]) == list(range(len(rows)))
        for keys in map(np.array, (groups, files, copies, folds.units)):
            assert not set(keys[train]) & set(keys[test])
        unknown |= {labels[row] for row in test} - {labels[row] for row in train}
    assert set(folds.untestable) == unknown - {" "}
    assert not any(folds.leaks.values())


@given(rows, st.randoms(use_true_random=False))
def test_row_order_changes_nothing(rows, random):
    labels, groups, _, copies = zip(*rows, strict=True)
    clips, order = clip_set(labels, group=groups), np.array(random.sample(range(len(rows)), len(rows)))
    shuffled = folds_of(clips.select(order), [copies[row] for row in order])
    np.testing.assert_array_equal(shuffled.fold, folds_of(clips, copies).fold[order])


def test_the_seed_changes_the_folds():
    clips = clip_set("ab" * 20)
    assert list(folds_of(clips).fold) == list(folds_of(clips).fold) != list(folds_of(clips, seed=1).fold)


def test_few_groups_give_few_folds():
    folds = folds_of(clip_set("ababab", group="xxyyzz"))
    assert folds.names == ["1", "2", "3"]
    assert "3 folds" in folds.notes[0]


def test_a_class_of_one_clip_is_scored_and_reported():
    folds = folds_of(clip_set("ab" * 10 + "c"))
    assert folds.untestable == ["c"]
    assert folds.fold[-1] in folds.names
    assert "count as errors" in folds.notes[0]


def test_a_fold_that_leaves_one_class_is_only_trained_on():
    folds = folds_of(clip_set("a" * 10 + "b"))
    assert (len(folds.names), folds.fold[-1], folds.untestable) == (4, "", ["b"])
    assert "is not tested" in folds.notes[0]


def test_the_same_audio_under_two_labels_stays_in_one_fold():
    folds = folds_of(clip_set("ab" * 5), [0, 0, *range(2, 10)])
    assert folds.fold[0] == folds.fold[1] != ""
    assert folds.notes[0].startswith("2 clips share audio")


def test_given_folds_are_obeyed_and_their_leaks_counted():
    clips = clip_set("abababab", fold=["10"] * 4 + ["2"] * 4, file="01233456", group="wwxxxyyz")
    folds = folds_of(clips, [0, 0, 1, 2, 3, 4, 0, 5])
    assert folds.names == ["2", "10"]
    assert list(folds.test("10")) == [0, 1, 2, 3]
    assert folds.leaks == {"copies": 3, "recordings": 2, "groups": 3}


def test_blank_and_train_folds_are_only_trained_on():
    clips = clip_set("ababab", fold=["Train", "Train", "", "", "test", "test"])
    assert folds_of(clips).names == ["test"]
    assert list(folds_of(clips).train("test")) == [0, 1, 2, 3]
    assert list(folds_of(clips, test=["Train"]).fold) == ["Train"] * 2 + [""] * 4


def test_choosing_a_fold_keeps_its_clips():
    clips = clip_set("ab" * 10)
    assert folds_of(clips, test=["2"]).names == ["2"]
    assert list(folds_of(clips, test=["2"]).test("2")) == list(folds_of(clips).test("2"))


def test_shares_give_one_stratified_split():
    clips = clip_set("a" * 70 + "b" * 30)
    folds = folds_of(clips, shares=(7, 2, 1))
    assert folds.names == ["test"]
    assert list(clips.targets[folds.test("test")].sum(axis=0)) == [7, 3]
    assert folds.validation_share == pytest.approx(2 / 9)


@pytest.mark.parametrize(
    ("columns", "measures"),
    [
        ({}, "new clips"),
        ({"group": "wwxxyyzz"}, "new groups"),
        ({"group": "wwxxyyzz", "fold": "11112222"}, "new groups"),
        ({"group": "wwxxxyzz", "fold": "11112222"}, "new clips"),
        ({"file": "wwxxyyzz", "start": range(8)}, "new recordings"),
        ({"file": "wwxxyyzz", "start": range(8), "group": "wwxxyyzz"}, "new recordings"),
        ({"file": "wwxxyyzz", "start": range(8), "group": "wwwwyyyy"}, "new groups"),
        ({"file": "wwxxxyzz", "start": range(8), "fold": "11112222"}, "new clips"),
    ],
)
def test_says_what_it_measures(columns, measures):
    folds = folds_of(clip_set("abababab", **columns))
    assert folds.measures == measures
    assert measures in folds.meaning
    assert "group" in columns or "data.group" in folds.meaning


def test_a_detectors_only_recording_is_tested_by_stretches():
    clips = clip_set("a a a ", file="rrrrrr", start=range(6), group="xxyyzz")
    folds = folds_of(replace(clips, table=clips.table.assign(stretch=True)))
    assert sorted(list(folds.test(name)) for name in folds.names) == [[0, 1], [2, 3], [4, 5]]
    assert folds.measures == "new clips"
    assert not any(folds.leaks.values())


@pytest.mark.parametrize(
    ("clips", "keys", "message"),
    [
        (clip_set("aaaa"), {}, r"same label \(a\)"),
        (clip_set("abab", group="xxxx"), {}, "everything is in the group 'x'.*data.group=none"),
        (clip_set("aabb", group="xxyy"), {}, "two or more groups"),
        (clip_set("aabb", group="xxyy"), {"shares": (7, 2, 1)}, "two or more groups"),
        (clip_set("aabbcc", group="xxyyzz"), {}, "no class has clips both"),
        (clip_set("a     ", group="xxyyzz"), {}, "no class has clips both"),
        (clip_set("abab", fold="1111"), {}, "data.fold=none"),
        (clip_set("abab", fold="1122"), {"test": ["3"]}, "no fold '3'.*1, 2"),
        (clip_set("ab" * 501, fold=map(str, range(1002))), {}, "limit is 1,000"),
    ],
)
def test_impossible_splits_get_a_plain_message(clips, keys, message):
    with pytest.raises(InputError, match=message):
        folds_of(clips, **keys)


@pytest.mark.parametrize("start", [1.0, np.nan])
def test_one_class_with_times_points_to_detection(start):
    table = pd.DataFrame({"file": list("abc"), "path": list("abc"), "start": start, "end": 2.0, "label": "x"})
    with pytest.raises(InputError, match="same label") as refusal:
        make_folds(ClipSet(table, ["x"], np.ones((3, 1), bool)), np.arange(3), SplitSettings())
    assert ("data.task=detect" in str(refusal.value)) == (start == 1)
