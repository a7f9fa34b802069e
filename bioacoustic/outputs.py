"""Writing results into a folder that may also hold the user's own files, and other results."""

import os
from collections.abc import Callable
from hashlib import sha256
from itertools import count
from pathlib import Path

from bioacoustic.errors import listing
from bioacoustic.storage import digest, write_bytes

STATE_FOLDER = ".bioacoustic"
_NAME_BYTES = 200

Merge = Callable[[bytes], bytes | None]
"""Given a file's earlier content, what to write in its place. None keeps the file."""


class OutputFolder:
    """Replaces only a file that it wrote for the same owner, and that nobody has edited since."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.state = root / STATE_FOLDER
        self.diverted: list[Path] = []
        """Files that were given a number, because the usual name is taken."""

    def write(self, stem: Path, suffix: str, content: bytes, owner: str, merge: Merge | None = None) -> Path:
        """Write `stem` + `suffix` under the root, or `stem-2` + `suffix` and so on if that must be kept.

        `owner` names what the file is the result of, such as a model and its settings.
        """
        for number in count(1):
            path = self.root / f"{stem}{'' if number == 1 else f'-{number}'}{suffix}"
            if not os.path.lexists(path):
                self._write(path, content, owner)
                break
            held = _content(path)
            held_by = None if held is None else self._owner(path, held)
            if held is not None and held_by == owner:
                if (updated := merge(held) if merge else content) is None:
                    continue
                self._write(path, updated, owner)
                break
            if held == content and not held_by:  # Identical content, with no recorded owner.
                write_bytes(self._receipt(path, content), owner.encode())
                break
            if held_by is None and not merge and self._owner(path, content) in (owner, ""):
                break  # The user has edited these same results, so keep their file.
        self.diverted += [path] if number > 1 else []
        return path

    @property
    def notes(self) -> list[str]:
        if not self.diverted:
            return []
        return [
            "Files of your own or other results have the usual names and were kept, "
            f"so these were numbered: {listing(self.diverted, 3)}."
        ]

    def _write(self, path: Path, content: bytes, owner: str) -> None:
        # The receipt records the owner. Written first, it exists even if the job is killed after the file.
        write_bytes(self._receipt(path, content), owner.encode())
        write_bytes(path, content)

    def _receipt(self, path: Path, content: bytes) -> Path:
        name = digest(path.relative_to(self.root).as_posix(), sha256(content).hexdigest())
        return self.state / "written" / name

    def _owner(self, path: Path, content: bytes) -> str | None:
        """The owner that this content was written for, or None. Receipts of version 0.1.0 are empty."""
        receipt = _content(self._receipt(path, content))
        return None if receipt is None else receipt.decode(errors="replace")


def write_result(
    path: Path, content: bytes, owner: str, merge: Merge | None = None
) -> tuple[Path, list[str]]:
    """Write one file by `OutputFolder`'s rule. Gives where it went, and a note if that is not `path`."""
    folder = OutputFolder(path.parent)
    return folder.write(Path(path.stem), path.suffix, content, owner, merge), folder.notes


def shortened(name: str) -> str:
    """A distinct file name that leaves room for a suffix."""
    encoded = os.fsencode(name)
    if len(encoded) <= _NAME_BYTES:
        return name
    return f"{encoded[: _NAME_BYTES - 9].decode(errors='ignore')}_{digest(name)[:8]}"


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.is_file() else None
    except OSError:
        return None
