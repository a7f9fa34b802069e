"""How one model arranges the clips: a map of them, and a tree of their classes."""

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.preprocessing import StandardScaler

from bioacoustic.data.clips import BACKGROUND, joined_labels
from bioacoustic.metrics.predictions import Predictions
from bioacoustic.reporting.drawing import BLUE, GREY, MAX_CLASSES_DRAWN, canvas, shortened
from bioacoustic.runs.run import Embeddings

MAX_POINTS = 600
PRINCIPAL_COMPONENTS = 10
_MARKS = [(marker, colour) for marker in "o^sP" for colour in matplotlib.colormaps["tab10"](range(10))]


def embedding_figures(embeddings: Embeddings, predictions: Predictions) -> dict[str, Figure]:
    """`embedding_map` and `dendrogram`, each only if there is enough to draw."""
    names = joined_labels(predictions.classes, predictions.targets[embeddings.rows])
    labels = pd.Series([name or BACKGROUND for name in names])
    labels = labels[predictions.weights[embeddings.rows] > 0]
    if len(labels) < 5 or not np.ptp(embeddings.values, axis=0).any():
        return {}
    # Take one clip of each class in turn, so that rare classes are on the map too.
    shuffled = labels.sample(frac=1, random_state=0)
    drawn = shuffled.iloc[np.argsort(shuffled.groupby(shuffled).cumcount(), kind="stable")[:MAX_POINTS]]
    scaler = StandardScaler()
    figures = {"embedding_map": _map(scaler.fit_transform(embeddings.values[drawn.index]), drawn)}
    classes = labels.value_counts().index[:MAX_CLASSES_DRAWN]
    if len(classes) > 2:
        means = np.stack([embeddings.values[labels.index[labels == name]].mean(axis=0) for name in classes])
        figures["dendrogram"] = _dendrogram(scaler.transform(means), list(classes))
    return figures


def _map(values: np.ndarray, labels: pd.Series) -> Figure:
    reduced = PCA(min(PRINCIPAL_COMPONENTS, *values.shape), random_state=0).fit_transform(values)
    start = "pca" if reduced.shape[1] > 1 else "random"
    perplexity = min(20, (len(values) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, init=start, max_iter=400, angle=0.8, random_state=0)
    points = tsne.fit_transform(reduced)

    figure, axes = canvas(6.2, 5.2)
    named = sorted(labels.value_counts().index[: len(_MARKS)])
    legend = []
    for name, (marker, colour) in zip(named, _MARKS, strict=False):
        (line,) = axes.plot(*points[labels == name].T, marker, color=colour, ms=4.5, mew=0, alpha=0.85)
        legend.append((line, shortened(name)))
    if len(others := points[~labels.isin(named)]):
        legend.append((axes.plot(*others.T, ".", color=GREY, ms=3, zorder=1)[0], "other classes"))
    axes.set_axis_off()
    # The space keeps matplotlib from dropping a name that starts with an underscore.
    lines, names = [line for line, _ in legend], [f" {name}" for _, name in legend]
    axes.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8, handletextpad=0)
    return figure


def _dendrogram(means: np.ndarray, names: list[str]) -> Figure:
    tree = hierarchy.dendrogram(hierarchy.linkage(means, "average"), no_plot=True)
    figure, axes = canvas(4.5, max(1.4, 0.17 * len(names)))
    branches = np.stack([tree["dcoord"], tree["icoord"]], axis=-1)
    axes.add_collection(LineCollection(list(branches), color=BLUE, lw=1))
    # scipy puts the leaves at 5, 15, 25, ...
    for place, leaf in enumerate(tree["leaves"]):
        name = shortened(names[leaf])
        axes.text(-0.01, 10 * place + 5, name, ha="right", va="center", transform=axes.get_yaxis_transform())
    axes.set(xlim=(0, 1.02 * branches[..., 0].max() or 1), ylim=(10 * len(names), 0), yticks=[])
    axes.set_xlabel("distance between class means")
    axes.spines["left"].set_visible(False)
    return figure
