"""How often `unfamiliar` marks a set's own unseen groups, and how often the clips of the other sets.

    python benchmarks/unfamiliar.py [RECIPE] [--data FOLDER]

Each fold's limit comes from its training clips alone. No classifier is fitted, because the mark needs none.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from bioacoustic.config.recipe import load_recipe
from bioacoustic.models.familiar import Familiar, pooled_features, spectrum_shape
from bioacoustic.models.network import Network
from bioacoustic.training.dataset import Dataset, load_dataset, with_settings
from bioacoustic.training.familiar import Sample, fit_familiar
from bioacoustic.training.features import Features
from bioacoustic.training.networks import initial_network

SETS = {
    "watkins": "watkins/species_by_session.csv",
    "songbirds": "songbirds/species.csv",
    "orthoptera": "orthoptera/species.csv",
    "cats": "catmeows/contexts.csv",
}
FOREIGN_CLIPS = 100

Views = tuple[torch.Tensor, torch.Tensor, np.ndarray]
"""Each window's features and spectrum, and each clip's number of windows."""


def views_of(network: Network, dataset: Dataset, rows: Iterable[int]) -> Views:
    clips = [network.windows(*dataset.reader.read(row)) for row in rows]
    windows = [window for clip in clips for window in clip]
    features = network.map_windows(lambda waves: pooled_features(network.forward_frozen(waves)), windows)
    spectra = np.array([spectrum_shape(window, network.context) for window in windows])
    return torch.stack(features), torch.from_numpy(spectra), np.array(list(map(len, clips)))


def marks(familiar: Familiar, views: Views) -> np.ndarray:
    features, spectra, counts = views
    return familiar.novelty(features[:, familiar.columns], spectra, counts) > 0


def marked_shares(name: str, network: Network, datasets: dict[str, Dataset]) -> dict[str, float]:
    """The percentage of each set's clips that are marked, after training on the set `name`."""
    own = datasets[name]
    features = Features(network, own, cached=True)
    foreign = {
        other: views_of(network, data, np.random.default_rng(0).permutation(len(data.clips))[:FOREIGN_CLIPS])
        for other, data in datasets.items()
        if other != name
    }
    marked: dict[str, list[bool]] = {other: [] for other in datasets}
    for fold in own.folds.names:
        sample = Sample.of(own, own.folds.train(fold), network.context, cached=False)
        familiar = fit_familiar(own, features, sample)
        assert familiar
        for other, views in (foreign | {name: views_of(network, own, own.folds.test(fold))}).items():
            marked[other].extend(marks(familiar, views))
    return {other: 100 * float(np.mean(each)) for other, each in marked.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", nargs="?", default="fast")
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    given = parser.parse_args()
    recipes = {name: load_recipe(given.recipe, {"data.path": str(given.data / SETS[name])}) for name in SETS}
    datasets = {name: load_dataset(recipe) for name, recipe in recipes.items()}
    rows = {}
    for name, dataset in datasets.items():
        network = initial_network(with_settings(recipes[name], dataset), dataset.clips.classes)
        rows[name] = marked_shares(name, network, datasets)
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("trained on")
    own = np.eye(len(table), dtype=bool)
    print(table.round(1).to_string())
    print(
        f"Unseen groups: {table.to_numpy()[own].mean():.1f}%. Other sets: {table.to_numpy()[~own].mean():.1f}%."
    )


if __name__ == "__main__":
    main()
