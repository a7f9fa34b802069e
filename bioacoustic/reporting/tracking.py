"""Logging a fit to Weights & Biases as it happens: a run for each fold and a summary run, in one group."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bioacoustic.console import note
from bioacoustic.errors import cause_of
from bioacoustic.reporting.sharing import PathHider
from bioacoustic.reporting.wandb_runs.client import (
    Group,
    Unreachable,
    finish,
    private_environment,
    users_mode,
)
from bioacoustic.reporting.wandb_runs.content import define_axes, log_summary, replay_fold
from bioacoustic.reporting.wandb_runs.replay import log
from bioacoustic.runs.run import RunResult
from bioacoustic.storage import digest, write_text

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger

__all__ = ["FoldRun", "Tracker", "log"]


class FoldRun:
    """A fold's W&B run. Without a `run`, it does nothing."""

    def __init__(self, run: Any = None, folder: Path = Path()) -> None:
        self._run, self._folder = run, folder
        self.complete = False

    def loggers(self) -> list["Logger"]:
        """For each Trainer of this fold."""
        if self._run is not None:
            with _failure_as_note():
                from bioacoustic.reporting.wandb_runs.logger import FoldLogger

                define_axes(self._run)
                return [FoldLogger(experiment=self._run, project=self._run.project, save_dir=self._folder)]
        return []

    def finish(self, scores: Callable[[], dict[str, Any]]) -> None:
        """Log the fold's scores. They are computed only if they are logged."""
        if self._run is not None:
            with _failure_as_note():
                self._run.summary.update(scores())
                self.complete = True


class Tracker:
    """Logs a fit, if its recipe names a project. A failure is only a note. Workers may each get a copy."""

    def __init__(
        self, folder: Path, recipe: dict[str, Any], fingerprint: dict[str, str], audio_paths: pd.Series
    ) -> None:
        self._live: _LiveGroup | None = None
        if recipe["wandb"]["project"]:
            folder = folder.resolve()
            hide = PathHider([folder, Path(recipe["data"]["path"] or "")], audio_paths)
            self._live = _LiveGroup(Group.of(folder, folder.name, recipe, fingerprint, hide))

    @contextmanager
    def fold(self, name: str) -> Iterator[FoldRun]:
        if self._live is None:
            yield FoldRun()
            return
        with private_environment():  # For the whole fold, so that spawned ranks inherit it.
            run, succeeded = None, False
            with _failure_as_note():
                run = None if users_mode() == "disabled" else self._live.start(name)
            fold_run = FoldRun(run, self._live.group.folder)
            try:
                yield fold_run
                succeeded = True
            finally:
                if run is not None:
                    with _failure_as_note():
                        self._live.end_fold(name, run, succeeded, fold_run.complete)

    def summary(self, result: RunResult) -> None:
        """Log a run whose folder is complete, and say where it went."""
        if self._live is None:
            return
        try:
            with private_environment():
                if users_mode() != "disabled":
                    note(self._live.summarize(result))
        except Exception as error:  # Whatever went wrong there, the run itself is done.
            note(
                f"Logging to W&B failed ({cause_of(error)}). The run is safe in {result.folder}. "
                f'To try again: bioacoustic log "{result.folder}"'
            )
        finally:
            self._live.forget()


class _LiveGroup:
    """Remembers which folds are logged, and whether W&B is out of reach.

    Both are kept in files, because folds run in other processes, and a fit may be resumed.
    """

    def __init__(self, group: Group) -> None:
        self.group = group
        self._records = group.files / ".progress"
        # A new name each time, so that a resumed fit tries the server again.
        self._unreachable = self._records / f"unreachable-{uuid.uuid4().hex}"

    def start(self, fold: str | None = None) -> Any:
        if users_mode() == "online" and not self._unreachable.exists():
            try:
                return self.group.start("online", fold)
            except Unreachable as error:
                self._go_offline(error)
        return self.group.start("offline", fold)

    def end_fold(self, fold: str, run: Any, succeeded: bool, complete: bool) -> None:
        offline = run.offline
        try:
            finish(run, succeeded)
        except Unreachable as error:
            self._go_offline(error)
        else:
            if succeeded and complete:
                write_text(self._record(fold, offline), "")

    def summarize(self, result: RunResult) -> str:
        """Log the folds that are not yet logged, then the summary. Gives where they went."""
        folds = result.metrics["folds"]
        for fold in folds:
            if not any(self._record(fold, offline).exists() for offline in (False, True)):
                with self.group.finishing(self.start(fold)) as run:
                    replay_fold(run, result.metrics, fold)
        with self.group.finishing(self.start()) as run:
            log_summary(run, result)
            place = self.group.place_of(run)
            if not run.offline and any(self._record(fold, offline=True).exists() for fold in folds):
                place += f"\nSome folds were logged offline. {self.group.how_to_upload()}"
        return place

    def forget(self) -> None:
        shutil.rmtree(self._records, ignore_errors=True)

    def _record(self, fold: str, offline: bool) -> Path:
        return self._records / digest(self.group.config, fold, offline)

    def _go_offline(self, error: Unreachable) -> None:
        write_text(self._unreachable, "")
        note(f"{error}. Logging goes on offline.")


@contextmanager
def _failure_as_note() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        note(f"Logging a fold to W&B failed ({cause_of(error)}). The fit goes on.")
