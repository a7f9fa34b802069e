"""The windows of one recording that a model reports, and what was seen of its audio on the way."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from bioacoustic.audio.checksum import Checksum
from bioacoustic.audio.decode import AudioInfo
from bioacoustic.audio.silence import Silences
from bioacoustic.tasks.merge import Event, merge_windows


@dataclass(frozen=True)
class Hits:
    """The windows of one recording that passed a threshold. The rest are not kept, so memory stays flat."""

    windows: dict[str, np.ndarray]
    """For each class, rows of start, end and score."""
    hop: float
    seconds: float
    """The recording's length, silence included."""
    silences: list[tuple[float, float]] = field(default_factory=list)
    """The start and end of each stretch of digital silence."""
    info: AudioInfo | None = None
    audio: str = ""
    """A checksum of the samples, which does not change with the file's name or metadata."""
    merges: bool = True
    """Whether neighbouring windows are one event."""
    unfamiliar: dict[str, np.ndarray] | None = None
    """A mark for each row of `windows`, if the model can tell."""
    measures: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    """For each further column, such as `freq_min`, and each class, a number for each row of `windows`."""
    floor: float = 1.0
    """`windows` also has those from this score up to the threshold. Only for windows that do not merge."""

    @property
    def sound_seconds(self) -> float:
        """How much was really searched."""
        return sound_seconds(self.info.seconds if self.info else self.seconds, self.silences)

    def events(self, label: str, threshold: float = 0.0) -> list[Event]:
        start, end, score = self.windows[label][self.windows[label][:, 2] >= threshold].T
        if self.merges:
            return merge_windows(start, end, score, self.hop)
        rows = zip(start.tolist(), end.tolist(), score.tolist(), strict=True)
        return [Event(*row, peak=place) for place, row in enumerate(rows)]


class Watcher:
    """Finds a recording's silences and checksum as its blocks go by."""

    def __init__(self, info: AudioInfo) -> None:
        self.info, self.silences, self._checksum = info, Silences(info.sample_rate), Checksum()

    def add(self, block: np.ndarray) -> None:
        self._checksum.add(block)
        self.silences.add(block)

    def hits(self, kept: Mapping[str, array], hop: float, seconds: float, merges: bool = True) -> Hits:
        """`kept` has the start, end and score of each window in turn."""
        windows = {name: np.reshape(rows, (-1, 3)) for name, rows in kept.items()}
        return Hits(windows, hop, seconds, self.silences.spans, self.info, str(self._checksum), merges)


def sound_seconds(seconds: float, silences: list[tuple[float, float]]) -> float:
    return max(seconds - sum(end - start for start, end in silences), 0.0)
