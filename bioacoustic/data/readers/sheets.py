"""Tables as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from bioacoustic.errors import InputError
from bioacoustic.storage import from_text_cell

MAX_TABLE_BYTES = 256_000_000
MAX_UNPACKED_BYTES = 1_000_000_000
MAX_CELLS = 100_000_000
MAX_ROWS = 2_000_000
MAX_COLUMNS = 20_000
WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xls", ".ods"})
TABLE_SUFFIXES = WORKBOOK_SUFFIXES | {".csv", ".tsv"}

_HEADER_ROWS = 50
_SEPARATORS = ",;\t|"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_R_HEADER = re.compile(r'"[^"\r\n]+"( "[^"\r\n]+")+[\r\n]')
_FAILED_FORMULA = re.compile(r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!)")
_NO_NUMBER = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_NUMBER = (
    r"[+-]?(?=.*\d)(?:\d*|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+)(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?"
)
_DECIMAL_POINT = re.compile(_NUMBER.format(thousands=",", decimal="."))
_DECIMAL_COMMA = re.compile(_NUMBER.format(thousands=".", decimal=","))

Row = tuple[int, list[str]]
"""A line number and its cells."""


class NoHeaderError(InputError):
    """No row names a known column, so the file is probably not a table of this kind."""


def read_text(path: str | Path) -> str:
    """The file's text, from UTF-8, UTF-16 or Windows-1252."""
    # The library's heuristics can take UTF-8 symbols for Windows-1252. A sample of one byte turns them
    # off, so UTF-8 is chosen whenever the whole file is valid in it.
    match = charset_normalizer.from_bytes(
        _read_bytes(Path(path)),
        steps=1,
        chunk_size=1,
        threshold=np.inf,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as CSV UTF-8.")
    return str(match)


def read_sheet(path: str | Path, known_columns: Iterable[str], raven: bool = False) -> pd.DataFrame:
    """A text table or a workbook as trimmed text cells, indexed by line number, without empty rows.

    The header is the row near the top that has most of `known_columns`. That also picks the separator,
    or the workbook's sheet. With `raven`, a double quote between tabs is plain text.
    """
    path, known = Path(path), set(map(_column_key, known_columns))
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        sheets = _read_workbook(path)
        name, header = _find_header(sheets, known, path)
        separator, every_row = None, iter(sheets[name])
    else:
        text = read_text(path)
        marks = " " if _R_HEADER.match(text) else _SEPARATORS  # R's write.table puts spaces between cells.
        separator, header = _find_header({mark: _top_rows(text, mark) for mark in marks}, known, path)
        every_row = _raven_rows(text) if raven and separator == "\t" else _text_rows(text, separator, path)
        if len(header[1]) > 1:
            every_row = ((line, _unwrapped(cells, separator)) for line, cells in every_row)
    # The header is read again with the rows, because its cells may hold line breaks.
    header, *rows = list(islice((row for row in every_row if row[0] >= header[0]), MAX_ROWS + 2)) or [header]
    if len(rows) > MAX_ROWS or len(header[1]) > MAX_COLUMNS or len(rows) * len(header[1]) > MAX_CELLS:
        raise InputError(
            f"{path} is over the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells."
        )
    names = header[1] if raven or not _has_row_names(header[1], rows) else ["", *header[1]]
    table = _table(names, rows, known, path)
    table.attrs["separator"] = separator
    return table


def find_column(table: pd.DataFrame, names: Iterable[str]) -> str | None:
    """The column with the first of these names that the table has, ignoring case, spaces and punctuation."""
    columns = {_column_key(column): column for column in reversed(table.columns)}
    return next(
        (
            name if name in table else columns[_column_key(name)]
            for name in names
            if _column_key(name) in columns
        ),
        None,
    )


def texts(table: pd.DataFrame, column: str, path: str | Path) -> list[str]:
    """The column's cells. A spreadsheet's formula error, such as `#REF!`, is refused."""
    cells = table[column].tolist()
    for line, cell in zip(table.index, cells, strict=True):
        if _FAILED_FORMULA.fullmatch(cell):
            raise InputError(f"{path}, line {line}: {column} is {cell!r}, a failed formula. Correct it.")
    return cells


def numbers(table: pd.DataFrame, column: str, path: str | Path) -> np.ndarray:
    """The column's numbers, written with decimal points or decimal commas. Empty cells give NaN."""
    cells = {
        line: unicodedata.normalize("NFKC", cell).replace("−", "-").replace("’", "'")
        for line, cell in enumerate(table[column].tolist())
        if cell.lower() not in _NO_NUMBER
    }

    def refuse(row: int, cause: str) -> InputError:
        return InputError(f"{path}, line {table.index[row]}: {column} is {cells[row]!r}, {cause}")

    not_point = next((row for row, cell in cells.items() if not _DECIMAL_POINT.fullmatch(cell)), None)
    not_comma = next((row for row, cell in cells.items() if not _DECIMAL_COMMA.fullmatch(cell)), None)
    if not_point is not None and not_comma is not None:
        raise refuse(
            max(not_point, not_comma), "but must be a plain number, with one decimal mark throughout."
        )
    decimal_comma = not_point is not None
    with_comma = next((row for row, cell in cells.items() if "," in cell), None)
    if not_point is None and not_comma is None and with_comma is not None:
        decimal_comma = table.attrs.get("separator") == ";"
        if not decimal_comma:
            raise refuse(with_comma, "where the comma could mark decimals or thousands. Use a decimal point.")
    marks = str.maketrans(",", ".", ". '") if decimal_comma else str.maketrans("", "", ", '")
    values = np.full(len(table), np.nan)
    for row, cell in cells.items():
        try:
            values[row] = float(cell.translate(marks))
        except ValueError:
            raise refuse(row, "but must be a plain number.") from None
    if np.isinf(values).any():
        raise refuse(int(np.isinf(values).argmax()), "which is too large.")
    return values


def _column_key(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold() or name


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TABLE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TABLE_BYTES // 10**6} MB for a table.")
    return content


def _find_header(readings: Mapping[str, Iterable[Row]], known: set[str], path: Path) -> tuple[str, Row]:
    """Of several ways to read a file, the one whose top has the best header, and that header."""
    candidates = [
        (
            (len(known.intersection(map(_column_key, cells[:MAX_COLUMNS]))), -line, len(cells)),
            reading,
            (line, cells),
        )
        for reading, rows in readings.items()
        for line, cells in islice(rows, _HEADER_ROWS)
    ]
    if not candidates:
        raise NoHeaderError(f"{path} is empty.")
    (matches, _, _), reading, header = max(candidates, key=lambda candidate: candidate[0])
    if not matches:
        raise NoHeaderError(
            f"{path} has no header row with a known column name. Head the column of file names `file`, "
            "that of labels `label`, and any times in seconds `start` and `end`."
        )
    return reading, header


def _top_rows(text: str, separator: str) -> Iterator[Row]:
    """Each early line on its own, so that a wrong separator or a stray quote cannot fail."""
    for line, content in enumerate(io.StringIO(text[:1_000_000], newline=None), start=1):
        if content.strip():
            yield line, _unwrapped(_split(content, separator), separator)


def _split(line: str, separator: str) -> list[str]:
    first, *_ = line[:100_000].replace("\r", "\n").split("\n", 1)
    return _trimmed(next(csv.reader([first], delimiter=separator, skipinitialspace=True), []))


def _unwrapped(cells: list[str], separator: str) -> list[str]:
    """A spreadsheet that opened the table as one column saves each row as one quoted cell."""
    whole = len(cells) == 1 and separator != " " and separator in cells[0]
    return _split(cells[0], separator) if whole else cells


def _has_row_names(header: list[str], rows: list[Row]) -> bool:
    """R's write.table numbers the rows in a first column that has no header."""
    return (
        all(len(cells) == len(header) + 1 and cells[0].isdigit() for _, cells in rows)
        and any(cells[-1] for _, cells in rows)
        and len({cells[0] for _, cells in rows}) == len(rows)
    )


def _text_rows(text: str, separator: str, path: Path) -> Iterator[Row]:
    # Strict, because a quote that is never closed would swallow the rows after it.
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for cells in map(_trimmed, reader):
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: {error}. A cell that opens with a double quote must end with one."
        ) from error


def _raven_rows(text: str) -> Iterator[Row]:
    """Raven does not quote, though a spreadsheet that saves its table again may quote a cell or a row."""
    for line, content in enumerate(io.StringIO(text, newline=None), start=1):
        if any(cells := list(map(_unquoted, _trimmed(unquoted_row(content).split("\t"))))):
            yield line, cells


def unquoted_row(line: str) -> str:
    """A line of tab-separated cells, without the quotes that a spreadsheet put around all of it."""
    quoted = _QUOTED.fullmatch(line.rstrip("\n"))
    return quoted[1].replace('""', '"') if quoted and "\t" in line else line


def _unquoted(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"').strip() if quoted else cell


def _trimmed(cells: Iterable[str]) -> list[str]:
    """A spreadsheet writes `#N/A` where a lookup found nothing."""
    return ["" if (text := cell.strip()) == "#N/A" else text for cell in cells]


def _read_workbook(path: Path) -> dict[str, list[Row]]:
    """The rows of each sheet. A small file can unpack to a vast sheet, so the limits count unpacked content."""
    content = _read_bytes(path)
    sheets, cells = {}, 0
    try:
        if _unpacked_bytes(content) > MAX_UNPACKED_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_UNPACKED_BYTES // 10**6:,} MB once unpacked.")
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for name in (sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            cells += (sheet.end[0] + 1) * sheet.width if sheet.end else 0
            if cells > MAX_CELLS:
                raise InputError(f"{path} is over the limit of {MAX_CELLS:,} cells, counting empty ones.")
            sheets[name] = list(_sheet_rows(sheet))
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again, or as CSV.") from error
    return sheets


def _unpacked_bytes(content: bytes) -> int:
    if not content.startswith(b"PK"):  # An .xls file is not compressed.
        return len(content)
    return sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())


def _sheet_rows(sheet: CalamineSheet) -> Iterator[Row]:
    rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for line, values in enumerate(rows, start=1):
        # One stray cell can bring a million empty rows, which are not worth turning into text.
        if values.count("") < len(values) and any(cells := _trimmed(map(_cell_text, values))):
            yield line, cells


def _cell_text(value: object) -> str:
    if isinstance(value, CellError):  # A failed formula must not pass for an empty cell.
        return value.value
    # A workbook stores 12 as 12.0.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _table(header: list[str], rows: list[Row], known: set[str], path: Path) -> pd.DataFrame:
    # Tables that were joined end to end repeat their header.
    rows = [(line, cells) for line, cells in rows if cells != header]
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                "Put double quotes around a cell that holds the separator."
            )
    columns: dict[str, list[str]] = {}
    for position, name in enumerate(map(from_text_cell, header)):
        values = [from_text_cell(cells[position]) if position < len(cells) else "" for _, cells in rows]
        if name and columns.setdefault(name, values) != values and _column_key(name) in known:
            raise InputError(f"{path} has two different columns named '{name}'. Rename or remove one.")
    return pd.DataFrame(columns, index=[line for line, _ in rows], dtype=object)
