"""The scores of a recording's windows as it streams by, from one model or averaged over several."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bioacoustic.audio.scanning import scan
from bioacoustic.audio.silence import Silences
from bioacoustic.errors import InputError
from bioacoustic.inference.ensemble import WindowScorer, columns_of, mean_novelty
from bioacoustic.models.embedder import chunk_windows
from bioacoustic.models.model import Model
from bioacoustic.prefetch import prefetched


class Scored(NamedTuple):
    spans: np.ndarray
    """The start and end of consecutive windows, in seconds."""
    scores: np.ndarray
    """`[windows, classes]`. A silent window's row is NaN."""
    novelty: np.ndarray
    """Above 0 for an unfamiliar window. NaN if the model cannot tell, or no score reached its threshold."""


def scored_windows(
    model: WindowScorer,
    path: Path,
    blocks: Iterable[np.ndarray],
    silences: Silences,
    hop: int,
    classes: list[str],
    cut: Callable[[Iterable[np.ndarray], int, int], Iterator[tuple[int, np.ndarray]]] = scan,
    thresholds: Mapping[str, float] | None = None,
) -> Generator[Scored]:
    """Score `blocks`, the recording at the model's rate. `silences` must be watching the same stream."""
    columns = columns_of(model, classes)
    least = np.array([(thresholds or {}).get(name, np.inf) for name in model.classes])
    windows = cut(blocks, model.window, hop)
    with closing(_batches(model, windows, silences)) as decoded, closing(prefetched(decoded)) as batches:
        for batch, spans, audible in batches:
            scores = np.full((len(batch), len(columns)), np.nan)
            novelty = np.full(len(batch), np.nan)
            if sounds := [batch[index] for index in audible]:
                if isinstance(model, Model):
                    heard, novelty[audible] = model.assess_windows(sounds, least)
                else:
                    heard = np.asarray(model.score_windows(sounds), float)
                if not np.isfinite(heard).all():
                    raise InputError(f"{path}: the model gives no finite score after {spans[0, 0]:g} s.")
                scores[audible] = heard[:, columns]
            yield Scored(spans, scores, novelty)


def averaged(leader: Iterator[Scored], *others: Iterator[Scored]) -> Iterator[Scored]:
    """The leader's windows, each averaged with every other model's window whose middle is nearest."""
    followers = list(map(_Follower, others))
    for spans, scores, novelty in leader:
        nearest = [follower.nearest(spans.mean(axis=1)) for follower in followers]
        every = np.array([scores, *(theirs for theirs, _ in nearest)])
        audible = ~np.isnan(scores[:, 0])
        scores[audible] = np.nanmean(every[:, audible], axis=0)
        yield Scored(spans, scores, mean_novelty([novelty, *(theirs for _, theirs in nearest)]))


class _Follower:
    """Reads a model's scores only as far as they are asked for, and forgets those that have been passed."""

    def __init__(self, batches: Iterator[Scored]) -> None:
        self._batches = batches
        spans, self._scores, self._novelty = next(batches)
        self._middles = spans.mean(axis=1)

    def nearest(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores and novelty at these times, which come after those of the last call."""
        while self._middles[-1] < times[-1] and (batch := next(self._batches, None)):
            self._middles = np.concatenate([self._middles, batch.spans.mean(axis=1)])
            self._scores = np.concatenate([self._scores, batch.scores])
            self._novelty = np.concatenate([self._novelty, batch.novelty])
        rows = np.searchsorted((self._middles[:-1] + self._middles[1:]) / 2, times)
        found = self._scores[rows], self._novelty[rows]
        self._novelty = self._novelty[rows[-1] :]
        self._middles, self._scores = self._middles[rows[-1] :], self._scores[rows[-1] :]
        return found


def _batches(
    model: WindowScorer, windows: Iterator[tuple[int, np.ndarray]], silences: Silences
) -> Generator[tuple[list[np.ndarray], np.ndarray, list[int]]]:
    """Windows, their spans in seconds, and which of them have sound."""
    while batch := list(islice(windows, chunk_windows(model.window))):
        spans = np.array([(start, start + len(samples)) for start, samples in batch]) / model.sample_rate
        audible = [
            index
            for index, (_, samples) in enumerate(batch)
            if not (silences.covers(*spans[index]) or _is_silent(samples))
        ]
        yield [samples for _, samples in batch], spans, audible


def _is_silent(samples: np.ndarray) -> bool:
    """Constant, but for the rounding that resampling leaves. A model would see only that rounding."""
    low, high = float(samples.min()), float(samples.max())
    return high - low <= max(1e-6 * abs(high), 1e-10)
