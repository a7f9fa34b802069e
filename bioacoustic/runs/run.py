"""A finished run, and how it is written to its folder and read back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
import pandas as pd

from bioacoustic.config.overrides import parse_yaml
from bioacoustic.data.clips import LABEL_SEPARATOR
from bioacoustic.errors import InputError
from bioacoustic.metrics.boxes import TestedCalls
from bioacoustic.metrics.predictions import Predictions, score_columns
from bioacoustic.metrics.summary import show_summary
from bioacoustic.metrics.types import Metrics
from bioacoustic.runs.layout import (
    FIGURES,
    HELD_OUT_CALLS,
    LOGS,
    METRICS,
    MODEL,
    PREDICTIONS,
    RECIPE,
    REPORT,
    is_run,
)
from bioacoustic.runs.migration import upgrade_metrics, upgrade_run_recipe
from bioacoustic.storage import from_text_cell, read_json, write_csv, write_json, write_text

RUN_FORMAT = 2
_CALL_COLUMNS = ["file", "start", "end", "label", "score", "freq_min", "freq_max", "passed", "found"]


class Parameters(TypedDict):
    trainable: int
    total: int


class RunMetrics(Metrics):
    """The content of a run's metrics.json."""

    format: NotRequired[int]
    """Added by `save_run`."""
    name: str
    identity: str
    """A digest of all that the results depend on. A fit with the same identity resumes or returns this run."""
    fingerprint: dict[str, str]
    """Digests of the `data` and of the `folds`. Runs can be compared if both agree."""
    measures: str
    """What the test clips have that training did not see, such as "new groups"."""
    clips: int
    classes: int
    leaks: dict[str, int]
    untestable: list[str]
    findings: list[dict[str, Any]]
    """The audit's findings, each with the fields of `data.findings.Finding`."""
    band_limits: NotRequired[list[list[Any]]]
    """Pairs of an encoder's name and the highest frequency that it takes, in Hz."""
    parameters: Parameters
    curves: dict[str, dict[str, list[float]]]
    """For each fold that was trained by gradient, each logged quantity by epoch."""
    best_epochs: NotRequired[dict[str, int]]
    chosen: dict[str, dict[str, Any]]
    """For each fold, the arguments that were chosen for its classifier."""
    seconds: float


@dataclass(frozen=True)
class Embeddings:
    """Vectors from one model. Those of different folds' models do not share a space."""

    values: np.ndarray
    rows: np.ndarray
    """Each vector's row in the predictions."""
    fold: str | None
    """The fold whose model made them, or None when nothing before the classifier learns."""


@dataclass(frozen=True)
class RunResult:
    folder: Path
    name: str
    recipe: dict[str, Any] = field(repr=False)
    metrics: RunMetrics = field(repr=False)
    predictions: Predictions = field(repr=False)
    embeddings: Embeddings | None = field(default=None, repr=False)
    attention: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, repr=False)
    """For the rows of `worst_mistakes`: seconds from the clip's start, and the weight given to each."""
    calls: TestedCalls | None = field(default=None, repr=False)
    """A call detector's out-of-fold detections. A run that is read back has them in held_out_calls.csv only."""

    def __fspath__(self) -> str:
        """Lets a run be passed wherever a path to its folder is expected."""
        return str(self.folder)

    @property
    def report_path(self) -> Path:
        return self.folder / REPORT

    @property
    def figures_folder(self) -> Path:
        return self.folder / FIGURES

    @property
    def model_folder(self) -> Path:
        return self.folder / MODEL

    @property
    def logs_folder(self) -> Path:
        return self.folder / LOGS

    def show(self) -> None:
        show_summary(self.metrics)


def save_run(result: RunResult, recipe_yaml: str, write_report: Callable[[RunResult], None]) -> None:
    """Write a run's files, and add `format` to its metrics. Save the model first: this finishes the run."""
    result.metrics["format"] = RUN_FORMAT
    write_text(result.folder / RECIPE, recipe_yaml)
    _write_predictions(result.folder, result.predictions)
    if result.calls:
        write_csv(result.folder / HELD_OUT_CALLS, result.calls.ranked[_CALL_COLUMNS])
    write_report(result)
    write_json(result.folder / METRICS, result.metrics)  # Last: it marks the run as finished.


def _write_predictions(folder: Path, predictions: Predictions) -> None:
    """Write the run's predictions.csv, with all that `load_run` needs to score it again."""
    columns = {"unit": predictions.units}
    if (predictions.weights != 1).any():
        columns["weight"] = predictions.weights
    write_csv(folder / PREDICTIONS, pd.concat([predictions.to_frame(), pd.DataFrame(columns)], axis=1))


def load_run(folder: str | PathLike[str]) -> RunResult:
    """Read a finished run back. Its audio, embeddings and attention are not kept in the folder."""
    folder = Path(folder).expanduser()
    if not is_run(folder):
        raise InputError(f"{folder} is not a finished run: it has no {METRICS}. Give a folder made by fit.")
    metrics: RunMetrics = read_json(folder / METRICS)
    try:
        if metrics["format"] > RUN_FORMAT:
            raise InputError(
                f"{folder} has run format {metrics['format']}, and this version reads up to {RUN_FORMAT}. "
                "Upgrade bioacoustic."
            )
        recipe = upgrade_run_recipe(parse_yaml((folder / RECIPE).read_text("utf-8"), folder / RECIPE))
        upgrade_metrics(metrics)
        return RunResult(folder, metrics["name"], recipe, metrics, _read_predictions(folder, metrics))
    except InputError:
        raise
    except (AttributeError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The run in {folder} is damaged ({type(error).__name__}: {error}). Fit it again in a new folder."
        ) from error


def _read_predictions(folder: Path, metrics: RunMetrics) -> Predictions:
    classes, multilabel = [row["class"] for row in metrics["per_class"]], metrics["multilabel"]
    texts = ["file", "label", "predicted", "fold"]
    frame = pd.read_csv(
        folder / PREDICTIONS,
        converters=dict.fromkeys(texts, from_text_cell),
        keep_default_na=False,
        na_values={"start": [""], "end": [""]},
    ).rename(columns=from_text_cell)

    def as_booleans(cells: pd.Series) -> np.ndarray:
        codes, distinct = pd.factorize(cells)
        return np.array([[_has_label(cell, name, multilabel) for name in classes] for cell in distinct])[
            codes
        ]

    predictions = Predictions(
        table=frame[["file", "start", "end", "fold"]],
        classes=classes,
        targets=as_booleans(frame["label"]),
        scores=frame[score_columns(classes)].to_numpy(float),
        decided=as_booleans(frame["predicted"]),
        units=frame["unit"].to_numpy(int),
        weights=frame["weight"].to_numpy(float) if "weight" in frame else np.ones(len(frame)),
        multilabel=multilabel,
    )
    if (predictions.weights > 0).sum() != metrics["tested"]:
        raise ValueError(f"{PREDICTIONS} does not have the {metrics['tested']} clips that were tested")
    return predictions


def _has_label(cell: str, name: str, multilabel: bool) -> bool:
    gap = LABEL_SEPARATOR
    return f"{gap}{name}{gap}" in f"{gap}{cell}{gap}" if multilabel else cell == name
