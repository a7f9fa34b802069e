"""Optuna's choice of trials, within a budget."""

import warnings
from collections.abc import Callable
from typing import Any

from bioacoustic.errors import import_extra
from bioacoustic.sweeps.grid import Axis, Point, Range, Space

RANDOM_TRIALS = 8
SMALLEST_ROUND = 4
LOG_SCALE_RATIO = 10


def optimize(
    space: Space, budget: int, seed: int, score: Callable[[list[Point]], list[float | None]]
) -> None:
    """Call `score` on rounds of points. It gives None for a trial that failed.

    The rounds depend on neither the workers nor the budget. So the same seed and scores retrace the same
    trials, and the finished run folders are all the state that resuming, or a larger budget, needs.
    """
    optuna = import_extra("optuna", "optuna")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        # The liar keeps the trials of one round apart.
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed, constant_liar=True)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    done = 0
    while done < budget:
        size = max(SMALLEST_ROUND, done // 4) if done else RANDOM_TRIALS
        trials, points = [], []
        for _ in range(min(size, budget - done)):
            trials.append(study.ask())
            points.append({key: _suggest(trials[-1], key, axis) for key, axis in space.axes.items()})
        for trial, value in zip(trials, score(points), strict=True):
            study.tell(trial, value or 0.0)  # Optuna would forget a failed trial, and try there again.
        done += len(trials)


def _suggest(trial: Any, key: str, axis: Axis) -> Any:
    if not isinstance(axis, Range):
        return axis[trial.suggest_categorical(key, range(len(axis)))]
    log = axis.low > 0 and axis.high >= LOG_SCALE_RATIO * axis.low
    if isinstance(axis.low, int) and isinstance(axis.high, int):
        return trial.suggest_int(key, axis.low, axis.high, log=log)
    readable = float(f"{trial.suggest_float(key, axis.low, axis.high, log=log):.3g}")
    return min(max(readable, axis.low), axis.high)
