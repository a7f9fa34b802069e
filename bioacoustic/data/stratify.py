"""Stratified splits that keep each unit whole. A unit is a set of clips that must stay together."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array


def with_background(targets: np.ndarray) -> np.ndarray:
    """The targets, and a last column for clips of no class."""
    return np.column_stack([targets, ~targets.any(axis=1)])


def stratified_parts(
    targets: np.ndarray, units: np.ndarray, shares: Sequence[float], seed: int
) -> np.ndarray:
    """The part of each clip. Each unit in turn goes where it leaves the classes most evenly shared."""
    unit_of = np.unique(units, return_inverse=True)[1]
    # An extra column of ones balances the parts' sizes too, so that no part of an equal split is empty.
    clips, columns = np.nonzero(np.column_stack([with_background(targets), np.ones(len(units), bool)]))
    holds = csr_array((1 / np.bincount(columns)[columns], (unit_of[clips], columns)))
    holds.sum_duplicates()
    # Units that hold much of a class go first, so that the small ones can even out the parts.
    bulk = np.maximum.reduceat(holds.data, holds.indptr[:-1])
    order = np.argsort(-bulk * np.random.default_rng(seed).uniform(0.5, 1, len(bulk)))

    filled = np.zeros((holds.shape[1], len(shares)))
    room = np.asarray(shares, float)
    parts = np.empty(len(order), int)
    for unit in order:
        entries = slice(holds.indptr[unit], holds.indptr[unit + 1])
        held, amounts = holds.indices[entries], holds.data[entries]
        parts[unit] = part = (amounts @ (2 * filled[held] + amounts[:, None]) / room).argmin()
        filled[held, part] += amounts
    return parts[unit_of]


def validation_split(
    targets: np.ndarray, units: np.ndarray, share: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Positions to train and to validate on. Every class is trained on, even if that leaves no validation."""
    split = _hold_out(stratified_parts(targets, units, [1 - share, share], seed) == 1, targets, units)
    if len(split[1]):
        return split
    # Every unit is larger than the share, so hold out the smallest fold that leaves every class in training.
    spared = inner_folds(targets, units, max(2, min(round(1 / share), 20)), seed)
    return min(spared, key=lambda fold: len(fold[1]), default=split)


def inner_folds(
    targets: np.ndarray, units: np.ndarray, count: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """At most `count` pairs of positions to train on and to hold out. Each trains on every class."""
    parts = stratified_parts(targets, units, [1] * count, seed)
    splits = (_hold_out(parts == part, targets, units) for part in range(count))
    return [split for split in splits if len(split[1])]


def _hold_out(held: np.ndarray, targets: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split by `held`, after giving one unit back for each class that training would lack."""
    for members in with_background(targets).T:
        if members.any() and held[members].all():
            names, sizes = np.unique(units[members], return_counts=True)
            held = held & (units != names[sizes.argmax()])
    return np.flatnonzero(~held), np.flatnonzero(held)
