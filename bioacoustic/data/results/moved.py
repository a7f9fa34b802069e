"""Finding a recording again after it, or its results, were moved."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import pandas as pd

from bioacoustic.audio.checksum import checksum_of
from bioacoustic.data.results.large_csv import text_path
from bioacoustic.errors import InputError
from bioacoustic.storage import file_stamp, full_path


def find_recording(recording: pd.Series, old_root: Path, root: Path) -> Path:
    """The file that holds this row's audio. `old_root` is where the results were written."""
    path, replaced = Path(text_path(recording["path"])), False
    for place in dict.fromkeys(_places(recording, old_root, full_path(root))):
        with suppress(InputError, OSError):
            if not place.is_file():
                continue
            stamp = file_stamp(place)
            if stamp == recording["stamp"] or (place == path and not recording["checksum"]):
                return place
            if _checksum(place, str(recording["channel"]), stamp) == recording["checksum"]:
                return place
            replaced |= place == path
    raise InputError(
        f"{path} {'now holds other audio' if replaced else 'is no longer there'}. Connect its drive, or "
        f"move the recording's folder beside {root}, or search it again where it is now, with the same --out."
    )


def _places(recording: pd.Series, old_root: Path, root: Path) -> Iterator[Path]:
    path = Path(text_path(recording["path"]))
    yield path
    with suppress(ValueError):  # On Windows, two drives have no relative path.
        yield full_path(root / os.path.relpath(path, old_root))
    # It may have been written on another system.
    parts = text_path(recording["path"]).replace("\\", "/").split("/")
    for folder in (root, *root.parents[:2], Path.cwd()):
        for first in range(1, len(parts)):
            yield folder.joinpath(*parts[first:])


@lru_cache(maxsize=4096)
def _checksum(path: Path, channel: str, stamp: str) -> str:
    return checksum_of(path, int(channel) if channel.isdigit() else "mean" if channel == "mean" else "first")
