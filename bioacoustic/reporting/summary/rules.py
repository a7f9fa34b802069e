"""Which classes are summarized, and which of their detections count as calls."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from bioacoustic.data.results.folder import Results
from bioacoustic.data.results.thresholds import (
    Thresholds,
    check_stored,
    class_named,
    given_thresholds,
    or_lowest,
)
from bioacoustic.errors import InputError
from bioacoustic.reviewing.estimates import FEWEST_VERDICTS, PrecisionEstimate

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
    rules = {label: Rule(or_lowest(value), source) for label, value in results.about["thresholds"].items()}
    if classes is not None:
        rules = {label: rules[label] for label in (class_named(results, name, "--class") for name in classes)}
    for_all, own = given_thresholds(results, threshold)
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
        if rule.source == GIVEN:
            check_stored(results, label, rule.threshold)
    return rules


def check_precision(precision: float | None) -> None:
    if precision is not None and not 0 < precision <= 1:
        raise InputError(f"--precision is {precision:g}. Give a share above 0 and up to 1, such as 0.9.")
