"""`fit`: cross-validate a recipe, fit the model to keep, and write the run folder."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from bioacoustic import console, registry
from bioacoustic.config.overrides import Overrides
from bioacoustic.config.recipe import Recipe, find_recipe, load_recipe
from bioacoustic.data.baselines import baselines
from bioacoustic.data.dataset import Dataset
from bioacoustic.data.defaults import describe_audio
from bioacoustic.errors import counted, listing
from bioacoustic.executor import run_jobs
from bioacoustic.interrupts import interruptible
from bioacoustic.metrics.clips import measure
from bioacoustic.models.model import Model
from bioacoustic.pipeline.base import weights_digest
from bioacoustic.reporting.report import write_report
from bioacoustic.reporting.tracking import log_to_wandb
from bioacoustic.runs.folder import claimed, default_folder, stored_identity
from bioacoustic.runs.run import (
    RUN_FORMAT,
    Embeddings,
    RunResult,
    is_run,
    load_run,
    suspects,
    write_predictions,
)
from bioacoustic.storage import digest, write_json, write_text
from bioacoustic.tasks.window_events import with_event_scores
from bioacoustic.training.experiment import Experiment
from bioacoustic.training.fitting import Choices, Fitting
from bioacoustic.training.folds import (
    FoldResult,
    OutOfFold,
    final_choices,
    predictions_of,
    run_fold,
    shares_embeddings,
)
from bioacoustic.training.inspection import Inspection, plugins_used
from bioacoustic.training.ranks import check_ranks, leading


@interruptible()
def fit(
    recipe: str | Path,
    overrides: Overrides = (),
    out: str | Path | None = None,
    workers: int = 1,
    cluster: str | None = None,
) -> RunResult:
    """Cross-validate a recipe, then fit the model to keep on all the data.

    The run goes to `out` (default: runs/RECIPE). Called again, it resumes, or returns the finished run.
    Folds are spread over `workers` processes, or over the Dask cluster at the address `cluster`.
    """
    loaded = load_recipe(recipe, overrides)
    check_ranks(loaded.train, workers > 1 or bool(cluster))
    folder = None if out is None else Path(out).expanduser()
    return fit_recipe(loaded, find_recipe(recipe).stem, folder, workers, cluster)


def fit_recipe(
    recipe: Recipe, name: str, folder: Path | None, workers: int = 1, cluster: str | None = None
) -> RunResult:
    with leading(recipe.train):
        return _fit(recipe, name, folder, workers, cluster)


def _fit(recipe: Recipe, name: str, folder: Path | None, workers: int, cluster: str | None) -> RunResult:
    started = time.monotonic()
    experiment = Experiment.prepare(recipe)
    identity = _identity(experiment)
    folder = folder or default_folder(name, identity)
    if is_run(folder) and stored_identity(folder) == identity:
        console.note(f"{folder} already holds this run.")
        if recipe.wandb.project:
            console.note(
                f'To log it to W&B: bioacoustic log "{folder}" "wandb.project={recipe.wandb.project}"'
            )
        return load_run(folder)
    with claimed(folder, identity) as work:
        inspection = Inspection.of(experiment.blank, experiment.recipe)
        _announce(experiment, inspection, folder)
        datasets = {name: experiment.data.for_fold(name) for name in experiment.folds.names}
        results = _cross_validate(experiment, datasets, work, workers, cluster)
        tested = OutOfFold.pool(datasets, results)
        write_text(folder / "recipe.yaml", experiment.recipe.to_yaml())
        if recipe.train.final_model:
            _final_model(
                experiment, final_choices(results, tested, bool(experiment.recipe.data.tight_clips)), work
            ).save(folder / "model")
        result = _gather(experiment, inspection, datasets, results, tested, folder)
        result.metrics.update(identity=identity, seconds=round(time.monotonic() - started, 1))
        write_predictions(folder, result.predictions)
        write_report(result)
        write_json(folder / "metrics.json", result.metrics)  # Last: it marks the run as finished.
    if recipe.wandb.project:
        log_to_wandb(result)
    return result


def _identity(experiment: Experiment) -> str:
    """All that a run's results depend on. Where it is logged is not part of that."""
    recipe, clips = experiment.recipe, experiment.clips
    keys = experiment.data.reader.keys()
    used = plugins_used(experiment.blank, recipe)
    plugins = [registry.lookup(slot, spec["name"]).code for slot, spec, _ in used]
    rows = [keys, experiment.folds.fold.tolist(), experiment.data.groups.tolist(), clips.weights.tolist()]
    rows += [experiment.folds.validation.tolist(), experiment.folds.withheld.tolist()]
    tables = [
        clips.table[["file", "label"]].to_csv(),
        clips.annotations and [clips.annotations.recordings.to_csv(), clips.annotations.events.to_csv()],
    ]
    network = [weights_digest(experiment.blank), experiment.blank.frozen_state(), registry.package_code()]
    given = experiment.data.given.model_dump(mode="json")
    return digest(recipe.model_dump(mode="json", exclude={"wandb"}), given, rows, tables, plugins, network)


def _announce(experiment: Experiment, inspection: Inspection, folder: Path) -> None:
    clips, data = experiment.clips, experiment.recipe.data
    source = "the synthetic demo" if data.path is None else data.path
    console.note(
        f"{counted(len(clips), 'clip' if clips.annotations is None else 'window')} of "
        f"{counted(len(clips.classes), 'class', 'classes')} from {source}\n"
        f"{describe_audio(data)}\n"
        f"Writing to {folder}"
    )
    for sentence in inspection.band_notes + inspection.plugin_faults:
        console.note(f"Note: {sentence}")
    if (wandb := experiment.recipe.wandb).project:
        extras = ["the audio of the worst mistakes"] * wandb.upload_audio + ["the model"] * wandb.upload_model
        place = "/".join(filter(None, [wandb.entity, wandb.project]))
        console.note(f"At the end, W&B's project {place} will get {listing(['the results', *extras])}.")


def _cross_validate(
    experiment: Experiment, datasets: dict[str, Dataset], work: Path, workers: int, cluster: str | None
) -> dict[str, FoldResult]:
    paths = {name: work / f"{place}.fold" for place, name in enumerate(experiment.folds.names)}
    missing = [name for name, path in paths.items() if not path.is_file()]
    if len(missing) < len(paths):
        console.note(f"Resuming: {len(paths) - len(missing)} of {len(paths)} folds are finished.")
    if missing:
        _ = experiment.features  # Here and once, not in every worker.
    jobs = ((experiment.on(datasets[name]), name, paths[name].with_suffix("").resolve()) for name in missing)
    finished = console.track(run_jobs(run_fold, jobs, workers, cluster), "Folds", len(missing))
    for result, name in zip(finished, missing, strict=True):
        result.save(paths[name])
    return {name: FoldResult.load(path) for name, path in paths.items()}


def _final_model(experiment: Experiment, choices: Choices, work: Path) -> Model:
    with console.progress("Final model", None):
        fitting = Fitting(experiment, work / "final")
        fitting.fit(experiment.folds.final, choices)
        fitting.logits(np.arange(min(len(experiment.clips), 32)))  # Refuses a model that has diverged.
    return Model(
        fitting.network, experiment.clips.classes, experiment.recipe.data, np.array(choices.thresholds)
    )


def _gather(
    experiment: Experiment,
    inspection: Inspection,
    datasets: dict[str, Dataset],
    results: dict[str, FoldResult],
    tested: OutOfFold,
    folder: Path,
) -> RunResult:
    clips, folds, recipe, network = experiment.clips, experiment.folds, experiment.recipe, experiment.blank
    predictions = predictions_of(tested.clips, tested.scores, tested.thresholds)
    name = folder.resolve().name
    metrics: dict[str, Any] = {
        "format": RUN_FORMAT,
        "name": name,
        **measure(predictions),
        "synthetic": recipe.data.path is None,
        "measures": folds.measures,
        "meaning": folds.meaning,
        "baselines": baselines(clips, experiment.data.survey, folds),
        "tight_clips": recipe.data.tight_clips,
        "leaks": folds.leaks,
        "untestable": folds.untestable,
        "notes": experiment.data.notes + _fold_notes(experiment.data, datasets) + inspection.band_notes,
        "band_limits": [list(limit) for limit in inspection.band_limits],
        "plugin_faults": inspection.plugin_faults,
        "findings": [asdict(finding) for finding in experiment.data.findings],
        "fingerprint": experiment.fingerprint,
        "parameters": {
            "trainable": sum(weight.numel() for weight in network.parameters() if weight.requires_grad),
            "total": sum(weight.numel() for weight in network.parameters()),
        },
        "clips": len(clips),
        "classes": len(clips.classes),
        "suspects": suspects(predictions),
        "curves": {fold: result.curves for fold, result in results.items() if result.curves},
        "chosen": {
            fold: result.choices.setting for fold, result in results.items() if result.choices.setting
        },
    }
    if clips.annotations:
        metrics = with_event_scores(metrics, tested.clips, tested.scores, tested.thresholds)
    shown, first = next(iter(results.items()))
    alike = [fold for fold in results if datasets[fold].settings == datasets[shown].settings]
    places = tested.places(alike, first.embedded_rows)
    embeddings = Embeddings(
        first.embeddings[places >= 0], places[places >= 0], None if shares_embeddings(network) else shown
    )
    attention = {
        int(place): (np.array(times), np.array(weights))
        for fold, result in results.items()
        for place, (times, weights) in zip(
            tested.places([fold], np.array(list(result.attention), int)),
            result.attention.values(),
            strict=True,
        )
    }
    return RunResult(
        folder, name, recipe.model_dump(mode="json"), metrics, predictions, embeddings, attention
    )


def _fold_notes(final: Dataset, datasets: dict[str, Dataset]) -> list[str]:
    return [
        f"Fold {name} chose {describe_audio(data.settings)} from its own training data."
        for name, data in datasets.items()
        if data.settings != final.settings
    ]
