"""A results folder's verdicts, as annotations of partly annotated recordings."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import BACKGROUND, IGNORE
from bioacoustic.data.readers import columns
from bioacoustic.data.readers.sheets import find_column
from bioacoustic.data.results.folder import Results, is_results, open_results
from bioacoustic.data.results.large_csv import path_text
from bioacoustic.data.results.moved import find_recording
from bioacoustic.data.results.verdicts import LOG, TABLE, in_results, read_verdicts
from bioacoustic.errors import InputError, counted

FEWEST_SITES = 3

_OWN_TABLE = re.compile(r"(detections|recordings)(-\d+)?\.csv")


def has_verdicts(folder: Path) -> bool:
    return ((folder / TABLE).is_file() or (folder / LOG).is_file()) and is_results(folder)


def is_result_table(file: Path, folder: Path) -> bool:
    """Whether a command wrote this table into the results folder, and nobody added verdicts to it."""
    if not file.is_relative_to(folder):
        return False
    if file.parent != folder:
        return file.relative_to(folder).parts[0].partition("-")[0] in ("summary", "runs")
    if not _OWN_TABLE.fullmatch(file.name):
        return file.name == TABLE
    with file.open(encoding="utf-8-sig", errors="replace") as lines:  # It may have millions of rows.
        header = pd.DataFrame(columns=re.split(r"[,;\t]", lines.readline(10_000).strip()))
    return not find_column(header, columns.VERDICT)


def reviewed_rows(
    folder: Path, settings: DataSettings, notes: list[str], problems: list[str]
) -> pd.DataFrame:
    """Rows like those of `read_annotations`, each with its recording's `path` ("" if missing) and `site`."""
    first = open_results(folder)
    left, parts = read_verdicts(folder, notes=notes), []
    for results in [first, *map(open_results, first.others)]:
        placed = in_results(left, results)
        parts.append(_with_audio(placed[placed["recording"] >= 0], results, settings, problems))
        left = placed[placed["recording"] < 0]
    problems += [
        f"{folder / TABLE} names '{file}', which is not one of the recordings that were searched, or fits several."
        for file in left["file"].unique()
    ]
    verdicts = pd.concat(parts, ignore_index=True)
    said = verdicts["verdict"].value_counts()
    notes.append(
        f"Learning from {counted(len(verdicts), 'verdict')}: {said.get('yes', 0):,} yes, {said.get('no', 0):,} no "
        f"and {said.get('unsure', 0):,} unsure. All other sound counts as neither calls nor background."
    )
    events = pd.concat([verdicts[:0], *(_events(own) for _, own in verdicts.groupby("path"))])
    rows = events.rename(columns={"freq_min": "low_hz", "freq_max": "high_hz"})
    rows = rows[["file", "path", "site", "channel", "start", "end", "low_hz", "high_hz", "label"]]
    fixed = {"annotated": "", "checked": True, "detected": True, "column": "label", "as_played": False}
    rows = rows.rename(columns={"file": "recording"}).assign(**fixed, source=str(folder / TABLE), line=0)
    rows.loc[~(rows["high_hz"] > rows["low_hz"]), ["low_hz", "high_hz"]] = np.nan
    return rows


def grouped_by_site(rows: pd.DataFrame, settings: DataSettings, notes: list[str]) -> pd.DataFrame:
    """The rows with `group`, if all have a site and enough sites have a call to test on."""
    if "site" not in rows or settings.group not in (None, "site") or "group" in rows:
        return rows
    if settings.group_pattern or settings.group_level:
        return rows
    sites = rows.groupby("path")["site"].transform("first").fillna("")
    with_calls = sites[~rows["label"].isin([BACKGROUND, IGNORE])].nunique()
    if settings.group or (with_calls >= FEWEST_SITES and (sites != "").all()):
        return rows.assign(group=sites)
    notes.append(
        f"Fewer than {FEWEST_SITES} sites have a confirmed call, so folds are made of recordings. "
        "The score does not show how the detector does at another site."
    )
    return rows


def _with_audio(
    verdicts: pd.DataFrame, results: Results, settings: DataSettings, problems: list[str]
) -> pd.DataFrame:
    recordings, paths = results.recordings(), {}
    for row in verdicts["recording"].unique():
        try:
            paths[row] = str(_audio_path(results, int(row), settings))
            if (text := path_text(paths[row])) != paths[row]:
                raise InputError(
                    f"{text} has a name that is not UTF-8. Rename it and search it again, which keeps its verdicts."
                )
        except InputError as error:
            problems.append(str(error))
            paths[row] = ""
    own = recordings.iloc[verdicts["recording"].to_numpy(int)]
    return verdicts.assign(
        path=verdicts["recording"].map(paths).astype(object),
        site=own["site"].to_numpy(object),
        channel=pd.to_numeric(own["channel"], errors="coerce").to_numpy(float),
    )


def _audio_path(results: Results, row: int, settings: DataSettings) -> Path:
    if settings.audio:
        with suppress(InputError):
            return find_recording(
                results.recordings().iloc[row], results.root, Path(settings.audio).expanduser()
            )
    return results.audio_path(row)


def _events(verdicts: pd.DataFrame) -> pd.DataFrame:
    """One recording's calls, background and ignored spans."""
    said = verdicts["verdict"]
    heard = verdicts.assign(start=verdicts["call_start"], end=verdicts["call_end"])[said != "no"].copy()
    heard["label"] = heard["label"].where(heard["verdict"] == "yes", IGNORE)
    start, end, label = heard["start"].to_numpy(), heard["end"].to_numpy(), pd.factorize(heard["label"])[0]
    # Two models, or two rankings, give one call two boxes. The later verdict stands.
    again = np.zeros(len(heard), bool)
    for row in range(len(heard)):
        shared = np.minimum(end[:row], end[row]) - np.maximum(start[:row], start[row])
        union = np.maximum(end[:row], end[row]) - np.minimum(start[:row], start[row])
        again[:row] |= (shared > union / 2) & (label[:row] == label[row])

    rejected = verdicts[said == "no"].assign(label=BACKGROUND, freq_min=np.nan, freq_max=np.nan)
    pieces = [
        (row, *piece)
        for row, span in enumerate(zip(rejected["start"], rejected["end"], strict=True))
        for piece in _without(*span, start, end)
    ]
    rows, starts, ends = np.array(pieces).reshape(-1, 3).T
    return pd.concat([heard[~again], rejected.iloc[rows.astype(int)].assign(start=starts, end=ends)])


def _without(first: float, last: float, starts: np.ndarray, ends: np.ndarray) -> list[tuple[float, float]]:
    """What is left of a rejected span beside these calls. A sliver is the edge of a call, and is dropped."""
    pieces, position = [], first
    near = (starts < last) & (ends > first)
    for start, end in sorted(zip(starts[near], ends[near], strict=True)):
        pieces.append((position, start))
        position = max(position, end)
    return [(start, end) for start, end in [*pieces, (position, last)] if end - start >= (last - first) / 4]
