"""One recording's share of a `detect` run, saved as soon as it is done so that a killed run resumes."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from bioacoustic import console
from bioacoustic.audio.decode import AudioInfo, probe, read
from bioacoustic.errors import InputError, listing
from bioacoustic.inference.birdnet.model import BirdNetModel
from bioacoustic.inference.birdnet.scan import SpeciesScan, scan_species
from bioacoustic.inference.detection.scan import Hits, Scan, scan_recording, sound_seconds
from bioacoustic.inference.ensemble import Scorer, load_scorer
from bioacoustic.storage import digest, file_stamp, read_json, real_path, write_json

# Raise this when the same model and settings would give other events.
_VERSION = 2
_OPENING_FRAMES = 4096
EVENT_COLUMNS = ["start", "end", "label", "score"]


@dataclass(frozen=True)
class Searched:
    """What one recording gave."""

    events: list[tuple[float, float, str, float]]
    """Rows of `EVENT_COLUMNS`."""
    info: AudioInfo
    silences: list[tuple[float, float]]
    stamp: str
    """The file's `file_stamp`."""
    audio: str
    """A checksum of its samples."""
    opening: int
    """A checksum of its first samples."""
    unfamiliar: list[bool] | None = None
    """A mark for each of `events`, from its best window, if the model can tell."""

    @property
    def sound_seconds(self) -> float:
        return sound_seconds(self.info.seconds, self.silences)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Searched":
        return replace(cls(**saved), info=AudioInfo(**saved["info"]))


@dataclass(frozen=True)
class Job:
    recording: Path
    model: Scorer | BirdNetModel | tuple[Path, ...]
    """Workers get paths: weights are too large to send with every recording, and may be on a GPU."""
    fingerprint: str
    scan: Scan | SpeciesScan
    state: Path

    @property
    def _saved(self) -> Path:
        name = digest(real_path(self.recording), self.fingerprint, asdict(self.scan))
        return self.state / "searched" / f"{name}.json"

    def finished(self) -> Searched | None:
        """The saved result, if it is whole and is for this audio, model and search."""
        with suppress(InputError, OSError, KeyError, TypeError):
            saved = read_json(self._saved)
            whole = saved["key"] == digest(_VERSION, saved["result"])
            # Not the whole content: resuming must not read terabytes again.
            if whole and saved["result"]["stamp"] == file_stamp(self.recording):
                return Searched.from_json(saved["result"])
        return None

    def run(self) -> Searched | str:
        """The result, or why there is none."""
        model = _load(self.model, self.fingerprint) if isinstance(self.model, tuple) else self.model
        search: Callable[..., Hits] = scan_species if isinstance(model, BirdNetModel) else scan_recording
        try:
            info, stamp = probe(self.recording, self.scan.channel), file_stamp(self.recording)
            opening, _ = read(self.recording, 0, _OPENING_FRAMES / info.sample_rate, info.channel)
            with console.progress(f"Seconds of {self.recording.name}", round(info.seconds)) as bar:
                hits = search(model, self.recording, self.scan, bar.advance)
        except InputError as error:
            return str(error)
        except OSError as error:
            return f"Cannot read {self.recording}: {error.strerror}."
        found = sorted(
            ((round(event.start, 4), round(event.end, 4), label, round(event.score, 4)), label, event.peak)
            for label in hits.windows
            for event in hits.events(label)
        )
        events = [row for row, _, _ in found]
        marks = [bool(hits.unfamiliar[label][peak]) for _, label, peak in found] if hits.unfamiliar else None
        result = Searched(events, info, hits.silences, stamp, hits.audio, zlib.crc32(opening.data), marks)
        saved = asdict(result)
        write_json(self._saved, {"key": digest(_VERSION, saved), "result": saved})
        return result


@lru_cache(maxsize=1)
def _load(paths: tuple[Path, ...], fingerprint: str) -> Scorer:
    model = load_scorer(paths)
    if model.fingerprint != fingerprint:
        raise InputError(f"{listing(paths)} changed while it was in use. Run the command again.")
    return model
