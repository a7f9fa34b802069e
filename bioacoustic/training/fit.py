"""`fit`: cross-validate a recipe, fit the model to keep, and write the run folder."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from bioacoustic import console, registry
from bioacoustic.config.overrides import Overrides
from bioacoustic.config.recipe import Recipe, find_recipe, load_recipe
from bioacoustic.data.defaults import describe_audio
from bioacoustic.errors import counted, import_extra, listing
from bioacoustic.interrupts import interruptible
from bioacoustic.memory import keep_freed_memory
from bioacoustic.models.devices import choose_device
from bioacoustic.models.model import Model
from bioacoustic.models.network import Network
from bioacoustic.pipeline.base import weights_digest
from bioacoustic.reporting.report import write_report
from bioacoustic.reporting.tracking import Tracker
from bioacoustic.runs.folder import claimed, default_folder, stored_identity
from bioacoustic.runs.layout import UNFINISHED, is_run
from bioacoustic.runs.run import RunResult, load_run, save_run
from bioacoustic.storage import digest
from bioacoustic.training.cross_validation import OutOfFold, Workspace, compute_features, cross_validate
from bioacoustic.training.dataset import Dataset, load_dataset, with_settings
from bioacoustic.training.familiar import Sample, fit_familiar
from bioacoustic.training.features import Features
from bioacoustic.training.fit_fold import Observers, fit_fold
from bioacoustic.training.fold import Fold
from bioacoustic.training.inspection import Inspection, plugins_used
from bioacoustic.training.networks import check_size, initial_network
from bioacoustic.training.processes import check_processes, writes_the_run
from bioacoustic.training.run_result import run_result
from bioacoustic.training.scoring import clip_logits


@interruptible()
def fit(
    recipe: str | Path,
    overrides: Overrides = (),
    out: str | Path | None = None,
    workers: int = 1,
    cluster: str | None = None,
    callbacks: Any = (),
    loggers: Any = (),
) -> RunResult:
    """Cross-validate a recipe, then fit the model to keep on all the data.

    The run goes to `out` (default: runs/RECIPE). Called again, it resumes, or returns the finished run.
    Folds are spread over `workers` processes, or over the Dask cluster at the address `cluster`.
    Lightning `callbacks` and `loggers`, one or a list, go to the Trainer of each fold and of the final model.
    """
    observers = Observers(*(each if isinstance(each, Sequence) else [each] for each in (callbacks, loggers)))
    folder = None if out is None else Path(out).expanduser()
    loaded = load_recipe(recipe, overrides)
    try:
        return fit_recipe(loaded, find_recipe(recipe).stem, folder, observers, workers, cluster)
    finally:
        observers.fresh_callbacks()


def fit_recipe(
    recipe: Recipe,
    name: str,
    folder: Path | None,
    observers: Observers,
    workers: int = 1,
    cluster: str | None = None,
) -> RunResult:
    started = time.monotonic()
    check_processes(recipe.train, workers > 1 or bool(cluster))
    if "tensorboard" in recipe.train.loggers:
        import_extra("tensorboard", "tensorboard")
    keep_freed_memory()

    dataset = load_dataset(recipe)
    recipe = with_settings(recipe, dataset)
    network = initial_network(recipe, dataset.clips.classes).to(choose_device(recipe.train.device))
    check_size(network, recipe, dataset)

    identity = _identity(recipe, dataset, network, observers)
    folder = folder or default_folder(name, identity)
    if is_run(folder) and stored_identity(folder) == identity:
        return _finished_run(folder, recipe)

    writes = writes_the_run(recipe.train)
    values = recipe.model_dump(mode="json") | ({} if writes else {"wandb": {"project": None}})
    tracker = Tracker(folder, values, dataset.fingerprint, dataset.clips.table["path"])
    with claimed(folder, identity) if writes else nullcontext(folder / UNFINISHED) as work:
        workspace = Workspace(folder, work, observers, tracker, workers, cluster)
        inspection = Inspection.of(network, recipe, dataset)
        if writes:
            _announce(recipe, dataset, inspection, folder)
        sample = None
        if recipe.train.final_model and not recipe.train.fast_dev_run:
            sample = Sample.of(dataset, dataset.folds.final, network.context, recipe.train.cache)
        features = Features(network, dataset, recipe.train.cache)

        repeats = [cross_validate(recipe, dataset, features, workspace)]
        repeats += [_repeat(recipe, dataset, workspace, number) for number in range(1, recipe.split.repeats)]
        model = None
        if sample:
            final = Fold(recipe, dataset, features, None, repeats[0].final_choices())
            model = _final_model(final, sample, workspace)
        if not writes:
            raise SystemExit(0)

        result = run_result(
            folder, recipe, dataset, network, inspection, repeats, identity, time.monotonic() - started
        )
        if model:
            model.save(result.model_folder)
        save_run(result, recipe.to_yaml(), write_report)
    tracker.summary(result)
    return result


def _repeat(recipe: Recipe, dataset: Dataset, workspace: Workspace, number: int) -> OutOfFold:
    """The cross-validation again, with both seeds raised by `number`."""
    split = recipe.split.model_copy(update={"seed": recipe.split.seed + number})
    dataset = dataset.with_folds(split)
    recipe = with_settings(recipe, dataset).model_copy(update={"split": split, "seed": recipe.seed + number})
    return cross_validate(recipe, dataset, compute_features(recipe, dataset), workspace, number)


def _final_model(fold: Fold, sample: Sample, workspace: Workspace) -> Model:
    with console.progress("Final model", None):
        network, choices, _ = fit_fold(fold, workspace.work / "final", workspace.folder, workspace.observers)
        clip_logits(network, fold.features, fold.train[:32])  # Refuses a model that has diverged.
        familiar = fit_familiar(fold.dataset, fold.features, sample)
    classes, thresholds = fold.dataset.clips.classes, np.array(choices.thresholds)
    return Model(network, classes, fold.recipe.data, thresholds, familiar=familiar)


def _finished_run(folder: Path, recipe: Recipe) -> RunResult:
    console.note(f"{folder} already holds this run.")
    if recipe.wandb.project:
        console.note(f'To log it to W&B: bioacoustic log "{folder}" "wandb.project={recipe.wandb.project}"')
    return load_run(folder)


def _identity(recipe: Recipe, dataset: Dataset, network: Network, observers: Observers) -> str:
    """All that a run's results depend on. Where it is logged is not part of that."""
    plugins = [registry.lookup(slot, spec["name"]).code for slot, spec, _ in plugins_used(network, recipe)]
    settings = recipe.model_dump(mode="json", exclude={"wandb": True, "train": {"loggers"}})
    weights = [weights_digest(network), network.view_versions]
    return digest(
        settings, dataset.identity(), weights, plugins, observers.describe(), registry.package_code()
    )


def _announce(recipe: Recipe, dataset: Dataset, inspection: Inspection, folder: Path) -> None:
    clips, data = dataset.clips, recipe.data
    console.note(
        f"{counted(len(clips), dataset.task.item)} of {counted(len(clips.classes), 'class', 'classes')} "
        f"from {data.path or 'the synthetic demo'}\n{describe_audio(data)}\nWriting to {folder}"
    )
    for sentence in inspection.band_notes + inspection.plugin_faults + inspection.warnings:
        console.note(f"Note: {sentence}")
    if (wandb := recipe.wandb).project:
        extras = ["the audio of the worst mistakes"] * wandb.upload_audio + ["the model"] * wandb.upload_model
        place = "/".join(filter(None, [wandb.entity, wandb.project]))
        console.note(f"W&B's project {place} will get {listing(['the results', *extras])}.")
