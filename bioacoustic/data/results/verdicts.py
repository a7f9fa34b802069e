"""A person's verdicts on the detections of a results folder."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from bioacoustic.data.results.folder import Results, open_results
from bioacoustic.data.results.verdict_log import REMOVED, Log, State, key_of, new_revision
from bioacoustic.data.results.verdict_matching import checksums_here, matched_verdicts, said, with_recordings
from bioacoustic.data.results.verdict_table import (
    COLUMNS,
    NUMBERS,
    VERDICTS,
    Row,
    base_name,
    faults,
    filled,
    plain,
    read_table,
)
from bioacoustic.errors import InputError, counted, listing
from bioacoustic.outputs import STATE_FOLDER
from bioacoustic.storage import csv_text, write_bytes

TABLE = "verdicts.csv"
LOG = f"{STATE_FOLDER}/verdicts.jsonl"
CHOSEN = ("best", "uncertain", "random", "history", "drawn", "")

_LOCK_SECONDS = 30


def read_verdicts(
    source: str | Path | Results, edits: bool = True, notes: list[str] | None = None
) -> pd.DataFrame:
    """The current verdict for each `file`, `start`, `end` and `label`, the latest last.

    `call_start`, `call_end`, `freq_min` and `freq_max` are the box as corrected. `score` and `chosen` say how the
    sound came to be heard. Given a `Results` in place of its folder, each row also has its `recording` (-1 if it is
    not among them) and that recording's present `file`. Prefer this: two cards can share a file's name.
    Without `edits`, what has been typed into `verdicts.csv` since it was last written is left out.
    `notes` is told what became of rows that the file has lost since then.
    """
    root = source.root if isinstance(source, Results) else Path(source)
    content = _content(root / TABLE) if edits else b""  # First: the log is never behind the table.
    log = Log(root / LOG)
    _take_edits(log, root / TABLE, content)
    if notes is not None:
        notes += _missing_row_notes(log)
    rows = [row for row in log.state.values() if "verdict" in row]
    verdicts = pd.DataFrame(rows, columns=list(COLUMNS)).astype(dict.fromkeys(NUMBERS, float))
    verdicts = verdicts.fillna({"call_start": verdicts["start"], "call_end": verdicts["end"]})
    for name in set(COLUMNS) - set(NUMBERS):
        verdicts[name] = verdicts[name].astype(object).fillna("")
    if isinstance(source, Results):
        return in_results(verdicts, source)
    # A row that was typed overrules an earlier one for the same sound.
    sound = verdicts.groupby(list(COLUMNS[:4]))["checksum"]
    overruled = verdicts.duplicated(list(COLUMNS[:4]), keep="last") & (sound.transform("last") == "")
    return verdicts[~overruled].reset_index(drop=True)


def in_results(verdicts: pd.DataFrame, results: Results) -> pd.DataFrame:
    """The verdicts with their recordings, and with each class spelt as in these results."""
    return in_recordings(verdicts, list(results.about["thresholds"]), results.recordings(), results.others)


def in_recordings(
    verdicts: pd.DataFrame, classes: list[str], recordings: pd.DataFrame, neighbours: Iterable[Path]
) -> pd.DataFrame:
    """The same for results that are not written yet. `neighbours` are the folder's `detections-N.csv`."""
    if typed := set(verdicts["label"]) - set(classes):
        known = {plain(name): name for name in classes}
        verdicts = verdicts.replace({"label": {name: known.get(plain(name), name) for name in typed}})
    checksums = verdicts["checksum"]
    for path in neighbours:
        if (
            elsewhere := set(checksums)
            - {""}
            - set(recordings["checksum"][recordings["checksum"].isin(checksums)])
        ):
            with suppress(InputError):  # Their verdicts then have no recording, which callers report.
                others = open_results(path).recordings()
                known = checksums_here(others[others["checksum"].isin(elsewhere)], recordings)
                checksums = checksums.replace(known)
    return with_recordings(verdicts.assign(checksum=checksums), recordings)


def unused_notes(verdicts: pd.DataFrame) -> list[str]:
    """About the verdicts that have no `recording`."""
    files = verdicts["file"][verdicts["recording"] < 0]
    if files.empty:
        return []
    names = listing(files.map(base_name).unique(), 3)
    return [
        f"{counted(len(files), 'verdict is', 'verdicts are')} kept but not used: these results lack the "
        f"recording, or several fit its name ({names})."
    ]


def add_verdicts(root: str | Path, rows: pd.DataFrame | Iterable[Mapping[str, Any]]) -> str:
    """Store these verdicts, all or none. They are on disk when this returns. An empty `verdict` takes one back.

    Give each row its recording's `checksum`, so that it is found again after the recording has moved.

    Gives "", or why `verdicts.csv` does not show them yet. They count all the same, and it catches up later.
    """
    root, path, new = Path(root), Path(root) / TABLE, _checked(rows)
    try:
        (root / STATE_FOLDER).mkdir(exist_ok=True)
        with FileLock((root / LOG).with_suffix(".lock"), timeout=_LOCK_SECONDS):
            log, problem, content = Log(root / LOG), "", b""
            stored = len(log.revisions)
            try:
                _take_edits(log, path, content := _content(path))
            except InputError as error:  # Someone's edits are in that file, so it is left as it is.
                problem = str(error)
            if not (new or log.revisions):
                return problem
            if new:
                log.apply(new_revision([_with_own_columns(row, log.state) for row in new]))
            latest = log.revisions[-1]
            table = _table_text(log.state, latest["revision"]).encode("utf-8-sig", "backslashreplace")
            if len(log.revisions) > stored:
                latest["table"] = sha256(table).hexdigest()[:16]
                log.append(log.revisions[stored:])
            return problem or _replace_table(path, content, table)
    except OSError as error:
        raise InputError(f"Cannot save the verdict in {root}: {error.strerror or error}.") from error


def verdicts_of(detections: pd.DataFrame, verdicts: pd.DataFrame) -> pd.Series:
    """Each detection's verdict, or "". See `matched_verdicts` for which verdict is a detection's."""
    return pd.Series(said(verdicts, matched_verdicts(detections, verdicts)), detections.index, name="verdict")


def drawn_calls(verdicts: pd.DataFrame, detections: pd.DataFrame | None = None) -> pd.DataFrame:
    """The confirmed calls that were drawn or given another class, with `start` and `end` as corrected.

    Given `detections`, it is every confirmed call that is none of these, so that the two can be added up.
    """
    if detections is None:
        apart = (verdicts["chosen"] == "drawn").to_numpy()
    else:
        matched = matched_verdicts(detections, verdicts)
        apart = ~np.isin(np.arange(len(verdicts)), matched[matched >= 0])
    calls = verdicts[apart & (verdicts["verdict"] == "yes").to_numpy()]
    return calls.assign(start=calls["call_start"], end=calls["call_end"])


def _content(path: Path) -> bytes:
    try:
        with suppress(FileNotFoundError):
            return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return b""


def _take_edits(log: Log, path: Path, content: bytes) -> None:
    if log.revisions and log.revisions[-1].get("table") == sha256(content).hexdigest()[:16]:
        return
    if edits := log.edits(read_table(path, content)):
        log.apply(edits)


def _missing_row_notes(log: Log) -> list[str]:
    notes = []
    if log.withdrawn:
        notes.append(
            f"Rows were deleted from {TABLE}, which withdrew {counted(log.withdrawn, 'verdict')}. If that was not "
            "meant, undo it in the spreadsheet and save again."
        )
    if log.kept:
        notes.append(
            f"{TABLE} lacks the rows of {counted(log.kept, 'verdict')}. Its save may have been cut short, so they "
            "still count, and review writes them back. To withdraw a verdict, empty its cell."
        )
    return notes


def _checked(rows: pd.DataFrame | Iterable[Mapping[str, Any]]) -> list[Row]:
    table = (rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(list(rows))).reindex(columns=COLUMNS)
    table = table.astype({name: float if name in NUMBERS else object for name in COLUMNS})
    table = table.round(dict.fromkeys(NUMBERS, 6))
    unknown = ~table["verdict"].isin([*VERDICTS, ""])
    for problem, wrong in [*faults(table), ("must be yes, no or unsure", unknown)]:
        if wrong.any():
            raise InputError(f"A verdict {problem}: {filled(table[wrong].iloc[0].to_dict())}.")
    same_span = (table["call_start"] == table["start"]) & (table["call_end"] == table["end"])
    table.loc[same_span, ["call_start", "call_end"]] = np.nan
    return [filled(row) | ({} if row["verdict"] else {REMOVED: True}) for row in table.to_dict("records")]


def _with_own_columns(row: Row, state: State) -> Row:
    """A new verdict keeps the notes that a person wrote beside the old one."""
    return {name: value for name, value in state.get(key_of(row), {}).items() if name not in COLUMNS} | row


def _table_text(state: State, revision: str) -> str:
    table = pd.DataFrame(list(state.values()))
    own = [name for name in table if name not in (*COLUMNS, "entry")]
    return csv_text(table.reindex(columns=[*COLUMNS, *own, "entry"]).assign(revision=revision))


def _replace_table(path: Path, expected: bytes, table: bytes) -> str:
    try:
        if table != expected and _content(path) == expected:  # Otherwise a spreadsheet has just saved it.
            write_bytes(path, table)
    except InputError as error:  # Windows does not let go of a file that Excel has open.
        return str(error)
    return ""
