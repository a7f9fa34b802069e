"""A finished run: what training hands over, and what can be read back from its folder."""

from collections import defaultdict
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bioacoustic.config.overrides import parse_yaml
from bioacoustic.data.clips import LABEL_SEPARATOR, joined_labels
from bioacoustic.errors import InputError
from bioacoustic.metrics.predictions import Predictions, score_columns
from bioacoustic.metrics.summary import show_summary
from bioacoustic.storage import from_text_cell, read_json, write_csv

RUN_FORMAT = 2
MISTAKES_SHOWN = 12
MISTAKES_SEARCHED = 2000
SUSPECTS_LISTED = 50
SUSPECT_MARGIN = 0.8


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
    metrics: dict[str, Any] = field(repr=False)
    predictions: Predictions = field(repr=False)
    embeddings: Embeddings | None = field(default=None, repr=False)
    attention: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, repr=False)
    """For the rows of `worst_mistakes`: seconds from the clip's start, and the weight given to each."""

    def __fspath__(self) -> str:
        """A run serves wherever its folder does."""
        return str(self.folder)

    def show(self) -> None:
        show_summary(self.metrics)


def worst_mistakes(predictions: Predictions) -> np.ndarray:
    """The rows of the most confident mistakes. No one confusion crowds out the others."""
    margins = _margins(predictions)
    rows = _one_per_event(predictions, _mistakes(predictions, margins))
    kinds = pd.DataFrame(_label_and_answer(predictions, rows))
    turn = kinds.groupby(["label", "predicted"]).cumcount().to_numpy() // 2
    return rows[np.sort(np.argsort(turn, kind="stable")[:MISTAKES_SHOWN])]


def suspects(predictions: Predictions) -> list[dict[str, Any]]:
    """Clips whose label the model firmly contradicts, although it knows that class well."""
    margins = _margins(predictions)
    labelled = predictions.targets[predictions.weights > 0]
    found = labelled & predictions.decided[predictions.weights > 0]
    poorly_known = 2 * found.sum(axis=0) < labelled.sum(axis=0)
    rows = _mistakes(predictions, margins)
    rows = rows[(margins[rows] >= SUSPECT_MARGIN) & ~predictions.targets[rows][:, poorly_known].any(axis=1)]
    return describe_rows(predictions, _one_per_event(predictions, rows)[:SUSPECTS_LISTED])


def describe_rows(predictions: Predictions, rows: np.ndarray) -> list[dict[str, Any]]:
    """Mistakes as JSON values. `score` is the wrong answer's, or the missed label's when there is none."""
    wrong = predictions.decided[rows] & ~predictions.targets[rows]
    missed = predictions.targets[rows] & ~predictions.decided[rows]
    disputed = np.where(wrong.any(axis=1, keepdims=True), wrong, missed)
    table = predictions.table.iloc[rows][["file", "start", "end"]].assign(
        **_label_and_answer(predictions, rows), score=(predictions.scores[rows] * disputed).max(axis=1)
    )
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _label_and_answer(predictions: Predictions, rows: np.ndarray) -> dict[str, list[str]]:
    return {
        "label": joined_labels(predictions.classes, predictions.targets[rows]),
        "predicted": joined_labels(predictions.classes, predictions.decided[rows]),
    }


def _margins(predictions: Predictions) -> np.ndarray:
    """How firmly the scores contradict each row's labels, up to 1."""
    scores, targets, decided = predictions.scores, predictions.targets, predictions.decided
    if predictions.multilabel:
        return (np.abs(targets - scores) * (targets != decided)).max(axis=1)
    return (scores * decided).sum(axis=1) - (scores * targets).sum(axis=1)


def _mistakes(predictions: Predictions, margins: np.ndarray) -> np.ndarray:
    wrong = (predictions.targets != predictions.decided).any(axis=1) & (predictions.weights > 0)
    rows = np.flatnonzero(wrong)
    return rows[np.argsort(-margins[rows], kind="stable")]


def _one_per_event(predictions: Predictions, rows: np.ndarray) -> np.ndarray:
    """Leave out each row that overlaps an earlier one of its file, as a call's windows do."""
    rows = rows[:MISTAKES_SEARCHED]
    clips = predictions.table.iloc[rows][["file", "start", "end"]].round(4)
    spans: dict[str, list[tuple[float, float]]] = defaultdict(list)
    kept = []
    for row, (file, start, end) in zip(rows, clips.itertuples(index=False), strict=True):
        if not any(start < last and first < end for first, last in spans[file]):
            spans[file].append((start, end))
            kept.append(row)
    return np.array(kept, int)


def write_predictions(folder: Path, predictions: Predictions) -> None:
    """Write the run's predictions.csv, with all that `load_run` needs to score it again."""
    columns = {"unit": predictions.units}
    if (predictions.weights != 1).any():
        columns["weight"] = predictions.weights
    write_csv(folder / "predictions.csv", pd.concat([predictions.to_frame(), pd.DataFrame(columns)], axis=1))


def is_run(folder: Path) -> bool:
    return (folder / "metrics.json").is_file()


def load_run(folder: str | PathLike[str]) -> RunResult:
    """Read a finished run back. Its audio, embeddings and attention are not kept in the folder."""
    folder = Path(folder).expanduser()
    if not is_run(folder):
        raise InputError(
            f"{folder} is not a finished run: it has no metrics.json. Give a folder made by fit."
        )
    metrics = read_json(folder / "metrics.json")
    try:
        if metrics["format"] > RUN_FORMAT:
            raise InputError(
                f"{folder} has run format {metrics['format']}, and this version reads up to {RUN_FORMAT}. "
                "Upgrade bioacoustic."
            )
        recipe = parse_yaml((folder / "recipe.yaml").read_text("utf-8"), folder / "recipe.yaml")
        return RunResult(folder, metrics["name"], recipe, metrics, _read_predictions(folder, metrics))
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The run in {folder} is damaged ({type(error).__name__}: {error}). Fit it again in a new folder."
        ) from error


def _read_predictions(folder: Path, metrics: dict[str, Any]) -> Predictions:
    classes, multilabel = [row["class"] for row in metrics["per_class"]], metrics["multilabel"]
    texts = ["file", "label", "predicted", "fold"]
    frame = pd.read_csv(
        folder / "predictions.csv",
        converters=dict.fromkeys(texts, from_text_cell),
        keep_default_na=False,
        na_values={"start": [""], "end": [""]},
    ).rename(columns=from_text_cell)

    def chosen(cells: pd.Series) -> np.ndarray:
        codes, distinct = pd.factorize(cells)
        return np.array([[_lists(cell, name, multilabel) for name in classes] for cell in distinct])[codes]

    predictions = Predictions(
        table=frame[["file", "start", "end", "fold"]],
        classes=classes,
        targets=chosen(frame["label"]),
        scores=frame[score_columns(classes)].to_numpy(float),
        decided=chosen(frame["predicted"]),
        units=frame["unit"].to_numpy(int),
        weights=frame["weight"].to_numpy(float) if "weight" in frame else np.ones(len(frame)),
        multilabel=multilabel,
    )
    if (predictions.weights > 0).sum() != metrics["tested"]:
        raise ValueError(f"predictions.csv does not have the {metrics['tested']} clips that were tested")
    return predictions


def _lists(cell: str, name: str, multilabel: bool) -> bool:
    gap = LABEL_SEPARATOR
    return f"{gap}{name}{gap}" in f"{gap}{cell}{gap}" if multilabel else cell == name
