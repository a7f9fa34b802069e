"""Gathering what a fit found into the result that is saved and shown."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from bioacoustic.config.recipe import Recipe
from bioacoustic.data.defaults import describe_audio
from bioacoustic.metrics.mistakes import suspects
from bioacoustic.models.network import Network
from bioacoustic.pipeline.presets import licence_notice
from bioacoustic.runs.run import Embeddings, RunMetrics, RunResult
from bioacoustic.tasks.calls import tested_calls
from bioacoustic.training.cross_validation import OutOfFold
from bioacoustic.training.dataset import Dataset
from bioacoustic.training.fold_result import shares_embeddings
from bioacoustic.training.inspection import Inspection


def run_result(
    folder: Path,
    recipe: Recipe,
    dataset: Dataset,
    network: Network,
    inspection: Inspection,
    repeats: list[OutOfFold],
    identity: str,
    seconds: float,
) -> RunResult:
    """All but `repeats` in the metrics describes the first cross-validation."""
    tested, folds, results = repeats[0], dataset.folds, repeats[0].results
    predictions = tested.task.predictions(tested.clips, tested.scores, tested.thresholds)
    other_settings = [
        f"Fold {name} chose {describe_audio(own.settings)} from its own training data."
        for name, own in tested.datasets.items()
        if own.settings != dataset.settings
    ]
    metrics: RunMetrics = {
        "name": folder.resolve().name,
        **tested.measure(),
        "identity": identity,
        "seconds": round(seconds, 1),
        "synthetic": recipe.data.path is None,
        "fast_dev_run": recipe.train.fast_dev_run,
        "tight_clips": bool(recipe.data.tight_clips),
        "measures": folds.measures,
        "meaning": folds.meaning,
        "baselines": dataset.task.baselines(dataset.clips, dataset.survey, folds),
        "leaks": folds.leaks,
        "untestable": folds.untestable,
        "notes": dataset.notes
        + other_settings
        + inspection.band_notes
        + licence_notice(network).splitlines(),
        "band_limits": [list(limit) for limit in inspection.band_limits],
        "plugin_faults": inspection.plugin_faults,
        "warnings": inspection.warnings,
        "findings": [asdict(finding) for finding in dataset.findings],
        "fingerprint": dataset.fingerprint,
        "parameters": {
            "trainable": sum(weight.numel() for weight in network.parameters() if weight.requires_grad),
            "total": sum(weight.numel() for weight in network.parameters()),
        },
        "clips": len(dataset.clips),
        "classes": len(dataset.clips.classes),
        "suspects": [] if dataset.task.keeps_time else suspects(predictions),
        "curves": {name: result.curves for name, result in results.items() if result.curves},
        "best_epochs": {
            name: each.choices.epochs[-1] for name, each in results.items() if each.choices.epochs
        },
        "chosen": {name: each.choices.setting for name, each in results.items() if each.choices.setting},
    }
    if len(repeats) > 1:
        scores = [each.measure()[metrics["headline"]] or 0.0 for each in repeats]
        metrics["repeats"] = {
            "scores": scores,
            "mean": float(np.mean(scores)),
            "sd": float(np.std(scores, ddof=1)),
            "folds_vary": "fold" not in dataset.clips.table,
        }
    recipe_values = recipe.model_dump(mode="json")
    embeddings = _embeddings(tested, shares_embeddings(network))
    calls = tested_calls(tested.clips, tested.thresholds) if dataset.task.keeps_time else None
    return RunResult(
        folder, metrics["name"], recipe_values, metrics, predictions, embeddings, _attention(tested), calls
    )


def _embeddings(tested: OutOfFold, shared: bool) -> Embeddings:
    name, first = next(iter(tested.results.items()))
    alike = [fold for fold, own in tested.datasets.items() if own.settings == tested.datasets[name].settings]
    places = tested.places(alike, first.embedded_rows)
    return Embeddings(first.embeddings[places >= 0], places[places >= 0], None if shared else name)


def _attention(tested: OutOfFold) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    attention = {}
    for name, result in tested.results.items():
        places = tested.places([name], np.array(list(result.attention), int))
        for place, (times, weights) in zip(places.tolist(), result.attention.values(), strict=True):
            attention[place] = np.array(times), np.array(weights)
    return attention
