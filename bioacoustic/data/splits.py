"""The folds of a cross-validation, and what a score on them can be said to measure."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bioacoustic.config.settings import SplitSettings
from bioacoustic.data.clips import EVENTS_HINT, ClipSet
from bioacoustic.data.copies import joined
from bioacoustic.data.stratify import stratified_parts, validation_split
from bioacoustic.errors import InputError, listing, suggest

MAX_FOLDS = 1000

_MEANINGS = {
    "new groups": "The score is for new groups: no group is both trained and tested on.",
    "new recordings": "The score is for new recordings, which may share a site or session with known ones.",
    "new clips": "The score is for new clips from known recordings; expect less from other recordings.",
}
_TRAINING_PART = re.compile(r"train(ing)?[ _-]?(data|set)?", re.IGNORECASE)
_VALIDATION_PART = re.compile(r"(val(id(ation|ate)?)?|dev(el(opment)?)?)[ _-]?(data|set)?", re.IGNORECASE)
_TEST_PART = re.compile(r"test.*|(eval(uation)?|hold[ _-]?out|held[ _-]?out)[ _-]?(data|set)?", re.IGNORECASE)
_LEAKS = {"copies": "the same audio as", "recordings": "a recording with", "groups": "a group with"}


@dataclass(frozen=True)
class Folds:
    names: list[str]
    """The folds that are tested."""
    fold: np.ndarray
    """Each clip's fold, or "" if it is not tested."""
    units: np.ndarray
    """Equal for clips that belong together: they share a group, a recording or their audio."""
    validation_share: float
    validation: np.ndarray
    """Whether each clip is in the data's own validation part, which then replaces `validation_share`."""
    withheld: np.ndarray
    """Whether each clip is in the data's own test part, which no fold trains on."""
    measures: str
    meaning: str
    leaks: dict[str, int]
    """How many tested clips share audio (`copies`), `recordings` or `groups` with their training clips."""
    notes: list[str]
    untestable: list[str]
    """Classes that no fold both trains and tests on."""

    def test(self, name: str) -> np.ndarray:
        return np.flatnonzero(self.fold == name)

    def train(self, name: str) -> np.ndarray:
        return np.flatnonzero((self.fold != name) & ~self.withheld)

    @property
    def final(self) -> np.ndarray:
        """What the final model trains on: everything but a test part that has yet to be tested."""
        return np.flatnonzero((self.fold != "") | ~self.withheld)

    def take(self, rows: np.ndarray) -> "Folds":
        arrays = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]


def make_folds(clips: ClipSet, copies: np.ndarray, split: SplitSettings) -> Folds:
    """Obey the data's folds, or make stratified ones that keep groups, recordings and copies whole."""
    _require_two_classes(clips)
    ties = _grouping_ids(clips, copies)
    # When a detector's calls are in one recording, its groups are stretches of it. No scored window spans two.
    in_stretches = "stretch" in clips.table
    units = _units(clips, [ties["copies"], ties["groups"]] if in_stretches else list(ties.values()))
    notes: list[str] = []
    if "fold" in clips.table:
        fold, validation, withheld = _given_folds(clips, split, notes)
    else:
        validation = withheld = np.zeros(len(clips), bool)
        fold = _made_folds(clips, units, split, notes)
    names = _tested_names(clips, fold, withheld, split, notes)
    fold = np.where(np.isin(fold, names), fold, "")

    used = (fold != "") | ~withheld
    side = np.where(withheld, "test", fold)[used]
    leaks = {kind: int((_varies(side, ties[kind][used]) & (fold[used] != "")).sum()) for kind in ties}
    measures = _measures(clips, ties, leaks)
    if in_stretches:
        del leaks["recordings"]
    notes += [
        f"The given folds leak: {count:,} tested clips share {_LEAKS[kind]} a training clip. "
        "Set data.fold=none for folds that do not."
        for kind, count in leaks.items()
        if count
    ]
    if conflicts := conflicting(clips, copies).sum():
        notes.append(
            f"{conflicts:,} clips share audio with a clip of another label. All are kept as labelled."
        )
    untestable = _untestable(clips, fold, names, notes)
    meaning = _MEANINGS[measures]
    if measures != "new groups" and not leaks.get("groups") and not in_stretches:
        meaning += (
            " To test on new sites or sessions, set data.group, data.group_pattern or data.group_level."
        )
    share = split.shares[1] / sum(split.shares[:2]) if split.shares else split.validation
    return Folds(names, fold, units, share, validation, withheld, measures, meaning, leaks, notes, untestable)


def conflicting(clips: ClipSet, copies: np.ndarray) -> np.ndarray:
    """Whether each clip has a copy with other labels."""
    return _varies(clips.table["label"].to_numpy(), copies)


def _varies(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Whether each row shares its key with a row of another value."""
    return pd.Series(values).groupby(keys).transform("nunique").to_numpy() > 1


def _require_two_classes(clips: ClipSet) -> None:
    if not _can_learn(clips, np.ones(len(clips), bool)):
        timed = clips.annotations is None and clips.table["start"].notna().any()
        hint = f" {EVENTS_HINT}" if timed else ""
        raise InputError(
            f"Every clip has the same label ({listing(clips.classes) or 'background'}), so there is nothing "
            f"to tell apart. Add clips of another class, such as background noise.{hint}"
        )


def _can_learn(clips: ClipSet, rows: np.ndarray) -> bool:
    targets = clips.targets[rows & (clips.weights > 0)]
    return bool((targets if clips.holds_background else targets != targets[:1]).any())


def _grouping_ids(clips: ClipSet, copies: np.ndarray) -> dict[str, np.ndarray]:
    """For each of copies, recordings and groups: an id per clip, equal for clips that must share a fold."""
    ties = {"copies": copies, "recordings": pd.factorize(clips.table["path"])[0]}
    if "group" in clips.table:
        ties["groups"] = pd.factorize(clips.table["group"])[0]
    return ties


def _units(clips: ClipSet, ties: list[np.ndarray]) -> np.ndarray:
    rows = pd.Series(np.arange(len(clips)))
    pairs = [np.column_stack([rows, rows.groupby(keys).transform("first")]) for keys in ties]
    units = joined(len(clips), np.concatenate(pairs))
    # Numbered by their first clip in name order, so that the order of the rows changes nothing.
    ranks = pd.Series(clips.table.sort_values(["file", "start"]).index.argsort())
    return pd.factorize(ranks.groupby(units).transform("min"), sort=True)[0]


def _given_folds(
    clips: ClipSet, split: SplitSettings, notes: list[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each clip's fold, and whether it is in a part named for validation or for testing."""
    fold = clips.table["fold"].to_numpy(str)
    if split.shares:
        notes.append("The data's own folds are used. Set data.fold=none to split as split.shares says.")
    training, validation, test = (
        np.isin(fold, [name for name in np.unique(fold) if part.fullmatch(name)])
        for part in (_TRAINING_PART, _VALIDATION_PART, _TEST_PART)
    )
    # Without a test part, the validation part is tested.
    validation &= ~np.isin(fold, split.test) if split.test else test.any()
    for part, use in [
        (training & (split.test is None), "is only trained on. split.test chooses otherwise"),
        (validation, "is used for early stopping, settings and calibration, and is not tested"),
        (test & ~np.isin(fold, split.test or fold), "is not used: it is neither trained on nor tested"),
    ]:
        if part.any():
            notes.append(f"The fold '{fold[part][0]}' {use}.")
    return fold if split.test else np.where(training | validation, "", fold), validation, test


def _made_folds(clips: ClipSet, units: np.ndarray, split: SplitSettings, notes: list[str]) -> np.ndarray:
    count = min(split.folds, units.max() + 1)
    if count < 2:
        raise InputError(f"Nothing can be held out to test on: {_why_one_unit(clips)}")
    if split.shares:
        _, test = validation_split(clips.targets, units, split.shares[2] / sum(split.shares), split.seed)
        return np.where(np.isin(np.arange(len(clips)), test), "test", "")
    if count < split.folds:
        notes.append(
            f"There are only {count} separate groups, recordings or clips, so there are {count} folds."
        )
    return (stratified_parts(clips.targets, units, [1] * count, split.seed) + 1).astype(str)


def _why_one_unit(clips: ClipSet) -> str:
    table = clips.table
    if table["path"].nunique() == 1:
        more = "Mark more calls, or add" if clips.annotations else "Cut it into several files, or add"
        return f"everything is from one recording, {table['file'].iloc[0]}. {more} another recording."
    if "group" in table and table["group"].nunique() == 1:
        return (
            f"everything is in the group '{table['group'].iloc[0]}'. Add another group, or test on other recordings of "
            "this one: set data.group=none, and no data.group_pattern or data.group_level."
        )
    return "groups and copies of the same audio tie all the clips together. `bioacoustic audit` lists the copies."


def _tested_names(
    clips: ClipSet, fold: np.ndarray, withheld: np.ndarray, split: SplitSettings, notes: list[str]
) -> list[str]:
    present = {str(name) for name in np.unique(fold[clips.weights > 0])} - {""}
    for name in split.test or []:
        if name not in present:
            raise InputError(f"split.test: there is no fold '{name}'. {suggest(name, present)}")
    names = sorted(set(split.test or present), key=lambda name: (len(name) * name.isdigit(), name))
    if len(names) > MAX_FOLDS:
        raise InputError(
            f"The data name {len(names):,} folds; the limit is {MAX_FOLDS:,}. Set data.fold=none."
        )
    hopeless = [name for name in names if not _can_learn(clips, (fold != name) & ~withheld)]
    if len(hopeless) == len(names):
        raise _nothing_to_test(clips, "holding out any fold leaves fewer than two classes to train on")
    if hopeless:
        notes.append(
            f"Fold {listing(hopeless)} ({np.isin(fold, hopeless).sum():,} clips) is not tested: "
            "without it, only one class is left to train on."
        )
    return [name for name in names if name not in hopeless]


def _untestable(clips: ClipSet, fold: np.ndarray, names: list[str], notes: list[str]) -> list[str]:
    targets = clips.targets & (clips.weights > 0)[:, None]
    tested = np.array([targets[fold == name].sum(axis=0) for name in names])
    never_tested = ~tested.any(axis=0)
    never_known = (tested == targets.sum(axis=0)).any(axis=0) & ~never_tested
    if (never_known | never_tested).all():
        raise _nothing_to_test(clips, "no class has clips both in a tested fold and outside it")
    classes = np.array(clips.classes, object)
    if never_known.any():
        notes.append(
            f"Cannot be tested, having all their clips in one fold: {listing(classes[never_known])}. "
            f"Their clips ({tested[:, never_known].sum():,}) meet a model that never heard their class, and "
            "count as errors. The final model learns them."
        )
    if never_tested.any():
        notes.append(f"Trained on, but with no clip in a tested fold: {listing(classes[never_tested])}.")
    return list(classes[never_known | never_tested])


def _nothing_to_test(clips: ClipSet, cause: str) -> InputError:
    way_out = "Each class needs clips from two or more groups or recordings that are not copies."
    if "fold" in clips.table:
        way_out = "Give each class clips in several folds, or set data.fold=none."
    return InputError(f"Nothing can be tested: {cause}. {way_out}")


def _measures(clips: ClipSet, ties: dict[str, np.ndarray], leaks: dict[str, int]) -> str:
    if leaks["recordings"]:
        return "new clips"
    cut = clips.table[["start", "end"]].notna().any(axis=None)
    if leaks.get("groups") == 0 and (not cut or _varies(ties["recordings"], ties["groups"]).any()):
        return "new groups"
    return "new recordings" if cut else "new clips"
