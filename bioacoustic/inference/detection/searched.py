"""What the search of one recording gave. This and the tables made from it need no torch."""

from dataclasses import dataclass, field, replace
from typing import Any

from bioacoustic.audio.decode import AudioInfo
from bioacoustic.metrics.predictions import UNFAMILIAR

Row = tuple[float, float, str, float]
"""Start, end, label and score."""


@dataclass(frozen=True)
class Searched:
    """What one recording gave."""

    events: list[Row]
    info: AudioInfo
    silences: list[tuple[float, float]]
    stamp: str
    """The file's `file_stamp`."""
    audio: str
    """A checksum of its samples."""
    opening: int
    """A checksum of its first samples."""
    unfamiliar: list[bool] | None = None
    """A mark for each of `events` and then of `candidates`, from its best window, if the model can tell."""
    measures: dict[str, list[float | None]] = field(default_factory=dict)
    """Further columns, such as `freq_min`, in the same order."""
    candidates: list[Row] = field(default_factory=list)
    """The events from `floor` up to the threshold."""
    floor: float = 1.0
    raised_floors: dict[str, float] = field(default_factory=dict)
    """For each class that had too many candidates."""
    excerpts: str = ""
    """The `excerpt_checksum` of a file with several channels."""

    @property
    def columns(self) -> dict[str, list[Any]]:
        return self.measures if self.unfamiliar is None else {**self.measures, UNFAMILIAR: self.unfamiliar}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Searched":
        return replace(cls(**saved), info=AudioInfo(**saved["info"]))
