"""Finding the recordings among whatever else lies in a folder."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from bioacoustic.errors import InputError
from bioacoustic.storage import full_path, is_folder, real_path

_DECODED = ".wav .wave .bwf .w64 .rf64 .flac .mp3 .ogg .oga .opus .aif .aiff .aifc .au .caf .m4a .aac"
# These cannot be decoded. They are listed so that the user is told of them.
_REFUSED = ".wac .w4v .wma"
AUDIO_SUFFIXES = frozenset(f"{_DECODED} {_REFUSED}".split())

_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"}


def is_audio(path: str | Path) -> bool:
    """Whether the name is that of a recording. Hidden files, such as macOS's `._x.wav`, are not."""
    path = path if isinstance(path, Path) else Path(path)
    return path.suffix.lower() in AUDIO_SUFFIXES and not path.name.startswith(".")


def find_audio(paths: Iterable[str | Path]) -> list[Path]:
    """The recordings in these folders and their subfolders, and these files, each once and sorted.

    A file that is named directly is kept even if it is missing, and so is a folder that cannot be listed.
    Reading them reports them.
    """
    found: list[Path] = []
    for path in (Path(path).expanduser() for path in paths):
        found += [*filter(is_audio, walk(path, found.append))] if is_folder(path) else [path]
    folders = {folder: real_path(folder) for folder in {path.parent for path in found}}
    distinct: dict[Path, Path] = {}
    for path in found:
        real = real_path(path) if os.path.islink(path) else folders[path.parent] / path.name  # noqa: PTH114
        if real not in distinct or full_path(path) == real != full_path(distinct[real]):
            distinct[real] = path  # A file's own name is preferred to a link's.
    return sorted(distinct.values(), key=lambda path: path.parts)


def walk(folder: Path, unlisted: Callable[[Path], None] | None = None) -> Iterator[Path]:
    """Every file under `folder` that is not hidden. A folder is entered once, however many links lead to it.

    A folder that cannot be listed is handed to `unlisted`, or else is an error.
    """
    waiting, seen = deque([folder]), set()
    while waiting:
        folder = waiting.popleft()
        if (real := real_path(folder)) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            if not unlisted:
                raise InputError(f"Cannot list {folder}: {error.strerror}.") from error
            unlisted(folder)
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            path = folder / entry.name
            if entry.is_symlink() and is_folder(path):
                waiting.append(path)  # Last, so that a folder is found under its own name.
            elif entry.is_dir(follow_symlinks=False):
                waiting.appendleft(path)
            else:
                yield path
