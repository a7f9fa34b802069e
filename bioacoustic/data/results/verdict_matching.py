"""Which recording and which detection a verdict is about."""

from pathlib import PureWindowsPath

import numpy as np
import pandas as pd

from bioacoustic.data.readers.names import caseless
from bioacoustic.data.results.folder import EXCERPTS
from bioacoustic.data.results.verdict_table import VERDICTS, base_name

_SAME_SECONDS = 5e-4
_INSIDE = 0.8


def with_recordings(verdicts: pd.DataFrame, recordings: pd.DataFrame) -> pd.DataFrame:
    """The verdicts with `recording`, a row number or -1, and with that recording's `file`.

    A recording is found by its checksum. A row that a person typed has none, and needs a path that only one fits.
    """
    names = list(zip(verdicts["checksum"], verdicts["file"], strict=True))
    rows: dict[tuple[str, str], int] = {}
    if checksums := set(verdicts["checksum"]) - {""}:
        same = recordings[recordings["checksum"].isin(checksums)]
        for row, checksum, file in zip(same.index, same["checksum"], same["file"], strict=True):
            for way in _names(checksum, file):
                rows[way] = row if rows.get(way, row) == row else -1
    found = np.array(
        [next((rows[way] for way in _names(*name) if rows.get(way, -1) >= 0), -1) for name in names], int
    )
    if (typed := (verdicts["checksum"] == "").to_numpy()).any():
        files = verdicts["file"].to_numpy()
        found[typed] = _only_row(recordings["file"], files[typed])
        if (left := typed & (found < 0)).any():
            found[left] = _by_ending(recordings["path"], files[left])
    verdicts = verdicts.assign(recording=found)
    verdicts.loc[found >= 0, "file"] = recordings["file"].iloc[found[found >= 0]].to_numpy(object)
    again = verdicts.duplicated(["recording", "start", "end", "label"], keep="last") & (found >= 0)
    return verdicts[~again].reset_index(drop=True)


def checksums_here(others: pd.DataFrame, recordings: pd.DataFrame) -> dict[str, str]:
    """The checksum among `recordings` of each of `others` that is the same file, searched on another channel.

    One of the two must be the mean. Two single channels may hold different sounds.
    """
    found: dict[str, str] = {}
    for column in ("stamp", EXCERPTS):
        if column in others and column in recordings:
            columns = [column, "file", "channel", "checksum"]
            pairs = others.loc[others[column] != "", columns].merge(recordings[columns], on=column)
            same_name = pairs["file_x"].map(base_name) == pairs["file_y"].map(base_name)
            pairs = pairs[same_name & (pairs[["channel_x", "channel_y"]] == "mean").any(axis=1)]
            pairs = pairs.drop_duplicates(["checksum_x", "checksum_y"]).drop_duplicates(
                "checksum_x", keep=False
            )
            found |= zip(pairs["checksum_x"], pairs["checksum_y"], strict=True)
    return found


def matched_verdicts(detections: pd.DataFrame, verdicts: pd.DataFrame) -> np.ndarray:
    """For each detection, the position of its verdict, or -1. Only the same recording and label count.

    A verdict belongs to the detection with its times. If there is none, as after a run of another model, it goes to
    the one that overlaps its corrected box most, by over half of their union, or to one whose times it rounds.
    Failing that, a confirmed call confirms a detection that holds it. A rejected span rejects all that lie in it.
    """
    matched = np.full(len(detections), -1, np.int32)
    if detections.empty or verdicts.empty:
        return matched
    by = "recording" if "recording" in detections and "recording" in verdicts else "file"
    near = np.flatnonzero(detections[by].isin(verdicts[by].unique()).to_numpy())
    mine, theirs = _group_numbers(detections[[by, "label"]].iloc[near], verdicts[[by, "label"]])
    near, mine = near[mine >= 0], mine[mine >= 0]
    start, end = (detections[name].to_numpy()[near].astype(float) for name in ("start", "end"))
    boxes = verdicts[["start", "end", "call_start", "call_end"]].to_numpy(float)
    verdict, row = _pairs(mine, start, end, theirs, boxes.min(axis=1), boxes.max(axis=1))
    start, end, (given_start, given_end, call_start, call_end) = start[row], end[row], boxes[verdict].T

    apart = np.maximum(abs(start - given_start), abs(end - given_end))
    shared = np.minimum(end, call_end) - np.maximum(start, call_start)
    overlap = shared / np.maximum(np.maximum(end, call_end) - np.minimum(start, call_start), 1e-9)
    word = verdicts["verdict"].to_numpy(object)[verdict]
    rounded = apart <= _rounding(boxes[:, :2])[verdict]
    holds = (word == "yes") & (shared >= _INSIDE * (call_end - call_start)) & (shared > 0)
    exact = apart <= np.minimum(_SAME_SECONDS, 0.1 * (end - start))
    fit = np.select(
        [exact, overlap > 0.5, rounded, holds], [6 - apart, 4 + overlap, 3 - apart, 1 + overlap], 0
    )

    order = np.argsort(-fit, kind="stable")
    best = order[np.unique(verdict[order], return_index=True)[1]]
    best = best[fit[best] > 0]
    own = np.isin(verdict, verdict[exact])
    inside = (word == "no") & ~own & (shared >= _INSIDE * (end - start)) & (shared > 0)
    taken = np.union1d(best, np.flatnonzero(inside))
    # Written last, and so winning: a detection's own verdict, then a confirmed call, then the latest.
    taken = taken[np.lexsort((verdict[taken], (word[taken] == "yes") & ~exact[taken], exact[taken]))]
    matched[near[row[taken]]] = verdict[taken]
    return matched


def said(verdicts: pd.DataFrame, matched: np.ndarray) -> pd.Categorical:
    """The verdict at each of these positions, and "" for -1."""
    codes = np.append(pd.Index(VERDICTS).get_indexer(verdicts["verdict"]), len(VERDICTS)).astype(np.int8)
    return pd.Categorical.from_codes(codes[matched], [*VERDICTS, ""])


def _names(checksum: str, file: str) -> list[tuple[str, str]]:
    """The ways to know a recording, the surest first: where it was, after a move, and after a new name."""
    return [(checksum, file), (checksum, f"*/{base_name(file)}"), (checksum, "*")]


def _only_row(values: pd.Series, wanted: np.ndarray) -> np.ndarray:
    """The position of each wanted value, or -1 unless it is there exactly once."""
    rows = np.flatnonzero(values.isin(set(wanted)).to_numpy())
    rows = rows[~values.iloc[rows].duplicated(keep=False).to_numpy()]
    return np.append(rows, -1)[pd.Index(values.iloc[rows].to_numpy(object), object).get_indexer(wanted)]


def _by_ending(paths: pd.Series, names: np.ndarray) -> np.ndarray:
    """The one path that ends as each name does, such as `north/dawn.wav`, or -1."""

    def parts(name: str) -> tuple[str, ...]:
        return tuple(part for part in PureWindowsPath(caseless(name)).parts if part != "..")

    endings = {name: parts(name) for name in set(names)}
    candidates: dict[str, list[int]] = {ending[-1]: [] for ending in endings.values() if ending}
    for row, path in enumerate(paths):
        candidates.get(caseless(base_name(path)), []).append(row)
    found = {}
    for name, ending in endings.items():
        rows = candidates[ending[-1]] if ending else []
        fits = [row for row in rows if parts(str(paths.iloc[row]))[-len(ending) :] == ending]
        found[name] = fits[0] if len(fits) == 1 else -1
    return np.array([found[name] for name in names])


def _group_numbers(detections: pd.DataFrame, verdicts: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """A number for each pair of recording and label that has verdicts, and -1 for other detections."""
    mine, theirs = np.zeros(len(detections), np.int64), np.zeros(len(verdicts), np.int64)
    for column in verdicts:
        codes, names = pd.factorize(verdicts[column].to_numpy(object))
        own_codes, own_names = pd.factorize(detections[column])
        own = pd.Index(names, object).get_indexer(np.asarray(own_names, object))[own_codes]
        mine = np.where((own < 0) | (mine < 0), -1, mine * len(names) + own)
        theirs = theirs * len(names) + codes
    theirs, pairs = pd.factorize(theirs)
    return pd.Index(pairs).get_indexer(mine), theirs


def _pairs(
    group: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    wanted: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each verdict with every detection of its group that comes within half a second of it."""
    stride = max(end.max(initial=0), last.max()) + 2
    order = np.argsort(group * stride + start, kind="stable")
    starts, reached = (group * stride + start)[order], np.maximum.accumulate((group * stride + end)[order])
    low = np.searchsorted(reached, wanted * stride + first - 0.5)
    counts = np.maximum(np.searchsorted(starts, wanted * stride + last + 0.5, "right") - low, 0)
    verdict = np.repeat(np.arange(len(wanted)), counts)
    return verdict, order[np.arange(counts.sum()) + np.repeat(low - (np.cumsum(counts) - counts), counts)]


def _rounding(times: np.ndarray) -> np.ndarray:
    """How far each row's times may have moved if they were rounded to the digits that they have."""
    digits = [np.isclose(times, times.round(count), rtol=0, atol=1e-9).all(axis=1) for count in range(4)]
    return np.select(digits, [0.500001 * 10.0**-count for count in range(4)], 0)
