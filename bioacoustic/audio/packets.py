"""MP3, AAC and M4A, decoded by PyAV from a list of where the packets lie.

Every packet holds the same number of frames, so any time is found at once. PyAV is handed bytes or an open file
of a named format, never a path, so a playlist cannot make it open anything else.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bioacoustic.audio.parts import BLOCK_VALUES, Part, damaged, not_audio, read_at

# Decoding starts two packets early. An MP3 packet may also use data from this many bytes before those.
_RUN_UP_PACKETS, _RUN_UP_BYTES = 2, 4096


@dataclass(frozen=True)
class Packets:
    codec: str
    starts: Sequence[int]
    sizes: Sequence[int]
    setup: bytes | None = None
    """What the container tells the decoder."""

    def decode(self, path: Path, file: BinaryIO, first: int, last: int) -> Iterator[Any]:
        """One of PyAV's audio frames for each of these packets."""
        import av

        try:
            decoder: Any = av.CodecContext.create(self.codec, "r")
            decoder.extradata = self.setup
            for index in range(first, last):
                (decoded,) = decoder.decode(av.Packet(read_at(file, self.starts[index], self.sizes[index])))
                yield decoded
        except (av.FFmpegError, ValueError) as error:
            raise damaged(path) from error


@dataclass(frozen=True)
class PacketPart(Part):
    packets: Packets
    packet_frames: int
    delay: int
    """The encoder's delay: frames before the sound begins."""

    @classmethod
    def of(cls, path: Path, file: BinaryIO, packets: Packets, truncated: bool) -> "PacketPart":
        """The part that plays every packet in full."""
        first = next(packets.decode(path, file, 0, 1))
        frames, channels = first.samples * len(packets.starts), first.layout.nb_channels
        return cls(path, first.sample_rate, channels, frames, truncated, packets, first.samples, 0)

    def blocks(self, first: int, last: int, size: int) -> Iterator[np.ndarray]:
        import av

        first, last, starts = first + self.delay, last + self.delay, self.packets.starts
        needed = max(first // self.packet_frames - _RUN_UP_PACKETS, 0)
        begin = bisect_left(starts, starts[needed] - _RUN_UP_BYTES, hi=needed)
        size = min(size, BLOCK_VALUES // self.channels)
        held, reached = av.AudioFifo(), begin * self.packet_frames
        with self.path.open("rb") as file:
            for decoded in self.packets.decode(self.path, file, begin, -(-last // self.packet_frames)):
                reached += decoded.samples
                if decoded.samples != self.packet_frames and reached < last:
                    raise damaged(self.path)
                try:
                    held.write(decoded)
                except ValueError as error:  # Its rate or channels differ from the rest.
                    raise damaged(self.path) from error
                if reached > first and (held.samples >= size or reached >= last):
                    start = reached - held.samples
                    yield _samples(held.read(), self.channels)[max(first - start, 0) : last - start]


def _samples(decoded: Any, channels: int) -> np.ndarray:
    values = decoded.to_ndarray()
    if values.dtype.kind == "i":
        values = values / -np.iinfo(values.dtype).min
    return values.T.reshape(-1, channels).astype(np.float32, copy=False)


def mp4_part(path: Path, file: BinaryIO) -> PacketPart:
    """The first audio track of an M4A or MP4 file."""
    import av

    starts, sizes = array("q"), array("q")
    file.seek(0)
    try:
        with av.open(file, "r", "mp4", {"protocol_whitelist": "none"}) as container:
            track: Any = container.streams.audio[0]
            codec, setup, begins, ends = track.codec_context.name, track.codec_context.extradata, 0, 0
            for packet in container.demux(track):
                if packet.size and not packet.is_corrupt:
                    begins, ends = min(begins, packet.pts), packet.pts + packet.duration
                    starts.append(packet.pos or 0)
                    sizes.append(packet.size)
            tick, stated = track.time_base, track.duration or 0
    except (av.FFmpegError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise not_audio(path) from error
    if not starts:
        raise not_audio(path)
    part = PacketPart.of(path, file, Packets(codec, starts, sizes, setup), (stated - ends) * tick > 0.1)
    delay = round(-begins * tick * part.rate)
    frames, played = part.frames - delay, round(min(ends, stated or ends) * tick * part.rate)
    # The last packet is filled up with silence.
    return replace(part, delay=delay, frames=played if 0 < frames - played < part.packet_frames else frames)
