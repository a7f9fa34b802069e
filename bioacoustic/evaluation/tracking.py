"""Replaying a finished run into Weights & Biases: a run for each fold and a summary run, in one group."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from bioacoustic.console import note
from bioacoustic.evaluation import sounds
from bioacoustic.evaluation.metrics import score_names
from bioacoustic.evaluation.results import RunResult, describe_rows, worst_mistakes
from bioacoustic.evaluation.sharing import PathHider
from bioacoustic.evaluation.summary import clip_name, dispute
from bioacoustic.storage import digest

MAX_PREDICTION_ROWS = 10_000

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


def log_to_wandb(result: RunResult) -> None:
    """Log a run whose folder is complete, if its recipe names a project. A failure is only a note."""
    if not result.recipe["wandb"]["project"]:
        return
    try:
        with _environment(_ENVIRONMENT):
            _log_online_or_offline(result)
    except Exception as error:  # Whatever went wrong there, the run itself is done.
        note(f"Logging to W&B failed ({error}). The run is safe in {result.folder}.")


def _log_online_or_offline(result: RunResult) -> None:
    import wandb

    mode = wandb.setup().settings.mode
    if mode == "disabled":
        return
    if mode != "offline":
        try:
            if wandb.run or wandb.login(prompt=False, verify=False):
                note(f"Logged to W&B: {_replay(result, 'online')}")
                return
            note("No W&B key was found; `wandb login` stores one.")
        except wandb.Error as error:
            note(f"W&B could not be reached ({error}).")
    folder = result.folder.resolve() / "wandb"
    # Tables and artifacts wait in the data folder until they are synced.
    with _environment({"WANDB_DATA_DIR": str(folder)}):
        _replay(result, "offline")
    note(f'Logged to W&B offline. To upload: wandb sync "{folder}"')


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


def _start(result: RunResult, mode: str, job_type: str, name: str, config: dict[str, Any]) -> Any:
    import wandb

    chosen, fingerprint = result.recipe["wandb"], result.metrics["fingerprint"]
    # An agent has already chosen the project and entity, and the client reads them itself.
    place = {} if "WANDB_SWEEP_ID" in os.environ else {key: chosen[key] for key in ("project", "entity")}
    return wandb.init(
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
        settings=wandb.Settings(init_timeout=30, **_PRIVATE),
    )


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
