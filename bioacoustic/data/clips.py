"""The validated table of labelled clips that everything else reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bioacoustic.errors import counted

BACKGROUND = "background"
"""The label of audio with no call."""
IGNORE = "ignore"
"""The label of audio that is neither learned nor scored."""
LABEL_SEPARATOR = "; "
_BACKGROUND_NAMES = {"ambient", "ambient noise", "background", "background noise", "noise", "silence"}
EVENTS_HINT = (
    "If the rows mark calls in longer recordings, use `bioacoustic fit detector`, or set data.task=detect."
)


def is_background_name(class_name: str) -> bool:
    """Whether a classifier's class stands for the absence of a call."""
    return class_name.lower().replace("_", " ").strip() in _BACKGROUND_NAMES


@dataclass(frozen=True)
class Annotations:
    """What a detector's windows were cut from."""

    recordings: pd.DataFrame
    """`file`, `path`, `sample_rate`, `frames`, `seconds`, `group`, `partly` and maybe `fold`.

    Where `partly` is true, time without annotations may hold calls.
    """
    events: pd.DataFrame
    """`file`, `path`, `start`, `end`, `low_hz`, `high_hz` and `label`: a class, `background` or `ignore`."""
    notes: list[str] = field(default_factory=list)

    @property
    def calls(self) -> pd.DataFrame:
        return self.events[~self.events["label"].isin([BACKGROUND, IGNORE])]


@dataclass(frozen=True)
class ClipSet:
    """Labelled clips, or windows cut from annotated recordings.

    `table` is numbered from 0 and has these columns:

    - `file`: the name as the user gave it; `path`: where that is, absolute;
    - `start`, `end`: seconds within the file, NaN for its edges;
    - `label`: for display; several are joined by "; ", and background is empty;
    - `group`, `fold`: text, present only when the data give them;
    - `weight`, when detecting: how many windows this one stands for in scores. It is above 1 for
      sampled background, and 0 for a window that holds part of a call and is neither trained on nor scored;
    - `window` and `hop`, when detecting: the settings that it was cut with;
    - `stretch`, when detecting in one recording: present if its groups are stretches of that recording;
    - `before`, `after`, `seconds` and `call_seconds`, for a call detector: the window's margins, its share of the
      judged time, and the setting that it was cut with.
    """

    table: pd.DataFrame
    classes: list[str]
    targets: np.ndarray
    """Booleans, `[clips, classes]`."""
    multilabel: bool = False
    annotations: Annotations | None = None
    notes: list[str] = field(default_factory=list)
    """Sentences for the user about how the data were read."""
    holds_background: bool = False
    """Whether a row with a call also teaches background, as a call detector's windows do."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def weights(self) -> np.ndarray:
        return self.table["weight"].to_numpy(float) if "weight" in self.table else np.ones(len(self))

    def take(self, rows: np.ndarray) -> "ClipSet":
        """These rows alone, with every class."""
        return replace(self, table=self.table.iloc[rows].reset_index(drop=True), targets=self.targets[rows])

    def calls(self) -> pd.DataFrame:
        """The annotated calls whose middle lies in one of the windows, each with that window's `row`."""
        assert self.annotations
        calls, windows = self.annotations.calls, self.table.groupby("path").indices
        start, end = self.table["start"].to_numpy(), self.table["end"].to_numpy()
        middles, rows = ((calls["start"] + calls["end"]) / 2).to_numpy(), np.full(len(calls), -1)
        for path, places in calls.groupby("path").indices.items():
            if path in windows:
                own = windows[path][np.argsort(start[windows[path]])]
                centres = (start[own] + end[own]) / 2
                nearest = np.searchsorted((centres[:-1] + centres[1:]) / 2, middles[places])
                for step in (1, -1, 0):  # The nearest window may be a short one that ends before the call.
                    row = own[np.clip(nearest + step, 0, len(own) - 1)]
                    inside = (start[row] <= middles[places]) & (middles[places] <= end[row])
                    rows[places[inside]] = row[inside]
        return calls.assign(row=rows)[rows >= 0]

    def window_notes(self) -> list[str]:
        """When detecting, how many windows the annotations gave."""
        if not self.annotations:
            return []
        has_call, seconds = self.targets.any(axis=1), (self.table["end"] - self.table["start"]).max()
        return [
            f"{counted(len(self.calls()), 'call')} in {counted(self.table['path'].nunique(), 'recording')} "
            f"give {has_call.sum():,} windows of {seconds:.3g} s with a call and "
            f"{((self.weights > 0) & ~has_call).sum():,} of background."
        ]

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
