"""Scoring candidates by their likeness to the examples, and to the calls that a person confirmed or rejected."""

from dataclasses import dataclass

import numpy as np

from bioacoustic.inference.search.descriptors import VIEWS, unit

BIRDNET = "birdnet"
EVEN_ODDS = 0.5
FIRST_WEIGHTS = {"edges": 0.6, "rhythm": 0.6, BIRDNET: 1.8}
"""Of each view's likeness to the examples, beside a weight of 1 for the match with a template."""
_KERNEL_WEIGHTS = {"edges": 0.3, "rhythm": 0.3, "texture": 0.3, "shape": 0.3, BIRDNET: 1.0}
_BEST, _FULL_AGREEMENT = 15, 1.0
_GRAPH, _NEIGHBOURS, _SMOOTHING = 2000, 10, 0.6
_SHARPNESS, _LINEAR, _OFFSET = 2.0, 0.1, 0.3
_YES_NOISE, _NO_NOISE = 0.1, 0.5
"""A no says less: the box may have just missed a call, or the call was too faint to be sure of."""
_PRESUMED, _PRESUMED_SHARE, _PRESUMED_NOISE = 100, 0.3, 1.0
_PRIOR_SLOPE, _PRIOR_ZERO = 0.3, 1.5


@dataclass(frozen=True)
class Sounds:
    descriptors: np.ndarray
    embeddings: np.ndarray | None

    def __len__(self) -> int:
        return len(self.descriptors)

    def __add__(self, other: "Sounds") -> "Sounds":
        descriptors = np.concatenate([self.descriptors, other.descriptors])
        if self.embeddings is None or other.embeddings is None:
            return Sounds(descriptors, None)
        return Sounds(descriptors, np.concatenate([self.embeddings, other.embeddings]))

    def views(self) -> dict[str, np.ndarray]:
        views = {name: self.descriptors[:, where] for name, where in VIEWS.items()}
        return views if self.embeddings is None else views | {BIRDNET: self.embeddings}


@dataclass(frozen=True)
class Pool:
    """The candidates to score."""

    sounds: Sounds
    match: np.ndarray
    usual: np.ndarray
    """The rows that are an even sample of all the recordings' candidates."""


@dataclass(frozen=True)
class Ranking:
    scores: np.ndarray
    """From 0 to 1. Above `EVEN_ODDS` a call is likelier than not, as far as the verdicts can tell."""
    birdnet_weight: float
    """From 0 to 1."""


def rank(pool: Pool, examples: Sounds, checked: np.ndarray, confirmed: np.ndarray) -> Ranking:
    """`checked` are rows of the pool, and `confirmed` says which of those are calls."""
    count, usual = len(pool.sounds), pool.usual
    views = {}
    for name, stored in (pool.sounds + examples).views().items():
        vectors = unit(stored)
        # Zeros stand for an embedding that is missing, which then favours nothing.
        known = np.count_nonzero(stored, axis=1) > 0
        vectors[known] -= vectors[usual].sum(axis=0) / max(known[usual].sum(), 1)
        views[name] = unit(vectors)

    def standard(values: np.ndarray) -> np.ndarray:
        return (values - values[usual].mean()) / (values[usual].std() + 1e-6)

    likeness = {name: standard(_likeness(views[name], count)) for name in FIRST_WEIGHTS if name in views}
    match, heard = standard(pool.match), likeness.pop(BIRDNET, None)
    first = match + sum(FIRST_WEIGHTS[name] * values for name, values in likeness.items())
    trust = 0.0
    if heard is not None:
        # BirdNET suits the call if it also picks out what the spectrogram finds best.
        trust = float(np.clip(heard[np.argsort(-first)[:_BEST]].mean() / _FULL_AGREEMENT, 0, 1) ** 2)
        first += FIRST_WEIGHTS[BIRDNET] * trust * heard
    weights = {name: _KERNEL_WEIGHTS[name] * (trust if name == BIRDNET else 1) for name in views}
    joined = np.hstack(
        [views.pop(name) * np.float32(np.sqrt(w / sum(weights.values()))) for name, w in weights.items()]
    )

    first = standard(first)
    graph = _Graph(joined, first)
    first = graph.smoothed(first)
    values = _PRIOR_SLOPE * (first - _PRIOR_ZERO)
    if len(checked):
        values = graph.smoothed(_learned(joined, np.column_stack([first, match]), usual, checked, confirmed))
    return Ranking(EVEN_ODDS * (1 + values / np.hypot(values, 0.6)), trust)


def _likeness(vectors: np.ndarray, count: int) -> np.ndarray:
    """The cosine with the examples, which follow the pool's rows: halfway between the nearest and the mean."""
    cosines = vectors[:count] @ vectors[count:].T
    return (cosines.max(axis=1) + cosines.mean(axis=1)) / 2


class _Graph:
    """The best candidates with their nearest neighbours. Calls of one kind are near each other."""

    def __init__(self, vectors: np.ndarray, scores: np.ndarray) -> None:
        self._rows = np.argsort(-scores, kind="stable")[:_GRAPH]
        best = vectors[self._rows]
        distance = -(best @ best.T)
        np.fill_diagonal(distance, np.inf)
        count = max(min(_NEIGHBOURS, len(best) // 10), 1)
        self._neighbours = np.argpartition(distance, count - 1, axis=1)[:, :count]

    def smoothed(self, scores: np.ndarray) -> np.ndarray:
        own = mixed = scores[self._rows]
        for _ in range(4):
            mixed = (1 - _SMOOTHING) * own + _SMOOTHING * mixed[self._neighbours].mean(axis=1)
        scores = scores.copy()
        scores[self._rows] = mixed
        return scores


def _learned(
    vectors: np.ndarray, scores: np.ndarray, usual: np.ndarray, checked: np.ndarray, confirmed: np.ndarray
) -> np.ndarray:
    """Gaussian process regression of 1 for a call and -1 for none, starting from the first column of `scores`."""
    count = len(scores)
    examples = np.arange(count, len(vectors))
    scores = np.vstack([scores, np.tile(scores.max(axis=0), (len(examples), 1))])
    # The first verdicts are often all yes. Sounds that score low stand in for the missing no.
    low = usual[np.argsort(scores[usual, 0], kind="stable")][: int(_PRESUMED_SHARE * len(usual))]
    low = low[~np.isin(low, checked)]
    low = low[np.linspace(0, len(low) - 1, min(len(low), _PRESUMED)).astype(int)]
    known = np.concatenate([examples, checked, low])
    targets = np.concatenate([np.ones(len(examples)), np.where(confirmed, 1, -1), -np.ones(len(low))])
    noise = np.where(targets > 0, _YES_NOISE, _NO_NOISE)
    noise[len(known) - len(low) :] = _PRESUMED_NOISE
    kernel = (
        np.exp(_SHARPNESS * (vectors @ vectors[known].T - 1)) + _LINEAR * scores @ scores[known].T + _OFFSET
    )
    prior = _PRIOR_SLOPE * (scores[:, 0] - _PRIOR_ZERO)
    return (prior + kernel @ np.linalg.solve(kernel[known] + np.diag(noise), targets - prior[known]))[:count]
