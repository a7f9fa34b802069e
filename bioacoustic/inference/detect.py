"""Finding calls in long recordings."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, get_args

import pandas as pd

from bioacoustic import console
from bioacoustic.audio.decode import Channel
from bioacoustic.audio.faults import fault_notes
from bioacoustic.audio.files import find_audio
from bioacoustic.data.defaults import checked_channel
from bioacoustic.data.readers.recordings import DETECTIONS
from bioacoustic.errors import InputError, counted, listing, suggest
from bioacoustic.executor import run_jobs
from bioacoustic.inference.birdnet.model import BirdNetModel
from bioacoustic.inference.birdnet.scan import SpeciesScan
from bioacoustic.inference.birdnet.species import SpeciesList
from bioacoustic.inference.detection.activity import activity_plot, with_sound
from bioacoustic.inference.detection.best_clips import clip_folders, save_best_clips
from bioacoustic.inference.detection.clock import start_time
from bioacoustic.inference.detection.jobs import EVENT_COLUMNS, Job, Searched
from bioacoustic.inference.detection.ledger import Entry, Ledger, updated_ledger
from bioacoustic.inference.detection.scan import Scan
from bioacoustic.inference.detection.tables import audacity_text, output_names, raven_text
from bioacoustic.inference.ensemble import ModelSources, Scorer, is_birdnet, listed, load_scorer
from bioacoustic.interrupts import interruptible
from bioacoustic.memory import keep_freed_memory
from bioacoustic.metrics.predictions import UNFAMILIAR
from bioacoustic.models.model import Model, ModelSource
from bioacoustic.outputs import OutputFolder
from bioacoustic.storage import csv_text, digest, real_path, write_bytes

Format = Literal["csv", "raven", "audacity"]
MOST_SPECIES_SHOWN = 20


@dataclass(frozen=True)
class Detections:
    events: pd.DataFrame
    """`file`, `start`, `end`, `label`, `score`, and `time` if any file's name gives a clock time.

    BirdNET's also have `common_name`, and a fitted model's `unfamiliar`.
    These are of the recordings that were given. `detections.csv` also holds
    those of earlier runs.
    """
    thresholds: dict[str, float]
    """The classes that were looked for."""
    searched: int
    """How many recordings were searched, now or by an earlier run."""
    seconds: float
    """How much sound was searched. Digital silence is left out."""
    written: list[Path]
    failed: dict[str, str]
    notes: list[str]
    silent_seconds: float = 0.0
    common_names: dict[str, str] = field(default_factory=dict, repr=False)
    """By label, if the model is BirdNET."""

    def show(self) -> None:
        length = _duration(self.seconds)
        console.say(
            f"{counted(len(self.events), 'detection')} in {counted(self.searched, 'recording')}, {length} of audio."
        )
        counts = self.events["label"].value_counts()
        if self.common_names:
            self._show_species(counts)
        else:
            console.show_table(
                ["class", "threshold", "detections"],
                [(name, f"{value:g}", counts.get(name, 0)) for name, value in self.thresholds.items()],
            )
        for note in self.notes:
            console.say(note)
        console.say(f"Wrote {listing(self.written, 5)}.")

    def _show_species(self, counts: pd.Series) -> None:
        shown = [
            (name, self.common_names[name], count) for name, count in counts[:MOST_SPECIES_SHOWN].items()
        ]
        if shown:
            console.show_table(["species", "common name", "detections"], shown)
        rest = f" The table has the {len(shown)} commonest." if len(counts) > len(shown) else ""
        console.say(f"Found {len(counts):,} of the {len(self.thresholds):,} species looked for.{rest}")


@interruptible()
def detect(
    model: ModelSources,
    audio: str | Path | Iterable[str | Path],
    out: str | Path,
    format: Format = "csv",
    threshold: float | None = None,
    hop: float | None = None,
    save_clips: int = 0,
    workers: int = 1,
    cluster: str | None = None,
    channel: Channel | None = None,
    species: SpeciesList | None = None,
    lat: float | None = None,
    lon: float | None = None,
    week: int | None = None,
) -> Detections:
    """Search recordings, and folders of them, for the model's classes. A list of models is an ensemble.

    `out` gets `detections.csv`, and with `format` a Raven table or Audacity labels for each recording.
    `threshold`, `hop` (seconds between windows) and `channel` replace the model's own. `save_clips` is how many
    of each class's best detections to save as audio. The same call again does only what is left.
    Results of the same model and settings add up in `out`, and any others are numbered.

    The model `"birdnet"` needs no training. It looks for `species` (a text file, or a list of names), or for
    those expected at `lat` and `lon` in the week of each file's date, or in `week` (1 to 48).
    """
    if format not in get_args(Format):
        raise InputError(f"There is no format '{format}'. {suggest(format, get_args(Format))}")
    if save_clips < 0 or workers < 1:
        raise InputError(
            f"save_clips must be 0 or more and workers 1 or more, not {save_clips} and {workers}."
        )
    folder = OutputFolder(Path(out).expanduser())
    inputs = [Path(path).expanduser() for path in ([audio] if isinstance(audio, str | Path) else audio)]
    recordings = _find_recordings(inputs, folder.root)
    sources = listed(model)
    loaded: Scorer | BirdNetModel
    scan: Scan | SpeciesScan
    if len(sources) == 1 and is_birdnet(sources[0]):
        loaded = BirdNetModel()
        channel = checked_channel(channel) or loaded.channel
        scan = SpeciesScan.plan(loaded, threshold, hop, channel, species, lat, lon, week)
        thresholds = dict.fromkeys(scan.classes(loaded, recordings), scan.threshold)
        common_names, send_paths = dict(loaded.common_names), False
    elif any(option is not None for option in (species, lat, lon, week)):
        raise InputError("--species, --lat, --lon and --week are only for the pretrained model `birdnet`.")
    else:
        loaded = load_scorer(sources)
        scan = Scan.plan(loaded, threshold, hop, channel)
        thresholds, common_names, send_paths = scan.thresholds, {}, bool(workers > 1 or cluster)
    keep_freed_memory()
    write_bytes(
        folder.state / "README.txt", b"This folder lets `bioacoustic detect` resume and add to its results.\n"
    )

    fingerprint = loaded.fingerprint
    sent = tuple(_on_disk(source, folder) for source in sources) if send_paths else loaded
    jobs = {
        path: Job(path.absolute(), sent, fingerprint, scan, folder.state.absolute()) for path in recordings
    }
    results: dict[Path, Searched | str] = {
        path: saved for path, job in jobs.items() if (saved := job.finished())
    }
    notes = [f"Already done: {counted(len(results), 'recording')}."] if results else []
    left = [path for path in recordings if path not in results]
    running = run_jobs(Job.run, [jobs[path] for path in left], workers=workers, cluster=cluster)
    results |= dict(zip(left, console.track(running, "Recordings", len(left)), strict=True))
    failed = {str(path): cause for path in recordings if isinstance(cause := results[path], str)}
    done = {path: result for path in recordings if isinstance(result := results[path], Searched)}

    names = output_names(list(done), inputs)
    entries = [
        Entry(str(path), str(path.absolute()), str(real_path(path)), str(names[path]), result)
        for path, result in done.items()
    ]
    with updated_ledger(
        folder.state / f"results-{digest(fingerprint, asdict(scan))}.json", entries
    ) as ledger:
        every = sorted(ledger.earlier + ledger.current, key=lambda e: (Path(e.file).parts, e.result.audio))
        written = _write_summaries(folder, every, list(thresholds), common_names, ledger.owner)
        if format != "csv":
            written += [_write_labels(folder, format, entry, loaded.band, common_names) for entry in every]
    if save_clips:
        present = [entry for entry in ledger.earlier if entry.is_present] + ledger.current
        if len(events := _event_table(present, common_names)):
            by_file = {entry.file: Path(entry.name) for entry in present}
            window = loaded.window / loaded.sample_rate
            clips, gone = save_best_clips(events, by_file, folder.root, save_clips, window, scan.channel)
            written.append(clips)
            failed |= gone
    seconds = sum(result.sound_seconds for result in done.values())
    return Detections(
        _event_table(ledger.current, common_names),
        thresholds,
        searched=len(done),
        seconds=seconds,
        written=written,
        failed=failed,
        notes=notes + _cautions(loaded, scan, done) + _earlier_notes(ledger, written[0]) + folder.notes,
        silent_seconds=_silent_seconds(done),
        common_names=common_names,
    )


def _find_recordings(inputs: list[Path], out: Path) -> list[Path]:
    """Each recording once, without the clips that an earlier run saved under the folders searched."""
    asked = [real_path(path) for path in inputs]
    saved = [f for f in map(real_path, clip_folders(out)) if not any(p.is_relative_to(f) for p in asked)]
    found = [path for path in find_audio(inputs) if not any(real_path(path).is_relative_to(f) for f in saved)]
    if not any(map(os.path.lexists, found)):
        raise InputError(f"There are no recordings at {listing(inputs) or 'the paths given'}.")
    return found


def _on_disk(model: ModelSource, folder: OutputFolder) -> Path:
    """Where workers can open the model."""
    if not isinstance(model, Model):
        return Path(model).expanduser().absolute()
    copy = folder.state.absolute() / f"model-{model.fingerprint}"
    model.save(copy)
    return copy


def _named(events: pd.DataFrame, common_names: dict[str, str]) -> pd.DataFrame:
    if not common_names:
        return events
    return events.assign(common_name=events["label"].map(common_names.get))


def _event_table(entries: list[Entry], common_names: dict[str, str]) -> pd.DataFrame:
    results = [(entry.file, entry.result) for entry in entries]
    rows = [(file, *event) for file, result in results for event in result.events]
    events = pd.DataFrame(rows, columns=["file", *EVENT_COLUMNS])
    events = _named(events.astype({"start": float, "end": float, "score": float}), common_names)
    if clocks := {file: start for file, _ in results if (start := start_time(Path(file)))}:
        began = pd.to_datetime(events["file"].map(clocks.get))
        events["time"] = (began + pd.to_timedelta(events["start"], unit="s")).dt.round("ms")
    if any(result.unfamiliar is not None for _, result in results):
        marks = [mark for _, result in results for mark in result.unfamiliar or []]
        events[UNFAMILIAR] = pd.Series(marks, dtype=bool)
    return events


def _write_summaries(
    folder: OutputFolder, entries: list[Entry], classes: list[str], common_names: dict[str, str], owner: str
) -> list[Path]:
    events = _event_table(entries, common_names)
    written = [folder.write(Path(DETECTIONS), ".csv", _encoded(csv_text(events)), owner)]
    recorded = [
        stretch
        for entry in entries
        if (start := start_time(Path(entry.given)))
        for stretch in with_sound(start, entry.result.info.seconds, entry.result.silences)
    ]
    if recorded and classes:
        plot = activity_plot(events.dropna(subset="time"), classes, recorded)
        written.append(folder.write(Path("activity"), ".png", plot, owner))
    return written


def _write_labels(
    folder: OutputFolder,
    format: Format,
    entry: Entry,
    band: tuple[float, float],
    common_names: dict[str, str],
) -> Path:
    info = entry.result.info
    events = _named(pd.DataFrame(entry.result.events, columns=EVENT_COLUMNS), common_names)
    # Raven and Audacity play a time-expanded file slowly, and their boxes must lie on what they show.
    events[["start", "end"]] *= info.time_expansion
    stem = Path(f"{entry.name}.{DETECTIONS}")
    if format == "audacity":
        return folder.write(stem, ".txt", _encoded(audacity_text(events)), entry.owner)
    low, high = (min(edge, info.sample_rate / 2) / info.time_expansion for edge in band)
    text = raven_text(
        events, Path(entry.absolute), 1 if info.channel == "mean" else info.channel, (low, high)
    )
    return folder.write(stem, ".selections.txt", _encoded(text), entry.owner)


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")  # A file name that is not UTF-8 keeps its bytes.


def _cautions(
    model: Scorer | BirdNetModel, scan: Scan | SpeciesScan, done: dict[Path, Searched]
) -> list[str]:
    rates = sorted({result.info.sample_rate for result in done.values()})
    notes = [warning for rate in rates if (warning := model.band_warning(rate))]
    if isinstance(scan, SpeciesScan):
        notes += scan.notes(done)
    elif not isinstance(model, BirdNetModel):
        notes += _class_cautions(model, scan, done)
    marks = [mark for result in done.values() for mark in result.unfamiliar or []]
    if any(marks):
        notes.append(
            f"{sum(marks):,} of {counted(len(marks), 'detection')} marked unfamiliar: far from all that the "
            "model trained on. Listen before you count those."
        )
    notes += fault_notes({path: result.info for path, result in done.items()})
    if silent := [path for path, result in done.items() if result.silences]:
        notes.append(
            f"{_duration(_silent_seconds(done))} of digital silence is not counted as searched: {listing(silent, 3)}."
        )
    return notes


def _class_cautions(model: Scorer, scan: Scan, done: dict[Path, Searched]) -> list[str]:
    notes = []
    if passed_over := [name for name in model.classes if name not in scan.thresholds]:
        notes.append(f"Taken as background and not reported: {listing(passed_over)}.")
    elif not model.multilabel:
        notes.append(
            "This model must give every sound one of its classes, so it also reports plain background. "
            "Train it with a class named `noise`, or train the `detector` recipe on annotations."
        )
    covered = sum(end - start for result in done.values() for start, end, _, _ in result.events)
    if model.multilabel and covered > 0.8 * max(sum(result.info.seconds for result in done.values()), 60):
        notes.append("Detections cover nearly all the audio. Listen to some: the threshold may be too low.")
    return notes


def _earlier_notes(ledger: Ledger, table: Path) -> list[str]:
    if not ledger.earlier:
        return []
    count = sum(len(entry.result.events) for entry in ledger.earlier)
    notes = [
        f"{table} also holds {counted(count, 'detection')} in {counted(len(ledger.earlier), 'recording')} "
        "from earlier runs."
    ]
    paths = {entry.absolute for entry in ledger.current}
    if reused := sorted({entry.file for entry in ledger.earlier if entry.absolute in paths}):
        notes.append(f"These paths held other audio before, and the table has both: {listing(reused, 3)}.")
    return notes


def _silent_seconds(done: dict[Path, Searched]) -> float:
    return sum(end - start for result in done.values() for start, end in result.silences)


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds / 60:.1f} min"
