"""Which recording an annotation belongs to."""

import filecmp
import re
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePath, PureWindowsPath

from bioacoustic.audio.files import find_audio, is_audio
from bioacoustic.data.inputs.names import caseless
from bioacoustic.errors import InputError, listing

# What may follow a recording's name in its annotation file's name. Not a digit: `a_1.txt` is not `a.wav`'s.
_AFTER_NAME = re.compile(r"[._ -]+(?=[^\W\d_]|\()|$")


class RecordingIndex:
    """The recordings under a folder, found by names that may come from another computer."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def files(self) -> list[Path]:
        return find_audio([self.folder])

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for file in self.files:
            found[caseless(file.stem)].append(file)
        return dict(found)

    def named(self, name: str, source: Path) -> Path | None:
        """The recording that a cell of the annotation file `source` names.

        A copy under the folder comes before the file at an absolute path. A mere namesake does not, since
        recorders reuse their names.
        """
        written = PureWindowsPath(name)  # Reads both kinds of slash.
        namesakes = self._by_stem.get(caseless(written.stem if is_audio(written.name) else written.name), [])
        for folder in (source.parent, self.folder):
            direct = folder / written.as_posix()
            with suppress(OSError):  # Too long a name, or one that this system cannot have.
                if is_audio(direct) and direct.is_file():
                    copies = (file for file in namesakes if filecmp.cmp(file, direct, shallow=False))
                    return next(copies, direct) if written.anchor and direct not in namesakes else direct
        return _closest(namesakes, written, source)

    def described_by(self, source: Path) -> Path | None:
        """The recording whose name begins that of the annotation file `source`."""
        name = caseless(source.stem)
        for end in reversed([match.start() for match in _AFTER_NAME.finditer(name)]):
            stem = name[:end]
            if stem in self._by_stem:
                suffix = re.match(r"\.\w+", name[end:])
                return _closest(
                    self._by_stem[stem], source.with_name(stem + (suffix[0] if suffix else "")), source
                )
        return None


def _shared_start(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    same = [caseless(a) == caseless(b) for a, b in zip(one, other, strict=False)]
    return [*same, False].index(False)


def _closest(candidates: list[Path], written: PurePath, source: Path) -> Path | None:
    """Of recordings with one name, that whose folders are most like those written, or nearest `source`."""

    def likeness(file: Path) -> tuple[int, int, bool]:
        return (
            _shared_start(file.parent.parts[::-1], written.parent.parts[::-1]),
            _shared_start(file.parent.parts, source.parent.parts) + (file.parent == source.parent),
            caseless(file.name) == caseless(written.name),
        )

    best = max(map(likeness, candidates), default=None)
    tied = [file for file in candidates if likeness(file) == best]
    if len(tied) > 1:
        raise InputError(
            f"{source} could describe any of {listing(tied)}. Put it beside its recording, "
            "give the recording's folder in a `file` column, or set data.audio to one folder."
        )
    return tied[0] if tied else None
