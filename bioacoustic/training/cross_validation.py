"""Fitting and testing every fold, and pooling what they found."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bioacoustic import console
from bioacoustic.config.recipe import Recipe
from bioacoustic.data.clips import ClipSet
from bioacoustic.executor import run_jobs
from bioacoustic.metrics.clips import pooled_scores
from bioacoustic.metrics.types import Metrics
from bioacoustic.models.devices import choose_device
from bioacoustic.reporting.tracking import Tracker
from bioacoustic.runs.layout import FOLD_SUFFIX
from bioacoustic.tasks.base import Task
from bioacoustic.tasks.calls import with_found
from bioacoustic.tasks.found import FOUND
from bioacoustic.training.dataset import Dataset, with_settings
from bioacoustic.training.features import Features
from bioacoustic.training.fit_fold import Observers, fit_fold
from bioacoustic.training.fold import Choices, Fold, tested_clips
from bioacoustic.training.fold_result import FoldResult, score_fold
from bioacoustic.training.networks import initial_network
from bioacoustic.training.processes import writes_the_run


@dataclass(frozen=True)
class Workspace:
    """Where a run's folds are computed, saved and logged."""

    folder: Path
    work: Path
    """For finished folds and checkpoints."""
    observers: Observers
    tracker: Tracker
    workers: int = 1
    cluster: str | None = None


@dataclass(frozen=True)
class OutOfFold:
    """Every tested clip in the data's order, with its scores and the thresholds that its fold applied."""

    task: Task
    clips: ClipSet
    scores: np.ndarray
    thresholds: np.ndarray
    datasets: dict[str, Dataset]
    results: dict[str, FoldResult]

    @classmethod
    def pool(cls, task: Task, datasets: dict[str, Dataset], results: dict[str, FoldResult]) -> "OutOfFold":
        parts = [tested_clips(datasets[name], name) for name in results]
        if task.keeps_time:
            parts = [
                with_found(part, own.found.view(FOUND))
                for part, own in zip(parts, results.values(), strict=True)
            ]
        table = pd.concat([part.table for part in parts], ignore_index=True)
        clips = replace(parts[0], table=table, targets=np.concatenate([part.targets for part in parts]))
        scores = np.concatenate([result.scores for result in results.values()])
        thresholds = np.repeat(
            [each.choices.thresholds for each in results.values()], list(map(len, parts)), axis=0
        )
        order = task.order(table)
        return cls(task, clips.take(order), scores[order], thresholds[order], datasets, results)

    def measure(self) -> Metrics:
        return self.task.measure(self.clips, self.scores, self.thresholds)

    def places(self, folds: list[str], rows: np.ndarray) -> np.ndarray:
        """Where these rows of a fold's dataset are, or -1. The folds must have the same windows."""
        own = self.clips.table["row"][self.clips.table["fold"].isin(folds)]
        return pd.Series(own.index, own).reindex(rows, fill_value=-1).to_numpy()

    def final_choices(self) -> Choices:
        """The folds' usual setting, their median epochs and calibration, and thresholds from all their scores."""
        every = [result.choices for result in self.results.values()]
        usual = Counter(json.dumps(choices.setting) for choices in every).most_common(1)[0][0]
        alike = [choices for choices in every if json.dumps(choices.setting) == usual]
        return Choices(
            alike[0].setting,
            scale=np.median([choices.scale for choices in alike], axis=0).tolist(),
            offset=np.median([choices.offset for choices in alike], axis=0).tolist(),
            thresholds=self.task.choose_thresholds(self.clips, self.scores).tolist(),
            epochs=pd.DataFrame([choices.epochs for choices in every]).median().round().astype(int).tolist(),
        )


def cross_validate(
    recipe: Recipe, dataset: Dataset, features: Features, workspace: Workspace, repeat: int = 0
) -> OutOfFold:
    """Folds that an earlier call finished are read back."""
    names = dataset.folds.names[: 1 if recipe.train.fast_dev_run else None]
    datasets = {name: dataset.for_fold(name) for name in names}
    suffix = f"-repeat-{repeat + 1}" * bool(repeat)
    paths = {
        name: workspace.work / f"fold-{place}{suffix}{FOLD_SUFFIX}" for place, name in enumerate(names, 1)
    }
    results = {name: FoldResult.load(path) for name, path in paths.items() if path.is_file()}
    if results:
        console.note(f"Resuming: {len(results)} of {len(paths)} folds are finished.")
    jobs = [
        _Job(
            with_settings(recipe, datasets[name]),
            datasets[name],
            name,
            name + suffix.replace("-", " "),
            paths[name].with_suffix("").resolve(),
            workspace,
            features if datasets[name].settings == dataset.settings else None,
        )
        for name in names
        if name not in results
    ]
    finished = run_jobs(_Job.run, jobs, workspace.workers, workspace.cluster)
    for result, job in zip(console.track(finished, "Folds", len(jobs)), jobs, strict=True):
        results[job.name] = result
        if writes_the_run(recipe.train):
            result.save(paths[job.name])
    return OutOfFold.pool(dataset.task, datasets, {name: results[name] for name in names})


def compute_features(recipe: Recipe, dataset: Dataset) -> Features:
    network = initial_network(recipe, dataset.clips.classes).to(choose_device(recipe.train.device))
    return Features(network, dataset, recipe.train.cache)


@dataclass(frozen=True)
class _Job:
    recipe: Recipe
    dataset: Dataset
    name: str
    title: str
    checkpoints: Path
    workspace: Workspace
    features: Features | None

    def __getstate__(self) -> dict[str, Any]:
        # A worker builds the same network from the seed, and finds the features in the cache.
        return vars(self) | {"features": None}

    def run(self) -> FoldResult:
        features = self.features or compute_features(self.recipe, self.dataset)
        fold, workspace = Fold(self.recipe, self.dataset, features, self.name), self.workspace
        with workspace.tracker.fold(self.title) as tracked:
            loggers = tracked.loggers() if features.embedder.has_gradients else []
            network, choices, curves = fit_fold(
                fold, self.checkpoints, workspace.folder, workspace.observers, loggers
            )
            result = score_fold(network, fold, choices, curves)
            tracked.finish(lambda: self._summary(result))
        return result

    def _summary(self, result: FoldResult) -> dict[str, float]:
        metrics = OutOfFold.pool(self.dataset.task, {self.name: self.dataset}, {self.name: result}).measure()
        best = {"best_epoch": result.choices.epochs[-1]} if result.choices.epochs else {}
        return pooled_scores(metrics) | {"clips": metrics["tested"]} | best
