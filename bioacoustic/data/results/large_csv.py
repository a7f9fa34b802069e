"""Our own CSV files of millions of rows, read and written a part at a time."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from bioacoustic.errors import InputError, first_line, listing
from bioacoustic.memory import return_freed_memory
from bioacoustic.storage import csv_text, from_text_cell

TEXT = pa.dictionary(pa.int32(), pa.string())
"""Read as a categorical column."""
DISTINCT_TEXT = pa.large_string()
"""For text that differs in every row."""
WAY_OUT = "Delete it and run the `detect` or `search` command that wrote it again."

_BLOCK_BYTES = 2**22


def return_memory() -> None:
    """Reading a large table frees hundreds of megabytes in pieces that the next one cannot use."""
    pa.default_memory_pool().release_unused()
    return_freed_memory()


def path_text(path: str | Path) -> str:
    """A path as valid text. A byte that is not UTF-8 is spelled out, and `text_path` restores it."""
    return str(path).encode(errors="backslashreplace").decode()


def text_path(text: str) -> str:
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda match: chr(int(match[1], 16)), text)


def categorical(codes: np.ndarray, texts: Iterable[str]) -> pd.Categorical:
    """The texts at these positions. They need not be distinct."""
    own, distinct = pd.factorize(np.fromiter(texts, object))
    return pd.Categorical.from_codes(own.astype(np.int32)[codes], pd.Index(distinct).astype(str))


def csv_parts(tables: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    """One CSV file, from consecutive parts of a table."""
    for place, table in enumerate(tables):
        text = csv_text(table)
        yield (text.partition("\n")[2] if place else text).encode()


def read_columns(
    path: Path, types: Mapping[str, pa.DataType], required: Iterable[str], skipped: Iterable[str] = ()
) -> pd.DataFrame:
    """Every column that is not skipped. One that `types` does not list is text."""
    try:
        with path.open("rb") as file:
            names = csv.read_csv(pa.BufferReader(file.readline(2**20))).column_names
            if lacking := [name for name in required if name not in names]:
                raise InputError(
                    f"{path} has no column {listing(lacking)}. If a spreadsheet saved it, its separator "
                    f"may no longer be a comma. {WAY_OUT}"
                )
            file.seek(0)
            kept = {name: types.get(name, TEXT) for name in names if name not in skipped}
            reader = csv.open_csv(
                file,
                csv.ReadOptions(block_size=_BLOCK_BYTES, use_threads=False),
                csv.ParseOptions(newlines_in_values=True),
                csv.ConvertOptions(column_types=kept, include_columns=list(kept)),
            )
            columns = dict(zip(kept, reader.read_all().columns, strict=True))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (pa.ArrowInvalid, UnicodeError) as error:
        raise InputError(
            f"{path} has been changed and cannot be read ({first_line(error)}). {WAY_OUT}"
        ) from error
    # Each column is freed as it is converted.
    return pd.DataFrame({name: _converted(columns.pop(name)) for name in kept}, copy=False)


def _converted(column: pa.ChunkedArray) -> pd.Categorical | pd.Series | np.ndarray:
    if column.type == TEXT:
        whole = column = column.combine_chunks()  # Frees the parts.
        pa.default_memory_pool().release_unused()
        values = categorical(whole.indices.to_numpy(), map(from_text_cell, whole.dictionary.to_pylist()))
    elif column.type == DISTINCT_TEXT:
        values = column.to_pandas()
        if (escaped := values.str.startswith("'")).any():
            values[escaped] = values[escaped].map(from_text_cell)
    else:
        values = np.require(column.to_numpy(), requirements="W")
    del column
    pa.default_memory_pool().release_unused()
    return values
