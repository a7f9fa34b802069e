"""Fitting one fold, with the callbacks and loggers of the whole run."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bioacoustic.models.network import Network
from bioacoustic.runs.layout import LOGS
from bioacoustic.training import steps
from bioacoustic.training.fold import Choices, Fold


@dataclass
class Observers:
    """The Lightning callbacks and loggers that were given to `fit`."""

    callbacks: Sequence[Any] = ()
    loggers: Sequence[Any] = ()
    _as_given: dict[int, dict[str, Any]] = field(init=False)

    def __post_init__(self) -> None:
        self._as_given = {
            place: copy.deepcopy(vars(callback))
            for place, callback in enumerate(self.callbacks)
            if callback.state_dict()
        }

    def fresh_callbacks(self) -> list[Any]:
        """A callback with a state, such as EarlyStopping, starts each fold, and leaves `fit`, as it was given."""
        for place, attributes in self._as_given.items():
            self.callbacks[place].__dict__ = copy.deepcopy(attributes)
        return list(self.callbacks)

    def describe(self) -> list[Any]:
        """Each callback's class and plain settings. They may change the result, so they name the run too."""
        return [_settings(callback) for callback in self.callbacks]


def _settings(value: Any, depth: int = 4) -> Any:
    """Plain values, and the class or function name of anything else."""
    if isinstance(value, str | int | float | Path | None):
        return value
    name = getattr(value, "__qualname__", type(value).__qualname__)
    if not depth:
        return name
    if isinstance(value, list | tuple):
        return [_settings(item, depth - 1) for item in value]
    items = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return [name, {str(key): _settings(item, depth - 1) for key, item in items.items()}]


def fit_fold(
    fold: Fold, checkpoints: Path, run_folder: Path, observers: Observers, tracked: Sequence[Any] = ()
) -> tuple[Network, Choices, dict[str, list[float]]]:
    """The fitted network, what was chosen for it, and its curves. `tracked` are W&B's loggers."""
    initial, train = fold.features.embedder, fold.recipe.train
    watched = bool(observers.callbacks or observers.loggers or train.loggers)
    if not (initial.has_gradients or watched or train.callbacks):
        # These are RecipeModule's own steps. Importing Lightning would take longer than they do.
        network = copy.deepcopy(initial)
        steps.adapt(network, fold)
        return network, steps.finish(network, fold), {}

    from bioacoustic.training.trainer import file_loggers, train_with_lightning

    loggers = [
        *file_loggers(list(train.loggers), run_folder / LOGS, checkpoints.name),
        *observers.loggers,
        *tracked,
    ]
    return train_with_lightning(fold, checkpoints, observers.fresh_callbacks, loggers, test=watched)
