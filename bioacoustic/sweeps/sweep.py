"""`sweep`: several recipes or settings on the same folds, ranked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from bioacoustic import console, registry
from bioacoustic.config.recipe import Recipe
from bioacoustic.errors import InputError, cause_of, import_extra, listing
from bioacoustic.executor import run_jobs
from bioacoustic.interrupts import interruptible
from bioacoustic.metrics.summary import show_summary
from bioacoustic.models.model import load_model
from bioacoustic.reporting.compare import Comparison, compare
from bioacoustic.runs.folder import default_folder, identity_in
from bioacoustic.storage import digest, write_csv, write_json
from bioacoustic.sweeps.grid import MAX_TRIALS, Point, Space, Trial
from bioacoustic.sweeps.holdout import HoldoutMetrics, score_holdout
from bioacoustic.sweeps.optimize import optimize
from bioacoustic.sweeps.plot import plot_sweep
from bioacoustic.training.dataset import load_dataset
from bioacoustic.training.fit import fit_recipe
from bioacoustic.training.fit_fold import Observers
from bioacoustic.training.processes import check_processes

TABLE, PLOT, RECORD = "sweep.csv", "sweep.png", "sweep.json"


@dataclass(frozen=True)
class Sweep:
    folder: Path
    comparison: Comparison
    best: Path
    """The winner's run folder."""
    holdout: HoldoutMetrics | None
    """The winner's metrics on the data that were set aside."""
    failed: dict[str, str]

    @property
    def table(self) -> pd.DataFrame:
        return self.comparison.table

    def show(self) -> None:
        console.say()
        self.comparison.show()
        if self.holdout:
            console.say(f"\nThe score to report is that of {self.best.name} on the data set aside:")
            show_summary(self.holdout)
        elif len(self.table) > 1:
            console.say(
                "For a winner's score that is not optimistic, check it on held-out data: --holdout 0.2"
            )
        console.say(f"\nBest run: {self.best}\nTable: {self.folder / TABLE}")
        if len(self.table) > 1:
            console.say(f"Plot: {self.folder / PLOT}")


@interruptible()
def sweep(
    recipes: str | Path | Iterable[str | Path],
    settings: Iterable[str] | Mapping[str, Any] = (),
    out: str | Path | None = None,
    trials: int | None = None,
    holdout: float | None = None,
    workers: int = 1,
    cluster: str | None = None,
) -> Sweep:
    """Fit every recipe with every combination of `KEY=A,B,C` settings, and rank the runs.

    In a mapping of settings, a list holds the values to try. With `trials`, Optuna chooses that many
    combinations, and `KEY=LOW..HIGH` is a range. `holdout` is a share of the data that no trial sees, to
    score the winner on. The runs go into `out` (default: runs/sweep). Called again, it resumes.
    """
    if trials is not None and not 1 <= trials <= MAX_TRIALS:
        raise InputError(f"--trials should be from 1 to {MAX_TRIALS:,}, but is {trials}.")
    if trials:
        import_extra("optuna", "optuna")  # Refuse before any audio is read or any folder is made.
    space = Space([recipes] if isinstance(recipes, str | Path) else recipes, settings)
    if holdout is not None:
        if not 0 < holdout < 1:
            raise InputError(f"--holdout should be a share between 0 and 1, such as 0.2, but is {holdout}.")
        if "split.holdout" in space.axes:
            raise InputError(
                "--holdout sets split.holdout, so give only one. For one split, use split.shares."
            )
        space.axes["split.holdout"] = [holdout]
    planned = space.corners() if trials else space.grid()
    for trial in planned:
        _check(trial.recipe, workers > 1 or bool(cluster))

    dataset = load_dataset(planned[0].recipe)  # A fault in the data is told once, not by each trial.
    plan = [trial.recipe.model_dump(mode="json") for trial in planned]
    identity = digest(plan, dataset.fingerprint, registry.package_code(), registry.code_by_origin())
    folder = default_folder("sweep", identity, _stored_identity) if out is None else Path(out).expanduser()
    _claim(folder, identity)
    runs = _Runs(folder, space, workers, cluster)
    if trials:
        optimize(space, trials, planned[0].recipe.seed, runs.score_points)
    else:
        runs.fit(planned)

    comparison = runs.rank()
    best = folder / comparison.table["run"][0]
    checked = score_holdout(load_model(best), dataset.holdout) if dataset.holdout else None
    record = {"identity": identity, "best": best.name, "holdout": checked, "failed": runs.failed}
    write_json(folder / RECORD, record)
    return Sweep(folder, comparison, best, checked, runs.failed)


def _check(recipe: Recipe, spread: bool) -> None:
    if recipe.split.holdout and not recipe.train.final_model:
        raise InputError("--holdout scores the winner's final model, so it needs train.final_model=true.")
    if recipe.train.nodes > 1:
        raise InputError("train.nodes is for one fit. Spread a sweep over machines with --cluster.")
    check_processes(recipe.train, spread)


def _stored_identity(folder: Path) -> str | None:
    return identity_in(folder / RECORD)


def _claim(folder: Path, identity: str) -> None:
    """A sweep may add to an earlier one's folder, and replaces only its summary."""
    if _stored_identity(folder):
        return
    if taken := [name for name in (TABLE, PLOT, RECORD) if (folder / name).exists()]:
        raise InputError(
            f"{folder} already has {listing(taken)}, which a sweep would replace. Choose another --out."
        )
    write_json(folder / RECORD, {"identity": identity})


@dataclass
class _Runs:
    folder: Path
    space: Space
    workers: int
    cluster: str | None
    trials: dict[str, Trial] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def fit(self, trials: Iterable[Trial]) -> None:
        new = {trial.name: trial for trial in trials if trial.name not in self.trials}
        self.trials |= new
        jobs = [(trial.recipe, self.folder / name) for name, trial in new.items()]
        outcomes = console.track(run_jobs(_fit_trial, jobs, self.workers, self.cluster), "Trials", len(jobs))
        for outcome, name in zip(outcomes, new, strict=True):
            if isinstance(outcome, str):
                self.failed[name] = outcome
            else:
                self.scores[name] = outcome

    def score_points(self, points: list[Point]) -> list[float | None]:
        trials: list[Trial | None] = []
        for point in points:
            try:
                trials.append(self.space.trial(point))
            except InputError as error:  # Both ends of a range were checked, but not what lies between.
                self.failed[" ".join(f"{key}={point[key]}" for key in self.space.varied)] = str(error)
                trials.append(None)
        self.fit(filter(None, trials))
        return [self.scores.get(trial.name) if trial else None for trial in trials]

    def rank(self) -> Comparison:
        if not self.scores:
            causes = {cause: name for name, cause in self.failed.items()}
            lines = "".join(f"\n  {name}: {cause}" for cause, name in causes.items())
            raise InputError(f"No trial finished:{lines}")
        comparison = compare([self.folder / name for name in self.scores])
        write_csv(self.folder / TABLE, comparison.table)
        varied = pd.DataFrame([self.trials[name].varied for name in self.scores], dtype=object)
        if len(varied.columns):
            scores = comparison.table.set_index("run").loc[list(self.scores)].reset_index()
            parameters = [key for key in self.space.varied if key in varied]
            plot_sweep(
                varied.join(scores[[comparison.headline, "low", "high"]]),
                parameters,
                comparison.headline,
                self.folder / PLOT,
            )
        else:
            (self.folder / PLOT).unlink(missing_ok=True)  # An earlier sweep's would pass for this one's.
        return comparison


def _fit_trial(job: tuple[Recipe, Path]) -> float | str:
    """The trial's score, or why it has none."""
    recipe, folder = job
    try:
        metrics = fit_recipe(recipe, folder.name, folder, Observers()).metrics
    except Exception as error:  # Running out of memory, say, must not cost the other trials.
        return cause_of(error)
    return metrics[metrics["headline"]] or 0.0
