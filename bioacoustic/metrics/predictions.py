"""A model's scores beside the labels that they are judged against."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bioacoustic.data.clips import joined_labels

FIXED_COLUMNS = ("file", "start", "end", "label", "predicted", "fold", "unit", "weight")
UNFAMILIAR = "unfamiliar"


@dataclass(frozen=True)
class Predictions:
    table: pd.DataFrame
    """`file`, `start` and `end`; `fold` after cross-validation; `path`, except in a run read from disk."""
    classes: list[str]
    targets: np.ndarray
    """Booleans, `[clips, classes]`."""
    scores: np.ndarray
    """Probabilities, `[clips, classes]`."""
    decided: np.ndarray
    """Booleans, `[clips, classes]`: what the model answered."""
    units: np.ndarray
    """Clips with the same number are not independent: they share a group, a recording or their audio."""
    weights: np.ndarray
    """How many clips each row stands for. A row of weight 0 is not scored."""
    multilabel: bool = False

    def __len__(self) -> int:
        return len(self.table)

    def select(self, rows: np.ndarray) -> "Predictions":
        """These rows alone, with every class."""
        return replace(
            self,
            table=self.table.iloc[rows].reset_index(drop=True),
            targets=self.targets[rows],
            scores=self.scores[rows],
            decided=self.decided[rows],
            units=self.units[rows],
            weights=self.weights[rows],
        )

    def scored(self) -> "Predictions":
        return self.select(np.flatnonzero(self.weights > 0))

    def to_frame(self) -> pd.DataFrame:
        """`file`, `start`, `end`, `label`, `predicted`, `fold` and a score per class."""
        table = self.table.reset_index(drop=True)
        clips = table[["file", "start", "end"]].assign(label=joined_labels(self.classes, self.targets))
        frame = pd.concat([clips, score_table(self.classes, self.scores, self.decided)], axis=1)
        if "fold" in table:
            frame.insert(5, "fold", table["fold"])
        return frame


def score_table(
    classes: Sequence[str], scores: np.ndarray, decided: np.ndarray, unfamiliar: np.ndarray | None = None
) -> pd.DataFrame:
    """`predicted`, a column of scores for each class, and `unfamiliar` if it is given."""
    marks = {} if unfamiliar is None else {UNFAMILIAR: unfamiliar}
    table = pd.DataFrame(scores, columns=score_columns(classes, (*FIXED_COLUMNS, *marks))).assign(**marks)
    table.insert(0, "predicted", joined_labels(classes, decided))
    return table


def score_columns(classes: Sequence[str], others: Sequence[str] = FIXED_COLUMNS) -> list[str]:
    """A class's column has its name, unless another column of a predictions table has it."""
    taken = {*others, *classes}
    columns = []
    for name in classes:
        if name in others:
            while name in taken:
                name = f"score_{name}"
        columns.append(name)
    return columns
