"""One class's best candidates. A linear pass over all that is stored makes a shortlist, and only that is ranked."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bioacoustic.data.results.verdict_matching import matched_verdicts
from bioacoustic.errors import InputError
from bioacoustic.inference.search import descriptors, embeddings
from bioacoustic.inference.search.boxes import Box
from bioacoustic.inference.search.descriptors import unit
from bioacoustic.inference.search.example import MAX_EXAMPLES, Example
from bioacoustic.inference.search.query import STEP, Query
from bioacoustic.inference.search.ranking import BIRDNET, FIRST_WEIGHTS, Pool, Sounds, rank
from bioacoustic.inference.search.store import Store, Table

BEST = 5000
MAX_VERDICTS = 1000
"""The latest of a class that are learned from."""
COLUMNS = ["recording", "start", "end", "label", "score", "freq_min", "freq_max"]

_SHORTLIST, _USUAL = 6000, 1000
_REJECTED_WEIGHT = 0.5

ReadCall = Callable[[int, Box], Example | None]
"""Gives the call in this box of this recording, or None if it cannot be read."""


@dataclass(frozen=True)
class Ranked:
    candidates: pd.DataFrame
    """`COLUMNS`, the best first."""
    confirmed: int = 0
    rejected: int = 0
    """How many verdicts were learned from."""
    birdnet_weight: float = 0.0


@dataclass(frozen=True)
class _Stored:
    """Every candidate of some recordings, without its vectors."""

    table: Table
    rows: np.ndarray
    candidates: pd.DataFrame
    embedded: Table | None
    steps: tuple[np.ndarray, np.ndarray]
    """Each recording's first row in `embedded`, and its number of rows."""

    def sounds(self, places: np.ndarray) -> Sounds:
        own = self.candidates.iloc[places]
        return Sounds(self.table.take(self.rows[places])["vector"], self.embeddings(own))

    def embeddings(self, boxes: pd.DataFrame) -> np.ndarray | None:
        if self.embedded is None:
            return None
        vectors, rows = np.zeros((len(boxes), embeddings.SIZE), np.int8), self.step_rows(boxes)
        if (rows >= 0).any():
            vectors[rows >= 0] = self.embedded.take(rows[rows >= 0])["vector"]
        return vectors

    def step_rows(self, boxes: pd.DataFrame) -> np.ndarray:
        """The row of the embedding that holds each box's middle, or -1."""
        first, count = (values[boxes["recording"].to_numpy()] for values in self.steps)
        step = ((boxes["start"].to_numpy() + boxes["end"].to_numpy()) / (2 * STEP)).astype(int)
        return first + np.minimum(step, count - 1)


def best_candidates(
    store: Store,
    query: Query,
    label: str,
    checksums: list[str],
    birdnet: bool,
    verdicts: pd.DataFrame,
    read_call: ReadCall,
) -> Ranked:
    """`checksums` are those of the recordings, and each verdict's `recording` is a place in them."""
    if not (stored := _stored(store, query, label, checksums, birdnet)):
        return Ranked(pd.DataFrame(np.zeros((0, len(COLUMNS))), columns=COLUMNS).astype({"recording": int}))
    checked, confirmed, drawn = _checked(stored.candidates, verdicts[verdicts["label"] == label])
    examples = _examples(store, stored, query, drawn, read_call)
    places = usual = np.arange(len(stored.rows))
    if len(places) > _SHORTLIST + _USUAL:
        usual = np.linspace(0, len(places) - 1, _USUAL).astype(int)
        places = np.unique(np.r_[usual, checked, _shortlist(stored, examples, usual, checked, confirmed)])
    found, own = stored.table.take(stored.rows[places]), stored.candidates.iloc[places]
    pool = Pool(
        Sounds(found["vector"], stored.embeddings(own)), found["match"], np.searchsorted(places, usual)
    )
    ranking = rank(pool, examples, np.searchsorted(places, checked), confirmed)
    scored = own.assign(score=ranking.scores, freq_min=found["freq_min"], freq_max=found["freq_max"])
    best = scored.iloc[np.argsort(-ranking.scores, kind="stable")[:BEST]][COLUMNS].reset_index(drop=True)
    times = 4 if query.scale.seconds > 0.05 else 6
    digits = {"start": times, "end": times, "score": 5, "freq_min": 1, "freq_max": 1}
    best = best.astype(dict.fromkeys(digits, float)).round(digits)
    calls = int(confirmed.sum()) + len(examples) - len(query.descriptors)
    return Ranked(best, calls, int((~confirmed).sum()), ranking.birdnet_weight)


def likeliest_first(store: Store, queries: list[Query], checksums: list[str]) -> np.ndarray:
    """The order in which to scan these recordings: by the stored embedding that is most like an example."""
    best = np.full(len(checksums), -np.inf)
    first, count = (table := store.table(embeddings.TABLE)).spans(checksums)
    if queries and count.any():
        rows = _ranges(first, count)
        usual = unit(table.take(rows[:: len(rows) // _USUAL + 1])["vector"]).mean(axis=0)
        for query in queries:
            likeness = table.dot(unit(_embedded_examples(store, query)).mean(axis=0) - usual)[rows]
            likeness = (likeness - likeness.mean()) / (likeness.std() + 1e-6)
            highest = np.maximum.reduceat(likeness, (np.cumsum(count) - count)[count > 0])
            best[count > 0] = np.maximum(best[count > 0], highest)
    return np.argsort(-best, kind="stable")


def _ranges(first: np.ndarray, count: np.ndarray) -> np.ndarray:
    return np.arange(count.sum()) + np.repeat(first - np.cumsum(count) + count, count)


def _embedded_examples(store: Store, query: Query) -> np.ndarray:
    table = store.table(embeddings.EXAMPLES_TABLE)
    if query.name not in table:
        raise InputError(f"{table.folder} is incomplete. Give the examples and the recordings again.")
    return table.take(_ranges(*table.spans([query.name])))["vector"]


def _stored(store: Store, query: Query, label: str, checksums: list[str], birdnet: bool) -> _Stored | None:
    table = store.table(query.table)
    first, count = table.spans(checksums)
    if not count.any():
        return None
    recording, rows = np.repeat(np.arange(len(count)), count), _ranges(first, count)
    columns = {name: values[rows] for name, values in table.columns("start", "end", "match").items()}
    labels = pd.Categorical.from_codes(np.zeros(len(rows), np.int8), [label])
    candidates = pd.DataFrame({"recording": recording, "label": labels, **columns}, copy=False)
    embedded = store.table(embeddings.TABLE) if birdnet else None
    return _Stored(table, rows, candidates, embedded, (embedded or table).spans(checksums))


def _checked(candidates: pd.DataFrame, verdicts: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """The candidates that have a verdict, which of those are calls, and the calls that are no candidate."""
    verdicts = verdicts[verdicts["verdict"].isin(["yes", "no"]) & (verdicts["recording"] >= 0)]
    verdicts = verdicts.tail(MAX_VERDICTS)
    yes = (verdicts["verdict"] == "yes").to_numpy()
    # A box that was moved onto a call says nothing of the place where it was.
    moved = {name: verdicts[name].mask(yes, verdicts[f"call_{name}"]) for name in ("start", "end")}
    matched = matched_verdicts(candidates, verdicts := verdicts.assign(**moved))
    checked = np.flatnonzero(matched >= 0)
    # One long rejected span holds many candidates. The best match stands for them.
    checked = checked[np.argsort(-candidates["match"].to_numpy()[checked], kind="stable")]
    checked = checked[np.unique(matched[checked], return_index=True)[1]]
    drawn = verdicts[yes & ~np.isin(np.arange(len(verdicts)), matched[checked])]
    return checked, yes[matched[checked]], drawn.tail(MAX_EXAMPLES)


def _examples(
    store: Store, stored: _Stored, query: Query, drawn: pd.DataFrame, read_call: ReadCall
) -> Sounds:
    """The user's examples, and the calls that they drew."""
    given = Sounds(query.descriptors, _embedded_examples(store, query) if stored.embedded else None)
    boxes = zip(drawn["recording"], drawn["start"], drawn["end"], strict=True)
    calls = [read_call(recording, Box(start, end, *query.band)) for recording, start, end in boxes]
    if not any(calls):
        return given
    described = query.describe([call for call in calls if call])
    return given + Sounds(described, stored.embeddings(drawn[[bool(call) for call in calls]]))


def _shortlist(
    stored: _Stored, examples: Sounds, usual: np.ndarray, checked: np.ndarray, confirmed: np.ndarray
) -> np.ndarray:
    """The candidates that lie furthest from the usual sound towards the calls, and away from the rejected."""
    known = examples + stored.sounds(np.r_[checked, usual])
    calls = np.r_[np.ones(len(examples), bool), confirmed]

    def direction(vectors: np.ndarray) -> np.ndarray:
        vectors = unit(vectors)
        vectors = vectors[: len(calls)] - vectors[len(calls) :].mean(axis=0)
        rejected = vectors[~calls].sum(axis=0) / max(len(calls) - calls.sum(), calls.sum())
        return unit(vectors[calls].mean(axis=0) - _REJECTED_WEIGHT * rejected)

    def standard(values: np.ndarray) -> np.ndarray:
        return (values - values[usual].mean()) / (values[usual].std() + 1e-6)

    views = known.views()
    towards = np.concatenate(
        [direction(views[name]) / length for name, length in descriptors.LENGTHS.items()]
    )
    seen = standard(stored.candidates["match"].to_numpy()) + standard(stored.table.dot(towards)[stored.rows])
    if stored.embedded is None:
        return np.argpartition(-seen, _SHORTLIST)[:_SHORTLIST]
    products = stored.embedded.dot(direction(views[BIRDNET]))
    # A missing embedding has the row -1, and so gets the mean.
    products = np.append(products, products.sum() / max(len(products), 1))
    both = seen + FIRST_WEIGHTS[BIRDNET] * standard(products[stored.step_rows(stored.candidates)])
    # The best by the spectrogram alone are kept too, since BirdNET may not suit the call.
    both[np.argpartition(-seen, _SHORTLIST // 3)[: _SHORTLIST // 3]] = np.inf
    return np.argpartition(-both, _SHORTLIST)[:_SHORTLIST]
