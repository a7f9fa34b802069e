"""Finding the recordings among whatever else lies in a folder."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from bioacoustic.errors import InputError

_DECODED = ".wav .wave .bwf .w64 .rf64 .flac .mp3 .ogg .oga .opus .aif .aiff .aifc .au .caf"
# Found too, so that they are reported as unreadable instead of being passed over in silence.
_REFUSED = ".wac .w4v .m4a .aac .wma"
AUDIO_SUFFIXES = frozenset(f"{_DECODED} {_REFUSED}".split())

_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"}


def is_audio(path: str | Path) -> bool:
    """Whether the name is that of a recording. Hidden files, such as macOS's `._x.wav`, are not."""
    path = path if isinstance(path, Path) else Path(path)
    return path.suffix.lower() in AUDIO_SUFFIXES and not path.name.startswith(".")


def find_audio(paths: Iterable[str | Path]) -> list[Path]:
    """The recordings in these folders and their subfolders, and these files, each once and sorted.

    A file that is named outright is kept even if it is missing, so that reading it reports it.
    """
    found: set[Path] = set()
    for path in (Path(path).expanduser() for path in paths):
        if path.is_dir():
            found.update(file for file in walk(path) if is_audio(file))
        else:
            found.add(path)
    return sorted(found, key=lambda path: path.parts)


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file under `folder` that is not hidden. Links are followed, unless they lead in a circle."""
    real = folder.resolve()
    if real in above:
        return
    try:
        with os.scandir(folder) as listing:
            entries = [(entry.name, entry.is_dir()) for entry in listing]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error
    for name, is_folder in entries:
        if name.startswith(".") or name in _SYSTEM_FOLDERS:
            continue
        if is_folder:
            yield from walk(folder / name, above | {real})
        else:
            yield folder / name
