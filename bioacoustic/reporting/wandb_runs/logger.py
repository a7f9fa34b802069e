"""Lightning's W&B logger, for a fold's run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lightning.pytorch.loggers import WandbLogger

from bioacoustic.console import note
from bioacoustic.errors import first_line


class FoldLogger(WandbLogger):
    """Sends only metrics, counts epochs from 1, and never stops the training."""

    _failed = False

    @property
    def experiment(self) -> Any:
        """In a spawned rank, the first use connects to the run. None if that failed."""
        if not self._failed:
            with self._failure_as_note():
                return super().experiment
        return self._experiment

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """A module's hyperparameters hold full paths. The run's config has the recipe without them."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if "epoch" in metrics:
            metrics = {**metrics, "epoch": metrics["epoch"] + 1}
        if not self._failed:
            with self._failure_as_note():
                super().log_metrics(metrics, step)

    @contextmanager
    def _failure_as_note(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed = True
            note(f"Logging this fold's curves to W&B failed ({first_line(error)}). Training goes on.")
