"""Finding calls in long recordings."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal, get_args

import pandas as pd

from bioacoustic import console
from bioacoustic.audio.decode import Channel
from bioacoustic.audio.files import find_audio
from bioacoustic.data.inputs.recordings import DETECTIONS
from bioacoustic.errors import InputError, counted, listing, suggest
from bioacoustic.executor import run_jobs
from bioacoustic.inference.detection.activity import activity_plot
from bioacoustic.inference.detection.best_clips import clip_folders, save_best_clips
from bioacoustic.inference.detection.clock import start_time
from bioacoustic.inference.detection.jobs import EVENT_COLUMNS, Job, Searched
from bioacoustic.inference.detection.output import OutputFolder
from bioacoustic.inference.detection.search import Search
from bioacoustic.inference.detection.tables import audacity_text, output_names, raven_text
from bioacoustic.inference.model import Model, ModelSource, load_model
from bioacoustic.storage import csv_text, full_path, write_bytes

Format = Literal["csv", "raven", "audacity"]


@dataclass(frozen=True)
class Detections:
    events: pd.DataFrame
    """`file`, `start`, `end`, `label`, `score`, and `time` if any file's name gives a clock time."""
    thresholds: dict[str, float]
    """The classes that were looked for."""
    searched: int
    """How many recordings were searched, now or by an earlier run."""
    seconds: float
    written: list[Path]
    failed: dict[str, str]
    notes: list[str]

    def show(self) -> None:
        length = f"{self.seconds / 3600:,.1f} h" if self.seconds >= 3600 else f"{self.seconds / 60:.1f} min"
        console.say(
            f"{counted(len(self.events), 'detection')} in {counted(self.searched, 'recording')}, {length} of audio."
        )
        counts = self.events["label"].value_counts()
        console.show_table(
            ["class", "threshold", "detections"],
            [(name, f"{threshold:g}", counts.get(name, 0)) for name, threshold in self.thresholds.items()],
        )
        for note in self.notes:
            console.say(note)
        console.say(f"Wrote {listing(self.written, 5)}.")


def detect(
    model: ModelSource,
    audio: str | Path | Iterable[str | Path],
    out: str | Path,
    format: Format = "csv",
    threshold: float | None = None,
    hop: float | None = None,
    save_clips: int = 0,
    workers: int = 1,
    cluster: str | None = None,
    channel: Channel | None = None,
) -> Detections:
    """Search recordings, and folders of them, for the model's classes.

    `out` gets `detections.csv`, and with `format` a Raven table or Audacity labels for each recording.
    `threshold`, `hop` (seconds between windows) and `channel` replace the model's own. `save_clips` is how many
    of each class's best detections to save as audio. The same call again does only what is left.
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
    loaded = load_model(model) if isinstance(model, str | PathLike) else model
    search = Search.plan(loaded, threshold, hop, channel)
    write_bytes(folder.state / "README.txt", b"This folder lets `bioacoustic detect` resume.\n")

    fingerprint = loaded.fingerprint
    sent = _on_disk(model, fingerprint, folder) if workers > 1 or cluster else loaded
    jobs = {
        path: Job(path.absolute(), sent, fingerprint, search, folder.state.absolute()) for path in recordings
    }
    results = {path: result for path, job in jobs.items() if (result := job.finished())}
    notes = [f"Already done: {counted(len(results), 'recording')}."] if results else []
    left = [path for path in recordings if path not in results]
    running = run_jobs(Job.run, [jobs[path] for path in left], workers=workers, cluster=cluster)
    results |= dict(zip(left, console.track(running, "Recordings", len(left)), strict=True))
    done = {path: results[path] for path in recordings if not results[path].failure}

    events = _event_table(done)
    names = output_names(recordings, inputs)
    written = _write_summaries(folder, events, done, search)
    if save_clips and len(events):
        window = loaded.window / loaded.sample_rate
        by_file = {str(path): name for path, name in names.items()}
        written.append(save_best_clips(events, by_file, folder.root, save_clips, window, search.channel))
    if format != "csv":
        written += [
            _write_labels(folder, format, path, names[path], done[path], loaded.band, search.channel)
            for path in done
        ]
    return Detections(
        events,
        search.thresholds,
        searched=len(done),
        seconds=sum(result.seconds for result in done.values()),
        written=written,
        failed={str(path): results[path].failure for path in recordings if path not in done},
        notes=notes + _cautions(loaded, search, done, folder),
    )


def _find_recordings(inputs: list[Path], out: Path) -> list[Path]:
    """Each recording once, without the clips that an earlier run saved under the folders searched."""
    asked = [path.resolve() for path in inputs]
    saved = [f.resolve() for f in clip_folders(out) if not any(p.is_relative_to(f.resolve()) for p in asked)]
    distinct: dict[Path, Path] = {}
    for path in find_audio(inputs):
        if not any(path.resolve().is_relative_to(folder) for folder in saved):
            distinct.setdefault(full_path(path), path)
    if not any(path.exists() for path in distinct.values()):
        raise InputError(f"There are no recordings at {listing(inputs) or 'the paths given'}.")
    return list(distinct.values())


def _on_disk(model: ModelSource, fingerprint: str, folder: OutputFolder) -> Path:
    """Where workers can open the model."""
    if not isinstance(model, Model):
        return Path(model).expanduser().absolute()
    copy = folder.state.absolute() / f"model-{fingerprint}"
    model.save(copy)
    return copy


def _event_table(done: dict[Path, Searched]) -> pd.DataFrame:
    rows = [(str(path), *event) for path, result in done.items() for event in result.events]
    events = pd.DataFrame(rows, columns=["file", *EVENT_COLUMNS])
    events = events.astype({"start": float, "end": float, "score": float})
    if clocks := {str(path): start for path in done if (start := start_time(path))}:
        began = pd.to_datetime(events["file"].map(clocks.get))
        events["time"] = (began + pd.to_timedelta(events["start"], unit="s")).dt.round("ms")
    return events


def _write_summaries(
    folder: OutputFolder, events: pd.DataFrame, done: dict[Path, Searched], search: Search
) -> list[Path]:
    written = [folder.write(Path(DETECTIONS), ".csv", _encoded(csv_text(events)))]
    if recorded := [(start, result.seconds) for path, result in done.items() if (start := start_time(path))]:
        plot = activity_plot(events.dropna(subset="time"), list(search.thresholds), recorded)
        written.append(folder.write(Path("activity"), ".png", plot))
    return written


def _write_labels(
    folder: OutputFolder,
    format: Format,
    path: Path,
    name: Path,
    result: Searched,
    band: tuple[float, float],
    channel: Channel,
) -> Path:
    events = pd.DataFrame(result.events, columns=EVENT_COLUMNS)
    stem = name.with_name(f"{name.name}.{DETECTIONS}")
    if format == "audacity":
        return folder.write(stem, ".txt", _encoded(audacity_text(events)))
    low, high = (min(edge, result.sample_rate / 2) for edge in band)
    number = channel if isinstance(channel, int) else 1
    return folder.write(stem, ".selections.txt", _encoded(raven_text(events, path, number, (low, high))))


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")  # A file name that is not UTF-8 keeps its bytes.


def _cautions(model: Model, search: Search, done: dict[Path, Searched], folder: OutputFolder) -> list[str]:
    rates = sorted({result.sample_rate for result in done.values()})
    notes = [warning for rate in rates if (warning := model.band_warning(rate))]
    if passed_over := [name for name in model.classes if name not in search.thresholds]:
        notes.append(f"Taken as background and not reported: {listing(passed_over)}.")
    elif not model.multilabel:
        notes.append(
            "This model must give every sound one of its classes, so it also reports plain background. "
            "Train it with a class named `noise`, or train the `detector` recipe on annotations."
        )
    covered = sum(end - start for result in done.values() for start, end, _, _ in result.events)
    if model.multilabel and covered > 0.8 * max(sum(result.seconds for result in done.values()), 60):
        notes.append("Detections cover nearly all the audio. Listen to some: the threshold may be too low.")
    if cut := [path for path, result in done.items() if result.truncated]:
        notes.append(f"Cut short, and searched as far as they go: {listing(cut, 3)}.")
    if folder.diverted:
        notes.append(
            f"Your own files have the usual names, so these were numbered: {listing(folder.diverted, 3)}."
        )
    return notes
