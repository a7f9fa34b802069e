"""Installing a preset's files, from its publisher or a local copy. They are known by their hash."""

import codecs
import hashlib
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO

from bioacoustic import console
from bioacoustic.data.fetch import fetched
from bioacoustic.errors import InputError, listing
from bioacoustic.pipeline.presets import Part, Preset, models_folder
from bioacoustic.storage import is_folder, replacing

MAX_DOWNLOAD_BYTES = 1_000_000_000
MAX_HASHED_BYTES = 10_000_000_000
"""Only files of about the right size are read."""

_UNREADABLE = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, UnicodeError)


def install(preset: Preset, source: str | Path | None = None) -> Path:
    """Install every part or none, and return the folder. `source` is a file, a zip or a folder."""
    if _is_intact(preset):
        console.note(f"{preset.title} is already installed in {preset.folder}, and is left as it is.")
    else:
        _write(preset, _download(preset) if source is None else _read_local(preset, source))
    console.note(f"These are the weights of {preset.credit}")
    return preset.folder


def _is_intact(preset: Preset) -> bool:
    for key, name in preset.files.items():
        search = _Search(preset, preset.folder)
        with suppress(OSError):
            search.in_path(preset.folder / name)
        if key not in search.found:
            return False
    return True


def _download(preset: Preset) -> dict[str, bytes]:
    search = _Search(preset, f"What came from {preset.url}")
    other_way = f"Or get that file elsewhere, and run: bioacoustic download {preset.name} --from PATH"
    try:
        with fetched(preset.url, models_folder(), MAX_DOWNLOAD_BYTES) as file, suppress(*_UNREADABLE):
            search.in_file(file)
    except InputError as error:
        raise InputError(f"{error} {other_way}") from error
    return search.all_parts(f"Try again. {other_way}")


def _read_local(preset: Preset, source: str | Path) -> dict[str, bytes]:
    path = Path(source).expanduser()
    search = _Search(preset, path)
    try:
        if is_folder(path):
            search.in_folder(path)
        elif path.is_file():
            with path.open("rb") as file:
                search.in_file(file)
        else:
            raise InputError(f"There is no file or folder {path}.")
    except _UNREADABLE as error:
        raise InputError(f"Cannot read {path}: {error}. Nothing was installed.") from error
    return search.all_parts(f"Give a whole copy of {preset.url}.")


class _Search:
    """Collects a preset's parts from files of any name."""

    def __init__(self, preset: Preset, source: str | Path) -> None:
        self.preset, self.source = preset, source
        self.found: dict[str, bytes] = {}
        self.hashed = 0

    @property
    def missing(self) -> dict[str, Part]:
        return {key: part for key, part in self.preset.parts.items() if key not in self.found}

    def all_parts(self, remedy: str) -> dict[str, bytes]:
        if names := [part.published_as for part in self.missing.values()]:
            raise InputError(
                f"{self.source} holds no intact copy of {self.preset.title}'s {listing(names)}, under any name. "
                f"It is damaged, incomplete or another version, so nothing was installed. {remedy}"
            )
        return self.found

    def in_folder(self, folder: Path) -> None:
        """Zips are searched too. A file that cannot be read is passed over: it may have nothing to do with this."""
        for parent, folders, names in os.walk(folder):
            folders.sort()
            for path in (Path(parent, name) for name in sorted(names)):
                with suppress(*_UNREADABLE):
                    if path.suffix.lower() == ".zip" and path.is_file():
                        self.in_zip(path)
                    else:
                        self.in_path(path)
                if not self.missing:
                    return

    def in_path(self, path: Path) -> None:
        self.consider(path.stat().st_size, lambda: path.open("rb"))

    def in_file(self, file: IO[bytes]) -> None:
        """The file is a part, or a zip of parts."""
        self.consider(file.seek(0, os.SEEK_END), lambda: _rewound(file))
        if self.missing and zipfile.is_zipfile(file):
            self.in_zip(file)

    def in_zip(self, file: Path | IO[bytes]) -> None:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                with suppress(*_UNREADABLE):
                    self.consider(member.file_size, partial(archive.open, member))

    def consider(self, size: int, opened: Callable[[], AbstractContextManager[IO[bytes]]]) -> None:
        for key, part in self.missing.items():
            if not _could_be(part, size):
                continue
            self.hashed += size
            if self.hashed > MAX_HASHED_BYTES:
                raise InputError(
                    f"{self.source} is over the limit of {MAX_HASHED_BYTES / 1e9:g} GB of files to check. "
                    "Give only the model's own zip or folder."
                )
            with opened() as file:
                content = file.read(size)
            if part.text:
                content = b"\n".join(content.removeprefix(codecs.BOM_UTF8).rstrip().splitlines())
            if hashlib.sha256(content).hexdigest() in part.sizes:
                self.found[key] = content


def _rewound(file: IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    file.seek(0)
    return nullcontext(file)


def _could_be(part: Part, size: int) -> bool:
    # Other line ends make a text a little longer.
    return any(known <= size <= known * (1.25 if part.text else 1) for known in part.sizes.values())


def _write(preset: Preset, contents: dict[str, bytes]) -> None:
    """No file gets its name until all are written. The model gets its last: it marks the preset as installed."""
    with ExitStack() as drafts:
        for key in sorted(contents, key=lambda key: key != "model"):
            with drafts.enter_context(replacing(preset.folder / preset.files[key])).open("wb") as file:
                file.write(contents[key])
                file.flush()
                os.fsync(file.fileno())
