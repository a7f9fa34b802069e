"""Writing results into a folder that may also hold the user's own files, and other results."""

import os
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from hashlib import file_digest, sha256
from itertools import count
from pathlib import Path
from typing import NamedTuple

from bioacoustic.errors import InputError, listing
from bioacoustic.storage import DRAFT_SUFFIX, digest, write_bytes

STATE_FOLDER = ".bioacoustic"
_NAME_BYTES = 200

Merge = Callable[[bytes], bytes | None]
"""Given a file's earlier content, what to write in its place. None keeps the file."""


class _Content(NamedTuple):
    sha256: str
    save: Callable[[Path], object]

    @classmethod
    def of(cls, content: bytes) -> "_Content":
        return cls(sha256(content).hexdigest(), lambda path: write_bytes(path, content))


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
        return self._place(stem, suffix, _Content.of(content), owner, merge)

    def write_parts(self, stem: Path, suffix: str, parts: Iterable[bytes], owner: str) -> Path:
        """Like `write`, for a file that is too large to hold in memory."""
        draft, hashed = self.root / f".{uuid.uuid4().hex[:12]}{DRAFT_SUFFIX}", sha256()
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                for part in parts:
                    file.write(part)
                    hashed.update(part)
                file.flush()
                os.fsync(file.fileno())
            return self._place(stem, suffix, _Content(hashed.hexdigest(), draft.replace), owner)
        except OSError as error:
            raise InputError(
                f"Cannot write {self.root / stem}{suffix}: {error.strerror or error}."
            ) from error
        finally:
            with suppress(OSError):
                draft.unlink()

    def _place(
        self, stem: Path, suffix: str, content: _Content, owner: str, merge: Merge | None = None
    ) -> Path:
        for number in count(1):
            path = self.root / f"{stem}{'' if number == 1 else f'-{number}'}{suffix}"
            if not os.path.lexists(path):
                self._write(path, content, owner)
                break
            held = _sha256(path)
            held_by = None if held is None else self._owner(path, held)
            if held_by == owner:
                if merge:
                    if (merged := merge(path.read_bytes())) is None:
                        continue
                    content = _Content.of(merged)
                if content.sha256 != held:
                    self._write(path, content, owner)
                break
            if held == content.sha256 and not held_by:  # Identical content, with no recorded owner.
                write_bytes(self._receipt(path, held), owner.encode())
                break
            if held_by is None and not merge and self._owner(path, content.sha256) in (owner, ""):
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

    def _write(self, path: Path, content: _Content, owner: str) -> None:
        # The receipt records the owner. Written first, it exists even if the job is killed after the file.
        write_bytes(self._receipt(path, content.sha256), owner.encode())
        content.save(path)

    def _receipt(self, path: Path, hashed: str) -> Path:
        return self.state / "written" / digest(path.relative_to(self.root).as_posix(), hashed)

    def _owner(self, path: Path, hashed: str) -> str | None:
        """The owner that this content was written for, or None. Receipts of version 0.1.0 are empty."""
        receipt = _content(self._receipt(path, hashed))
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


def _sha256(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file_digest(file, "sha256").hexdigest()
    return None
