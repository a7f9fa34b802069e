"""Recording what a model trains on, and setting on held-out groups how far from it a sound may lie."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.special
import torch
from torch import Tensor

from bioacoustic import registry
from bioacoustic.audio.windows import clip_windows
from bioacoustic.data.cache import DiskCache
from bioacoustic.data.stratify import inner_folds, with_background
from bioacoustic.models import familiar
from bioacoustic.models.familiar import Familiar, Neighbours, clip_means, pooled_features, spectrum_shape
from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.padding import Streams
from bioacoustic.storage import digest, file_digest
from bioacoustic.training.dataset import Dataset
from bioacoustic.training.features import Features, in_batches
from bioacoustic.training.scoring import BATCH_WINDOWS

MOST_WINDOWS, MOST_OF_A_CLIP, MOST_FEATURES = 2000, 8, 512
FALSE_MARKS = 0.04
"""The share of held-out clips that may be marked. The aim is 5%, and a limit from few groups is noisy."""
FOLDS = 5
LOCAL = (1.0, 0.5)
"""For the features and the spectra: see `Neighbours.of`."""


@dataclass(frozen=True)
class Sample:
    """Windows of the training clips. Those of one clip are adjacent."""

    rows: np.ndarray
    places: np.ndarray
    """Each window's position in its clip."""
    spectra: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, rows: np.ndarray, context: Context, cached: bool) -> "Sample":
        """This reads audio, so it is quickest before `Features` has freed the decoded clips."""
        rows = _chosen_clips(dataset, rows[dataset.clips.weights[rows] > 0], context)
        code = [file_digest(Path(file)) for file in (__file__, familiar.__file__)]
        cache = DiskCache(digest(code, registry.built_in_code(), *map(version, ("soundfile", "soxr", "av"))))
        key = digest(context, rows.tolist(), [dataset.reader.key(row) for row in rows])
        if cached and (entry := cache.get(key)):
            return cls(**entry)

        def measure(row: int) -> list[tuple[int, int, np.ndarray]]:
            windows = clip_windows(*dataset.reader.read(row), context.sample_rate, context.window)
            count = min(len(windows), MOST_OF_A_CLIP)
            places = (2 * np.arange(count) + 1) * len(windows) // (2 * count)
            return [(row, place, spectrum_shape(windows[place], context)) for place in places.tolist()]

        with ThreadPoolExecutor(4) as pool:
            measured = [window for clip in pool.map(measure, rows) for window in clip]
        sample = cls(*map(np.array, zip(*measured, strict=True)))
        if cached:
            cache.put(key, vars(sample))
        return sample


def _chosen_clips(dataset: Dataset, rows: np.ndarray, context: Context) -> np.ndarray:
    """A clip of each class in turn, until there are `MOST_WINDOWS`."""
    rows = np.random.default_rng(0).permutation(rows)
    labels = with_background(dataset.clips.targets[rows]).argmax(axis=1)
    rows = rows[np.argsort(pd.Series(labels).groupby(labels).cumcount().to_numpy(), kind="stable")]
    samples = np.round(dataset.survey.table["sound_seconds"].to_numpy()[rows] * context.sample_rate)
    counts = np.ceil(samples / context.window).clip(1, MOST_OF_A_CLIP)
    return np.sort(rows[counts.cumsum() <= MOST_WINDOWS])


@torch.no_grad()
def fit_familiar(dataset: Dataset, features: Features, sample: Sample) -> Familiar | None:
    """None if no group can be held out, because then there is nothing to set a limit by."""
    windows, parts, columns = features.firsts[sample.rows] + sample.places, [], None
    order = np.argsort(features.sizes[windows], kind="stable")
    for batch in in_batches(windows[order], BATCH_WINDOWS):
        streams = features.streams(batch, torch.device("cpu"))
        if columns is None:
            columns = _chosen_columns(streams, features.embedder.animal_streams)
        parts.append(pooled_features(streams)[:, columns])
    assert columns is not None
    views = [torch.cat(parts)[order.argsort()], torch.from_numpy(sample.spectra)]
    return calibrated(columns, views, sample.rows, dataset.clips.targets, dataset.folds.units)


def _chosen_columns(streams: Streams, animal_streams: list[int]) -> Tensor:
    """A sample of `pooled_features`: of the animal models' if there are any, as they tell taxa apart best."""
    owners = np.repeat(np.arange(len(streams)), [pooled_features([stream]).shape[1] for stream in streams])
    columns = np.flatnonzero(np.isin(owners, animal_streams or owners))
    return torch.from_numpy(np.random.default_rng(0).permutation(columns)[:MOST_FEATURES])


def calibrated(
    columns: Tensor, views: list[Tensor], rows: np.ndarray, targets: np.ndarray, units: np.ndarray
) -> Familiar | None:
    """`views` and `rows` have an entry for each window. `targets` and `units` have one for each row."""
    clips, groups = np.unique(rows), torch.tensor(units[rows])
    distances = np.full((len(rows), len(views)), np.nan)
    for _, held_clips in inner_folds(targets[clips], units[clips], FOLDS, seed=0):
        held = torch.from_numpy(np.isin(rows, clips[held_clips]))
        for place, view in enumerate(views):
            others = Neighbours.of(view[~held], groups[~held], LOCAL[place])
            distances[held.numpy(), place] = others.distance(view[held]).numpy()
    tested = ~np.isnan(distances[:, 0])
    rows, distances = rows[tested], distances[tested]
    if len(np.unique(rows)) < 2:
        return None

    weights = 1 / distances.std(axis=0).clip(min=0.01)
    of_windows = distances @ weights
    clips, counts = np.unique(rows, return_counts=True)
    limits = [
        _limit_of_each_kind(values, targets[owners].any(axis=1), units[owners])
        for values, owners in [(of_windows, rows), (clip_means(of_windows, counts), clips)]
    ]
    features, spectra = (Neighbours.of(view, groups, local) for view, local in zip(views, LOCAL, strict=True))
    return Familiar(columns, features, spectra, torch.tensor(weights).float(), torch.tensor(limits))


def _limit_of_each_kind(distances: np.ndarray, calls: np.ndarray, units: np.ndarray) -> float:
    """A limit that holds for calls and for background, however many there are of each."""
    kinds = [kind for kind in (calls, ~calls) if kind.sum() > 1] or [np.ones_like(calls)]
    return max(limit(distances[kind], len(np.unique(units[kind]))) for kind in kinds)


def limit(distances: np.ndarray, groups: int) -> float:
    """What a new group's distance stays under, but for `FALSE_MARKS` of the time.

    A quantile of few groups is too low, so this is at least Student's prediction limit for that many.
    """
    groups = max(groups, 3)
    reach = scipy.special.stdtrit(groups - 1, 1 - FALSE_MARKS) * np.sqrt(1 + 1 / groups)
    quantile = np.quantile(distances, 1 - FALSE_MARKS, method="higher")
    return float(max(quantile, distances.mean() + reach * distances.std(ddof=1)))
