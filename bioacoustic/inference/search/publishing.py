"""Ranking what is stored by the folder's verdicts, and writing the results folder."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from bioacoustic.data.results.folder import Results
from bioacoustic.data.results.moved import find_recording
from bioacoustic.data.results.verdicts import in_recordings, read_verdicts, unused_notes
from bioacoustic.data.results.writer import detection_table, write_results
from bioacoustic.errors import InputError, counted
from bioacoustic.inference.search import embeddings
from bioacoustic.inference.search.boxes import Box
from bioacoustic.inference.search.candidates import Candidates
from bioacoustic.inference.search.example import Example, load_example
from bioacoustic.inference.search.query import Query
from bioacoustic.inference.search.ranking import EVEN_ODDS
from bioacoustic.inference.search.shortlist import Ranked, best_candidates
from bioacoustic.inference.search.store import Store
from bioacoustic.outputs import OutputFolder
from bioacoustic.pipeline.presets import BIRDNET
from bioacoustic.storage import full_path

STORE = "store"
"""The default, in the results folder's hidden folder."""


@dataclass(frozen=True)
class Plan:
    """What is searched for. It is saved with the results, so that they can be ranked again with no audio."""

    store: Store
    queries: dict[str, Query]
    without_birdnet: dict[str, str]
    """Why BirdNET is not used, for each class where it is not."""

    @property
    def birdnet(self) -> list[str]:
        """The classes that use it."""
        return [label for label in self.queries if label not in self.without_birdnet]

    @classmethod
    def of(cls, results: Results) -> "Plan":
        try:
            saved = results.about["search"]
            root = Path(saved["store"]) if saved["store"] else OutputFolder(results.root).state / STORE
            if not (root / "store.json").is_file():
                raise InputError(
                    f"The store at {root} is gone. Give the examples and the recordings again, "
                    "with --store if it was moved."
                )
            store = Store(root)
            queries = {label: Query.load(store, name) for label, name in saved["queries"].items()}
            return cls(store, queries, saved["without_birdnet"])
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(
                f"The results.json in {results.root} is damaged. Give the examples and the recordings again."
            ) from error

    def saved(self, folder: OutputFolder) -> dict[str, Any]:
        root = full_path(self.store.root)
        return {
            "store": "" if root == full_path(folder.state / STORE) else str(root),
            "queries": {label: query.name for label, query in self.queries.items()},
            "without_birdnet": self.without_birdnet,
        }


@dataclass(frozen=True)
class Recordings:
    """As `write_results` takes them."""

    table: pd.DataFrame
    gaps: pd.DataFrame
    sites: pd.DataFrame | None
    root: Path
    """Where the results folder was when they were listed."""


def publishing(folder: OutputFolder) -> FileLock:
    """Hold this from reading the list of recordings to writing it, so that no search replaces a longer list."""
    return FileLock(folder.state / "search.lock")


def publish(plan: Plan, folder: OutputFolder, owner: str, recordings: Recordings) -> Candidates:
    table, notes = recordings.table, list[str]()
    checksums = table["checksum"].tolist()
    notes += _store_notes(plan, table["checksum"][searched := table["seconds"] > 0].tolist())
    verdicts = _verdicts(folder.root, list(plan.queries), table)
    notes += unused_notes(verdicts)
    read_call = partial(_read_call, recordings, folder.root, notes)
    ranked = {
        label: best_candidates(
            plan.store, query, label, checksums, label in plan.birdnet, verdicts, read_call
        )
        for label, query in plan.queries.items()
    }
    detections = pd.concat([each.candidates for each in ranked.values()], ignore_index=True)
    bands = [query.band for query in plan.queries.values()]
    about = {
        "kind": "search",
        "model": f"search with {BIRDNET.title}" if plan.birdnet else "search without BirdNET",
        "thresholds": {label: min(each.candidates["score"], default=0.0) for label, each in ranked.items()},
        "band": [min(low for low, _ in bands), max(high for _, high in bands)],
        "even_odds": {label: EVEN_ODDS for label, each in ranked.items() if each.confirmed or each.rejected},
        "again": ["search"],
        "search": plan.saved(folder) | {"owner": owner},
    }
    folder = OutputFolder(folder.root)  # A new one, whose notes are of this writing alone.
    written = write_results(
        folder, owner, about, table, detections, recordings.gaps, sites=recordings.sites, root=recordings.root
    )
    return Candidates(
        detection_table(detections, table, recordings.gaps),
        pd.DataFrame([_summary(label, plan, each) for label, each in ranked.items()]).set_index("class"),
        searched=int(searched.sum()),
        seconds=float(table["seconds_searched"].sum()),
        written=written,
        notes=notes + folder.notes,
    )


def _verdicts(root: Path, labels: list[str], recordings: pd.DataFrame) -> pd.DataFrame:
    """Those for these classes, whichever of the folder's results they were given in."""
    verdicts = in_recordings(read_verdicts(root), labels, recordings, sorted(root.glob("detections*.csv")))
    return verdicts[verdicts["label"].isin(labels)]


def _summary(label: str, plan: Plan, ranked: Ranked) -> dict[str, Any]:
    query = plan.queries[label]
    return {
        "class": label,
        "examples": len(query.descriptors),
        "seconds": query.scale.seconds,
        "freq_min": query.band[0],
        "freq_max": query.band[1],
        "confirmed": ranked.confirmed,
        "rejected": ranked.rejected,
        "birdnet_weight": ranked.birdnet_weight,
        "without_birdnet": plan.without_birdnet.get(label, ""),
    }


def _store_notes(plan: Plan, checksums: list[str]) -> list[str]:
    """Refuses recordings that have no candidates stored, and notes those that have no embeddings."""
    for query in plan.queries.values():
        plan.store.table(query.table).refresh()
        if lost := sum(checksum not in plan.store.table(query.table) for checksum in checksums):
            raise InputError(
                f"The store at {plan.store.root} lacks {counted(lost, 'recording')} of these results. Give "
                "the examples and all those recordings again, or the earlier --store, or another --out."
            )
    if not plan.birdnet:
        return []
    notes = [f"BirdNET's licence is {BIRDNET.licence}, which allows no commercial use."]
    plan.store.table(embeddings.TABLE).refresh()
    if lacking := sum(checksum not in plan.store.table(embeddings.TABLE) for checksum in checksums):
        notes.append(
            f"BirdNET has not heard {counted(lacking, 'recording')} of earlier runs, so their calls rank lower. "
            "Give them again."
        )
    return notes


def _read_call(recordings: Recordings, root: Path, notes: list[str], row: int, box: Box) -> Example | None:
    from bioacoustic.data.defaults import checked_channel  # Slow to import, and only drawn calls need it.

    recording = recordings.table.iloc[row]
    try:
        path = find_recording(recording, recordings.root, root)
        return load_example(path, box, checked_channel(recording["channel"]) or "first")
    except InputError as error:
        notes.append(f"A confirmed call is not learned from: {error}")
        return None
