"""The one way to find the recording that a table, or the name of an annotation file, refers to."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from pathlib import Path, PurePath, PureWindowsPath

from bioacoustic.audio.files import is_audio, walk
from bioacoustic.config.settings import DataSettings
from bioacoustic.data.readers.names import LONG_NUMBER, caseless
from bioacoustic.data.readers.places import KnownFolders, Places, places
from bioacoustic.errors import InputError, listing
from bioacoustic.storage import allow_in_tables

MAX_SEARCHED_FILES = 500_000

# What may follow a recording's name in its annotation file's name. Not a digit: `a_1.txt` is not `a.wav`'s.
_AFTER_NAME = re.compile(r"[._ -]+(?=[^\W\d_]|\()|$")


def audio_folder(path: Path, settings: DataSettings) -> Path:
    """Where the recordings of the table or folder at `path` are."""
    if not settings.audio:
        return path if path.is_dir() else path.parent
    folder = Path(settings.audio).expanduser().absolute()
    if not folder.is_dir():
        raise InputError(f"data.audio: {folder} is not a folder.")
    return folder


@dataclass(frozen=True)
class Match:
    path: str = ""
    """The recording, or empty if none was found."""
    doubt: str = ""
    """Why recordings of the same name were not taken."""
    moved: bool = False
    """Whether it is in another folder than was written."""


class RecordingIndex:
    """The recordings under `folder`, for the tables under `tables`. Both paths are absolute."""

    def __init__(self, folder: Path, tables: Path) -> None:
        self.folder, self.tables = folder, tables
        self._first_written: dict[str, PureWindowsPath] = {}

    @cached_property
    def files(self) -> list[Path]:
        files = sorted(filter(is_audio, islice(walk(self.folder, lambda _: None), MAX_SEARCHED_FILES)))
        allow_in_tables(files)
        return files

    def named(self, names: Iterable[str], source: Path) -> dict[str, Match]:
        """The recording for each name that the table `source` writes.

        A name that is not there as written is searched for. It is matched only to a recording whose folders
        agree with it, that fits it better than any other, and that no other name is matched to.
        """
        bases = [source.parent, self.folder] if source.is_relative_to(self.folder) else [self.folder]
        matches = {name: Match(_existing(name, dict.fromkeys(bases))) for name in dict.fromkeys(names)}
        if all(match.path for match in matches.values()):
            return matches
        written = {name: PureWindowsPath(name) for name in matches}  # Reads both kinds of slash.
        agree = self._folder_test(source, written.values())
        searched = {
            name: self._best_match(self._with_same_name(written[name]), written[name], source, agree)
            for name, match in matches.items()
            if not match.path
        }
        matches |= searched
        claims: dict[str, dict[str, str]] = defaultdict(dict)
        for name, match in matches.items():
            whole = name if is_audio(written[name].name) else name + PurePath(match.path).suffix
            claims[match.path][caseless(str(PureWindowsPath(whole)))] = name
        for name, match in searched.items():
            if match.path and len(rivals := claims[match.path]) > 1:
                matches[name] = Match(
                    doubt=f"The table names {listing(rivals.values())}, but only {match.path} was found."
                )
            elif match.moved:
                self._check_one_site(match.path, written[name], source)
        return matches

    def described_by(self, source: Path) -> Match:
        """The recording whose name begins that of the annotation file `source`."""
        name = caseless(source.stem)
        for end in reversed([match.start() for match in _AFTER_NAME.finditer(name)]):
            if same_name := self._by_stem.get(name[:end]):
                suffix = re.match(r"\.\w+", name[end:])
                written = PureWindowsPath("_" + (suffix[0] if suffix else ""))
                return self._best_match(same_name, written, source, self._folder_test(source, []))
        return Match()

    def only_recording(self, source: Path) -> Match:
        """The only recording, for a file such as `Label Track.txt`. A name with a date means another one."""
        if len(self.files) != 1 or LONG_NUMBER.search(source.stem):
            return Match()
        return self._best_match(self.files, PureWindowsPath("_"), source, self._folder_test(source, []))

    def local_copy(self, path: Path) -> Path:
        """An exact copy of this recording under the folder, if it is not there itself."""
        if path.is_relative_to(self.folder):
            return path
        same_name = filter(os.path.isfile, self._with_same_name(path))
        return next((file for file in same_name if filecmp.cmp(file, path, shallow=False)), path)

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for file in self.files:
            found[caseless(file.stem)].append(file)
        return dict(found)

    @cached_property
    def _places(self) -> dict[Path, Places]:
        depth = len(self.folder.parts)
        return {file: places(file.parts[depth:-1]) for file in self.files}

    @cached_property
    def _on_disk(self) -> set[str]:
        return {place for own in self._places.values() for place in own}

    @cached_property
    def _beside(self) -> set[str]:
        return {
            place for _, folders, _ in islice(os.walk(self.folder.parent), 1) for place in places(folders)
        }

    def _with_same_name(self, name: PurePath) -> list[Path]:
        """Recordings of this name in any format, since audio is often converted after it was annotated."""
        return self._by_stem.get(caseless(name.stem if is_audio(name.name) else name.name), [])

    def _folder_test(
        self, source: Path, written: Iterable[PurePath]
    ) -> Callable[[Places, bool, Places], bool]:
        if source.is_relative_to(self.folder):
            home = places(source.parent.relative_to(self.folder).parts)
        else:
            home = places(source.parent.relative_to(self.tables).parts) or tuple(
                place for place in places(source.parent.parts)[-1:] if place in self._on_disk
            )
        in_table = {place for name in written for place in _written_places(name)}
        return cache(KnownFolders(self.folder, home, self._on_disk, self._beside, in_table).agree)

    def _best_match(
        self,
        same_name: list[Path],
        written: PurePath,
        source: Path,
        agree: Callable[[Places, bool, Places], bool],
    ) -> Match:
        folders, absolute = _written_places(written), bool(written.anchor)
        fits = [file for file in same_name if agree(folders, absolute, self._places[file])]
        if not fits:
            if not same_name:
                return Match()
            others = listing(same_name, 3)
            return Match(
                doubt=f"The name is in use, but only in what may be another site's folder: {others}."
            )

        def likeness(file: Path) -> tuple[int, int, int, bool]:
            return (
                _shared_start(file.parent.parts[::-1], written.parent.parts[::-1]),
                len(set(self._places[file]) & {*folders, *places(source.parent.parts)}),
                _shared_start(file.parent.parts, source.parent.parts) + (file.parent == source.parent),
                caseless(file.suffix) == caseless(written.suffix),
            )

        if len(fits) > 1:
            best = max(map(likeness, fits))
            fits = [file for file in fits if likeness(file) == best]
        if len(fits) > 1:
            return Match(
                doubt=f"It could describe any of {listing(fits)}. Give its folder in a `file` column."
            )
        same_folder = _shared_start(fits[0].parent.parts[::-1], written.parent.parts[::-1])
        return Match(str(fits[0]), moved=same_folder < len(written.parent.parts))

    def _check_one_site(self, path: str, written: PureWindowsPath, source: Path) -> None:
        """Refuse to match one recording to paths in two sibling folders, which are probably two sites."""
        first = self._first_written.setdefault(path, written)
        one, other = _written_places(first), _written_places(written)
        if first.anchor == written.anchor and one and other and one[:-1] == other[:-1] and one != other:
            raise InputError(
                f"{source} names {written} and another table names {first}, but only {path} was found. "
                "Keep each site's recordings in a folder of that name."
            )


def _existing(name: str, bases: Iterable[Path]) -> str:
    paths = (os.path.normpath(base / name.replace("\\", "/")) for base in bases)
    # Unlike Path.is_file, this does not raise on names that the system cannot hold.
    return next((path for path in paths if os.path.isfile(path)), "")  # noqa: PTH113


def _written_places(name: PurePath) -> Places:
    return places(name.parts[bool(name.anchor) : -1])


def _shared_start(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    same = [caseless(a) == caseless(b) for a, b in zip(one, other, strict=False)]
    return [*same, False].index(False)


def moved_note(matches: dict[str, Match], folder: Path) -> list[str]:
    moved = [name for name, match in matches.items() if match.moved]
    if not moved:
        return []
    place = Path(matches[moved[0]].path).relative_to(folder).as_posix()
    return [f"{len(moved):,} file(s) were found under another path than listed: {moved[0]} is {place}."]
