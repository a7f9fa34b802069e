"""Claiming a folder for a run, so that nothing in it is lost and an interrupted run can go on."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from bioacoustic.errors import InputError, listing
from bioacoustic.runs.run import is_run
from bioacoustic.storage import DRAFT_SUFFIX, read_json, write_json

RUNS = Path("runs")
OUTPUTS = ("recipe.yaml", "metrics.json", "predictions.csv", "report.html", "figures", "model")
_UNFINISHED = ".unfinished"


def stored_identity(folder: Path) -> str | None:
    """What the finished or unfinished run in a folder was made from, if there is one."""
    return identity_in(folder / "metrics.json" if is_run(folder) else folder / _UNFINISHED / "run.json")


def identity_in(record: Path) -> str | None:
    """None if this JSON file is absent, or is not one of ours."""
    content = read_json(record) if record.is_file() else None
    return content.get("identity") if isinstance(content, dict) else None


def default_folder(name: str, identity: str, stored: Callable[[Path], str | None] = stored_identity) -> Path:
    """Of runs/NAME, runs/NAME-2, ..., the one that holds this very run, or else the first that is free."""
    for folder in sorted(RUNS.glob("*")):
        with suppress(InputError):  # A damaged run is not this one.
            if re.fullmatch(rf"{re.escape(name)}(-\d+)?", folder.name) and stored(folder) == identity:
                return folder
    folders = (RUNS / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())


@contextmanager
def claimed(folder: Path, identity: str) -> Iterator[Path]:
    """Hold the folder, and give the place for work in progress. That is removed once the run is finished."""
    _refuse_if_taken(folder, identity)
    work = folder / _UNFINISHED
    try:
        work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(work / "lock").acquire(timeout=0)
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
        write_json(work / "run.json", {"identity": identity})
        yield work
    shutil.rmtree(work, ignore_errors=True)


def _refuse_if_taken(folder: Path, identity: str) -> None:
    stored = stored_identity(folder)
    if stored == identity:
        return
    # A run that failed before it had anything to show leaves the folder free for the corrected command.
    work = folder / _UNFINISHED
    if stored and (is_run(folder) or any(work.glob("*.fold")) or any(work.glob("*.checkpoint"))):
        raise InputError(
            f"{folder} holds {'a finished' if is_run(folder) else 'an unfinished'} run with another recipe, "
            "other data or another version. Choose another --out, or delete that folder."
        )
    taken = [name for name in OUTPUTS if (folder / name).exists()]
    if not stored and any(path.name != "lock" and path.suffix != DRAFT_SUFFIX for path in work.glob("*")):
        taken.append(_UNFINISHED)
    if taken:
        raise InputError(
            f"{folder} already has {listing(taken)}, which a run would replace. Choose another --out."
        )
