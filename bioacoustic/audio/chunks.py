"""Where the audio lies in a WAV, RF64, W64, AIFF or CAF file, whatever size its header states.

Decoders trust that size. It is too small if the recorder died or the file passed 4 GiB.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal

from bioacoustic.audio.parts import Excerpt, after_tags, damaged, read_at

_MOST_CHUNKS = 1000
_TAIL_BYTES = 2**20
_PADDING_BYTES = 4096
_WRAP = 2**32
_NAME = re.compile(rb"[A-Za-z_][ -~]{3}")
_METADATA = re.compile(
    rb"LIST|list|guan|wamd|id3 |ID3 |bext|iXML|axml|_PMX|cue |smpl|JUNK|junk|PAD |PEAK|levl"
    rb"|ANNO|COMT|MARK|NAME|AUTH|APPL|info|free"
)


@dataclass(frozen=True)
class _Layout:
    first: int
    """Where the first chunk begins."""
    order: Literal["little", "big"]
    audio: bytes = b"data"
    name_bytes: int = 4
    size_bytes: int = 4
    align: int = 2
    counted: int = 0
    """The bytes of a chunk's own header that its size includes."""

    @property
    def header_bytes(self) -> int:
        return self.name_bytes + self.size_bytes


LAYOUTS = {
    b"RIFF": _Layout(12, "little"),
    b"RF64": _Layout(12, "little"),
    b"RIFX": _Layout(12, "big"),
    b"FORM": _Layout(12, "big", b"SSND"),
    b"riff": _Layout(40, "little", name_bytes=16, size_bytes=8, align=8, counted=24),
    b"caff": _Layout(8, "big", size_bytes=8, align=1),
}


@dataclass(frozen=True)
class AudioChunk:
    excerpt: Excerpt | None
    """What to decode. None if the file can be decoded as it is."""
    unfinished: bool = False
    guano: bytes = b""


@dataclass
class _Container:
    """One header with its chunks. A file holds several if it was joined from others."""

    file: BinaryIO
    origin: int
    length: int
    magic: bytes
    layout: _Layout
    found: dict[bytes, tuple[int, int]] = field(default_factory=dict)

    def chunks(self, position: int) -> Iterator[tuple[bytes, int, int]]:
        """The name, start and stated size of each chunk from `position` on."""
        layout = self.layout
        for _ in range(_MOST_CHUNKS):
            if position + layout.header_bytes > self.length:
                return
            head = read_at(self.file, position, layout.header_bytes)
            size = max(int.from_bytes(head[layout.name_bytes :], layout.order) - layout.counted, 0)
            yield head[:4], position + layout.header_bytes, size
            position += layout.header_bytes + size + -size % layout.align

    def content(self, name: bytes) -> bytes:
        start, size = self.found.get(name, (0, 0))
        return read_at(self.file, start, min(size, _TAIL_BYTES))

    def is_end(self, position: int) -> bool:
        """Whether only tags and padding follow, up to the file's end or another header."""
        if position > self.length + self.layout.align:
            return False
        rest = read_at(self.file, after_tags(self.file, position), _PADDING_BYTES)
        return rest[:4] == self.magic or (len(rest) < _PADDING_BYTES and not rest.strip(b"\0"))

    def leads_to_end(self, position: int) -> bool:
        """Whether whole chunks fill the rest. Samples almost never look like that."""
        for name, start, size in self.chunks(position):
            if not _NAME.fullmatch(name) or start + size > self.length:
                return False
            if self.is_end(start + size + -size % self.layout.align):
                return True
        return False

    def after_audio(self, start: int, size: int) -> int | None:
        """Where the next chunk begins, if the audio does end after `size` bytes."""
        if start + size <= self.length:
            for position in (
                start + size + -size % self.layout.align,
                start + size,
            ):  # Some writers omit the padding.
                named = _METADATA.fullmatch(read_at(self.file, position, 4))
                if named or self.is_end(position) or self.leads_to_end(position):
                    return position
        return None

    def true_size(self, start: int, stated: int) -> tuple[int, int, bool]:
        """The audio's size, where the next chunk begins, and whether the stated size was simply wrong."""
        wraps = max(self.length - start - stated, 0) // _WRAP
        for size in (stated + wraps * _WRAP, stated):
            if (following := self.after_audio(start, size)) is not None:
                return size, following, False
        tail = max(start, self.length - _TAIL_BYTES)
        names = [tail + match.start() for match in _METADATA.finditer(read_at(self.file, tail, _TAIL_BYTES))]
        end = next(filter(self.leads_to_end, names[:_MOST_CHUNKS]), self.length)
        return end - start, end, True

    def corrected(self, start: int, size: int) -> Excerpt:
        """The audio, with a new header that states its true size."""
        layout = self.layout
        if self.magic in (b"RIFF", b"RF64"):
            return Excerpt(start, start + size, _wav_header(self.content(b"fmt "), size))
        header = bytearray(read_at(self.file, self.origin, start - self.origin))
        header[-layout.size_bytes :] = (size + layout.counted).to_bytes(layout.size_bytes, layout.order)
        if self.magic != b"caff":  # CAF has no field for the whole file's size.
            whole = len(header) + size - layout.header_bytes + layout.counted
            header[layout.name_bytes : layout.header_bytes] = whole.to_bytes(layout.size_bytes, layout.order)
        return Excerpt(start, start + size, bytes(header))


def audio_chunks(path: Path, file: BinaryIO, length: int) -> Iterator[AudioChunk]:
    """The audio of a file that begins with one of `LAYOUTS`."""
    magic = read_at(file, 0, 4)
    layout = LAYOUTS[magic]
    origin: int | None = 0
    while origin is not None:
        container = _Container(file, origin, length, magic, layout)
        for name, start, size in container.chunks(origin + layout.first):
            container.found[name] = start, size
            if name == layout.audio:
                break
        else:
            if origin:
                raise damaged(path)
            yield AudioChunk(None)  # No audio chunk was found, so libsndfile gets the file as it is.
            return
        start, stated = container.found[layout.audio]
        if magic == b"RF64" and (stated in (0, _WRAP - 1)):
            stated = int.from_bytes(container.content(b"ds64")[8:16], "little")
        size, following, unfinished = container.true_size(start, stated)

        origin = None
        for name, begins, count in container.chunks(following):
            if read_at(file, joined := after_tags(file, begins - layout.header_bytes), 4) == magic:
                origin = joined
            if origin or not _NAME.fullmatch(name):
                break
            if name == layout.audio and count:
                raise damaged(path)
            container.found[name] = begins, count
        # libsndfile reads the chunks that follow a W64's audio as samples.
        as_it_is = size == stated and not (unfinished or container.origin or origin or magic == b"riff")
        try:
            excerpt = None if as_it_is else container.corrected(start, size)
        except OverflowError:  # More than 4 GiB, in a format that cannot say so.
            raise damaged(path) from None
        yield AudioChunk(excerpt, unfinished, container.content(b"guan"))


def _wav_header(description: bytes, size: int) -> bytes:
    form = b"fmt " + struct.pack("<I", len(description)) + description + bytes(len(description) % 2)
    if (whole := len(form) + size + 12) < _WRAP - 1:
        return struct.pack("<4sI4s", b"RIFF", whole, b"WAVE") + form + struct.pack("<4sI", b"data", size)
    sizes = struct.pack("<4sI4s4sIQQQI", b"RF64", _WRAP - 1, b"WAVE", b"ds64", 28, whole + 36, size, 0, 0)
    return sizes + form + struct.pack("<4sI", b"data", _WRAP - 1)
