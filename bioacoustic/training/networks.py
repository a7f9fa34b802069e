"""The network that a recipe describes, before any training."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from bioacoustic import console
from bioacoustic.config.recipe import Recipe
from bioacoustic.errors import InputError
from bioacoustic.models.call_network import network_for
from bioacoustic.models.embedder import audio_context
from bioacoustic.models.network import Network
from bioacoustic.models.transfer import load_initial_weights
from bioacoustic.pipeline.estimator import Estimator
from bioacoustic.training.dataset import Dataset
from bioacoustic.training.features import MEMORY_BYTES

LAPTOP_GB = 4


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from this seed, and leave the caller's random numbers on the CPU as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def build_network(recipe: Recipe, classes: list[str]) -> Network:
    """`recipe` has its rate, band and window filled in."""
    with seeded(recipe.seed):
        return network_for(recipe.pipeline, audio_context(recipe.data, len(classes), recipe.data.multilabel))


def initial_network(recipe: Recipe, classes: list[str]) -> Network:
    """The network that training starts from."""
    network = build_network(recipe, classes)
    if recipe.train.init_from:
        console.note_once(load_initial_weights(network, recipe.train.init_from, classes))
    return network


def check_size(network: Network, recipe: Recipe, dataset: Dataset) -> None:
    """Say now if an estimator would take hours, or more memory than a laptop has."""
    name, estimator = recipe.classifier["name"], network.classifier
    if not isinstance(estimator, Estimator):
        return
    windows = int(np.ceil(dataset.survey.table["sound_seconds"] / recipe.data.window - 1e-6).sum())
    windows *= 1 + recipe.train.augmented_copies * bool(recipe.augment)
    if (limit := estimator.most_windows) and windows > limit:
        raise InputError(
            f"classifier.name: '{name}' takes at most {limit:,} windows, and the data have {windows:,}. "
            "Use ridge, logistic or dense, which scale."
        )
    # The embeddings and an estimator's own copy, beside the features in memory and the program.
    size = 4 * windows * network.contexts["classifier"].width
    if (gigabytes := (2 * size + min(size, MEMORY_BYTES)) / 1e9 + 1.5) > LAPTOP_GB:
        console.note(
            f"Note: '{name}' holds every window's embedding, and will need about {gigabytes:.0f} GB of "
            "memory. classifier=dense takes them a batch at a time."
        )
