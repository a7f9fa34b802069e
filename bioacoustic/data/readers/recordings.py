"""Annotated recordings: every annotation under `data.path`, matched to its audio and given its class."""

from pathlib import Path

import numpy as np
import pandas as pd

from bioacoustic.audio.decode import probe
from bioacoustic.audio.files import walk
from bioacoustic.config.settings import DataSettings
from bioacoustic.data.clips import BACKGROUND, IGNORE, Annotations
from bioacoustic.data.demo import demo_recordings
from bioacoustic.data.readers.annotations import annotation_format, read_annotations, why_not_events
from bioacoustic.data.readers.locate import Match, RecordingIndex, audio_folder, moved_note
from bioacoustic.data.readers.measurements import refuse_measurements
from bioacoustic.data.readers.names import by_pattern, clean, from_names
from bioacoustic.data.readers.reviewed import grouped_by_site, has_verdicts, is_result_table, reviewed_rows
from bioacoustic.data.readers.sheets import TABLE_SUFFIXES
from bioacoustic.data.readers.verdicts import DETECT_OUTPUT, unchecked_error
from bioacoustic.data.readers.verdicts import DETECTIONS as DETECTIONS
from bioacoustic.data.results.verdicts import TABLE
from bioacoustic.errors import InputError, listing
from bioacoustic.storage import full_path

UNNAMED_CLASS = "call"

_LISTED = 10


def is_annotated(settings: DataSettings) -> bool:
    """Whether `data.path` is to be read as events in long recordings, and not as clips."""
    if settings.task != "auto" or settings.path is None:
        return settings.detects
    path = Path(settings.path).expanduser()
    if has_verdicts(path.parent if path.name == TABLE else path):
        return True
    files = _candidates(path) if path.is_dir() else [path]
    return any(
        file.is_file() and file.stat().st_size > 4 and _program_wrote(file)
        for file in files
        if file == path or not DETECT_OUTPUT.fullmatch(file.name)
    )


def read_recordings(settings: DataSettings) -> Annotations:
    path = full_path(Path(settings.path or demo_recordings()).expanduser())
    if settings.label_level:
        raise InputError(
            "data.label_level is for clips. For annotations, set data.label or data.label_pattern."
        )
    if not path.exists():
        raise InputError(f"data.path: {path} does not exist.")
    folder = full_path(audio_folder(path, settings))
    index, notes = RecordingIndex(folder, path if path.is_dir() else path.parent), list[str]()
    files = _candidates(path) if path.is_dir() else [path]
    reviewed = list(
        filter(has_verdicts, dict.fromkeys([path, *(f.parent for f in files if f.name == TABLE)]))
    )
    files = [file for file in files if not any(is_result_table(file, results) for results in reviewed)]
    if path.is_dir():
        files = _annotation_files(path, files, notes, required=not reviewed)
    tables = _checked_tables(files, settings, notes, required=not reviewed)
    problems: list[str] = []
    matches: dict[str, Match] = {}
    located = [
        _located(rows, source, len(tables) == 1, index, matches, notes, problems)
        for source, rows in tables.items()
    ]
    rows = pd.concat(located + [reviewed_rows(results, settings, notes, problems) for results in reviewed])
    if rows.empty and not problems:
        raise InputError(f"{path} has no verdicts yet. Check some detections with `bioacoustic review`.")
    notes += moved_note(matches, folder)
    rows = rows[rows["path"] != ""]
    # Beside a person's own annotations, unchecked detections would hide the detector's false alarms.
    rows = rows[rows["checked"] | ~rows["path"].isin(rows["path"][~rows["detected"]])].reset_index(drop=True)
    recordings = _recordings(grouped_by_site(rows, settings, notes), folder, settings, problems)
    if problems and (not settings.skip_bad_files or recordings.empty):
        raise InputError(
            "\n".join([*problems[:20], f"{len(problems)} recording(s) cannot be used."])
            + " Set data.audio if they are elsewhere, or data.skip_bad_files=true to go on without them."
        )
    if recordings.empty:
        raise InputError(f"{path} lists no recordings.")
    notes += [f"Skipped: {problem}" for problem in problems[:20]]
    if tables and (path.is_dir() or (rows["recording"] != "").any()):
        annotated = set(map(Path, rows["path"]))
        if others := [file.name for file in index.files if file not in annotated]:
            notes.append(
                f"{len(others)} recording(s) have no annotations and are left out: {listing(others, 3)}. "
                "To use one as background, give it an empty annotation file, or a row with its name alone."
            )
    events = _events(rows, recordings, settings, notes)
    return Annotations(recordings, events, list(dict.fromkeys(notes)))


def unreviewed_tables(folder: Path) -> list[Path]:
    """The Raven and Audacity files under `folder` that still have the name that `detect` gave them."""
    return [
        file for file in _candidates(folder) if file.suffix == ".txt" and DETECT_OUTPUT.fullmatch(file.name)
    ]


def _candidates(folder: Path) -> list[Path]:
    suffixes = TABLE_SUFFIXES | {".txt"}
    return sorted(
        file
        for file in walk(folder, lambda _: None)
        if file.suffix.lower() in suffixes and file.name[:2] != "~$"
    )


def _program_wrote(file: Path) -> bool:
    try:
        return annotation_format(file) != "table"
    except InputError:
        return False


def _annotation_files(folder: Path, candidates: list[Path], notes: list[str], required: bool) -> list[Path]:
    causes = {
        file: why_not_events(file) if annotation_format(file) == "table" else None for file in candidates
    }
    passed = [
        f"{file.relative_to(folder).as_posix()} is not read: {cause}."
        for file, cause in causes.items()
        if cause
    ]
    if len(passed) > _LISTED:
        passed[_LISTED:] = [f"{len(passed) - _LISTED:,} more files are not read."]
    files = [file for file, cause in causes.items() if not cause]
    if required and not files:
        problem = (
            f"{folder} holds no Raven tables, Audacity labels or tables of events. "
            "If it holds clips in a folder per class, set data.task=classify."
        )
        raise InputError("\n".join([problem, *passed]))
    notes += passed
    return files


def _checked_tables(
    sources: list[Path], settings: DataSettings, notes: list[str], required: bool
) -> dict[Path, pd.DataFrame]:
    """Each file's rows. Of a detector's table, only those of recordings in which a person checked something."""
    tables, unchecked, left = {}, [], 0
    for source in sources:
        rows = read_annotations(
            source, {"label": settings.label, "group": settings.group, "fold": settings.fold}
        )
        about, rows.attrs = rows.attrs, {}
        if about["detected"]:
            if not rows["checked"].any():
                unchecked.append(source)
                continue
            left += (~rows["checked"]).sum()
            rows = rows[rows["recording"].isin(rows["recording"][rows["checked"]])]
        elif rows.empty:  # An empty file means no calls. A row with no times and no label records that.
            nothing = {"recording": "", "label": "", "annotated": "", "checked": True}
            rows = pd.DataFrame(nothing, index=[1]).reindex(columns=rows.columns)
        notes += about["notes"]
        tables[source] = rows.assign(
            detected=bool(about["detected"]),
            column=about["column"],
            as_played=annotation_format(source) != "table",
        )
    if required and not tables:
        raise unchecked_error(unchecked)
    if unchecked:
        names = listing((source.name for source in unchecked), 4)
        notes.append(
            f"Not read, because they are a detector's output with no row marked as checked: {names}."
        )
    if left:
        notes.append(
            f"{left:,} detection(s) are not marked as checked, and count as neither calls nor "
            "background. Give each a `verdict` of yes or no."
        )
    return tables


def _located(
    rows: pd.DataFrame,
    source: Path,
    alone: bool,
    index: RecordingIndex,
    every_match: dict[str, Match],
    notes: list[str],
    problems: list[str],
) -> pd.DataFrame:
    """The file's rows, each with the `path` of its recording, or "" if that is missing."""
    names = rows["recording"].drop_duplicates()
    if names.iloc[0]:
        matches = index.named(names, source)
        every_match |= matches
    else:
        match = index.described_by(source)
        if match == Match() and alone and (only := index.only_recording(source)).path:
            match = only
            notes.append(
                f"{source.name} is taken to describe {Path(match.path).name}, the only recording there."
            )
        matches = {"": match}
    paths = {}
    for line, name in names.items():
        match = matches[name]
        paths[name] = match.path and str(index.local_copy(Path(match.path)))
        if match.path:
            continue
        if name:
            way_out = match.doubt or "Correct or remove the row."
            problems.append(
                f"{source}, line {line}: there is no recording '{name}' in {index.folder}. {way_out}"
            )
        elif match.doubt:
            problems.append(f"{source}: its recording is not beside it. {match.doubt}")
        else:
            problems.append(f"{source}: its name does not begin with that of a recording in {index.folder}.")
    return rows.assign(path=rows["recording"].map(paths), source=str(source), line=rows.index)


def _is_partly(rows: pd.DataFrame, settings: DataSettings) -> bool:
    """Whether the recording with these rows may hold calls that they do not mark."""
    if said := set(rows["annotated"]) - {""}:
        return "partly" in said
    return settings.annotated == "partly" or bool(rows["detected"].all())


def _recordings(
    rows: pd.DataFrame, folder: Path, settings: DataSettings, problems: list[str]
) -> pd.DataFrame:
    found = []
    for path, own in rows.groupby("path"):
        try:
            info = probe(path, settings.channel)
            if not info.frames:
                raise InputError(f"{path} is empty.")
        except InputError as error:
            problems.append(str(error))
            continue
        file = (
            Path(path).relative_to(folder) if Path(path).is_relative_to(folder) else Path(path)
        ).as_posix()
        recording = {"file": file, "path": path, "sample_rate": info.sample_rate, "frames": info.frames}
        recording |= {"seconds": info.seconds, "group": file, "partly": _is_partly(own, settings)}
        recording |= {"channel": info.channel, "time_expansion": info.time_expansion}
        for key in ("group", "fold"):
            if key == "group" and (
                groups := from_names([file], key, settings.group_pattern, settings.group_level)
            ):
                recording[key] = groups[0]
            elif key in rows or getattr(settings, key) not in (None, "none"):
                values = sorted(set(own[key].dropna()) - {""}) if key in rows else []
                if len(values) != 1:
                    raise InputError(
                        f"{file} must have one {key}, and its annotations give {listing(values) or 'none'}. "
                        f"Correct them, or set data.{key}=none."
                    )
                recording[key] = values[0]
        found.append(recording)
    return pd.DataFrame(found)


def _events(
    rows: pd.DataFrame, recordings: pd.DataFrame, settings: DataSettings, notes: list[str]
) -> pd.DataFrame:
    nothing_heard = rows["start"].isna() & (rows["label"] == "")
    facts = recordings[["path", "file", "seconds", "channel", "time_expansion"]]
    events = rows[~nothing_heard].merge(facts, on="path", suffixes=("", "_read"))
    # Raven and Audacity show a time-expanded recording slowed down.
    slowed = events["time_expansion"].where(events["as_played"], 1.0)
    events[["start", "end"]] = events[["start", "end"]].astype(float).div(slowed, axis=0)
    events[["low_hz", "high_hz"]] = events[["low_hz", "high_hz"]].astype(float).mul(slowed, axis=0)
    events["label"] = _classes(events, settings, notes)
    events["start"] = events["start"].astype(float).fillna(0.0)
    events["end"] = np.fmin(events["end"].astype(float), events["seconds"])
    if len(late := events[events["start"] > events["seconds"]]):
        first = late.iloc[0]
        place = f"{first['source']}, line {first['line']}" if first["line"] else first["source"]
        problem = (
            f"{place}: an event starts at {first['start']:g} s, but "
            f"{first['file']} ends at {first['seconds']:g} s ({len(late)} such events)."
        )
        if not settings.skip_bad_files:
            raise InputError(
                f"{problem} Times must be seconds within each recording. "
                "If the recording was cut short, set data.skip_bad_files=true."
            )
        notes.append(f"Skipped: {problem}")
        events = events.drop(late.index)
    if settings.channel != "mean":
        elsewhere = events["channel"].notna() & (events["channel"] != events["channel_read"])
        if elsewhere.any():
            channel = events["channel_read"][elsewhere].iloc[0]
            problem = f"{elsewhere.sum()} event(s) are marked on another channel than {channel}"
            if elsewhere.all():
                raise InputError(f"All {problem}. Set data.channel to theirs, or to mean.")
            notes.append(f"{problem}, and are ignored. See data.channel.")
            events.loc[elsewhere, "label"] = IGNORE
    events = events.drop_duplicates(["path", "start", "end", "label"])
    columns = ["file", "path", "start", "end", "low_hz", "high_hz", "label"]
    return events.sort_values(["path", "start"], ignore_index=True)[columns]


def _classes(events: pd.DataFrame, settings: DataSettings, notes: list[str]) -> pd.Series:
    typed = events["label"].astype(object)
    renames = {clean(old): clean(new) for old, new in settings.labels.items()}
    if not settings.label_pattern and (absent := sorted(set(renames) - set(typed))):
        notes.append(f"data.labels lists labels that no event has: {listing(absent)}.")
    # `background` and `ignore` keep their meaning, whatever the unlisted labels become.
    renames = {label: label for label in set(typed) if label.lower() in (BACKGROUND, IGNORE)} | renames
    if pattern := settings.label_pattern:
        unlisted = events[~typed.isin(list(renames))]
        files = unlisted["source"].where(unlisted["recording"] == "", unlisted["path"])
        distinct = list(files.unique())
        by_file = dict(zip(distinct, by_pattern(distinct, pattern, "data.label_pattern"), strict=True))
        typed = files.map(by_file).combine_first(typed)
    labels = typed.map(lambda label: renames.get(label, settings.other_labels or label)).astype(object)
    labels = labels.where(~labels.str.lower().isin([BACKGROUND, IGNORE]), labels.str.lower())
    for column, own in events.groupby("column"):
        sources = listing(own["source"].unique(), 1)
        refuse_measurements(labels[own.index], renames.values(), sources, str(column))
    blank = labels == ""
    if blank.any() and labels[~blank].isin([BACKGROUND, IGNORE]).all():
        return labels.mask(blank, UNNAMED_CLASS)
    if blank.any():
        notes.append(f"{blank.sum()} event(s) have no label, and count as neither calls nor background.")
    return labels.mask(blank, IGNORE)
