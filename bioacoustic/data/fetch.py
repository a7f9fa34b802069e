"""Downloading one file, with a progress bar and a limit on its size."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import pooch
from requests import RequestException

from bioacoustic import console
from bioacoustic.errors import InputError
from bioacoustic.storage import check_writable

_MB = 1_000_000


@contextmanager
def fetched(url: str, folder: Path, max_bytes: int) -> Iterator[IO[bytes]]:
    """What `url` gives, in a temporary file in `folder`."""
    # On Windows, TemporaryFile retries an unwritable folder for hours.
    check_writable(folder / "download")
    with ExitStack() as files:
        try:
            file = files.enter_context(tempfile.TemporaryFile(dir=folder))
            with ExitStack() as bars:
                pooch.HTTPDownloader(
                    progressbar=_Progress(url, file, max_bytes, bars),
                    chunk_size=_MB,
                    timeout=60,
                    headers={"User-Agent": "bioacoustic"},
                )(url, file, None)
        except RequestException as error:
            raise InputError(f"Cannot fetch {url}: {error}. Check the connection, and try again.") from error
        except OSError as error:
            raise InputError(f"Cannot write in {folder}: {error.strerror or error}.") from error
        file.seek(0)
        yield file


class _Progress:
    """What pooch expects of a progress bar. It also ends a download that is too large."""

    total = 0
    """The stated length, which pooch sets. GitHub builds archives on request, and then states none."""

    def __init__(self, url: str, file: IO[bytes], max_bytes: int, bars: ExitStack) -> None:
        self.url, self.file, self.max_bytes, self.bars = url, file, max_bytes, bars
        self.bar: console.Bar | None = None
        self.shown = 0

    def update(self, _: int) -> None:
        received = self.file.tell()  # Pooch's own count takes every chunk for a full one.
        if max(received, self.total) > self.max_bytes:
            raise InputError(f"{self.url} is over the limit of {self.max_bytes / 1e9:g} GB for a download.")
        if not self.bar:
            self.bar = self.bars.enter_context(console.progress("Downloading (MB)", self.total / _MB or None))
        self.bar.advance((received - self.shown) / _MB)
        self.shown = received

    def reset(self) -> None:
        pass

    def close(self) -> None:
        pass
