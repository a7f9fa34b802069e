"""Claiming a folder for a run, so that nothing in it is lost and an interrupted run can go on."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from bioacoustic.errors import InputError, listing
from bioacoustic.runs.layout import CHECKPOINT_SUFFIX, FOLD_SUFFIX, METRICS, OUTPUTS, UNFINISHED, is_run
from bioacoustic.storage import DRAFT_SUFFIX, read_json, write_json

RUNS = Path("runs")
_IDENTITY = "run.json"
_LOCK = "lock"


def stored_identity(folder: Path) -> str | None:
    """The identity of the finished or unfinished run in a folder, or None if there is no run."""
    return identity_in(folder / METRICS if is_run(folder) else folder / UNFINISHED / _IDENTITY)


def identity_in(record: Path) -> str | None:
    """The `identity` in a JSON file, or None if the file is absent or has none."""
    content = read_json(record) if record.is_file() else None
    return content.get("identity") if isinstance(content, dict) else None


def default_folder(name: str, identity: str, stored: Callable[[Path], str | None] = stored_identity) -> Path:
    """Of runs/NAME, runs/NAME-2, ..., the one that holds this run, or else the first that is free."""
    for folder in sorted(RUNS.glob("*")):
        with suppress(InputError):  # Skip a damaged run.
            if re.fullmatch(rf"{re.escape(name)}(-\d+)?", folder.name) and stored(folder) == identity:
                return folder
    folders = (RUNS / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())


@contextmanager
def claimed(folder: Path, identity: str) -> Iterator[Path]:
    """Lock the folder, and yield its subfolder for work in progress. That is removed if the block succeeds."""
    _refuse_if_taken(folder, identity)
    work = folder / UNFINISHED
    try:
        work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(work / _LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another fit is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror or error}. Choose another --out."
        ) from error
    with lock:
        _refuse_if_taken(folder, identity)
        write_json(work / _IDENTITY, {"identity": identity})
        yield work
    shutil.rmtree(work, ignore_errors=True)


def _refuse_if_taken(folder: Path, identity: str) -> None:
    stored = stored_identity(folder)
    if stored == identity:
        return
    # If a run failed before it saved a fold or a checkpoint, a corrected command may use its folder.
    work = folder / UNFINISHED
    if stored and (
        is_run(folder) or any(path.suffix in (FOLD_SUFFIX, CHECKPOINT_SUFFIX) for path in work.rglob("*"))
    ):
        raise InputError(
            f"{folder} holds {'a finished' if is_run(folder) else 'an unfinished'} run with another recipe, "
            "other data or another version. Choose another --out, or delete that folder."
        )
    taken = [name for name in OUTPUTS if (folder / name).exists()]
    if not stored and any(path.name != _LOCK and path.suffix != DRAFT_SUFFIX for path in work.glob("*")):
        taken.append(UNFINISHED)
    if taken:
        raise InputError(
            f"{folder} already has {listing(taken)}, which a run would replace. Choose another --out."
        )
