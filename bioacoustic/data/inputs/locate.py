"""Finding the recordings that a table names, though it may have been written on another computer."""

import os
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import islice
from pathlib import Path, PureWindowsPath

from bioacoustic.audio.files import is_audio, walk
from bioacoustic.data.inputs.names import caseless
from bioacoustic.errors import InputError
from bioacoustic.settings import DataSettings

MAX_SEARCHED_FILES = 500_000

Key = tuple[str, ...]


def audio_folder(path: Path, settings: DataSettings) -> Path:
    """Where the recordings of the table or folder at `path` are."""
    if not settings.audio:
        return path if path.is_dir() else path.parent
    folder = Path(settings.audio).expanduser().absolute()
    if not folder.is_dir():
        raise InputError(f"data.audio: {folder} is not a folder.")
    return folder


def locate(names: list[str], folder: Path, notes: list[str]) -> list[str]:
    """The absolute path of each name, counted from `folder`.

    A name that is not there as written is searched for under `folder`, and moves only if exactly one
    recording fits it and no other name claims that recording.
    """
    folder = folder.resolve()
    paths = {name: os.path.normpath(folder / name.replace("\\", "/")) for name in dict.fromkeys(names)}
    # Unlike Path.is_file, this does not raise on names that the system cannot hold.
    missing = [name for name, path in paths.items() if not os.path.isfile(path)]  # noqa: PTH113
    if missing:
        found = _search(missing, folder)
        claims = Counter(path for _, path in {(_key(name), path) for name, path in (paths | found).items()})
        found = {name: path for name, path in found.items() if claims[path] == 1}
        paths |= found
        # A bare name claims no folder, so finding it in one is no news.
        if moved := [name for name in found if len(_key(name)) > 1]:
            place = Path(found[moved[0]]).relative_to(folder).as_posix()
            notes.append(
                f"{len(moved):,} file(s) were found under another path than listed: {moved[0]} is {place}."
            )
    return [paths[name] for name in names]


def _key(name: str) -> Key:
    return tuple(part for part in caseless(name).replace("\\", "/").split("/") if part not in ("", "."))


def _search(names: list[str], folder: Path) -> dict[str, str]:
    """Names that lack their folders or extension, differ in case, or start on another computer's disk."""
    by_ending: dict[Key, list[str]] = defaultdict(list)
    by_whole_path: dict[Key, list[str]] = defaultdict(list)
    depth = len(folder.parts)
    with suppress(InputError):
        recordings = list(filter(is_audio, islice(walk(folder), MAX_SEARCHED_FILES)))
        for path in recordings:
            key = _key("/".join(path.parts[depth:]))
            by_whole_path[key].append(str(path))
            for first in range(len(key)):
                by_ending[key[first:]].append(str(path))
                by_ending[(*key[first:-1], key[-1].rsplit(".", 1)[0])].append(str(path))
    found = {}
    for name in names:
        key = _key(name)
        if PureWindowsPath(name).anchor:
            endings = (key[first:] for first in range(len(key)))
            fits = next((by_whole_path[ending] for ending in endings if ending in by_whole_path), [])
        else:
            fits = by_whole_path.get(key) or by_ending.get(key, [])
        if len(fits) == 1:
            found[name] = fits[0]
    return found
