"""`verdicts.csv` as a person or a spreadsheet saved it."""

import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bioacoustic.data.readers import columns
from bioacoustic.data.readers.names import clean
from bioacoustic.data.readers.sheets import find_column, numbers, read_sheet, texts
from bioacoustic.data.readers.verdicts import spelled_out
from bioacoustic.errors import InputError

COLUMNS = (
    *("file", "start", "end", "label", "verdict", "freq_min", "freq_max", "call_start", "call_end"),
    *("score", "chosen", "checksum"),
)
NUMBERS = ("start", "end", "freq_min", "freq_max", "call_start", "call_end", "score")
BOOKKEEPING = ("entry", "revision")
VERDICTS = ("yes", "no", "unsure")

Row = dict[str, Any]
"""The filled cells of a row, by column."""

_OTHER_NAMES = {
    "file": columns.FILE,
    "start": columns.START,
    "end": ("end", "end_s", "end_time", "end_time_s"),
    "label": columns.LABEL,
}
_REQUIRED = ("file", "start", "end", "label", "verdict")


@dataclass(frozen=True)
class Table:
    rows: list[Row] = field(default_factory=list)
    """Columns of the user's own are kept, as text."""
    columns: tuple[str, ...] = ()
    revisions: frozenset[str] = frozenset()
    """What its `revision` column holds: the version of the verdicts that it was opened from."""
    may_be_cut_short: bool = False


def read_table(path: Path, content: bytes) -> Table:
    """`content` is what the file holds."""
    if not content.strip():
        return Table()
    known = [*COLUMNS, *BOOKKEEPING, *(name for names in _OTHER_NAMES.values() for name in names)]
    sheet = read_sheet(path, known)
    found = {name: find_column(sheet, _OTHER_NAMES.get(name, [name])) for name in (*COLUMNS, *BOOKKEEPING)}
    if missing := [name for name in _REQUIRED if not found[name]]:
        raise InputError(f"{path} has no column `{missing[0]}`. It needs {', '.join(_REQUIRED)}.")
    if sheet.empty:
        return Table()
    sheet = sheet.rename(columns={column: name for name, column in found.items() if column})
    optional = [name for name in (*COLUMNS[4:], *BOOKKEEPING) if name in sheet]
    sheet[optional] = sheet[optional].replace("NA", "")  # R writes this in empty cells.
    cells = {
        name: numbers(sheet, name, path) if name in NUMBERS else texts(sheet, name, path)
        for name in sheet
        if name in found
    }
    table = sheet.assign(**cells)
    table["verdict"] = spelled_out(sheet, "verdict", path)
    table["label"] = table["label"].map(clean)
    if "chosen" in table:
        table["chosen"] = table["chosen"].str.lower()
    _check(table[table["verdict"] != ""], path)
    revisions = table.pop("revision").str.lower().tolist() if "revision" in table else []
    # Every row that we write ends with its revision and a line break.
    cut_short = bool(revisions) and not content.rstrip(b"\0").endswith((b"\n", b"\r"))
    cut_short = cut_short and revisions[-1] not in set(revisions[:-1]) - {""}
    rows = [filled(row) for row in table.to_dict("records")]
    return Table(rows, tuple(table), frozenset(revisions) - {""}, cut_short)


def filled(row: Row) -> Row:
    """The row without its empty cells, in plain Python values."""
    return {
        name: float(value) if name in NUMBERS else str(value)
        for name, value in row.items()
        if not pd.isna(value) and value != ""
    }


def plain(text: str) -> str:
    """The form in which typed names are compared: whatever their case, and their kind of accent or space."""
    return unicodedata.normalize("NFKC", text).casefold()


def base_name(file: str) -> str:
    return file.replace("\\", "/").rpartition("/")[2]


def faults(table: pd.DataFrame) -> list[tuple[str, pd.Series]]:
    """What can be wrong with a verdict, and the rows where it is."""
    box = table.reindex(columns=NUMBERS).astype(float)
    start, end = box["call_start"].fillna(box["start"]), box["call_end"].fillna(box["end"])
    return [
        ("has no file", table["file"].fillna("") == ""),
        ("has no label", table["label"].fillna("") == ""),
        ("needs a start and an end, in seconds", ~np.isfinite(box[["start", "end"]]).all(axis=1)),
        ("starts before 0 s", (box["start"] < 0) | (start < 0)),
        ("ends before it starts", (box["end"] < box["start"]) | (end < start)),
        ("has freq_max below freq_min", box["freq_max"] < box["freq_min"]),
    ]


def _check(table: pd.DataFrame, path: Path) -> None:
    for problem, wrong in faults(table):
        if wrong.any():
            raise InputError(f"{path}, line {wrong.idxmax()}: the verdict {problem}. Correct the row.")
