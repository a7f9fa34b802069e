"""Searching one recording with a call detector, or with several that vote."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from bioacoustic.audio.decode import probe, stream
from bioacoustic.audio.scanning import scan as scan_windows
from bioacoustic.data.spans import Spans
from bioacoustic.errors import InputError
from bioacoustic.inference.detection.hits import Hits, Watcher
from bioacoustic.inference.detection.scan import FLOOR, Scan
from bioacoustic.inference.ensemble import Scorer, marks_unfamiliar, members_of
from bioacoustic.models.embedder import chunk_windows
from bioacoustic.models.model import Model
from bioacoustic.prefetch import prefetched
from bioacoustic.tasks.call_frames import same_call
from bioacoustic.tasks.found import FOUND, placed, without_repeats


def scan_calls(
    model: Scorer, path: Path, scan: Scan, advance: Callable[[float], None] = lambda seconds: None
) -> Hits:
    """Every call from `FLOOR`, or from its threshold if that is lower. `advance` is told of the seconds done."""
    members, classes = members_of(model), list(scan.thresholds)
    floor, each = min(FLOOR, *scan.thresholds.values()), []
    for member in members:
        watcher = Watcher(probe(path, scan.channel))
        blocks = stream(path, member.sample_rate, scan.channel, watch=watcher.add)
        hop = max(1, round(member.window * scan.hop / members[0].window))
        parts = []
        for seconds, found in _calls(member, path, blocks, hop, floor):
            advance(seconds / len(members))
            parts += [found] if len(found) else []
        found = np.concatenate([np.zeros(0, FOUND), *parts])
        places = np.array([classes.index(name) if name in classes else -1 for name in member.classes])
        found["label"] = places[found["label"].astype(int)]
        each.append(without_repeats(found))
    found = _voted(each) if len(each) > 1 else each[0]
    by_class = {
        name: found[(found["label"] == place) & (found["score"] >= floor)]
        for place, name in enumerate(classes)
    }

    def column(field: str) -> dict[str, np.ndarray]:
        return {name: own[field] for name, own in by_class.items()}

    return replace(
        watcher.hits({}, scan.hop / model.sample_rate, watcher.info.seconds, merges=False),
        windows={
            name: np.column_stack([own["start"], own["end"], own["score"]]) for name, own in by_class.items()
        },
        unfamiliar={name: own > 0 for name, own in column("novelty").items()}
        if marks_unfamiliar(model)
        else None,
        measures={
            "freq_min": column("freq_min"),
            "freq_max": column("freq_max"),
            "duration": {name: own["end"] - own["start"] for name, own in by_class.items()},
            "peak_freq": column("peak_freq"),
            "snr": column("snr"),
        },
        floor=floor,
    )


def _calls(
    model: Model, path: Path, blocks: Iterable[np.ndarray], hop: int, floor: float
) -> Iterator[tuple[float, np.ndarray]]:
    """For each chunk of windows, its seconds and its calls. Windows lie on one grid, whatever the blocks."""
    rate, margin = model.sample_rate, (model.window - hop) / 2 / model.sample_rate
    windows = scan_windows(blocks, model.window, hop)
    chunks = iter(lambda: list(islice(windows, chunk_windows(model.window))), [])
    last: tuple[np.ndarray, float, float] | None = (
        None  # Held back: only the next one shows that it has a neighbour.
    )
    before = 0.0
    with closing(prefetched(chunks)) as decoded:
        for chunk in decoded:
            try:
                found = model.find_calls([samples for _, samples in chunk], floor)
            except InputError as error:
                raise InputError(f"{path}, after {chunk[0][0] / rate:g} s: {error}") from error
            done = [np.zeros(0, FOUND)]
            for (start, samples), own in zip(chunk, found, strict=True):
                if last:
                    done.append(placed(*last, before, margin))
                    before = margin
                last = own, start / rate, (start + len(samples)) / rate
            yield len(chunk) * hop / rate, np.concatenate(done)
    assert last
    yield 0.0, placed(*last, before, 0.0)


def _voted(each: list[np.ndarray]) -> np.ndarray:
    """A call has the surest model's box, and the mean of all models' scores. One that missed it gives 0."""
    found = without_repeats(np.concatenate(each))
    scores = np.zeros((len(each), len(found)))
    for row, calls in enumerate(each):
        for label in np.unique(found["label"]):
            own, places = calls[calls["label"] == label], np.flatnonzero(found["label"] == label)
            spans = Spans(own["start"], own["end"])
            for place in places:
                near = own[spans.touching(found["start"][place], found["end"][place])]
                same = same_call(near["start"], near["end"], found["start"][place], found["end"][place])
                scores[row, place] = near["score"][same].max(initial=0)
    found["score"] = scores.mean(axis=0)
    return found
