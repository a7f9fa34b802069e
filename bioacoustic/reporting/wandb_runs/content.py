"""What a fold's run and the summary run hold."""

from itertools import zip_longest
from typing import Any

import pandas as pd

from bioacoustic.metrics.clips import score_names
from bioacoustic.metrics.mistakes import describe_rows, worst_mistakes
from bioacoustic.metrics.predictions import Predictions
from bioacoustic.metrics.summary import clip_name, dispute
from bioacoustic.reporting import sounds
from bioacoustic.reporting.sharing import PathHider
from bioacoustic.reporting.wandb_runs import charts
from bioacoustic.runs.run import RunMetrics, RunResult


def define_axes(run: Any) -> None:
    run.define_metric("train_*", step_metric="epoch")
    run.define_metric("val_*", step_metric="epoch")
    # A learning rate may change within an epoch, and Lightning logs it with the step alone.
    run.define_metric("lr-*", step_metric="trainer/global_step")


def replay_fold(run: Any, metrics: RunMetrics, fold: str) -> None:
    """Log a fold from what its run folder keeps."""
    define_axes(run)
    curves = metrics["curves"].get(fold, {})
    for epoch, values in enumerate(zip_longest(*curves.values()), 1):
        run.log({"epoch": epoch} | {k: v for k, v in zip(curves, values, strict=True) if v is not None})
    best = metrics.get("best_epochs") or {}
    run.summary.update({**metrics["folds"][fold], **({"best_epoch": best[fold]} if fold in best else {})})


def log_summary(run: Any, result: RunResult) -> None:
    metrics, hide = result.metrics, PathHider.of([result])
    run.log(_scores(metrics) | _tables(result, hide) | _charts(result.predictions) | _media(result, hide))
    run.summary.update({key: metrics.get(key) for key in ("headline", "measures", "synthetic")})
    if repeats := metrics.get("repeats"):
        run.summary.update({"repeats/scores": repeats["scores"]})
    if result.recipe["wandb"]["upload_model"] and result.model_folder.is_dir():
        run.log_artifact(result.model_folder, name=f"model-{run.id}", type="model")


def _scores(metrics: RunMetrics) -> dict[str, float]:
    """The same names for every recipe. `score` is the headline, whichever that is."""
    scores: dict[str, Any] = {"score": metrics[metrics["headline"]]}
    for name in score_names(metrics):
        low, high = metrics["intervals"][name] or (None, None)
        parts = {"low": low, "high": high, "mean": metrics["mean"][name], "sd": metrics["sd"][name]}
        scores |= {name: metrics[name]} | {f"{name}_{part}": value for part, value in parts.items()}
    scores |= {"calibration_error": metrics["calibration_error"], "seconds": metrics["seconds"]}
    names = ("baselines", "parameters", "events", "best_epochs", "repeats")
    sections: dict[str, Any] = {name: metrics.get(name) or {} for name in names}
    sections["events/any_overlap"] = sections["events"].get("any_overlap", {})
    for section, values in sections.items():
        scores |= {f"{section}/{key}": value for key, value in values.items()}
    return {name: value for name, value in scores.items() if isinstance(value, int | float)}


def _tables(result: RunResult, hide: PathHider) -> dict[str, Any]:
    import wandb

    clips = charts.prediction_rows(result.predictions)
    clips["file"] = hide(list(clips["file"]))
    per_class = pd.DataFrame(result.metrics["per_class"]).drop(columns="recall_interval")
    return {"predictions": wandb.Table(dataframe=clips), "per_class": wandb.Table(dataframe=per_class)}


def _charts(predictions: Predictions) -> dict[str, Any]:
    """The charts of `wandb.plot`, whose own functions take neither weights nor several labels a clip."""
    import wandb

    shown = charts.charted_classes(predictions)
    which = f": the {len(shown)} classes with most mistakes" if len(shown) < len(predictions.classes) else ""
    confusion = charts.confusion_rows(predictions, shown)
    return {
        "confusion_matrix": wandb.plot_table(
            "wandb/confusion_matrix/v1",
            wandb.Table(dataframe=confusion),
            {name: name for name in confusion},
            {"title": f"Confusion matrix{which}"},
        ),
        "precision_recall": wandb.plot_table(
            "wandb/area-under-curve/v0",
            wandb.Table(dataframe=charts.precision_recall_rows(predictions, shown)),
            {"x": "recall", "y": "precision", "class": "class"},
            {"title": f"Precision and recall{which}", "x-axis-title": "Recall", "y-axis-title": "Precision"},
        ),
    }


def _media(result: RunResult, hide: PathHider) -> dict[str, Any]:
    import wandb

    predictions = result.predictions
    media: dict[str, Any] = {}
    for path in sorted((result.figures_folder).glob("*.png")):
        # Spectrograms are a form of the audio.
        if path.stem != "classes" or result.recipe["wandb"]["upload_audio"]:
            media[f"figures/{path.stem}"] = wandb.Image(str(path))
    if result.recipe["wandb"]["upload_audio"] and len(rows := worst_mistakes(predictions)):
        media["mistakes"] = []
        for row, clip in zip(rows, hide(describe_rows(predictions, rows)), strict=True):
            sound = sounds.excerpt(result, row)
            caption = f"{clip_name(clip)}: {dispute(clip)} {sounds.playback_note(sound)}".strip()
            media["mistakes"].append(wandb.Audio(sounds.audible(sound), sounds.PLAYBACK_RATE, caption))
    return media
