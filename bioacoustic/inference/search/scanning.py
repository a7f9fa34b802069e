"""Bringing the store up to date with some recordings, and publishing the results so far as that goes."""

import json
import time
from collections import defaultdict
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from bioacoustic import console
from bioacoustic.audio.decode import Channel
from bioacoustic.audio.faults import fault_notes
from bioacoustic.errors import InputError, counted, listing
from bioacoustic.executor import run_jobs
from bioacoustic.inference.detection.collected import collect
from bioacoustic.inference.detection.ledger import Entry, open_ledger
from bioacoustic.inference.detection.notes import card_notes, survey_notes
from bioacoustic.inference.detection.searched import Searched
from bioacoustic.inference.detection.survey import Survey
from bioacoustic.inference.search import embeddings
from bioacoustic.inference.search.candidates import Candidates
from bioacoustic.inference.search.jobs import Job, Scanned
from bioacoustic.inference.search.publishing import Plan, Recordings, publish, publishing
from bioacoustic.inference.search.shortlist import likeliest_first
from bioacoustic.inference.search.store import Columns
from bioacoustic.outputs import OutputFolder
from bioacoustic.storage import digest, file_stamp, real_path

FILES = "files"
"""The store's table of what is known of each file, by its place, stamp and channel."""

_SECONDS_BETWEEN, _TIMES_ITS_COST = 5.0, 10
"""Results are published after this long, but so that publishing takes at most a tenth of the time."""
_MOST_WAITING_BYTES = 2**25
_FACTS = "info", "silences", "stamp", "audio", "opening", "excerpts"


def scan_survey(
    survey: Survey, plan: Plan, folder: OutputFolder, channel: Channel, workers: int, cluster: str | None
) -> Candidates:
    ledger = folder.state / f"search-{digest({k: q.name for k, q in plan.queries.items()}, channel)}.sqlite"
    with open_ledger(ledger) as opened:
        survey = survey.under(opened.setting("roots", []))
    files, entries, left = _Files(plan, channel), dict[Path, Entry](), dict[Path, str]()
    for path in console.track(survey.recordings, "Start times", len(survey.recordings)):
        if (facts := files.known(path)) and not files.lacking(facts.audio):
            entries[path] = Entry.of(path, survey.origin(path), facts)
        else:
            left[path] = facts.audio if facts else ""
    notes = [f"Already done: {counted(len(entries), 'recording')}."] if entries else []
    paths, heard = list(left), [plan.queries[label] for label in plan.birdnet]
    paths = [paths[place] for place in likeliest_first(plan.store, heard, list(left.values()))]

    due, told = time.monotonic() + _SECONDS_BETWEEN, ""
    with closing(files.scanned(paths, workers, cluster)) as running:
        for path, result in console.track(running, "Recordings", len(paths)):
            entries[path] = Entry.of(path, survey.origin(path), result)
            if (began := time.monotonic()) > due and len(entries) < len(survey.recordings):
                files.save()
                try:
                    so_far = _publish(ledger, survey, entries, plan, folder)
                    news = f"The results so far can be reviewed while this runs: {so_far.review_command}"
                except InputError as error:  # The cause may pass, and the last writing reports it if not.
                    news = f"The search goes on, but its results cannot be written yet. {error}"
                if news != told:
                    console.note(told := news)
                due = (ended := time.monotonic()) + max(_SECONDS_BETWEEN, _TIMES_ITS_COST * (ended - began))
    found = _publish(ledger, survey, entries, plan, folder)
    failed = {str(path): entry.result for path, entry in entries.items() if isinstance(entry.result, str)}
    infos = {path: entry.result.info for path, entry in entries.items() if isinstance(entry.result, Searched)}
    for label, query in plan.queries.items():
        if slow := [path for path, info in infos.items() if info.sample_rate / 2 < 0.9 * query.band[1]]:
            notes.append(f"Sampled too slowly to hold all of {label}'s band: {listing(slow, 3)}.")
    return replace(found, failed=failed, notes=notes + found.notes + fault_notes(infos))


def _publish(
    path: Path, survey: Survey, entries: dict[Path, Entry], plan: Plan, folder: OutputFolder
) -> Candidates:
    with open_ledger(path) as ledger, publishing(folder):
        for entry in entries.values():
            ledger.stage(entry)
        with ledger.updated():
            sites = ledger.remember_survey(survey)
            tables = collect(ledger.entries(), sites)
            found = publish(
                plan, folder, ledger.owner, Recordings(tables.recordings, tables.gaps, sites, folder.root)
            )
    notes = survey_notes(tables, ledger.copies, sites is not None)
    notes += [] if survey.named_sites else card_notes(tables)
    if earlier := int((~tables.current & (tables.recordings["seconds"] > 0)).sum()):
        notes.append(f"{counted(earlier, 'recording')} from earlier runs took part.")
    return replace(found, notes=notes + found.notes)


class _Files:
    """Which files the store knows, and what waits to be added to it."""

    def __init__(self, plan: Plan, channel: Channel) -> None:
        self._store, self._channel, self._queries = plan.store, channel, list(plan.queries.values())
        self._tables = [query.table for query in self._queries] + [embeddings.TABLE] * bool(plan.birdnet)
        self._waiting: dict[str, dict[str, Columns]] = defaultdict(dict)
        self._facts: dict[str, Searched] = {}
        self._by_name: dict[str, list[Searched]] = defaultdict(list)
        for text in plan.store.table(FILES).columns("json")["json"]:
            saved = json.loads(text)
            self._facts[saved["key"]] = facts = Searched.from_json(saved["facts"] | {"events": []})
            self._by_name[saved["name"]].append(facts)

    def known(self, path: Path) -> Searched | None:
        try:
            return self._facts.get(self._key(path, file_stamp(path))) if path.is_file() else None
        except OSError:
            return None

    def lacking(self, checksum: str) -> frozenset[str]:
        return frozenset(name for name in self._tables if checksum not in self._store.table(name))

    def scanned(
        self, paths: list[Path], workers: int, cluster: str | None
    ) -> Generator[tuple[Path, Searched | str]]:
        """What was computed is stored even if the search is interrupted."""
        size = 0
        try:
            for path, result in zip(
                paths, run_jobs(Job.run, map(self._job, paths), workers, cluster), strict=True
            ):
                if (
                    isinstance(result, Scanned)
                    and (size := size + self._hold(path, result)) > _MOST_WAITING_BYTES
                ):
                    self.save()
                    size = 0
                yield path, result if isinstance(result, str) else result.facts
        finally:
            self.save()

    def save(self) -> None:
        while self._waiting:
            name, recordings = self._waiting.popitem()
            self._store.table(name).add(recordings)

    def _hold(self, path: Path, result: Scanned) -> int:
        key = self._key(path, result.facts.stamp)
        facts = {name: getattr(result.facts, name) for name in _FACTS}
        text = json.dumps({"key": key, "name": path.name, "facts": facts}, default=vars)
        self._waiting[FILES][key] = {"json": np.array([text], object)}
        for name, columns in result.tables.items():
            self._waiting[name][result.facts.audio] = columns
        return sum(columns["vector"].nbytes for columns in result.tables.values())

    def _job(self, path: Path) -> Job:
        job = Job(path.absolute(), self._channel, self._queries, frozenset(self._tables))
        if facts := self.known(path):
            return replace(job, tables=self.lacking(facts.audio))
        same = self._by_name.get(path.name, [])
        return replace(job, namesakes={(each.opening, each.audio): self.lacking(each.audio) for each in same})

    def _key(self, path: Path, stamp: str) -> str:
        return digest(real_path(path), stamp, self._channel)
