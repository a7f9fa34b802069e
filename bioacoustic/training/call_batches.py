"""A call detector's batches: random crops to train on, and whole windows to score."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from bioacoustic.data.clips import IGNORE
from bioacoustic.data.readers.call_scale import class_lengths
from bioacoustic.data.spans import Spans
from bioacoustic.models.call_network import CallNetwork
from bioacoustic.pipeline.crops import CLASS, END, NO_CALL, START, Crops
from bioacoustic.training.batches import EveryProcess, OwnShare, data_loader
from bioacoustic.training.features import in_batches
from bioacoustic.training.fold import Fold

LEAST_BATCHES = 25
"""In an epoch. With many calls there are more: a crop for every four calls."""
CROPS_IN_WINDOW = 4
_ON_A_CALL, _ON_A_SOUND = 0.5, 0.25
"""The shares of the crops that lie on a call, and on any loud sound. The rest lie anywhere that is known."""
_SCORED_TOGETHER = 16


class _Windows(Dataset):
    """The rows' spectrograms, with their calls and known frames."""

    def __init__(self, fold: Fold, rows: np.ndarray) -> None:
        network, clips = fold.features.embedder, fold.dataset.clips.take(rows)
        assert isinstance(network, CallNetwork) and clips.annotations
        self.fold, self.rows, self.network = fold, rows, network
        events, recordings = clips.annotations.events, clips.annotations.recordings
        events = _with_lengths(events, clips.calls(), network.context.call_seconds)
        by_path = {
            path: Spans(events["start"].iloc[own], events["end"].iloc[own], own)
            for path, own in events.groupby("path").indices.items()
        }
        partly = set(recordings["path"][recordings["partly"]])
        spans, ignored = events[["start", "end"]].to_numpy(float), (events["label"] == IGNORE).to_numpy()
        labels = pd.Index(clips.classes).get_indexer(events["label"])
        bounds = events[["low_hz", "high_hz"]].where(events["high_hz"] > events["low_hz"]).to_numpy(float)
        bounds = np.interp(bounds, network.frequencies, np.linspace(0, 1, len(network.frequencies)))
        self.calls, self.known = [], []
        for place, (path, start, end) in enumerate(
            clips.table[["path", "start", "end"]].itertuples(index=False)
        ):
            frames = self.spectrogram(place).shape[1]
            own = by_path[path].touching(start, end) if path in by_path else np.zeros(0, int)
            times = (spans[own] - start) / network.frame_seconds
            covered = (times[:, :1] <= np.arange(frames) + 0.5) & (np.arange(frames) - 0.5 <= times[:, 1:])
            annotated = covered[~ignored[own]].any(axis=0) if path in partly else True
            self.known.append(annotated & ~covered[ignored[own]].any(axis=0))
            self.calls.append(np.column_stack([times, bounds[own], labels[own]])[labels[own] >= 0])

    def spectrogram(self, place: int) -> torch.Tensor:
        return self.fold.features.streams(self.rows[place, None], torch.device("cpu"))[0].values[0]

    def crops(self, places: np.ndarray, firsts: np.ndarray, frames: int, wanted: int) -> Crops:
        """`frames` of each window from its frame `firsts`. What lies outside a window is at the floor, and unknown."""
        bands = len(self.network.frequencies)
        levels, floors = torch.zeros(len(places), bands, frames), torch.zeros(len(places), bands, 1)
        known, boxes = np.zeros((len(places), frames), bool), []
        for row, (place, first) in enumerate(zip(places.tolist(), firsts.tolist(), strict=True)):
            spectrogram, calls = self.spectrogram(place), self.calls[place] - [first, first, 0, 0, 0]
            low, high = max(first, 0), min(first + frames, spectrogram.shape[1])
            levels[row, :, low - first : high - first] = spectrogram[:bands, low:high]
            floors[row] = spectrogram[bands:, :1] - spectrogram[:bands, :1]
            known[row, low - first : high - first] = self.known[place][low:high]
            boxes.append(calls[(calls[:, END] > 0) & (calls[:, START] < frames)])
        calls = np.zeros((len(places), max(1, *map(len, boxes)), 5), np.float32)
        calls[..., CLASS] = NO_CALL
        for row, own in enumerate(boxes):
            calls[row, : len(own)] = own
        return Crops(levels, floors, torch.from_numpy(calls), torch.from_numpy(known), wanted)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: np.ndarray) -> Crops:
        frames = max(len(self.known[place]) for place in places)
        return self.crops(places, np.zeros_like(places), frames, frames)


class _RandomCrops(_Windows):
    """Indexed by a batch's seed."""

    def __init__(self, fold: Fold, rows: np.ndarray) -> None:
        super().__init__(fold, rows)
        self.frames = self.network.contexts["encoder"].steps // CROPS_IN_WINDOW
        self.lengths = np.array([len(known) for known in self.known])
        self.offsets = np.cumsum(self.lengths) - self.lengths
        middles = [(calls[:, START] + calls[:, END]) / 2 for calls in self.calls]
        self.middles = np.concatenate(
            [
                offset + own[(own >= 0) & (own < length)]
                for own, offset, length in zip(middles, self.offsets, self.lengths, strict=True)
            ]
        ).astype(int)
        known = np.concatenate(self.known)
        loud = np.concatenate([self._loudness(place) for place in range(len(rows))])
        # Running totals over all frames, so that a search draws a frame in proportion.
        self.known_total, self.loudness_total = (
            np.cumsum(known),
            np.cumsum(known * (loud + 1e-3), dtype=float),
        )

    def _loudness(self, place: int) -> np.ndarray:
        """For each frame, how far a sound of a call's length stands out. Such sounds are the hard negatives."""
        levels = self.spectrogram(place)[: len(self.network.frequencies)]
        reach = round(self.network.call_frames / 2)
        level = functional.avg_pool2d(levels[None], (3, 2 * reach + 1), 1, (1, reach))[0].amax(0)
        return (level - level.median()).clamp(0, 13).square().numpy()

    def __getitem__(self, seed: Any) -> Crops:
        random, count = np.random.default_rng(seed), self.fold.recipe.train.batch_size
        kind = random.random(count)
        sounds, anywhere = (
            np.searchsorted(shares, random.random(count) * shares[-1], "right").clip(max=len(shares) - 1)
            for shares in (self.loudness_total, self.known_total)
        )
        calls = random.choice(self.middles, count) if len(self.middles) else anywhere
        chosen = np.select([kind < _ON_A_CALL, kind < _ON_A_CALL + _ON_A_SOUND], [calls, sounds], anywhere)
        places = np.searchsorted(self.offsets, chosen, "right") - 1
        middles = chosen - self.offsets[places] + random.uniform(-0.4, 0.4, count) * self.frames
        half = np.minimum(self.frames, self.lengths[places]) / 2
        middles = middles.clip(half, self.lengths[places] - half).astype(int)
        return self.crops(places, middles - self.frames, 2 * self.frames, self.frames)


class _Seeds(OwnShare):
    def __init__(self, crops: _RandomCrops) -> None:
        super().__init__(crops, crops.fold.recipe.seed)
        self.batches = max(LEAST_BATCHES, len(crops.middles) // (4 * crops.fold.recipe.train.batch_size))

    def __iter__(self) -> Iterator[Any]:
        return ((self.seed, self.epoch, self.rank, batch) for batch in range(len(self)))

    def __len__(self) -> int:
        return -(-self.batches // self.num_replicas)


def _with_lengths(events: pd.DataFrame, calls: pd.DataFrame, typical: float) -> pd.DataFrame:
    """A point stands for the usual length of its class in `calls`, or else for the typical call."""
    half = events["label"].map(class_lengths(calls)).fillna(typical) * (events["start"] == events["end"]) / 2
    return events.assign(start=events["start"] - half, end=events["end"] + half)


def crop_loader(fold: Fold, rows: np.ndarray) -> DataLoader:
    crops = _RandomCrops(fold, rows)
    return data_loader(fold, crops, _Seeds(crops))


def window_loader(fold: Fold, rows: np.ndarray) -> DataLoader:
    windows = _Windows(fold, rows)
    batches = in_batches(np.argsort(fold.features.sizes[rows], kind="stable"), _SCORED_TOGETHER)
    return data_loader(fold, windows, EveryProcess(windows, batches))
