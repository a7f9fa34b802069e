"""Choosing the background to train on."""

from collections.abc import Callable, Iterator

import numpy as np

from bioacoustic.training.fold import Fold

BACKGROUND_PER_CALL = 4
LEAST_BACKGROUND = 400


def hard_negative_rounds(
    fold: Fold, rows: np.ndarray, logits: Callable[[np.ndarray], np.ndarray]
) -> Iterator[np.ndarray]:
    """The rows to fit on in each round: the calls and some background, then also what scores highest.

    Fit after each round, so that `logits` scores the unused background with that round's model.
    """
    rows, rounds = fold.counted(rows), fold.recipe.train.hard_negative_rounds
    labelled = fold.dataset.clips.targets[rows].any(axis=1)
    background = np.random.default_rng(fold.recipe.seed).permutation(rows[~labelled])
    first = max(BACKGROUND_PER_CALL * labelled.sum(), LEAST_BACKGROUND) if rounds else len(background)
    unused = background[first:]
    yield np.setdiff1d(rows, unused)
    for _ in range(rounds):
        if not len(unused):
            return
        unused = unused[np.argsort(-logits(unused).max(axis=1), kind="stable")][first // 2 :]
        yield np.setdiff1d(rows, unused)
