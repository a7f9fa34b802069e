"""The formats that libsndfile decodes, including files that were joined or never finished."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile

from bioacoustic.audio.chunks import LAYOUTS, audio_chunks
from bioacoustic.audio.guano import true_rate
from bioacoustic.audio.ogg import link_starts
from bioacoustic.audio.parts import (
    BLOCK_VALUES,
    Excerpt,
    ExcerptFile,
    Part,
    damaged,
    find_all,
    not_audio,
    read_at,
)

# libsndfile shortens an AU file whose header promises too much, and says so only in its log.
_SHORTENED = re.compile(r"^ *Data Size *: \d+ \(should be", re.MULTILINE)
# Lossy decoders give wrong samples just after a seek, so they start this much earlier.
_RUN_UP_FRAMES = 2**19
_FLAC_START = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")
_FLAC_HEADER_BYTES = 26
_FLAC_MOST_FRAMES = 2**36 - 1


class _Sound(soundfile.SoundFile):
    failed = False

    @property
    def can_seek(self) -> bool:
        """Telephone codecs, such as GSM, can neither seek nor say where they are."""
        return super().seekable()

    def seekable(self) -> bool:
        # Otherwise soundfile seeks after every read, which corrupts the next samples of a lossy file.
        return False

    def take(self, frames: int) -> np.ndarray:
        """Up to this many `[frames, channels]`. Fewer means that the file ended or the decoder failed."""
        # NumPy converts 16-bit samples five times faster than libsndfile, to the same values.
        as_integers = self.subtype == "PCM_16"
        block = np.empty((frames, self.channels), np.int16 if as_integers else np.float32)
        before = self._position()
        try:
            block = self.read(out=block)
        except soundfile.LibsndfileError:
            block, self.failed = block[: max(self._position() - before, 0)], True
        return block * np.float32(2**-15) if as_integers else block

    def skip(self, frames: int) -> int:
        """Decode up to this many frames, and count them."""
        count = 0
        while count < frames:
            wanted = min(frames - count, 2**16)
            count += (taken := len(self.take(wanted)))
            if taken < wanted or self.failed:
                break
        return count

    def has_frame(self, frame: int) -> bool:
        """Whether the file has this frame. If not, the decoder is unusable afterwards."""
        try:
            self.seek(frame)
        except soundfile.LibsndfileError:
            return False
        return True

    def _position(self) -> int:
        return self.tell() if self.can_seek else 0


@dataclass(frozen=True)
class SoundPart(Part):
    excerpt: Excerpt | None
    header_rate: int

    def blocks(self, first: int, last: int, size: int) -> Iterator[np.ndarray]:
        with _open(self.path, self.excerpt) as sound:
            lossy = sound.format == "OGG" or sound.subtype.startswith("MPEG")
            landing = max(first - lossy * _RUN_UP_FRAMES, 0) if sound.can_seek else 0
            try:
                if landing:
                    sound.seek(landing)
            except soundfile.LibsndfileError as error:
                raise damaged(self.path) from error
            if sound.skip(first - landing) < first - landing:
                raise damaged(self.path)
            size = min(size, BLOCK_VALUES // self.channels)
            for start in range(first, last, size):
                block = sound.take(wanted := min(size, last - start))
                if len(block) < wanted or (sound.failed and not self.truncated):
                    raise damaged(self.path)
                yield block


def sound_parts(path: Path, file: BinaryIO, start: int, length: int) -> Iterator[SoundPart]:
    """The parts of a file whose audio header is at `start`, after any tags."""
    head = read_at(file, start, 12)
    if head[:4] in LAYOUTS and not start:
        for chunk in audio_chunks(path, file, length):
            part = _part(path, chunk.excerpt)
            rate = true_rate(chunk.guano, part.rate, part.frames) if chunk.guano else part.rate
            yield replace(part, rate=rate, truncated=chunk.unfinished)
    elif head[:4] == b"fLaC":
        marks = [start, *find_all(file, _FLAC_START, start + 1)]
        for begins, ends in pairwise([*marks, length]):
            yield _flac_part(path, file, Excerpt(begins, ends), whole=len(marks) == 1)
    elif head[:4] == b"OggS":
        marks, finished = link_starts(path, file, start)
        for begins, ends in pairwise([*marks, length]):
            yield replace(
                _part(path, None if marks == [0] else Excerpt(begins, ends)), truncated=not finished
            )
    elif head[:4] == b".snd" and int.from_bytes(head[4:8]) + int.from_bytes(head[8:]) < length:
        yield replace(_part(path, Excerpt(12, length, head[:8] + b"\xff" * 4)), truncated=True)
    else:
        yield _part(path, None)


def _part(path: Path, excerpt: Excerpt | None) -> SoundPart:
    with _open(path, excerpt) as sound:
        cut = sound.format == "AU" and bool(_SHORTENED.search(sound.extra_info))
        frames = sound.frames
        if frames > 2**62 or sound.subtype.startswith("MPEG"):  # Unknown, or an estimate.
            frames = sound.skip(frames)
        return SoundPart(path, sound.samplerate, sound.channels, frames, cut, excerpt, sound.samplerate)


def _flac_part(path: Path, file: BinaryIO, excerpt: Excerpt, whole: bool) -> SoundPart:
    header = read_at(file, excerpt.start, _FLAC_HEADER_BYTES)
    stated = int.from_bytes(header[21:]) & _FLAC_MOST_FRAMES
    if _ends_as_stated(file, excerpt, header, stated):
        source = None if whole else excerpt
        with _open(path, source) as sound:
            if sound.has_frame(stated - 1):
                return SoundPart(
                    path, sound.samplerate, sound.channels, stated, False, source, sound.samplerate
                )
    # The stated length is missing or wrong, and the decoder would stop at it. So count the frames.
    unlimited = header[:21] + (int.from_bytes(header[21:]) | _FLAC_MOST_FRAMES).to_bytes(5)
    part = _part(path, Excerpt(excerpt.start + _FLAC_HEADER_BYTES, excerpt.end, unlimited))
    with _open(path, part.excerpt) as sound:
        frames = sound.skip(part.frames)
    part = replace(part, frames=frames, truncated=frames != stated and (stated > 0 or sound.failed))
    with _open(path, part.excerpt) as sound:
        if part.truncated and sound.has_frame(frames + 2**16):
            raise damaged(path)
    # With the true length, the decoder can seek.
    counted = header[:21] + (int.from_bytes(header[21:]) - stated + frames).to_bytes(5)
    return replace(part, excerpt=Excerpt(excerpt.start + _FLAC_HEADER_BYTES, excerpt.end, counted))


def _ends_as_stated(file: BinaryIO, excerpt: Excerpt, header: bytes, stated: int) -> bool:
    """Whether the block that should be the last is near the end. FLAC numbers its blocks as UTF-8 does."""
    block, largest = int.from_bytes(header[10:12]), int.from_bytes(header[15:18]) or 2**16
    if not (stated and block) or (number := (stated - 1) // block) > sys.maxunicode:
        return False
    start = max(excerpt.end - largest - 128, excerpt.start)
    tail, code = read_at(file, start, excerpt.end - start), chr(number).encode("utf-8", "surrogatepass")
    return any(tail.startswith(code, sync.end() + 2) for sync in re.finditer(b"\xff\xf8", tail))


@contextmanager
def _open(path: Path, excerpt: Excerpt | None) -> Iterator[_Sound]:
    with ExitStack() as stack:
        source: str | bytes | ExcerptFile = str(path) if sys.platform == "win32" else os.fsencode(path)
        if excerpt:
            source = ExcerptFile(stack.enter_context(path.open("rb")), excerpt)
        try:
            sound = stack.enter_context(_Sound(source))
        except (soundfile.LibsndfileError, TypeError) as error:  # TypeError: a headerless .raw file.
            path.stat()  # A file that has gone is not damaged.
            raise not_audio(path) from error
        yield sound
