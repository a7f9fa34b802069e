"""The files in `summary/`."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import file_digest
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from bioacoustic.outputs import OutputFolder, shortened
from bioacoustic.storage import as_text_cell, digest

_DIGITS = 7
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_ROWS_AT_ONCE = 200_000


class SummaryFolder(OutputFolder):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.written: dict[str, Path] = {}
        """Where each file went, by its usual name."""

    def add(self, name: str, parts: Iterable[bytes]) -> None:
        stem, _, suffix = name.rpartition(".")
        self.written[name] = self.write_parts(Path(stem), f".{suffix}", parts, f"summary {digest(name)}")

    def remove_earlier(self) -> None:
        """Remove the unedited tables of an earlier summary. Their occasions may not match the new effort."""
        for path in set(self.root.glob("*.csv")) - set(self.written.values()):
            with suppress(OSError):
                with path.open("rb") as file:
                    owner = self._owner(path, file_digest(file, "sha256").hexdigest())
                if owner and owner.startswith("summary "):
                    path.unlink()


def class_names(labels: Iterable[str]) -> dict[str, str]:
    """Each class as a part of a file's name that every system allows, also one that ignores case."""
    names: dict[str, str] = {}
    taken = set()
    for label in sorted(labels):
        name = re.sub(r'[\x00-\x1f<>:"/\\|?*\ud800-\udfff]', "_", label)
        if name != label or name.casefold() in taken:
            name = f"{name}_{digest(ascii(label))[:6]}"
        taken.add(name.casefold())
        names[label] = shortened(name)
    return names


def table_csv(tables: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    """One CSV file from tables with the same columns. Arrow writes millions of rows far faster than pandas."""
    for place, table in enumerate(tables):
        if not place:
            yield _line(map(_cell, table.columns))
        for first in range(0, len(table), _ROWS_AT_ONCE):
            columns = {
                name: _column(column) for name, column in table.iloc[first : first + _ROWS_AT_ONCE].items()
            }
            texts = (column.dictionary for column in columns.values() if pa.types.is_dictionary(column.type))
            quoted = any(_NEEDS_QUOTES.search("".join(cells.to_pylist())) for cells in texts)
            options = csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
            sink = pa.BufferOutputStream()
            csv.write_csv(pa.table(list(columns.values()), list(map(_text, columns))), sink, options)
            yield sink.getvalue().to_pybytes()


def matrix_csv(sites: Iterable[str], occasions: list[str], cells: Iterable[Iterable[str]]) -> Iterator[bytes]:
    """A row for each site and a column for each occasion."""
    yield _line(["site", *occasions])
    yield b"".join(_line([_cell(site), *row]) for site, row in zip(sites, cells, strict=True))


def history_cells(history: np.ndarray) -> list[list[str]]:
    return np.array(["0", "1", "NA"], object)[history].tolist()


def effort_cells(hours: np.ndarray) -> Iterator[list[str]]:
    return ([f"{value:.{_DIGITS}g}" for value in row.tolist()] for row in hours)


def _column(column: pd.Series) -> pa.Array:
    if column.dtype.kind == "f":
        return pa.array(_rounded(column.to_numpy()), from_pandas=True)
    if column.dtype.kind in "iuM":
        return pa.array(column, from_pandas=True)
    codes, texts = pd.factorize(column)
    cells = pa.array([as_text_cell(_text(text)) for text in texts.tolist()], pa.string())
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), cells)


def _rounded(values: np.ndarray) -> np.ndarray:
    """To significant digits, so that the briefest effort does not become 0."""
    sizes = np.log10(abs(values), out=np.zeros(len(values)), where=np.isfinite(values) & (values != 0))
    scale = 10 ** np.clip(_DIGITS - 1 - np.floor(sizes), 0, 20)
    return np.round(values * scale) / scale


def _text(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()  # A folder's name may not be UTF-8.


def _cell(text: str) -> str:
    text = as_text_cell(_text(text))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _line(cells: Iterable[str]) -> bytes:
    return (",".join(cells) + "\n").encode()
