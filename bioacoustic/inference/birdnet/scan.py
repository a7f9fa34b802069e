"""Searching a recording as BirdNET-Analyzer does: every step and species over the threshold is a detection."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date
from itertools import compress
from pathlib import Path

import numpy as np

from bioacoustic.audio.decode import Channel, probe, stream
from bioacoustic.audio.scanning import scan
from bioacoustic.errors import InputError, counted, listing
from bioacoustic.inference.birdnet.model import BirdNetModel
from bioacoustic.inference.birdnet.species import (
    LEAST_OCCURRENCE,
    WEEKS,
    SpeciesList,
    listed_species,
    occurrence,
    week_of,
)
from bioacoustic.inference.detection.hits import Hits, Watcher
from bioacoustic.inference.detection.scan import FLOOR, checked_hop, checked_threshold
from bioacoustic.inference.detection.window_scores import scored_windows
from bioacoustic.pipeline.presets import BIRDNET

# BirdNET-Analyzer's defaults.
THRESHOLD = 0.25
_SHORTEST_STEP = BIRDNET.sample_rate


@dataclass(frozen=True)
class SpeciesScan:
    """What to look for with BirdNET. With neither `species` nor `place`, that is every class."""

    threshold: float
    hop: int
    """In samples at BirdNET's rate."""
    channel: Channel
    species: tuple[str, ...] | None = None
    place: tuple[float, float] | None = None
    week: int | None = None
    """For all recordings. By default each has the week of its own date."""

    @classmethod
    def plan(
        cls,
        model: BirdNetModel,
        threshold: float | None,
        hop: float | None,
        channel: Channel,
        species: SpeciesList | None,
        lat: float | None,
        lon: float | None,
        week: int | None,
    ) -> "SpeciesScan":
        place = None if lat is None or lon is None else (float(lat), float(lon))
        if not place and (lat, lon, week) != (None, None, None):
            raise InputError("A place needs both --lat and --lon, and --week needs a place.")
        if place and species is not None:
            raise InputError("Give --species or a place (--lat and --lon), not both.")
        if place and not (abs(place[0]) <= 90 and abs(place[1]) <= 180):
            raise InputError(f"--lat must be from -90 to 90 and --lon from -180 to 180, not {lat} and {lon}.")
        if week is not None and week not in range(1, WEEKS + 1):
            raise InputError(f"--week is {week}, but BirdNET's weeks are 1 to {WEEKS}, four in each month.")
        if place:  # A missing or damaged location model is refused now.
            occurrence(BIRDNET.file("places"), *place, week)
        names = None if species is None else listed_species(species, model.common_names)
        return cls(
            checked_threshold(threshold) or THRESHOLD, checked_hop(model, hop), channel, names, place, week
        )

    def threshold_of(self, label: str) -> float:
        return self.threshold

    def week_at(self, start: date | None) -> int | None:
        """The week whose species are looked for in a recording with this start. None is the whole year."""
        return (self.week or (week_of(start) if start else None)) if self.place else None

    def classes(self, model: BirdNetModel, weeks: Iterable[int | None]) -> list[str]:
        """Those that are looked for in any of these weeks."""
        if not self.place:
            return list(self.species or model.classes)
        scores = [occurrence(BIRDNET.file("places"), *self.place, week) for week in set(weeks) or {self.week}]
        return list(compress(model.classes, np.max(scores, axis=0) >= LEAST_OCCURRENCE))

    @property
    def is_weekly(self) -> bool:
        """Whether the species depend on each recording's date."""
        return bool(self.place) and self.week is None

    def ruled_out(self, model: BirdNetModel, weeks: Iterable[int]) -> dict[str, list[int]]:
        """For each class that is looked for in only some of these weeks, the others. Week 0 is the whole year."""
        expected = {week: set(self.classes(model, [week or None])) for week in sorted(weeks)}
        others = {
            label: [week for week, labels in expected.items() if label not in labels]
            for label in sorted(set().union(*expected.values()))
        }
        return {label: own for label, own in others.items() if own}

    def notes(self, undated: list[str]) -> list[str]:
        notes = [f"BirdNET's licence is {BIRDNET.licence}, which allows no commercial use."]
        if not self.place and not self.species:
            notes.append(
                "Species of the whole world were looked for. Narrow them with --lat and --lon, or --species."
            )
        if self.place and undated and not self.week:
            notes.append(
                f"{counted(len(undated), 'recording has', 'recordings have')} no date, so the species "
                f"of the whole year were looked for: {listing(undated, 3)}. To choose a week, give --week."
            )
        return notes


def scan_species(
    model: BirdNetModel, path: Path, search: SpeciesScan, advance: Callable[[float], None]
) -> Hits:
    """Like `scan_recording`, but only species that were found have windows, and these are not merged."""
    classes, floor = search.classes(model, [search.week]), min(FLOOR, search.threshold)
    kept: dict[str, array[float]] = defaultdict(lambda: array("d"))
    reached, watcher = 0.0, Watcher(probe(path, search.channel))
    blocks = stream(path, model.sample_rate, search.channel, watch=watcher.add)
    with closing(
        scored_windows(model, path, blocks, watcher.silences, search.hop, classes, steps)
    ) as batches:
        for spans, scores, _ in batches:
            for row, column in zip(*np.nonzero(scores >= floor), strict=True):
                kept[classes[column]].extend((*spans[row], scores[row, column]))
            advance(spans[-1, 1] - reached)
            reached = float(spans[-1, 1])
    return replace(watcher.hits(kept, search.hop / model.sample_rate, reached, merges=False), floor=floor)


def steps(blocks: Iterable[np.ndarray], window: int, hop: int) -> Iterator[tuple[int, np.ndarray]]:
    """A window every hop. The last may be short, and is left out if it is under a second and not the only one."""
    for start, samples in scan(blocks, window, hop):
        late = -start % hop  # `scan` moves its last window back, to end with the recording.
        if not late or len(samples) - late >= _SHORTEST_STEP:
            yield start + late, samples[late:]
