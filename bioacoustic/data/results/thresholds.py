"""The classes and thresholds that a user asks of stored results."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real

from bioacoustic.data.readers.names import caseless
from bioacoustic.data.results.folder import Results
from bioacoustic.errors import InputError, suggest

Thresholds = float | Mapping[str, float] | Iterable[str | float]
"""One for all classes, one for each class named, or words such as `0.5` and `owl=0.8`."""


def or_lowest(score: float | None) -> float:
    return -math.inf if score is None else float(score)


def given_thresholds(results: Results, threshold: Thresholds | None) -> tuple[float | None, dict[str, float]]:
    """The threshold for all classes, and those of the classes named."""
    if isinstance(threshold, Mapping):
        words = [f"{name}={value}" for name, value in threshold.items()]
    elif isinstance(threshold, Iterable) and not isinstance(threshold, str | Real):
        words = [str(word) for word in threshold]
    else:
        words = [] if threshold is None else [str(threshold)]
    for_all, own = None, {}
    for word in words:
        name, _, number = word.rpartition("=")
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or (value > 1 and results.about["kind"] == "detect"):
            raise InputError(
                f"--threshold is '{word}'. Give a score such as 0.8, or CLASS=0.8 for one class."
            )
        if name:
            own[class_named(results, name, "--threshold")] = value
        else:
            for_all = value
    return for_all, own


def class_named(results: Results, name: str, option: str) -> str:
    """The class with this label or common name."""
    labels, common = results.about["thresholds"], results.about["common_names"]
    if name in labels:
        return name
    known = {caseless(spelling): label for label in labels for spelling in (common.get(label, label), label)}
    if (key := caseless(name.strip())) not in known:
        raise InputError(f"{option}: the results have no class '{name}'. {suggest(name, known)}")
    return known[key]


def check_stored(results: Results, label: str, threshold: float) -> None:
    floor = or_lowest(results.about["floors"].get(label))
    if threshold < floor:
        raise InputError(
            f"The results hold no score of {label} below {floor:g}, so --threshold {threshold:g} would "
            f"miss calls. Give {floor:g} or more, or run `detect` with that --threshold."
        )
