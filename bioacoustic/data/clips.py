"""The validated table of labelled clips that everything else reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

BACKGROUND = "background"
"""The label of audio with no call."""
IGNORE = "ignore"
"""The label of audio that is neither learned nor scored."""
LABEL_SEPARATOR = "; "
EVENTS_HINT = (
    "If the rows mark calls in longer recordings, set data.task=detect, as `bioacoustic fit detector` does."
)


@dataclass(frozen=True)
class ClipSet:
    """Labelled clips, or windows cut from annotated recordings.

    `table` is numbered from 0 and has these columns:

    - `file`: the name as the user gave it; `path`: where that is, absolute;
    - `start`, `end`: seconds within the file, NaN for its edges;
    - `label`: for display; several are joined by "; ", and background is empty;
    - `group`, `fold`: text, present only when the data give them;
    - `weight`, when detecting: how many windows this one stands for in scores. It is above 1 for
      sampled background, and 0 for a window that holds part of a call and is neither trained on nor scored.
    """

    table: pd.DataFrame
    classes: list[str]
    targets: np.ndarray
    """Booleans, `[clips, classes]`."""
    multilabel: bool = False
    events: pd.DataFrame | None = None
    """When detecting, the annotations that the windows were cut around."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the user about how the data were read."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def weights(self) -> np.ndarray:
        return self.table["weight"].to_numpy(float) if "weight" in self.table else np.ones(len(self))

    def select(self, rows: np.ndarray) -> "ClipSet":
        """These rows alone, without the classes that then have no clip."""
        targets = self.targets[rows]
        present = targets.any(axis=0)
        return replace(
            self,
            table=self.table.iloc[rows].reset_index(drop=True),
            classes=[name for name, kept in zip(self.classes, present, strict=True) if kept],
            targets=targets[:, present],
        )


def joined_labels(classes: Sequence[str], chosen: np.ndarray) -> list[str]:
    """Each row's chosen classes as one text, which is empty for background."""
    names = np.array(classes, dtype=object)
    return [LABEL_SEPARATOR.join(names[row]) for row in chosen]
