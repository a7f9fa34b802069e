"""Telling a column of measurements from numbers that are codes for classes."""

import re
from collections.abc import Iterable

import pandas as pd

from bioacoustic.errors import InputError, listing

_WHOLE = re.compile(r"-?(0|[1-9]\d*)([.,]0+)?")
_DECIMAL = re.compile(r"-?\d*[.,]\d+([eE][+-]?\d+)?")
_SCORE = re.compile(r"0[.,]\d+|1([.,]0+)?|0")


def refuse_measurements(labels: pd.Series, classes: Iterable[str], source: str, column: str) -> None:
    """Refuse numeric labels that seldom repeat, as measurements do. `classes` are known to be classes."""
    counts = labels.value_counts(sort=False).drop(list(classes), errors="ignore")
    whole = [label for label in counts.index if _WHOLE.fullmatch(label)]
    decimal = [label for label in counts.index if _DECIMAL.fullmatch(label) and not _WHOLE.fullmatch(label)]
    counts = counts.loc[decimal + whole]
    seldom_repeated = len(counts) > counts.sum() / 2
    if not (
        (seldom_repeated and (len(decimal) > 5 or len(counts) > 10))
        # Rounded measurements do repeat, but some values stay rare.
        or (len(decimal) > 20 and counts.min() < 3)
    ):
        return
    kind = "a detector's scores" if all(map(_SCORE.fullmatch, counts.index)) else "measurements"
    raise InputError(
        f"{source}: the labels in '{column}' look like {kind}, not classes: {len(counts):,} different numbers "
        f"in {counts.sum():,} rows ({listing(counts.index, 3)}). Set data.label to a column of classes, or "
        "list the real labels in data.labels and give the rest data.other_labels."
    )
