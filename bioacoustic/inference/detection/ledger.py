"""Every recording that one model and search has been run on, so that a second card adds to the first.

It is an SQLite file, so that adding a card neither holds nor rewrites the others.
"""

import io
import json
import os
import sqlite3
import uuid
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from bioacoustic.data.results.large_csv import path_text
from bioacoustic.errors import InputError
from bioacoustic.inference.detection.searched import Searched
from bioacoustic.inference.detection.survey import Origin, Survey
from bioacoustic.storage import digest, file_stamp, read_json, real_path

_VERSION = 1
_KEYS = ["real", "place", "named", "timed", "unfinished", "failure"]
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS recordings (
    id INTEGER PRIMARY KEY, run TEXT, position BLOB, name BLOB, owner TEXT, {", ".join(_KEYS)}, entry TEXT
);
CREATE INDEX IF NOT EXISTS by_position ON recordings (position);
{"".join(f"CREATE INDEX IF NOT EXISTS by_{key} ON recordings ({key});" for key in _KEYS)}
CREATE TEMP TABLE staged (id INTEGER PRIMARY KEY, place, length, entry TEXT);
PRAGMA user_version = {_VERSION};
"""


@dataclass(frozen=True)
class Entry:
    given: str
    """The recording's path as the user wrote it."""
    absolute: str
    real: str
    """With links followed."""
    name: str
    """What its tables and clips are named after."""
    origin: Origin
    result: Searched | str
    """What it gave, or why it could not be searched."""
    owner: str = ""
    """Marks its own tables, so that another recording of the same name does not replace them."""
    current: bool = True
    """Whether this run was given it."""

    @classmethod
    def of(cls, path: Path, origin: Origin, result: Searched | str, name: str = "") -> "Entry":
        return cls(str(path), str(path.absolute()), str(real_path(path)), name or path.name, origin, result)

    @property
    def file(self) -> str:
        """A path that is right from the present folder."""
        return self.given if str(Path(self.given).absolute()) == self.absolute else self.absolute

    @property
    def is_present(self) -> bool:
        """Whether the path still holds this recording. Another card may have taken its place."""
        with suppress(OSError):
            return isinstance(self.result, Searched) and file_stamp(Path(self.absolute)) == self.result.stamp
        return False

    @property
    def keys(self) -> dict[str, str | None]:
        """Two entries that agree in `place`, `named` or `timed` are the same recording."""
        name, result = Path(self.real).name, self.result
        keys = dict.fromkeys(_KEYS) | {"real": digest(self.real)}
        if isinstance(result, str):
            return keys | {"failure": digest(self.origin.site, name)}
        # Two dead recorders on one schedule write the very same files.
        audio = (result.audio, self.origin.site if result.info.silent else "")
        return keys | {
            "place": digest(self.real, result.audio),
            "named": digest(name, audio),
            "timed": digest(self.origin.time, audio) if self.origin.time else None,
            "unfinished": digest(self.real, result.opening) if result.info.truncated else None,
        }


class Ledger:
    """`stage` this run's recordings, and then read `entries` within `updated`."""

    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self._database, self._path, self._run = database, path, uuid.uuid4().hex
        self.copies: list[str] = []
        """The files of this run that are not counted, because another of its files is the same recording."""

    def setting(self, name: str, default: Any = None) -> Any:
        rows = self._database.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchall()
        return json.loads(rows[0][0]) if rows else default

    def remember_survey(self, survey: Survey) -> pd.DataFrame | None:
        """Keep its root and its table of sites for later cards. Gives the latest table that any run had."""
        self._remember("roots", sorted({*self.setting("roots", []), str(survey.root)}))
        if survey.sites is not None:
            self._remember("sites", b64encode(survey.sites.to_parquet()).decode())
        stored = self.setting("sites")
        return pd.read_parquet(io.BytesIO(b64decode(stored))) if stored else None

    def _remember(self, name: str, value: Any) -> None:
        self._database.execute("REPLACE INTO settings VALUES (?, ?)", [name, json.dumps(value)])

    @property
    def owner(self) -> str:
        """Marks the summaries. It is new if the ledger was lost, so that they are not replaced by shorter ones."""
        return self.setting("owner")

    def stage(self, entry: Entry) -> None:
        row = entry.keys["place"], len(entry.absolute), _dumped(entry)
        self._database.execute("INSERT INTO staged VALUES (NULL, ?, ?, ?)", row)

    @contextmanager
    def updated(self) -> Iterator[None]:
        """Add what was staged. Other runs on the same ledger wait until the block ends."""
        with FileLock(self._path.with_suffix(".lock")):
            with self._database:
                self._database.execute("BEGIN")
                if not self.owner:
                    self._begin()
                # Of several copies, the one that is known already counts, or else that with the shortest path.
                order = self._database.execute(
                    "SELECT id FROM staged ORDER BY "
                    "NOT EXISTS (SELECT 1 FROM recordings WHERE place = staged.place), length, id"
                ).fetchall()
                for row in order:
                    ((text,),) = self._database.execute("SELECT entry FROM staged WHERE id = ?", row)
                    self._add(_loaded(text))
            yield

    def entries(self) -> Iterator[Entry]:
        """Those of every run, in the order of their paths."""
        for run, name, owner, text in self._database.execute(
            "SELECT run, name, owner, entry FROM recordings ORDER BY position"
        ):
            yield replace(_loaded(text), name=os.fsdecode(name), owner=owner, current=run == self._run)

    def _add(self, entry: Entry) -> None:
        keys, execute = entry.keys, self._database.execute
        failure = digest(entry.origin.site, Path(entry.real).name)
        execute(
            "DELETE FROM recordings WHERE failure = ? AND run != ? OR real = ? AND +failure NOTNULL",
            [failure, self._run, keys["real"]],
        )
        if isinstance(entry.result, str):
            known = execute("SELECT 1 FROM recordings WHERE real = ?", [keys["real"]]).fetchall()
            if not known or os.path.lexists(entry.absolute):  # A drive that is away costs no earlier result.
                self._insert(replace(entry, owner=uuid.uuid4().hex), self._run)
            return
        # A file that was cut short gives way to the whole of it.
        wanted = keys | {"unfinished": digest(entry.real, entry.result.opening)}
        same = [
            row
            for key in ("place", "named", "timed", "unfinished")
            for row in execute(f"SELECT id, run, name, owner FROM recordings WHERE {key} = ?", [wanted[key]])
        ]
        self._database.executemany(
            "DELETE FROM recordings WHERE id = ? AND run != ?", [(r[0], self._run) for r in same]
        )
        if any(run == self._run for _, run, _, _ in same):
            self.copies.append(path_text(entry.given))
        elif same:
            self._insert(replace(entry, name=os.fsdecode(same[0][2]), owner=same[0][3]), self._run)
        else:
            self._insert(replace(entry, owner=uuid.uuid4().hex), self._run)

    def _insert(self, entry: Entry, run: str) -> None:
        audio = entry.result.audio if isinstance(entry.result, Searched) else ""
        position = os.fsencode("\0".join([*Path(entry.absolute).parts, audio]))
        row = [run, position, os.fsencode(entry.name), entry.owner, *entry.keys.values(), _dumped(entry)]
        self._database.execute(f"INSERT INTO recordings VALUES (NULL{', ?' * len(row)})", row)

    def _begin(self) -> None:
        """Take over the JSON ledger of an earlier version, if there is one."""
        owner, rows = uuid.uuid4().hex, []
        with suppress(InputError, KeyError, TypeError):
            saved = read_json(self._path.with_suffix(".json"))
            owner, rows = saved["owner"], saved["recordings"]
        self._remember("owner", owner)
        for row in rows:
            path = Path(row["absolute"])
            survey = Survey([], Path(*path.parts[: -len(Path(row["name"]).parts)]))
            entry = Entry(**row | {"origin": Origin(""), "result": Searched.from_json(row["result"])})
            # If the path holds another card by now, only the name can be trusted.
            self._insert(replace(entry, origin=survey.origin(path, read=entry.is_present)), "")


@contextmanager
def open_ledger(path: Path) -> Iterator[Ledger]:
    try:
        with closing(sqlite3.connect(path, timeout=3600, isolation_level=None)) as database:
            if database.execute("PRAGMA user_version").fetchall()[0][0] > _VERSION:
                raise InputError(f"A later version wrote {path}. Upgrade bioacoustic, or use another --out.")
            database.executescript(f"BEGIN IMMEDIATE; {_SCHEMA} COMMIT;")
            yield Ledger(database, path)
    except sqlite3.Error as error:
        raise InputError(f"Cannot write {path}: {error}. If it is damaged, use another --out.") from error


def _dumped(entry: Entry) -> str:
    return json.dumps(entry, default=vars, separators=(",", ":"))


def _loaded(text: str) -> Entry:
    saved = json.loads(text)
    result = saved["result"] if isinstance(saved["result"], str) else Searched.from_json(saved["result"])
    return Entry(**saved | {"origin": Origin(**saved["origin"]), "result": result})
