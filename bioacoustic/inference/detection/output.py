"""The output folder, which may also hold the user's own files."""

from hashlib import sha256
from itertools import count
from pathlib import Path

from bioacoustic.storage import digest, write_bytes

STATE_FOLDER = ".bioacoustic"


class OutputFolder:
    """Writes files, replacing only those that it wrote itself and that nobody has edited since."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.state = root / STATE_FOLDER
        self.diverted: list[Path] = []
        """Files that were given a number, because the user has a file with the usual name."""

    def write(self, stem: Path, suffix: str, content: bytes) -> Path:
        """Write `stem` + `suffix` under the root, or `stem-2` + `suffix` and so on if that is the user's."""
        for number in count(1):
            path = self.root / f"{stem}{'' if number == 1 else f'-{number}'}{suffix}"
            receipt = self._receipt(path, content)
            if not path.exists() or self._is_ours(path):
                # The receipt comes first, so that a killed job never disowns its own file.
                write_bytes(receipt, b"")
                write_bytes(path, content)
                self.diverted += [path] if number > 1 else []
                break
            if receipt.exists():  # The user has edited these very results.
                break
        return path

    def _receipt(self, path: Path, content: bytes) -> Path:
        return (
            self.state
            / "written"
            / digest(path.relative_to(self.root).as_posix(), sha256(content).hexdigest())
        )

    def _is_ours(self, path: Path) -> bool:
        return path.is_file() and self._receipt(path, path.read_bytes()).exists()
