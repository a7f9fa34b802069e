"""`log`: sending finished runs to W&B."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bioacoustic.config.overrides import Overrides, assign, check_wandb_names, parse_overrides
from bioacoustic.config.settings import DataSettings, WandbSettings
from bioacoustic.config.validation import SettingError, validate
from bioacoustic.console import say
from bioacoustic.data.readers.load import load_clips
from bioacoustic.errors import InputError, cause_of, listing
from bioacoustic.reporting.sharing import PathHider
from bioacoustic.reporting.wandb_runs.client import Group, private_environment, users_mode
from bioacoustic.reporting.wandb_runs.content import log_summary, replay_fold
from bioacoustic.runs.layout import is_run
from bioacoustic.runs.run import RunResult, load_run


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
            places[result.folder] = _send(result)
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
    if chosen.upload_model and not result.model_folder.is_dir():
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


def _send(result: RunResult) -> str:
    """Log one run, and say where it went."""
    metrics = result.metrics
    group = Group.of(
        result.folder, result.name, result.recipe, metrics["fingerprint"], PathHider.of([result])
    )
    with private_environment():
        if (mode := users_mode()) == "disabled":
            raise InputError("W&B is disabled, by WANDB_MODE or `wandb disabled`")
        for fold in metrics["folds"]:
            with group.finishing(group.start(mode, fold)) as run:
                replay_fold(run, metrics, fold)
        with group.finishing(group.start(mode)) as run:
            log_summary(run, result)
            return group.place_of(run)
