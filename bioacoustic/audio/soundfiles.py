"""Opening audio files with libsndfile, including those that a recorder never finished."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile

from bioacoustic.errors import InputError
from bioacoustic.settings import MAX_SAMPLE_RATE

MIN_SAMPLE_RATE = 20
MAX_CHANNELS = 256

# libsndfile shortens a file whose header promises too much, and says so only in its log.
# A WAV's metadata can fill that log, so its header is read here instead.
_SHORTENED = re.compile(
    r"^ *(data|SSND|riff|Riff size|Data Size) *: \d+ \(should be|lacks an end-of-stream",
    re.MULTILINE,
)
_MOST_CHUNKS = 100


class Sound(soundfile.SoundFile):
    """An open audio file."""

    @property
    def header_is_wrong(self) -> bool:
        return isinstance(self.name, _UnfinishedWav) or bool(_SHORTENED.search(self.extra_info))

    @property
    def can_seek(self) -> bool:
        """Telephone codecs, such as GSM, can neither seek nor say where they are."""
        return super().seekable()

    def seekable(self) -> bool:
        # Otherwise soundfile seeks after every read, which corrupts the next samples of an MP3.
        return False

    def take(self, frames: int) -> tuple[np.ndarray, bool]:
        """Up to this many `[frames, channels]`, and whether the decoder then failed."""
        # NumPy converts 16-bit samples five times faster than libsndfile, to the same values.
        as_integers = self.subtype == "PCM_16"
        block = np.empty((frames, self.channels), np.int16 if as_integers else np.float32)
        before, failed = self._position(), False
        try:
            block = self.read(out=block)
        except soundfile.LibsndfileError:
            block, failed = block[: max(self._position() - before, 0)], True
        return block * np.float32(2**-15) if as_integers else block, failed

    def _position(self) -> int:
        return self.tell() if self.can_seek else 0


class _UnfinishedWav(io.FileIO):
    """A WAV whose header says "no audio" or too much, read as if it said "audio to the end of the file"."""

    def __init__(self, path: Path, size_offset: int) -> None:
        super().__init__(path)
        self._size_offset = size_offset

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        count = super().readinto(buffer) or 0
        for offset in range(max(self._size_offset, start), min(self._size_offset + 4, start + count)):
            buffer[offset - start] = b"\xff"
        return count


def _audio_chunk(wav: BinaryIO) -> tuple[int, int] | None:
    """Where the samples begin, and how many bytes of them the header promises."""
    for _ in range(_MOST_CHUNKS):
        name, size = wav.read(4), int.from_bytes(wav.read(4), "little")
        if name == b"data":
            return wav.tell(), size
        wav.seek(size + size % 2, os.SEEK_CUR)
    return None


def _source(path: Path, stack: ExitStack) -> str | bytes | io.FileIO:
    length = path.stat().st_size
    if not length:
        raise InputError(f"{path} is empty (0 bytes).")
    with path.open("rb") as file:
        head = file.read(12)
        chunk = _audio_chunk(file) if head.startswith(b"RIFF") else None
    if chunk:
        start, size = chunk
        never_closed = not size and int.from_bytes(head[4:8], "little") + 8 != length
        if never_closed or start + size > length:
            return stack.enter_context(_UnfinishedWav(path, start - 4))
    return str(path) if sys.platform == "win32" else os.fsencode(path)


@contextmanager
def open_sound(path: Path) -> Iterator[Sound]:
    if path.suffix.lower() in {".wac", ".w4v"}:
        raise InputError(
            f"{path} is in Wildlife Acoustics' proprietary {path.suffix.lower()} format. "
            "Convert it to WAV with their Kaleidoscope program."
        )
    with ExitStack() as stack:
        try:
            if not path.is_file():
                raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
            sound = stack.enter_context(Sound(_source(path, stack)))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except (soundfile.LibsndfileError, TypeError) as error:  # TypeError: a headerless .raw file.
            raise InputError(
                f"{path} is damaged, or is not WAV, FLAC, MP3, OGG or AIFF audio. "
                "If it plays in another program, save it from there as WAV."
            ) from error
        if not MIN_SAMPLE_RATE <= sound.samplerate <= MAX_SAMPLE_RATE or sound.channels > MAX_CHANNELS:
            raise InputError(
                f"{path} claims {sound.channels} channel(s) at {sound.samplerate:,} Hz, so its header is "
                f"probably damaged. The limits are {MAX_CHANNELS} channels and "
                f"{MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE:,} Hz."
            )
        yield sound
