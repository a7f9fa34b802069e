"""A sweep's settings read as choices and ranges, and each combination of them as a checked recipe."""

import math
import random
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from bioacoustic.config.overrides import TEXT_KEYS, parse_overrides, parse_value, split_override
from bioacoustic.config.recipe import Recipe, find_recipe, load_recipe
from bioacoustic.config.validation import SettingError
from bioacoustic.data.readers.recordings import is_annotated
from bioacoustic.errors import InputError
from bioacoustic.storage import digest

MAX_TRIALS = 2000
MAX_NAME = 80
RECIPE = "recipe"
"""The axis that the recipes themselves lie on."""

_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\.\.({_NUMBER})")
_PUNCTUATION = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*')|[][{}(),]""")
_ABSENT = ("no such setting", "there is no such place")
_KEEP_FOLDS = {
    "data.sample_rate",
    "data.low_hz",
    "data.high_hz",
    "data.call_seconds",
    "split.validation",
    "split.inner_folds",
}
_KEEP_CLIPS = {"data.window", "data.hop"}


@dataclass(frozen=True)
class Range:
    low: float
    high: float


Axis = list[Any] | Range
Point = dict[str, Any]
"""A value for every axis."""


@dataclass(frozen=True)
class Trial:
    name: str
    recipe: Recipe
    varied: Point
    """The values of the swept settings that this recipe has."""


class Space:
    """Every setting's values. One with a single value is fixed."""

    def __init__(self, recipes: Iterable[str | Path], settings: Iterable[str] | Mapping[str, Any]) -> None:
        self.recipes = _named(recipes)
        self.axes: dict[str, Axis] = {RECIPE: list(self.recipes)}
        if isinstance(settings, Mapping):
            given = [(key, value if isinstance(value, list) else [value]) for key, value in settings.items()]
        else:
            texts = map(split_override, [settings] if isinstance(settings, str) else settings)
            given = [(key, _parse_axis(key, text)) for key, text in texts]  # type: ignore[misc]
        for key, axis in given:
            if key == RECIPE:
                raise SettingError(key, "no such setting. Name the recipes before the settings.")
            if key in self.axes or axis == []:
                raise SettingError(key, "give it once, with all its values: KEY=A,B,C.")
            self.axes[key] = axis
        self.varied = [key for key, axis in self.axes.items() if isinstance(axis, Range) or len(axis) > 1]
        self._absent: dict[str, SettingError] = {}
        self._applied: set[str] = set()

    def grid(self) -> list[Trial]:
        """Every distinct combination, checked."""
        for key, axis in self.axes.items():
            if isinstance(axis, Range):
                raise SettingError(key, "a range needs a budget, such as --trials 20. Or list its values.")
        if (count := math.prod(map(len, self._levels()))) > MAX_TRIALS:
            raise InputError(
                f"The grid has {count:,} combinations; the limit is {MAX_TRIALS:,}. Search it with --trials."
            )
        return self.corners()

    def corners(self) -> list[Trial]:
        """The combinations of choices and ends of ranges, checked. Of very many, a sample."""
        levels = self._levels()
        combinations: Iterable[Sequence[Any]] = product(*levels)
        if math.prod(map(len, levels)) > MAX_TRIALS:
            choose = random.Random(0).choice
            combinations = ([choose(values) for values in levels] for _ in range(MAX_TRIALS))
        distinct: dict[str, Trial] = {}
        for values in combinations:
            trial = self.trial(dict(zip(self.axes, values, strict=True)))
            distinct.setdefault(trial.recipe.model_dump_json(), trial)
        for key, error in self._absent.items():
            if key not in self._applied:
                raise error
        trials = list(distinct.values())
        _require_same_folds(trials)
        return trials

    def trial(self, point: Point) -> Trial:
        """The recipe at this point, without the settings that its components do not have."""
        overrides = parse_overrides({key: value for key, value in point.items() if key != RECIPE})
        while True:
            try:
                recipe = load_recipe(self.recipes[point[RECIPE]], overrides)
                break
            except SettingError as error:
                absent = [key for key in overrides if f"{key}.".startswith(f"{error.key}.")]
                if not (absent and error.cause.startswith(_ABSENT)):
                    where = " ".join(
                        [point[RECIPE], *(f"{k}={point[k]}" for k in self.varied if k != RECIPE)]
                    )
                    raise InputError(f"{error} (In {where}.)") from None
                for key in absent:
                    del overrides[key]
                    self._absent.setdefault(key, error)
        self._applied.update(overrides)
        applied = [f"{key}." for key in (RECIPE, *overrides)]
        varied = {key: point[key] for key in self.varied if any(k.startswith(f"{key}.") for k in applied)}
        return Trial(self._folder_name(point[RECIPE], varied), recipe, varied)

    def _levels(self) -> list[list[Any]]:
        return [[axis.low, axis.high] if isinstance(axis, Range) else axis for axis in self.axes.values()]

    def _folder_name(self, recipe: str, varied: Point) -> str:
        """Such as `fast_head-gru_units-64`. A digest stands in for what a file name cannot hold."""
        short = {key: key.removesuffix(".name").rpartition(".")[2] for key in self.varied}
        uses = Counter(short.values())
        labels = {key: name if uses[name] == 1 else key for key, name in short.items()}
        parts = [f"{labels[key]}-{value}" for key, value in varied.items() if key != RECIPE]
        name = "_".join([recipe, *parts])
        plain = re.sub(r"[^\w.+-]+", "-", name)[:MAX_NAME].strip("-.")
        return name if plain == name else f"{plain}_{digest(name)[:6]}"


def _named(recipes: Iterable[str | Path]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for path in dict.fromkeys(find_recipe(recipe).resolve() for recipe in recipes):
        taken = path.stem.lower() in map(str.lower, named)
        named[f"{path.stem}-{len(named) + 1}" if taken else path.stem] = path
    if not named:
        raise InputError("Name at least one recipe, as in: bioacoustic sweep fast encoder.stage=2,3")
    return named


def _parse_axis(key: str, text: str) -> Axis:
    # Paths, patterns and columns choose the data, which a sweep holds fixed. So their commas are their own.
    if key in TEXT_KEYS:
        return [parse_value(key, text)]
    if ends := _RANGE.fullmatch(text):
        low, high = (int(end) if end.lstrip("-").isdecimal() else float(end) for end in ends.groups())
        if not -math.inf < low < high < math.inf:
            raise SettingError(key, f"a range is LOW..HIGH, with LOW below HIGH, but is {text}.")
        return Range(low, high)
    items = split_values(text)
    if not all(item.strip() for item in items):
        raise SettingError(key, f"'{text}' has an empty value. Write A,B,C with no spaces; null means none.")
    return [parse_value(key, item) for item in items]


def split_values(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    items, depth, start = [], 0, 0
    for mark in _PUNCTUATION.finditer(text):
        depth += (mark[0] in "[{(") - (mark[0] in "]})")
        if mark[0] == "," and depth == 0:
            items.append(text[start : mark.start()])
            start = mark.end()
    return [*items, text[start:]]


def _require_same_folds(trials: list[Trial]) -> None:
    first, *others = trials
    free = _KEEP_FOLDS if is_annotated(first.recipe.data) else _KEEP_FOLDS | _KEEP_CLIPS
    for trial, section in product(others, ("data", "split")):
        for name, ours in getattr(first.recipe, section):
            key, theirs = f"{section}.{name}", getattr(getattr(trial.recipe, section), name)
            if ours != theirs and key not in free:
                raise SettingError(
                    key,
                    f"is {ours} in {first.name} and {theirs} in {trial.name}, which changes the clips or their "
                    "folds, so the runs could not be ranked. Give it one value for the whole sweep.",
                )
