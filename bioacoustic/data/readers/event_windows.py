"""Annotated recordings as training windows: calls, and the background between them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bioacoustic.audio.scanning import scan_starts
from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import BACKGROUND, IGNORE, Annotations, ClipSet, is_background_name, joined_labels
from bioacoustic.data.readers.names import refuse_rival_keys
from bioacoustic.data.readers.recordings import read_recordings
from bioacoustic.errors import InputError

MAX_WINDOWS = 50_000_000
MAX_CLASSES = 2000
STRETCHES_NOTE = (
    "The calls are in one recording, so folds are stretches of it. "
    "The score does not show how the detector does on another day or site."
)

# Few values to choose from, so that the folds usually choose the same and can share cached features.
_WINDOWS = np.array([0.1, 0.2, 0.3, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10])
_FREQUENCIES = np.append(0, np.outer(10.0 ** np.arange(1, 7), [1, 1.5, 2, 3, 4, 6, 8]))
_POINT_WINDOW = 1.0
_FEWEST_SAMPLES = 512

# A window with at least `_WHOLE` of a call is positive, and one with at most `_TRACE` is background.
# Both are shares of the call, or of the window if that is shorter.
_WHOLE, _TRACE = 0.75, 0.2
# Background is drawn in stretches of windows, so that false alarms merge as they would in `detect`.
_STRETCH = 8
_PARTS_OF_ONE_RECORDING = 5


@dataclass(frozen=True)
class _Windows:
    """One recording's windows. `marked` and `background` index `start` and `end`."""

    start: np.ndarray
    end: np.ndarray
    marked: np.ndarray
    """Those that touch a call or that the user marked as background. All are kept."""
    targets: np.ndarray
    weights: np.ndarray
    background: np.ndarray


def read_event_windows(settings: DataSettings) -> tuple[ClipSet, DataSettings]:
    """Windows on `detect`'s grid, and the settings with window, hop and band chosen from all the calls."""
    annotations, classes = read_classes(settings, MAX_CLASSES)
    notes = annotations.notes + [STRETCHES_NOTE] * _is_one_recording(annotations)
    settings = choose_window_and_band(annotations.calls, annotations, settings)
    table, targets = cut_event_windows(annotations, classes, settings)
    counted = table["weight"].to_numpy() > 0
    if always := [name for name, held in zip(classes, targets[counted].all(axis=0), strict=True) if held]:
        raise InputError(
            f"Every window holds '{always[0]}', so there is nothing to tell it from. Add a recording "
            f"without it, shorten data.window, or mark stretches as `{BACKGROUND}` (see data.labels)."
        )
    return ClipSet(table, classes, targets, True, annotations, notes), settings


def read_classes(
    settings: DataSettings, most: int, noise_is_background: bool = False
) -> tuple[Annotations, list[str]]:
    refuse_rival_keys(settings)
    annotations = read_recordings(settings)
    if noise_is_background and not annotations.calls["label"].map(is_background_name).all():
        labels = annotations.events["label"]
        events = annotations.events.assign(label=labels.mask(labels.map(is_background_name), BACKGROUND))
        annotations = replace(annotations, events=events)
    classes = sorted(annotations.calls["label"].unique())
    if not 0 < len(classes) <= most:
        raise InputError(
            f"{settings.path} marks {len(classes):,} classes, and this detector needs 1 to {most:,}. "
            "Check data.label, data.labels and data.other_labels."
        )
    if annotations.recordings["partly"].all() and not (annotations.events["label"] == BACKGROUND).any():
        raise InputError(
            f"{settings.path} marks only calls, in recordings that are partly annotated, so there is nothing to tell "
            f"them from. Reject some detections, mark stretches as `{BACKGROUND}`, or annotate a recording fully."
        )
    return annotations, classes


def choose_window_and_band(
    calls: pd.DataFrame, annotations: Annotations, settings: DataSettings
) -> DataSettings:
    """The settings, with the window, hop and band that suit these calls wherever they give none."""
    rates = calls["path"].map(annotations.recordings.set_index("path")["sample_rate"])
    band = _band_for(calls, settings.sample_rate or rates.max(), settings)
    high = settings.high_hz or band.get("high_hz", np.inf)
    window = settings.window or _window_for(calls, settings.sample_rate or min(rates.median(), 4 * high))
    chosen = {"task": "detect", "multilabel": True, "window": window, "hop": settings.hop or window / 4}
    return settings.model_copy(update=chosen | band)


def _is_one_recording(annotations: Annotations) -> bool:
    return len(annotations.recordings) == 1 and "fold" not in annotations.recordings


def cut_event_windows(
    annotations: Annotations, classes: list[str], settings: DataSettings
) -> tuple[pd.DataFrame, np.ndarray]:
    """A row for each window, and its targets."""
    window, hop, recordings = settings.window, settings.hop, annotations.recordings
    assert window and hop
    if hop > window or recordings["seconds"].sum() / hop > MAX_WINDOWS:
        raise InputError(
            f"data.hop is {hop:g} s. It must be at most the window ({window:g} s), "
            f"and give at most {MAX_WINDOWS:,} windows."
        )
    events = dict(list(annotations.events.groupby("path")))
    laid = [
        _label_windows(recording, events.get(recording["path"], annotations.events[:0]), classes, window, hop)
        for _, recording in recordings.iterrows()
    ]
    table, targets = _sample_windows(laid, recordings, settings.max_background)
    table = table.assign(label=joined_labels(classes, targets), window=window, hop=hop)
    if _is_one_recording(annotations):
        _divide_recording(table, annotations.calls)
    return table, targets


def _round_up_to(choices: np.ndarray, value: float) -> float:
    return float(choices[min(int(np.searchsorted(choices, value - 1e-6)), len(choices) - 1)])


def _window_for(calls: pd.DataFrame, rate: float) -> float:
    """A window long enough for nine calls in ten."""
    lengths = calls["end"] - calls["start"]
    usual = lengths[lengths > 0].quantile(0.9) if (lengths > 0).mean() > 0.5 else _POINT_WINDOW
    return _round_up_to(_WINDOWS, max(usual, _FEWEST_SAMPLES / rate))


def _band_for(calls: pd.DataFrame, rate: float, settings: DataSettings) -> dict[str, float]:
    """A band wide enough for nine calls in ten of every class, if every class has frequency bounds."""
    by_class = calls.groupby("label")
    if (by_class["high_hz"].count() < by_class.size() / 2).any():
        return {}
    high = settings.high_hz or min(
        _round_up_to(_FREQUENCIES, by_class["high_hz"].quantile(0.9).max() * 1.1), rate / 2
    )
    low = _FREQUENCIES[by_class["low_hz"].quantile(0.1).min() >= _FREQUENCIES].max()
    low = low if settings.low_hz is None else settings.low_hz
    return {"low_hz": float(low), "high_hz": float(high)} if low < high else {}


def _label_windows(
    recording: pd.Series,
    events: pd.DataFrame,
    classes: list[str],
    window: float,
    hop: float,
) -> _Windows:
    rate, frames = recording["sample_rate"], recording["frames"]
    size = max(round(window * rate), 1)
    first = scan_starts(frames, size, max(round(hop * rate), 1))
    start, end = first / rate, np.minimum(first + size, frames) / rate

    shares = {label: _shares(start, end, own, window) for label, own in events.groupby("label")}
    nothing = np.zeros(len(start), np.float32)
    ignored, marked_background = (
        shares.pop(IGNORE, nothing) > _TRACE,
        shares.pop(BACKGROUND, nothing) >= _WHOLE,
    )
    most = np.max([nothing, *shares.values()], axis=0)
    is_background = (most <= _TRACE) & ~ignored
    if recording["partly"]:
        is_background &= marked_background
        marked = np.flatnonzero(most > 0)
    else:
        # Short stretches that the user marked as background are likely hard negatives, so all are kept.
        brief = events[
            (events["label"] == BACKGROUND) & (events["end"] - events["start"] <= _STRETCH * window)
        ]
        marked = np.flatnonzero((most > 0) | (is_background & (_shares(start, end, brief, window) >= _WHOLE)))
    has_call = most[marked] >= _WHOLE
    # In a window with a whole call, a partial call of another class counts if half of it is inside.
    targets = (
        np.column_stack([shares.get(name, nothing)[marked] >= 0.5 for name in classes]) & has_call[:, None]
    )
    weights = (has_call | is_background[marked]).astype(float)
    return _Windows(start, end, marked, targets, weights, np.setdiff1d(np.flatnonzero(is_background), marked))


def _shares(start: np.ndarray, end: np.ndarray, events: pd.DataFrame, window: float) -> np.ndarray:
    """For each window, the largest share of one of these events that it holds."""
    shares = np.zeros(len(start), np.float32)
    for begins, ends in zip(events["start"], events["end"], strict=True):
        if begins == ends:  # A point marks a call of unknown length.
            begins, ends = max(begins - window / 4, 0), min(ends + window / 4, end[-1])
        near = slice(np.searchsorted(end, begins, "right"), np.searchsorted(start, ends))
        overlap = np.minimum(end[near], ends) - np.maximum(start[near], begins)
        if len(overlap):
            shares[near] = np.maximum(shares[near], overlap / overlap.max())
    return shares


def _sample_windows(
    laid: list[_Windows], recordings: pd.DataFrame, limit: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """Every marked window, and up to `limit` of the background in evenly spread stretches."""
    total = sum(len(windows.background) for windows in laid)
    drawn = np.arange(total)
    if total > limit:
        length = min(_STRETCH, limit)
        count = limit // length
        firsts = np.arange(count) * total // count + (total // count - length) // 2
        drawn = (firsts[:, None] + np.arange(length)).ravel()
    tables, targets, passed = [], [], 0
    for windows, (_, recording) in zip(laid, recordings.iterrows(), strict=True):
        mine = drawn[(drawn >= passed) & (drawn < passed + len(windows.background))] - passed
        passed += len(windows.background)
        rows = np.concatenate([windows.marked, windows.background[mine]])
        order = np.argsort(rows)
        weights = np.append(windows.weights, np.full(len(mine), total / max(len(drawn), 1)))
        table = {"file": recording["file"], "path": recording["path"]}
        table |= {"start": windows.start[rows], "end": windows.end[rows], "weight": weights}
        table |= {key: recording[key] for key in ("group", "fold") if key in recording}
        tables.append(pd.DataFrame(table).iloc[order])
        targets.append(np.pad(windows.targets, [(0, len(mine)), (0, 0)])[order])
    return pd.concat(tables, ignore_index=True), np.concatenate(targets)


def stretch_cuts(calls: pd.DataFrame) -> np.ndarray:
    """The times, between calls, that divide one recording into stretches with equally many."""
    reached = calls["end"].cummax().to_numpy()
    next_start = calls["start"].to_numpy()[1:]
    gaps = ((reached[:-1] + next_start) / 2)[next_start > reached[:-1]]
    chosen = np.arange(1, _PARTS_OF_ONE_RECORDING) * len(gaps) // _PARTS_OF_ONE_RECORDING
    return np.unique(gaps[chosen]) if len(gaps) else gaps


def _divide_recording(table: pd.DataFrame, calls: pd.DataFrame) -> None:
    """Make groups of stretches. Windows that span two are not trained on."""
    cuts, table["stretch"] = stretch_cuts(calls), True
    part = np.searchsorted(cuts, (table["start"] + table["end"]) / 2)
    table["group"] = [f"stretch {number + 1}" for number in part]
    table.loc[
        np.searchsorted(cuts, table["start"], "right") < np.searchsorted(cuts, table["end"]), "weight"
    ] = 0.0
