"""One class's detections, and which of them to hear next."""

from functools import cached_property

import numpy as np
import pandas as pd

from bioacoustic.data.results.verdict_matching import matched_verdicts, said
from bioacoustic.reviewing.estimates import PrecisionEstimate, estimate_of, sample_size
from bioacoustic.reviewing.sample import lots, sample_order


class Queues:
    """The methods that choose give positions in `detections`, and never one that has a verdict."""

    def __init__(
        self,
        label: str,
        detections: pd.DataFrame,
        recordings: pd.DataFrame,
        threshold: float | None,
        even_odds: float | None = None,
    ) -> None:
        """`detections` has `reported`, which is false for a candidate below the threshold.

        `even_odds` is the score at which a ranking that learned from verdicts is least certain.
        """
        self._even_odds = even_odds
        self.label, self.detections, self.threshold, self._recordings = (
            label,
            detections,
            threshold,
            recordings,
        )
        self.scores = detections["score"].to_numpy()
        self.reported = detections["reported"].to_numpy()
        self.by_score = np.argsort(-self.scores, kind="stable")
        self.verdicts = pd.DataFrame()
        self.matched = np.full(len(detections), -1, np.int32)
        """Each detection's position in `verdicts`, or -1."""

    def update(self, verdicts: pd.DataFrame) -> None:
        """Take the class's present verdicts. Only the recordings whose verdicts changed are matched again."""
        verdicts = verdicts[verdicts["label"] == self.label].reset_index(drop=True)
        old, new = _sounds(self.verdicts), _sounds(verdicts)
        changed = [recording for recording, *_ in set(old) ^ set(new)]
        places = {sound: place for place, sound in enumerate(new)}
        self.matched = np.array([*(places.get(sound, -1) for sound in old), -1], np.int32)[self.matched]
        rows = np.flatnonzero(self.detections["recording"].isin(changed).to_numpy())
        columns = ["recording", "label", "start", "end"]
        self.matched[rows] = matched_verdicts(self.detections[columns].iloc[rows], verdicts)
        self.verdicts = verdicts

    @property
    def said(self) -> pd.Categorical:
        """Each detection's verdict, or ""."""
        return said(self.verdicts, self.matched)

    def best(self, count: int) -> np.ndarray:
        rows = self._unheard(self.by_score, count)
        return rows[self.reported[rows]]

    def uncertain(self, count: int) -> np.ndarray:
        """Those nearest in rank to the place where the verdicts so far turn from yes to no."""
        heard = self.matched[self.by_score] >= 0
        turn, reach = self._turning_rank(np.flatnonzero(heard)), count + int(heard.sum())
        ranks = np.arange(max(turn - reach, 0), min(turn + reach, len(heard)))
        ranks = ranks[~heard[ranks]]
        return self.by_score[ranks[np.argsort(abs(ranks + 0.5 - turn), kind="stable")[:count]]]

    def random(self, count: int) -> np.ndarray:
        return self._unheard(self._sample_order, count)

    def sample(self) -> np.ndarray:
        """The detections whose verdicts make up the random sample."""
        return self._sample_order[: sample_size(self._sample_order, self.said)]

    def estimate(self) -> PrecisionEstimate | None:
        return estimate_of(
            self.label, self.scores, self._sample_order, self.verdicts, self.matched, self.threshold
        )

    @cached_property
    def _sample_order(self) -> np.ndarray:
        if self.detections.empty:
            return np.zeros(0, int)
        return sample_order(self.scores, lots(self.detections, self._recordings), self.threshold)

    def _unheard(self, order: np.ndarray, count: int) -> np.ndarray:
        first = order[: count + int((self.matched >= 0).sum())]
        return first[self.matched[first] < 0][:count]

    def _turning_rank(self, heard: np.ndarray) -> int:
        """The rank that parts the yeses from the noes with fewest errors. `heard` are the ranks with verdicts."""
        if self._even_odds is not None and 0 < (even := (self.scores > self._even_odds).sum()) < len(
            self.scores
        ):
            return int(even)
        words = np.asarray(self.said[self.by_score[heard]])
        heard, yes = heard[words != "unsure"], words[words != "unsure"] == "yes"
        at_threshold = int(self.reported.sum())
        if not len(heard) and at_threshold < len(self.scores):
            return at_threshold
        errors = np.append(0, np.cumsum(np.where(yes, -1, 1)))
        cuts = np.flatnonzero(errors == errors.min())
        cut = cuts[len(cuts) // 2]
        above = heard[cut - 1] + 1 if cut else 0
        below = heard[cut] if cut < len(heard) else len(self.scores)
        if above <= at_threshold <= below and at_threshold < len(self.scores):
            return at_threshold
        # Halfway on a log scale, since calls are usually a small share at the top.
        return round(np.sqrt((above + 1) * (below + 1))) - 1


def _sounds(verdicts: pd.DataFrame) -> list[tuple]:
    columns = ["recording", "start", "end", "call_start", "call_end", "verdict"]
    return list(zip(*(verdicts[name].tolist() for name in columns), strict=True)) if len(verdicts) else []
