"""The calls that a call detector finds in windows that it did not train on."""

import numpy as np
import torch

from bioacoustic.data.clips import ClipSet
from bioacoustic.metrics.events import LOWEST_SCORE
from bioacoustic.models.call_network import CallNetwork
from bioacoustic.models.network import Network
from bioacoustic.tasks.calls import with_found
from bioacoustic.tasks.found import FOUND, placed
from bioacoustic.training.features import in_batches
from bioacoustic.training.fold import Fold

_BATCH = 16


@torch.no_grad()
def find_calls(network: Network, fold: Fold, rows: np.ndarray) -> np.ndarray:
    """As `FOUND`, with each `window`'s position in `rows`. Other kinds of network find none."""
    found = [np.zeros(0, FOUND)]
    if not isinstance(network, CallNetwork):
        return found[0]
    windows = fold.dataset.clips.table[["start", "end", "before", "after"]].to_numpy()[rows]
    for places in in_batches(np.arange(len(rows)), _BATCH):
        (features,) = fold.features.streams(rows[places], network.device)
        for place, own in zip(places, network.find(features, LOWEST_SCORE), strict=True):
            own["window"] = place
            found.append(placed(own, *windows[place]))
    return np.concatenate(found)


def searched_windows(network: Network, fold: Fold, rows: np.ndarray) -> ClipSet:
    return with_found(fold.dataset.clips.take(rows), find_calls(network, fold, rows))
