"""Finding calls in long recordings."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from bioacoustic import console
from bioacoustic.audio.decode import AudioInfo, Channel
from bioacoustic.data.defaults import checked_channel
from bioacoustic.data.results.folder import WEEK
from bioacoustic.data.results.writer import detection_table
from bioacoustic.errors import InputError, counted, suggest
from bioacoustic.executor import run_jobs
from bioacoustic.inference.birdnet.model import BirdNetModel
from bioacoustic.inference.birdnet.scan import SpeciesScan
from bioacoustic.inference.birdnet.species import SpeciesList, week_of
from bioacoustic.inference.detection.collected import Collected, collect
from bioacoustic.inference.detection.detections import Detections
from bioacoustic.inference.detection.jobs import Job
from bioacoustic.inference.detection.ledger import Entry, open_ledger
from bioacoustic.inference.detection.model_notes import search_notes
from bioacoustic.inference.detection.notes import card_notes, earlier_notes, survey_notes
from bioacoustic.inference.detection.scan import Scan
from bioacoustic.inference.detection.searched import Searched
from bioacoustic.inference.detection.survey import Origin, Survey
from bioacoustic.inference.detection.tables import output_names
from bioacoustic.inference.detection.written import Format, write_clips, write_labels, write_tables
from bioacoustic.inference.ensemble import ModelSources, Scorer, is_birdnet, listed, load_scorer
from bioacoustic.interrupts import interruptible
from bioacoustic.memory import keep_freed_memory
from bioacoustic.models.model import Model, ModelSource
from bioacoustic.outputs import OutputFolder
from bioacoustic.storage import digest, write_bytes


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
    time_pattern: str | None = None,
    timezone: str | None = None,
    site_level: int | None = None,
    site_pattern: str | None = None,
    sites: str | Path | None = None,
    site: str | None = None,
) -> Detections:
    """Search recordings, and folders of them, for the model's classes. A list of models is an ensemble.

    `out` gets `detections.csv`, `recordings.csv`, and with `format` each recording's Raven or Audacity table.
    `threshold`, `hop` (seconds between windows) and `channel` replace the model's own. `save_clips` is how many
    of each class's best detections to save as audio. The same call again does only what is left.
    Results of the same model and settings add up in `out`, and any others are numbered.

    The model `"birdnet"` needs no training. It looks for `species` (a text file, or a list of names), or for
    those expected at `lat` and `lon` in the week of each file's date, or in `week` (1 to 48).

    `time_pattern` reads start times from names, as in `%d-%m-%Y_%H%M`. `timezone` is that of the clocks which
    do not state theirs. A recording's site is the first folder below the audio, or that at `site_level`, or
    the group that `site_pattern` finds in its name, or `site` for them all. `sites` is a table of sites and
    deployments.
    """
    if format not in get_args(Format):
        raise InputError(f"There is no format '{format}'. {suggest(format, get_args(Format))}")
    if save_clips < 0 or workers < 1:
        raise InputError(
            f"save_clips must be 0 or more and workers 1 or more, not {save_clips} and {workers}."
        )
    folder = OutputFolder(Path(out).expanduser())
    inputs = [Path(path).expanduser() for path in ([audio] if isinstance(audio, str | Path) else audio)]
    survey = Survey.plan(inputs, folder.root, time_pattern, timezone, site_level, site_pattern, sites, site)
    sources = listed(model)
    loaded: Scorer | BirdNetModel
    scan: Scan | SpeciesScan
    if len(sources) == 1 and is_birdnet(sources[0]):
        loaded = BirdNetModel()
        channel = checked_channel(channel) or loaded.channel
        scan = SpeciesScan.plan(loaded, threshold, hop, channel, species, lat, lon, week)
        common_names, send_paths = dict(loaded.common_names), False
    elif any(option is not None for option in (species, lat, lon, week)):
        raise InputError("--species, --lat, --lon and --week are only for the pretrained model `birdnet`.")
    else:
        loaded = load_scorer(sources)
        scan = Scan.plan(loaded, threshold, hop, channel)
        common_names, send_paths = {}, bool(workers > 1 or cluster)
    keep_freed_memory()
    write_bytes(
        folder.state / "README.txt", b"This folder lets `bioacoustic detect` resume and add to its results.\n"
    )

    fingerprint = loaded.fingerprint
    sent = tuple(_on_disk(source, folder) for source in sources) if send_paths else loaded
    job = Job(Path(), sent, fingerprint, scan, folder.state.absolute())
    infos: dict[Path, AudioInfo] = {}
    failed: dict[str, str] = {}
    with open_ledger(folder.state / f"results-{digest(fingerprint, asdict(scan))}.sqlite") as ledger:
        survey, notes = survey.under(ledger.setting("roots", [])), list[str]()
        names = output_names(survey.recordings, inputs)
        for place, origin, result in _results(survey, job, workers, cluster, notes):
            path = survey.recordings[place]
            ledger.stage(Entry.of(path, origin, result, names[place]))
            if isinstance(result, str):
                failed[str(path)] = result
            else:
                infos[path] = result.info
        with ledger.updated():
            table = ledger.remember_survey(survey)
            tables = collect(ledger.entries(), table, common_names)
            if isinstance(scan, SpeciesScan) and scan.is_weekly:
                tables.recordings[WEEK] = _weeks(tables.recordings["time"])
            about = _about(sources, loaded, scan, tables)
            written = write_tables(folder, ledger.owner, about, tables, table)
            if format != "csv":
                written += write_labels(folder, format, ledger, loaded.band, common_names)
            if save_clips:
                window = loaded.window / loaded.sample_rate
                clips, gone = write_clips(folder, ledger, tables, save_clips, window, scan.channel)
                written, failed = written + clips, failed | gone
    own = tables.detections[tables.current[tables.detections["recording"]]]
    done = tables.recordings[tables.current & (tables.recordings["seconds"] > 0)]
    events = detection_table(own, tables.recordings, tables.gaps)
    events = events.astype(dict.fromkeys(events.select_dtypes("category"), str))
    notes += survey_notes(tables, ledger.copies, table is not None)
    notes += search_notes(loaded, scan, done, events, infos) + earlier_notes(tables, written[0])
    notes += [] if survey.named_sites else card_notes(tables)
    return Detections(
        events,
        about["thresholds"],
        searched=len(done),
        seconds=float(done["seconds_searched"].sum()),
        written=written,
        failed=failed,
        notes=notes + folder.notes,
        silent_seconds=float(done["seconds_silent"].sum()),
        common_names=common_names,
    )


def _results(
    survey: Survey, template: Job, workers: int, cluster: str | None, notes: list[str]
) -> Iterator[tuple[int, Origin, Searched | str]]:
    """Each recording's place in the survey, origin and result. Those of earlier runs are not searched again."""

    def job(place: int, origin: Origin) -> Job:
        week = template.scan.week_at(origin.start) if isinstance(template.scan, SpeciesScan) else None
        return replace(template, recording=survey.recordings[place].absolute(), week=week)

    left = []
    for place, path in enumerate(console.track(survey.recordings, "Start times", len(survey.recordings))):
        origin = survey.origin(path)
        if saved := job(place, origin).finished():
            yield place, origin, saved
        else:
            left.append((place, origin))
    if done := len(survey.recordings) - len(left):
        notes.append(f"Already done: {counted(done, 'recording')}.")
    running = run_jobs(Job.run, (job(*each) for each in left), workers=workers, cluster=cluster)
    for (place, origin), result in zip(left, console.track(running, "Recordings", len(left)), strict=True):
        yield place, origin, result


def _weeks(times: pd.Series) -> pd.Series:
    days = times.dt.normalize()
    return days.map({day: week_of(day) for day in days.dropna().unique()}).fillna(0).astype(int)


def _about(
    sources: list[ModelSource], model: Scorer | BirdNetModel, scan: Scan | SpeciesScan, tables: Collected
) -> dict[str, Any]:
    common_names, ruled_out = {}, {}
    if isinstance(scan, SpeciesScan) and isinstance(model, BirdNetModel):
        read = tables.recordings[tables.recordings["seconds"] > 0]
        weeks = read[WEEK].unique().tolist() if scan.is_weekly else []
        ruled_out = scan.ruled_out(model, weeks)
        # Results of an earlier version may be of other weeks.
        classes = [
            *scan.classes(model, (week or None for week in weeks)),
            *tables.detections["label"].unique(),
        ]
        common_names = {label: model.common_names[label] for label in classes}
    thresholds = {
        label: scan.threshold_of(label)
        for label in (scan.thresholds if isinstance(scan, Scan) else common_names)
    }
    return {
        "kind": "detect",
        "model": ", ".join(str(each) if isinstance(each, str | Path) else "fitted model" for each in sources),
        "fingerprint": model.fingerprint,
        "thresholds": thresholds,
        "floors": {
            label: min(tables.floors.get(label, tables.floor), at) for label, at in thresholds.items()
        },
        "band": [float(edge) for edge in model.band],
        "window": model.window / model.sample_rate,
        "hop": scan.hop / model.sample_rate,
        "ruled_out": ruled_out,
        "common_names": common_names,
    }


def _on_disk(model: ModelSource, folder: OutputFolder) -> Path:
    """Where workers can open the model."""
    if not isinstance(model, Model):
        return Path(model).expanduser().absolute()
    copy = folder.state.absolute() / f"model-{model.fingerprint}"
    model.save(copy)
    return copy
