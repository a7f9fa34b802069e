"""Tables that a detector wrote, and which of their rows a person has checked."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bioacoustic.data.clips import BACKGROUND, IGNORE
from bioacoustic.data.readers import columns
from bioacoustic.data.readers.sheets import find_column, texts
from bioacoustic.errors import InputError, listing

DETECTIONS = "detections"
"""Part of the name of every table that `detect` writes."""
DETECT_OUTPUT = re.compile(rf"(.*\.)?{DETECTIONS}(-\d+)?\.(csv|txt|selections\.txt)")
HOW_TO_CHECK = (
    "A model is neither trained on nor scored against unchecked detections. Check the results of `detect` or "
    "`search` with `bioacoustic review`. In another table, add a column `verdict`, with "
    "yes, no or unsure in each row that you check, or fill in Kaleidoscope's MANUAL ID. If every row is "
    "right, put `.checked` in the file's name, as in dawn.checked.txt for dawn.wav."
)

_CHECKED_NAME = re.compile(r"(?:^|[\W_])((?:not|to|be)[\W_])?(?:checked|reviewed|verified)(?:[\W_]|$)", re.I)
_BY_HAND = re.compile(r"manual|human|true|truth|correct|verified|checked", re.I)
_EMPTY = ("", "na", "n/a", "nan")
_YES = ("yes", "y", "true", "t", "1", "1.0", "x", "ok", "correct", "valid", "tp")
_NO = ("no", "n", "false", "f", "0", "0.0", "wrong", "incorrect", "invalid", "fp")
_UNSURE = ("unsure", "u", "?", "maybe", "uncertain", "unknown")
_FRACTION = r"-?\d*[.,]\d*[1-9]\d*(?:[eE][+-]?\d+)?%?|[01][.,]0+|\d[eE]-\d+"


@dataclass(frozen=True)
class Review:
    """A person's verdict on each row of a detector's table."""

    labels: pd.Series
    """The class of a confirmed row, `background` for a rejected one, and otherwise `ignore`."""
    checked: pd.Series


def review(table: pd.DataFrame, label: str | None, path: Path) -> Review | None:
    """The verdicts in a detector's table. None if a person wrote it, or marked all of it as checked.

    `label` is the column that the labels would be read from.
    """
    guess, verdict = find_column(table, columns.GUESS), find_column(table, columns.VERDICT)
    manual = find_column(table, ["manual_id"])
    if label and label != guess and (guess or _is_typed(table, label)):
        manual = label
    score = _score_column(table, label)
    unlabelled = manual and columns.is_kaleidoscope(table) and not _filled(table[manual]).any()
    if not (guess or score or unlabelled or _holds_verdicts(table, verdict)):
        return None
    if is_marked_checked(path) and not any(_filled(table[name]).any() for name in (verdict, manual) if name):
        return None

    source = guess or label
    labels = pd.Series(texts(table, source, path) if source else "", table.index, object)
    # Whoever relabels a row, or adds one without a score, has listened to it.
    checked = labels.str.lower().isin([BACKGROUND, IGNORE])
    if score:
        checked |= ~_filled(table[score]) & _filled(labels) & (source != guess)
    if manual:
        typed = _filled(table[manual])
        labels = labels.mask(typed, pd.Series(texts(table, manual, path), table.index, object))
        checked |= typed
    if verdict:
        said = _verdicts(table, verdict, path)
        if find_column(table[[verdict]], columns.LOOKED_AT):  # "Checked: no" says that nobody listened.
            said = said.mask(said.isin(_NO), "")
        corrected = typed & (table[manual] != table[source]) if manual and source else False
        labels = labels.mask(said.isin(_NO) & ~pd.Series(corrected, table.index), BACKGROUND)
        labels = labels.mask(said.isin(_UNSURE), IGNORE)
        checked |= ~said.isin(_EMPTY)
    return Review(labels.where(checked, IGNORE), checked)


def is_marked_checked(path: Path) -> bool:
    """Whether the file's name says that a person has been through all of it."""
    return any(not match[1] for match in _CHECKED_NAME.finditer(path.stem))


def spelled_out(table: pd.DataFrame, column: str, path: Path) -> pd.Series:
    """A column of verdicts as `yes`, `no`, `unsure` or empty, however they were typed."""
    words = {"yes": _YES, "no": _NO, "unsure": _UNSURE, "": _EMPTY}
    meanings = {typed: word for word, spellings in words.items() for typed in spellings}
    return _verdicts(table, column, path).map(meanings).astype(object)


def unchecked_error(tables: Iterable[Path]) -> InputError:
    return InputError(
        f"{listing(tables, 3)}: this is a detector's output, and no row is marked as checked. {HOW_TO_CHECK}"
    )


def _filled(cells: pd.Series) -> pd.Series:
    return ~cells.str.lower().isin(_EMPTY)


def _is_typed(table: pd.DataFrame, column: str) -> bool:
    """Whether a person added this column of labels. A detector leaves no gaps in its own."""
    if find_column(table[[column]], columns.LABEL):
        return False
    return bool(_BY_HAND.search(column)) or not _filled(table[column]).all()


def _score_column(table: pd.DataFrame, label: str | None) -> str | None:
    """A detector's scores are fractions. A person's confidence is a word, or a grade such as 1 to 5."""
    for column in filter(None, (find_column(table, [name]) for name in columns.SCORE)):
        if table.empty or table[column].str.fullmatch(_FRACTION).any():
            return column
    # `predict` writes a column of scores for each class.
    classes = list(set(table[label]) - {""}) if label else []
    if classes and all(
        name in table and table[name].str.fullmatch(r"0[.,]\d*[1-9]\d*").any() for name in classes
    ):
        return str(min(classes))
    return None


def _holds_verdicts(table: pd.DataFrame, column: str | None) -> bool:
    """Without scores, a column such as `valid` or `checked` may mean something else."""
    if column and find_column(table, ["verdict"]) == column:
        return True
    is_named = column and find_column(table, ["correct"]) == column
    return bool(is_named and table[column].str.lower().isin([*_YES, *_NO]).any())


def _verdicts(table: pd.DataFrame, column: str, path: Path) -> pd.Series:
    said = table[column].str.lower()
    if (unknown := ~said.isin([*_YES, *_NO, *_UNSURE, *_EMPTY])).any():
        line = unknown.idxmax()
        raise InputError(
            f"{path}, line {line}: {column} is {table[column][line]!r}. Write yes, no or unsure, or leave it empty."
        )
    return said
