"""Atomic writes, CSV cells that a spreadsheet will not run as formulas, and digests of files."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bioacoustic.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

DRAFT_SUFFIX = ".part"

# A spreadsheet runs a cell that starts like this. Plain signed numbers are harmless.
_FORMULA = re.compile(r"'*(?![+-]\d+(\.\d+)?$)[=+\-@\t\r]")
_UNDECODED = re.compile("[\udc80-\udcff]")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path to write, which becomes `path` only if the block finishes."""
    draft = _draft(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _draft(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex[:12]}{DRAFT_SUFFIX}")


def check_writable(path: Path) -> None:
    """Raise now if `replacing` could not write here, so that no work is wasted."""
    try:
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder.")
        path.parent.mkdir(parents=True, exist_ok=True)
        # Not `tempfile`: on Windows it tries other names for hours if the folder is not writable.
        draft = _draft(path)
        draft.touch(exist_ok=False)
        draft.unlink()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_bytes(path: Path, content: bytes, durable: bool = True) -> None:
    """`durable`: even a power cut leaves the file whole or absent. That is slow for many small files."""
    with replacing(path) as draft:
        draft.write_bytes(content)
        if durable:
            with draft.open("ab") as file:
                os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    # A file's name may hold bytes that the system could not decode.
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, RecursionError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def as_text_cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def from_text_cell(value: str) -> str:
    """Undo `as_text_cell`."""
    return value[1:] if value.startswith("'") and _FORMULA.match(value) else value


def csv_text(table: "pd.DataFrame", separator: str = ",") -> str:
    safe = table.rename(columns=as_text_cell)
    for column in safe.select_dtypes(exclude=["number", "bool", "datetime"]):
        safe[column] = safe[column].map(as_text_cell)
    text = safe.to_csv(index=False, sep=separator, lineterminator="\n")
    # A cell with a carriage return is quoted only if lines end with one.
    return safe.to_csv(index=False, sep=separator, lineterminator="\r\n") if "\r" in text else text


def write_csv(path: Path, table: "pd.DataFrame", separator: str = ",") -> None:
    write_text(path, csv_text(table, separator))


def digest(*parts: Any) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def file_stamp(path: Path) -> str:
    """A value that changes when the file does, found without reading all of it.

    Size and times are not enough: two recorders on one schedule write cards that agree in both.
    """
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        stamp = hashlib.sha256(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())
        for position in (0, status.st_size // 2):
            file.seek(position)
            stamp.update(file.read(4096))
    return stamp.hexdigest()[:32]


def full_path(path: Path) -> Path:
    """Absolute and without `..`, but with links left as they are."""
    return Path(os.path.normpath(path.absolute()))


def real_path(path: str | Path) -> Path:
    """Absolute and with links followed. Unlike `Path.resolve`, it accepts a link to itself."""
    return Path(os.path.realpath(path))


def is_folder(path: Path) -> bool:
    """Unlike `Path.is_dir`, it accepts a name that is too long, or a place that may not be entered."""
    return os.path.isdir(path)  # noqa: PTH112


def allow_in_tables(paths: Iterable[str | Path]) -> None:
    """Let pandas hold these paths. It keeps text in Arrow, which refuses a name that is not valid UTF-8."""
    if any(_UNDECODED.search(str(path)) for path in paths):
        import pandas as pd

        pd.set_option("mode.string_storage", "python")
