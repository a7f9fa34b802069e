"""The least listening that fills a detection history: each site and occasion's best, until one is confirmed."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.data.results.folder import Results
from bioacoustic.data.results.occasions import DAY_START, OCCASION, site_occasions
from bioacoustic.data.results.thresholds import Thresholds, check_stored, given_thresholds
from bioacoustic.reviewing.queues import Queues

_SHOWN_OF_A_CELL = 3


@dataclass(frozen=True)
class Occasions:
    sites: str | Path | None = None
    occasion: str | int = OCCASION
    day_start: str | int = DAY_START
    threshold: Thresholds | None = None

    def check(self, results: Results) -> None:
        """Refuse a wrong argument now, and not when the page first needs it."""
        for_all, own = given_thresholds(results, self.threshold)
        for label in results.about["thresholds"]:
            check_stored(results, label, own.get(label, math.inf if for_all is None else for_all))
        if self != Occasions():
            self.of(results, pd.DataFrame({"recording": np.zeros(0, int), "start": np.zeros(0)}))

    def of(self, results: Results, rows: pd.DataFrame) -> pd.DataFrame:
        """`site`, `occasion`, and a number for the two: `cell`, or -1 if there is none."""
        places = site_occasions(results, self.sites, self.occasion, self.day_start, rows)
        site, occasion = places["site"].cat, places["occasion"].cat
        cells = site.codes.to_numpy(np.int64) * len(occasion.categories) + occasion.codes.to_numpy()
        return places.assign(cell=np.where(occasion.codes < 0, -1, cells))


class History:
    """One class's cells: its sites and occasions that have a detection."""

    def __init__(self, results: Results, occasions: Occasions, queues: Queues) -> None:
        self._results, self._occasions, self._queues = results, occasions, queues
        self._places = occasions.of(results, queues.detections)
        for_all, own = given_thresholds(results, occasions.threshold)
        threshold = own.get(queues.label, for_all)
        counted = queues.reported if threshold is None else queues.scores >= threshold
        self._cells = cells = np.where(counted, self._places["cell"], -1)
        order = queues.by_score[cells[queues.by_score] >= 0]
        self._order = order[np.argsort(cells[order], kind="stable")]
        self._numbers, self._firsts, self._sizes = np.unique(
            cells[self._order], return_index=True, return_counts=True
        )
        self._drawn: list[list[float]] = []
        self._drawn_cells = np.zeros(0, int)

    def next(self, count: int) -> tuple[np.ndarray, int, int]:
        """The best few unheard detections of each open cell, the number of settled cells, and that of all."""
        heard = self._queues.matched >= 0
        cells = self._cells[heard]
        heard_in = np.bincount(
            np.searchsorted(self._numbers, cells[cells >= 0]), minlength=len(self._numbers)
        )
        open_cells = np.flatnonzero((heard_in < self._sizes) & ~np.isin(self._numbers, self._confirmed()))
        rows: list[int] = []
        for cell in open_cells[:count]:
            own = self._order[self._firsts[cell] :][
                : min(self._sizes[cell], heard_in[cell] + _SHOWN_OF_A_CELL)
            ]
            rows.extend(own[~heard[own]][:_SHOWN_OF_A_CELL])
        return np.array(rows[:count], int), len(self._numbers) - len(open_cells), len(self._numbers)

    def name(self, row: int) -> str:
        return f"{self._places['site'].iat[row]}, from {self._places['occasion'].iat[row]}"

    def _confirmed(self) -> np.ndarray:
        """The cells with a confirmed call, whether it was detected or drawn."""
        verdicts, matched = self._queues.verdicts, self._queues.matched
        others = verdicts.drop(index=np.unique(matched[matched >= 0]))
        others = others[(others["verdict"] == "yes") & (others["recording"] >= 0)]
        drawn = pd.DataFrame({"recording": others["recording"], "start": others["call_start"]})
        if (listed := drawn.to_numpy().tolist()) != self._drawn:
            self._drawn, self._drawn_cells = (
                listed,
                self._occasions.of(self._results, drawn)["cell"].to_numpy(),
            )
        detected = self._places["cell"].to_numpy()[np.asarray(self._queues.said == "yes")]
        return np.append(detected, self._drawn_cells)
