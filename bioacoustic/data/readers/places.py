"""Whether the folders of a recording agree with where a table says that it is.

Recorders on one schedule give their files the same names, so only the folder tells two sites apart.
"""

import re
from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from bioacoustic.data.readers.names import caseless

Places = tuple[str, ...]

# These words say what kind of file a folder holds, and not where it was recorded.
_KIND = re.compile(
    r"(audio|sound|recording|rec|wav|wave|flac|mp3|ogg|file|raw|original|converted|data|meta|metadata"
    r"|annotation|annot|label|selection|table|csv|txt|raven|audacity|kaleidoscope|checked|reviewed"
    r"|result|output|desktop|document|download)s?"
)


def places(folders: Iterable[str]) -> Places:
    """The folder names that may name a place: `audio/North_wavs/2024` gives `north` and `2024`."""
    return tuple(filter(None, map(_place, folders)))


@lru_cache(maxsize=65_536)
def _place(folder: str) -> str:
    return " ".join(
        word for word in re.split(r"[\s_.-]+", caseless(folder)) if word and not _KIND.fullmatch(word)
    )


@dataclass(frozen=True)
class KnownFolders:
    """What is known about folders when one table's recordings are looked for."""

    root: Path
    """The folder that is searched."""
    home: Places
    """The table's own folder, counted from `root`."""
    on_disk: Set[str]
    """Every place under `root` that holds recordings."""
    beside: Set[str]
    """The places next to `root`."""
    in_table: Set[str]
    """Every place that the table writes."""

    def agree(self, written: Places, absolute: bool, real: Places) -> bool:
        """Whether a recording in `real`, counted from `root`, can be one that the table puts in `written`."""
        if _within(written, real):
            # The table omits some folders. Those must not contradict the folder that the table is in.
            rest = tuple(place for place in real if place not in written)
            if written and not rest:
                return True
            lacking = set(self.home) - set(real)
            return not lacking or (_within(rest, self.home) and not lacking & self.on_disk)
        # The table has more folders, which may be those above `root` or `home` on another computer.
        for base in dict.fromkeys([(), self.home]):
            below = real[len(base) :]
            above = written[: len(written) - len(below)]
            if real[: len(base)] == base and above and above + below == written:
                return self._same_base(above, base, absolute or bool(below))
        return False

    def _same_base(self, written: Places, base: Places, may_be_renamed: bool) -> bool:
        real = places(self.root.parts[1:]) + base
        if real[-1:] == written[-1:]:
            return True
        others = set(written) - set(real)
        if not may_be_renamed or others & self.on_disk or written[-1] in others & self.beside:
            return False
        # If other rows use the real folder's name, this row means a different folder.
        return not (real and real[-1] in self.in_table and real[-1] not in written)


def _within(some: Places, every: Places) -> bool:
    """Whether `every` has these places in this order."""
    remaining = iter(every)
    return all(place in remaining for place in some)
