"""Replaying a finished run into Weights & Biases: a run for each fold and a summary run, in one group."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bioacoustic.config.overrides import Overrides, assign, check_wandb_names, parse_overrides
from bioacoustic.config.settings import DataSettings, WandbSettings
from bioacoustic.config.validation import SettingError, validate
from bioacoustic.console import note, say
from bioacoustic.data.readers.load import load_clips
from bioacoustic.errors import InputError, cause_of, listing
from bioacoustic.metrics.clips import score_names
from bioacoustic.metrics.summary import clip_name, dispute
from bioacoustic.reporting import sounds
from bioacoustic.reporting.sharing import PathHider
from bioacoustic.runs.run import RunResult, describe_rows, is_run, load_run, worst_mistakes
from bioacoustic.storage import digest

MAX_PREDICTION_ROWS = 10_000
FINISH_SECONDS = 120.0
"""How long a run may take to upload, unless WANDB_FINISH_TIMEOUT says otherwise."""

# The client would otherwise also send the code, git state, packages, command line, host and terminal.
_PRIVATE = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "host": "",
    "save_code": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}
# Read before any run starts: crash reports, asking a Kubernetes cluster for its image's name, and chatter.
_ENVIRONMENT = {"WANDB_ERROR_REPORTING": "false", "WANDB_DOCKER": "", "WANDB_SILENT": "true"}
_AGENT_SETTINGS = ("run_id", "sweep_id", "sweep_param_path")


@dataclass(frozen=True)
class Logged:
    places: dict[Path, str]
    """For each run folder, its address at W&B or how to upload it."""

    def show(self) -> None:
        for folder, place in self.places.items():
            say(f"{folder}: {place}")


def log(runs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], overrides: Overrides = ()) -> Logged:
    """Send finished runs, or those in a sweep's folder, to Weights & Biases.

    `overrides` are `wandb.` settings, such as `wandb.project=NAME`. The others are as in each run's recipe.
    """
    given = parse_overrides(overrides)
    for key in given:
        if key.partition(".")[0] != "wandb":
            raise SettingError(key, "only `wandb.` settings apply here, such as wandb.project.")
    folders: dict[Path, Path] = {}
    for run in [runs] if isinstance(runs, str | os.PathLike) else runs:
        path = Path(run).expanduser()
        inside = [] if is_run(path) else sorted(filter(is_run, path.glob("*")))
        folders |= {folder.resolve(): folder for folder in inside or [path]}
    if not folders:
        raise InputError("Name the run folders to log, or a sweep's folder.")
    results = [
        _ready_to_log(folder, given) for folder in folders.values()
    ]  # Nothing is sent if one is refused.
    places: dict[Path, str] = {}
    for result in results:
        try:
            places[result.folder] = _send(result, may_go_offline=False)
        except Exception as error:
            sent = f" These were logged: {listing(places, limit=30)}." if places else ""
            raise InputError(
                f"Logging {result.folder} to W&B failed ({cause_of(error)}). "
                f"With WANDB_MODE=offline it is written to disk, to upload later.{sent}"
            ) from error
    return Logged(places)


def _ready_to_log(folder: Path, overrides: dict[str, Any]) -> RunResult:
    result = load_run(folder)
    # Only the one who logs can ask for audio or the model to be uploaded.
    tree = {"wandb": (result.recipe.get("wandb") or {}) | {"upload_audio": False, "upload_model": False}}
    for key, value in overrides.items():
        assign(tree, key, value)
    chosen = validate(WandbSettings, tree["wandb"], "wandb")
    if not chosen.project:
        raise SettingError("wandb.project", f"{folder} names no project. Add wandb.project=NAME.")
    check_wandb_names(chosen)
    if chosen.upload_model and not (folder / "model").is_dir():
        raise SettingError("wandb.upload_model", f"{folder} holds no model.")
    if chosen.upload_audio:
        _find_audio(result)
    return replace(result, recipe=result.recipe | {"wandb": chosen.model_dump()})


def _find_audio(result: RunResult) -> None:
    """Add each clip's path to the predictions. The run folder keeps only the files' names."""
    try:
        clips, _ = load_clips(validate(DataSettings, result.recipe["data"], "data"))
    except InputError as error:
        raise SettingError("wandb.upload_audio", f"this needs the data of {result.folder}. {error}") from None
    table = result.predictions.table
    table["path"] = table["file"].map(dict(zip(clips.table["file"], clips.table["path"], strict=True)))
    if len(gone := table["file"][table["path"].isna()].unique()):
        raise SettingError(
            "wandb.upload_audio", f"the data of {result.folder} no longer have {listing(gone)}."
        )


def log_to_wandb(result: RunResult) -> None:
    """Log a run whose folder is complete, if its recipe names a project. A failure is only a note."""
    if not result.recipe["wandb"]["project"]:
        return
    try:
        if place := _send(result, may_go_offline=True):
            note(place)
    except Exception as error:  # Whatever went wrong there, the run itself is done.
        note(
            f"Logging to W&B failed ({error}). The run is safe in {result.folder}. "
            f'To try again: bioacoustic log "{result.folder}"'
        )


def _send(result: RunResult, may_go_offline: bool) -> str:
    """Log one run, and say where it went. `may_go_offline`: W&B being out of reach or disabled is no error."""
    with _environment(_ENVIRONMENT):
        import wandb

        mode = wandb.setup().settings.mode
        if mode == "disabled":
            if may_go_offline:
                return ""
            raise InputError("W&B is disabled, by WANDB_MODE or `wandb disabled`")
        if mode != "offline":
            try:
                if wandb.run or wandb.login(prompt=False, verify=False):
                    return f"Logged to W&B: {_replay(result, 'online')}"
                problem = "No W&B key was found; `wandb login` stores one"
            except wandb.Error as error:
                problem = f"W&B could not be reached ({error})"
            if not may_go_offline:
                raise InputError(problem)
            note(f"{problem}.")
        folder = result.folder.resolve() / "wandb"
        # Tables and artifacts wait in the data folder until they are synced.
        with _environment({"WANDB_DATA_DIR": str(folder)}):
            _replay(result, "offline")
        return f'Logged to W&B offline. To upload: wandb sync "{folder}"'


def _replay(result: RunResult, mode: str) -> str | None:
    """Log every run, and give the summary's address."""
    metrics, hide = result.metrics, PathHider([result])
    config = hide(result.recipe) | {"fingerprint": metrics["fingerprint"]}
    with _apart_from_agent():
        for fold, scores in metrics["folds"].items():
            with _start(result, mode, "fold", f"{result.name} fold {fold}", config | {"fold": fold}) as run:
                curves = metrics["curves"].get(fold, {})
                run.define_metric("*", step_metric="epoch")
                for epoch, values in enumerate(zip_longest(*curves.values()), 1):
                    run.log(
                        {"epoch": epoch}
                        | {k: v for k, v in zip(curves, values, strict=True) if v is not None}
                    )
                run.summary.update(scores)
    with _start(result, mode, "summary", result.name, config) as run:
        run.log(_scores(metrics) | _media(result, hide))
        run.summary.update({key: metrics[key] for key in ("headline", "measures", "synthetic")})
        if result.recipe["wandb"]["upload_model"] and (result.folder / "model").is_dir():
            run.log_artifact(result.folder / "model", name=f"model-{run.id}", type="model")
        return None if mode == "offline" else run.url


@contextmanager
def _start(result: RunResult, mode: str, job_type: str, name: str, config: dict[str, Any]) -> Iterator[Any]:
    import wandb

    chosen, fingerprint = result.recipe["wandb"], result.metrics["fingerprint"]
    # An agent has already chosen the project and entity, and the client reads them itself.
    place = {} if "WANDB_SWEEP_ID" in os.environ else {key: chosen[key] for key in ("project", "entity")}
    limit = wandb.setup().settings.finish_timeout or FINISH_SECONDS
    run = wandb.init(
        **place,
        name=name,
        group=chosen["group"]
        or f"{result.folder.resolve().name[:100]}-{digest(result.recipe, fingerprint)[:8]}",
        job_type=job_type,
        tags=chosen["tags"],
        config=config,
        dir=result.folder,
        mode=mode,
        reinit="create_new",
        settings=wandb.Settings(
            init_timeout=30, finish_timeout=limit, finish_timeout_raises=True, **_PRIVATE
        ),
    )
    exit_code = 1
    try:  # The run's own `with` would print a traceback, also for Ctrl-C.
        yield run
        exit_code = 0
    finally:
        try:
            run.finish(exit_code)
        except TimeoutError:
            if exit_code == 0:
                raise InputError(
                    f"the upload did not end within {limit:g} s; WANDB_FINISH_TIMEOUT sets that limit"
                ) from None


def _scores(metrics: dict[str, Any]) -> dict[str, float]:
    """The same names for every recipe. `score` is the headline, whichever that is."""
    scores = {"score": metrics[metrics["headline"]]}
    for name in score_names(metrics):
        low, high = metrics["intervals"][name] or (None, None)
        parts = {"low": low, "high": high, "mean": metrics["mean"][name], "sd": metrics["sd"][name]}
        scores |= {name: metrics[name]} | {f"{name}_{part}": value for part, value in parts.items()}
    scores |= {name: metrics[name] for name in ("calibration_error", "seconds")}
    for section in ("baselines", "parameters", "events"):
        scores |= {f"{section}/{key}": value for key, value in (metrics.get(section) or {}).items()}
    return {name: value for name, value in scores.items() if isinstance(value, int | float)}


def _media(result: RunResult, hide: PathHider) -> dict[str, Any]:
    import wandb

    predictions = result.predictions
    rows = np.sort(np.random.default_rng(0).permutation(len(predictions))[:MAX_PREDICTION_ROWS])
    clips = predictions.select(rows).to_frame()[["file", "start", "end", "label", "predicted", "fold"]]
    clips = clips.assign(file=hide(list(clips["file"])), score=predictions.scores[rows].max(axis=1))
    per_class = pd.DataFrame(result.metrics["per_class"]).drop(columns="recall_interval")
    media = {"predictions": wandb.Table(dataframe=clips), "per_class": wandb.Table(dataframe=per_class)}
    for path in sorted((result.folder / "figures").glob("*.png")):
        # Spectrograms are a form of the audio.
        if path.stem != "classes" or result.recipe["wandb"]["upload_audio"]:
            media[f"figures/{path.stem}"] = wandb.Image(str(path))
    if result.recipe["wandb"]["upload_audio"] and len(rows := worst_mistakes(predictions)):
        media["mistakes"] = []
        for row, clip in zip(rows, hide(describe_rows(predictions, rows)), strict=True):
            sound = sounds.excerpt(result, row)
            caption = f"{clip_name(clip)}: {dispute(clip)} {sounds.playback_note(sound)}".strip()
            media["mistakes"].append(wandb.Audio(sounds.audible(sound), sounds.PLAYBACK_RATE, caption))
    return media


@contextmanager
def _apart_from_agent() -> Iterator[None]:
    """A sweep agent names one run, and the client would give that name to every run that it starts."""
    import wandb

    settings = wandb.setup().settings
    given = {name: getattr(settings, name) for name in _AGENT_SETTINGS}
    try:
        for name in given:
            setattr(settings, name, None)
        yield
    finally:
        for name, value in given.items():
            setattr(settings, name, value)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    """Set the variables that the user has not, for a while."""
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
