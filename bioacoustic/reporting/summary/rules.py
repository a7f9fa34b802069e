"""Which classes are summarized, and which of their detections count as calls."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real

from bioacoustic.data.readers.names import caseless
from bioacoustic.data.results.folder import Results
from bioacoustic.errors import InputError, suggest
from bioacoustic.reviewing.estimates import FEWEST_VERDICTS, PrecisionEstimate

Thresholds = float | Mapping[str, float] | Iterable[str | float]
"""One for all classes, one for each class named, or words such as `0.5` and `owl=0.8`."""

MODEL, GIVEN, PRECISION = "model", "given", "precision"
UNREACHED, UNCHECKED_SEARCH = "precision not reached", "search"


@dataclass(frozen=True)
class Rule:
    threshold: float
    source: str = MODEL

    @property
    def only_confirmed(self) -> bool:
        """No threshold parts this class's calls from other sounds, so only a listener can."""
        return self.source in (UNREACHED, UNCHECKED_SEARCH)


def class_rules(
    results: Results,
    classes: Iterable[str] | None,
    threshold: Thresholds | None,
    precision: float | None,
    estimates: Mapping[str, PrecisionEstimate],
) -> dict[str, Rule]:
    """A class's own threshold comes first, then the measured precision, then one for all, then the model's."""
    source = UNCHECKED_SEARCH if results.about["kind"] == "search" else MODEL
    rules = {label: Rule(_or_lowest(value), source) for label, value in results.about["thresholds"].items()}
    if classes is not None:
        rules = {label: rules[label] for label in (_label(results, name, "--class") for name in classes)}
    for_all, own = _given(results, threshold)
    if for_all is not None:
        rules = dict.fromkeys(rules, Rule(for_all, GIVEN))
    if precision is not None:
        if not (measured := [label for label in rules if label in estimates]):
            raise InputError(
                f"--precision needs a random sample of at least {FEWEST_VERDICTS} verdicts on a class, and there "
                f"is none. Choose the random sample in `bioacoustic review {results.root}`."
            )
        for label in measured:
            found = estimates[label].threshold_for(precision)
            rules[label] = (
                replace(rules[label], source=UNREACHED) if found is None else Rule(found, PRECISION)
            )
    rules |= {label: Rule(value, GIVEN) for label, value in own.items() if label in rules}
    for label, rule in rules.items():
        floor = _or_lowest(results.about["floors"].get(label))
        if rule.source == GIVEN and rule.threshold < floor:
            raise InputError(
                f"The results hold no score of {label} below {floor:g}, so --threshold {rule.threshold:g} would "
                f"miss calls. Give {floor:g} or more, or run `detect` with that --threshold."
            )
    return rules


def check_precision(precision: float | None) -> None:
    if precision is not None and not 0 < precision <= 1:
        raise InputError(f"--precision is {precision:g}. Give a share above 0 and up to 1, such as 0.9.")


def _or_lowest(score: float | None) -> float:
    return -math.inf if score is None else float(score)


def _given(results: Results, threshold: Thresholds | None) -> tuple[float | None, dict[str, float]]:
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
            own[_label(results, name, "--threshold")] = value
        else:
            for_all = value
    return for_all, own


def _label(results: Results, name: str, option: str) -> str:
    """The class with this label or common name."""
    labels, common = results.about["thresholds"], results.about["common_names"]
    if name in labels:
        return name
    known = {caseless(spelling): label for label in labels for spelling in (common.get(label, label), label)}
    if (key := caseless(name.strip())) not in known:
        raise InputError(f"{option}: the results have no class '{name}'. {suggest(name, known)}")
    return known[key]
