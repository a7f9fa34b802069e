"""Running a network over cached features, with no gradients."""

import numpy as np
import torch
from torch import Tensor

from bioacoustic.errors import InputError
from bioacoustic.models.network import Network
from bioacoustic.training.features import Features, in_batches

BATCH_WINDOWS = 64


@torch.no_grad()
def embed_windows(network: Network, features: Features, windows: np.ndarray) -> Tensor:
    embeddings = torch.empty(len(windows), network.embedding_width)
    for places in in_batches(np.argsort(features.sizes[windows], kind="stable"), BATCH_WINDOWS):
        embeddings[places] = network.embed(features.streams(windows[places], network.device)).cpu()
    return embeddings


@torch.no_grad()
def pooled_logits(network: Network, embeddings: Tensor, counts: np.ndarray) -> np.ndarray:
    """Each clip's logits, not yet calibrated, from the embeddings of its `counts` windows."""
    parts = embeddings.split(4 * BATCH_WINDOWS)
    logits = torch.cat([network.logits(part.to(network.device)).cpu() for part in parts])
    if not logits.isfinite().all():
        raise InputError("The fitted model gives NaN or infinite scores. Lower train.learning_rate.")
    return network.task.pool(logits, counts.tolist()).numpy()


def clip_logits(network: Network, features: Features, rows: np.ndarray) -> np.ndarray:
    embeddings = embed_windows(network, features, features.windows_of(rows))
    return pooled_logits(network, embeddings, features.counts[rows])


def clip_scores(network: Network, features: Features, rows: np.ndarray) -> np.ndarray:
    return network.calibrated(torch.from_numpy(clip_logits(network, features, rows))).numpy()
