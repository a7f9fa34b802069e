"""One recording's share of a `detect` run, saved as soon as it is done so that a killed run resumes."""

import json
import math
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path

from bioacoustic import console
from bioacoustic.audio.checksum import excerpt_checksum
from bioacoustic.audio.decode import AudioInfo, probe, read
from bioacoustic.errors import InputError, listing
from bioacoustic.inference.birdnet.model import BirdNetModel
from bioacoustic.inference.birdnet.scan import SpeciesScan, scan_species
from bioacoustic.inference.detection.call_scan import scan_calls
from bioacoustic.inference.detection.hits import Hits
from bioacoustic.inference.detection.scan import Scan, scan_recording
from bioacoustic.inference.detection.searched import Row, Searched
from bioacoustic.inference.ensemble import Scorer, load_scorer
from bioacoustic.storage import digest, file_stamp, read_json, real_path, write_text

# Raise this when the same model and settings would give other events.
_VERSION = 2
_OPENING_FRAMES = 4096
# The most candidates of one class that a recording stores: so many, and so many more for each second.
_CANDIDATES, _CANDIDATES_A_SECOND = 100, 1


@dataclass(frozen=True)
class Job:
    recording: Path
    model: Scorer | BirdNetModel | tuple[Path, ...]
    """Workers get paths: weights are too large to send with every recording, and may be on a GPU."""
    fingerprint: str
    scan: Scan | SpeciesScan
    state: Path
    week: int | None = None
    """For BirdNET at a place: the week whose species are looked for."""

    @property
    def _saved(self) -> Path:
        name = digest(real_path(self.recording), self.fingerprint, asdict(self.scan))
        return self.state / "searched" / f"{name}.json"

    def finished(self) -> Searched | None:
        """The saved result, if it is whole and is for this audio, model and search."""
        with suppress(InputError, OSError, KeyError, TypeError):
            saved = read_json(self._saved)
            whole = saved["key"] == digest(_VERSION, saved["result"])
            whole = whole and saved.get("week", self.week) == self.week
            # Not the whole content: resuming must not read terabytes again.
            if whole and saved["result"]["stamp"] == file_stamp(self.recording):
                return Searched.from_json(saved["result"])
        return None

    def run(self) -> Searched | str:
        """The result, or why there is none."""
        model = _load(self.model, self.fingerprint) if isinstance(self.model, tuple) else self.model
        scan = replace(self.scan, week=self.week) if isinstance(self.scan, SpeciesScan) else self.scan
        try:
            info, stamp = probe(self.recording, self.scan.channel), file_stamp(self.recording)
            opening, _ = read(self.recording, 0, _OPENING_FRAMES / info.sample_rate, info.channel)
            excerpts = excerpt_checksum(self.recording) if info.channels > 1 else ""
            with console.progress(f"Seconds of {self.recording.name}", round(info.seconds)) as bar:
                hits = search_of(model)(model, self.recording, scan, bar.advance)
        except InputError as error:
            return str(error)
        except OSError as error:
            return f"Cannot read {self.recording}: {error.strerror}."
        result = searched(hits, scan.threshold_of, info, stamp, zlib.crc32(opening.data))
        result = replace(result, excerpts=excerpts)
        saved = vars(result) | {"info": vars(info)}
        write_text(
            self._saved, json.dumps({"key": digest(_VERSION, saved), "week": self.week, "result": saved})
        )
        return result


def search_of(model: Scorer | BirdNetModel) -> Callable[..., Hits]:
    """The function that searches one recording with this model, called as `scan_recording` is."""
    if isinstance(model, BirdNetModel):
        return scan_species
    return scan_calls if model.data.task == "calls" else scan_recording


def searched(
    hits: Hits, threshold_of: Callable[[str], float], info: AudioInfo, stamp: str, opening: int
) -> Searched:
    """The hits as events, and those below the threshold as candidates."""
    most = _CANDIDATES + round(_CANDIDATES_A_SECOND * info.seconds)
    above: list[tuple[Row, int]] = []
    below: list[tuple[Row, int]] = []
    raised = {}
    for label in hits.windows:
        threshold, weak = threshold_of(label), []
        for event in hits.events(label):
            span = round(event.start, 6), round(event.end, 6)
            if hits.merges or event.score >= threshold:
                above.append(((*span, label, round(event.score, 4)), event.peak))
            else:  # Rounded down, so that it passes only the thresholds that its true score passes.
                weak.append(((*span, label, math.floor(event.score * 1e4) / 1e4), event.peak))
        if len(weak) > most:
            cut = sorted((row[3] for row, _ in weak), reverse=True)[most]
            weak, raised[label] = [each for each in weak if each[0][3] > cut], round(cut + 1e-4, 4)
        below += weak
    found = sorted(above) + sorted(below)
    marks = [bool(hits.unfamiliar[row[2]][peak]) for row, peak in found] if hits.unfamiliar else None
    measures = {
        name: [_rounded(float(by_label[row[2]][peak])) for row, peak in found]
        for name, by_label in hits.measures.items()
    }
    events, candidates = [row for row, _ in found[: len(above)]], [row for row, _ in found[len(above) :]]
    return Searched(
        events,
        info,
        hits.silences,
        stamp,
        hits.audio,
        opening,
        marks,
        measures,
        candidates,
        hits.floor,
        raised,
    )


def _rounded(value: float) -> float | None:
    return round(value, 6) if math.isfinite(value) else None


@lru_cache(maxsize=1)
def _load(paths: tuple[Path, ...], fingerprint: str) -> Scorer:
    model = load_scorer(paths)
    if model.fingerprint != fingerprint:
        raise InputError(f"{listing(paths)} changed while it was in use. Run the command again.")
    return model
