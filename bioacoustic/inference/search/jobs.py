"""One recording's share of a search: a single pass over its audio for whatever the store lacks."""

import heapq
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path

import numpy as np

from bioacoustic import console
from bioacoustic.audio.checksum import checksum_of, excerpt_checksum
from bioacoustic.audio.decode import AudioInfo, Channel, probe, read, stream
from bioacoustic.errors import InputError
from bioacoustic.inference.detection.hits import Watcher
from bioacoustic.inference.detection.searched import Searched
from bioacoustic.inference.search import embeddings
from bioacoustic.inference.search.query import Query
from bioacoustic.inference.search.store import Columns, joined
from bioacoustic.storage import file_stamp

_OPENING_FRAMES = 4096

View = Callable[[Iterable[np.ndarray], int], Iterator[tuple[float, Columns]]]
"""Turns a recording's blocks and their rate into a table's rows, each part after the time that was reached."""


@dataclass(frozen=True)
class Scanned:
    facts: Searched
    """With no events."""
    tables: dict[str, Columns]


@dataclass(frozen=True)
class Job:
    recording: Path
    channel: Channel
    queries: list[Query]
    tables: frozenset[str]
    """The store's tables that need this recording's rows."""
    namesakes: dict[tuple[int, str], frozenset[str]] = field(default_factory=dict)
    """The same for stored recordings of this name, by their opening and checksum. It may be one of them, moved."""

    def run(self) -> Scanned | str:
        """The result, or why there is none."""
        try:
            info, stamp = probe(self.recording, self.channel), file_stamp(self.recording)
            if info.sample_rate / 2 <= (lowest := min(query.scale.centre for query in self.queries)):
                raise InputError(
                    f"{self.recording} is sampled at {info.sample_rate:,} Hz, so it cannot hold a call "
                    f"around {lowest:,.0f} Hz."
                )
            opening = zlib.crc32(
                read(self.recording, 0, _OPENING_FRAMES / info.sample_rate, info.channel)[0].data
            )
            tables = self.tables
            if any(opening == known for known, _ in self.namesakes):
                tables = self.namesakes.get((opening, checksum_of(self.recording, info.channel)), tables)
            computed = self._compute(tables, info, watcher := Watcher(info))
            excerpts = excerpt_checksum(self.recording) if info.channels > 1 else ""
        except InputError as error:
            return str(error)
        except OSError as error:
            return f"Cannot read {self.recording}: {error.strerror}."
        heard = watcher.hits({}, 0, info.seconds)
        return Scanned(
            Searched([], info, heard.silences, stamp, heard.audio, opening, excerpts=excerpts), computed
        )

    def _compute(self, tables: frozenset[str], info: AudioInfo, watcher: Watcher) -> dict[str, Columns]:
        every: dict[str, View] = {query.table: query.candidates for query in self.queries}
        every[embeddings.TABLE] = embeddings.embed_recording
        waiting = {name: deque[np.ndarray]() for name in sorted(tables)}
        blocks = stream(self.recording, info.sample_rate, info.channel, watch=watcher.add)

        def blocks_for(name: str) -> Iterator[np.ndarray]:  # `itertools.tee` would hold dozens of old blocks.
            while waiting[name] or decode():
                yield waiting[name].popleft()

        def decode() -> bool:
            if (block := next(blocks, None)) is not None:
                for queue in waiting.values():
                    queue.append(block)
            return block is not None

        running = [zip(every[name](blocks_for(name), info.sample_rate), repeat(name)) for name in waiting]
        parts, done = {name: list[Columns]() for name in waiting}, 0.0
        with console.progress(f"Seconds of {self.recording.name}", round(info.seconds)) as bar:
            # The views advance together, so only a few blocks wait.
            for (reached, columns), name in heapq.merge(*running, key=lambda part: part[0][0]):
                parts[name].append(columns)
                bar.advance(reached - done)
                done = reached
        while decode():  # With no view to compute, the silences are still to be found.
            pass
        return {name: joined(own) for name, own in parts.items()}
