"""Every verdict that was ever given, in a file that is only added to.

A spreadsheet saves `verdicts.csv` as it was when it was opened, so the table alone would lose what the page took
meanwhile. Each row of the table names the revision that it came from. What differs from that revision is the person's
edit, and only that is applied to the latest verdicts.
"""

import json
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

from bioacoustic.data.results.verdict_rounding import entry_of, restored_rows
from bioacoustic.data.results.verdict_table import Row, Table, base_name
from bioacoustic.errors import InputError

FORMAT = 1
REMOVED = "removed"

Key = tuple[Any, ...]
State = dict[Key, Row]
"""The latest row for each sound. Each has its `entry`, which counts all the rows of the log."""


def key_of(row: Row) -> Key:
    """A recording keeps its checksum and its own name when it is moved. A row that was typed has only a path."""
    file = row.get("file", "")
    recording = (row["checksum"], base_name(file)) if "checksum" in row else file
    return recording, round(row.get("start", -1), 6), round(row.get("end", -1), 6), row.get("label")


def new_revision(rows: list[Row], edit_of: str | None = None) -> dict[str, Any]:
    """`edit_of`: these rows are edits to the table of that revision, or to one that names none."""
    return {"format": FORMAT, "revision": f"r{secrets.token_hex(4)}", "edit_of": edit_of, "rows": rows}


class Log:
    """A line of JSON for each revision."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.revisions: list[dict[str, Any]] = []
        self.state: State = {}
        self.withdrawn = self.kept = 0
        """The verdicts whose rows `edits` missed: those that it took as deleted, and the others."""
        self._entries = 0
        try:
            lines = path.read_bytes().splitlines()
        except (FileNotFoundError, NotADirectoryError):
            lines = []
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        for line in lines:
            try:
                revision = json.loads(line)
            except ValueError:  # A kill or a full disk cut this line short, so it was never shown as taken.
                continue
            if revision["format"] > FORMAT:
                raise InputError(f"{path} is from a later version of bioacoustic. Upgrade to read it.")
            self.apply(revision)

    def apply(self, revision: dict[str, Any]) -> None:
        """Take the revision into `state`, in memory only."""
        for row in revision["rows"]:
            self._entries += 1
            row["entry"] = str(self._entries)
            _put(self.state, row)
        self.revisions.append(revision)

    def append(self, revisions: list[dict[str, Any]]) -> None:
        """Write these applied revisions, so that they survive a power cut."""
        text = "".join(f"\n{json.dumps(revision, allow_nan=False)}" for revision in revisions)
        size = self.path.stat().st_size if self.path.exists() else 0
        try:
            with self.path.open("ab") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            with suppress(OSError):
                os.truncate(self.path, size)
            raise InputError(f"Cannot save the verdict in {self.path}: {error.strerror}.") from error

    def edits(self, table: Table) -> dict[str, Any] | None:
        """A revision with what a person changed in the table, or None if nothing was."""
        names = [revision["revision"] for revision in self.revisions]
        origin = next((name for name in reversed(names) if name in table.revisions), "")
        opened: State = {}
        for revision in self.revisions[: names.index(origin) + 1 if origin else 0]:
            for row in revision["rows"]:
                _put(opened, row)
        # A spreadsheet that stays open saves the same edits again and again.
        saved = dict(opened)
        for revision in self.revisions:
            for row in revision["rows"] if revision["edit_of"] == origin else ():
                _put(saved, row)

        rows: State = {}
        for row in restored_rows(table, [*self.state.values(), *saved.values()], list(opened.values())):
            key = key_of(row)
            # Someone who appends a row to overrule another leaves the first one as it was.
            if key not in rows or ("verdict" in row and not _same(row, saved.get(key))):
                rows[key] = row
        changed = [
            _changed(self.state.get(key, {}), saved.get(key), row)
            for key, row in rows.items()
            if not _same(row, saved.get(key)) and not _same(row, self.state.get(key))
        ]
        missing = [row for key, row in opened.items() if key not in rows and self.state.get(key) is row]
        if not table.may_be_cut_short and len(table.revisions) == 1:
            # A row whose class or times were changed still has its entry, and replaces the one that it was.
            entries = set(map(entry_of, table.rows))
            changed += [row | {REMOVED: True} for row in missing if row["entry"] in entries]
            missing = [row for row in missing if row["entry"] not in entries]
            written = [key for key, row in opened.items() if key in rows or row["entry"] not in entries]
            if _is_whole(list(rows), written):
                changed += [row | {REMOVED: True} for row in missing]
                self.withdrawn, missing = sum("verdict" in row for row in missing), []
        self.kept = sum("verdict" in row for row in missing)
        return new_revision(changed, origin) if changed else None


def _is_whole(rows: list[Key], written: list[Key]) -> bool:
    """Whether the rows are in their order and the last is there. Otherwise the save may have been cut short."""
    place = {key: number for number, key in enumerate(written)}
    places = [place[key] for key in rows if key in place]
    return places == sorted(places) and places[-1:] == [len(written) - 1]


def _put(state: State, row: Row) -> None:
    state.pop(key := key_of(row), None)  # The latest comes last.
    if REMOVED not in row:
        state.pop((row.get("file", ""), *key[1:]), None)
        state[key] = row


def _same(row: Row, other: Row | None) -> bool:
    return other is not None and row | {"entry": ""} == other | {"entry": ""}


def _changed(latest: Row, before: Row | None, after: Row) -> Row:
    """The latest row, with the cells that differ between `before` and `after`."""
    if before is None or not latest:
        return latest | after
    kept = {name: value for name, value in latest.items() if before.get(name) == after.get(name)}
    return kept | {name: value for name, value in after.items() if before.get(name) != value}
