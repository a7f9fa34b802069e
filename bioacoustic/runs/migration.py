"""Brings runs that earlier versions stored up to today's keys. No stored score is changed."""

from contextlib import suppress
from typing import Any

from bioacoustic import registry
from bioacoustic.config.migration import upgrade_recipe
from bioacoustic.config.recipe import PIPELINE
from bioacoustic.config.settings import DataSettings, SplitSettings, TrainSettings
from bioacoustic.errors import InputError
from bioacoustic.metrics.events import ANY_OVERLAP, HALF_OVERLAP
from bioacoustic.metrics.types import Metrics

# What a schedule did before it had arguments.
_SCHEDULE_ARGUMENTS = {"plateau": {"factor": 0.5, "epochs": 4}}
# Arguments that earlier runs lack, with the values that change nothing.
_ADDED_ARGUMENTS: dict[str, dict[str, Any]] = {
    "autoencoder": {"weight_decay": 0.0},
    "gru": {"standardize": True},
    "lstm": {"standardize": True},
    "mfcc_rearrange": {"max_frames": None},
    "onnx": {"time_axis": 1},
    "ridge": {"mixes": []},
    "timm": {"first_stage": None},
}


def upgrade_run_recipe(stored: dict[str, Any]) -> dict[str, Any]:
    """The recipe as this version would store it, so that old and new runs show no false differences."""
    recipe = upgrade_recipe(stored)
    data, train = {"tight_clips": False} | recipe["data"], dict(recipe["train"])
    if isinstance(schedule := train["schedule"], str):  # Stored before optimizers were components.
        train["schedule"] = {"name": schedule, **_SCHEDULE_ARGUMENTS.get(schedule, {})}
        train["optimizer"] = {"name": "adamw", "betas": [0.9, 0.999]}
        recipe = recipe | {"augment": _effective_augmentations(recipe)}
    return recipe | {
        **_upgrade_slots(recipe),
        "data": DataSettings().model_dump(mode="json") | data,
        "split": SplitSettings().model_dump(mode="json") | recipe["split"],
        "train": TrainSettings().model_dump(mode="json") | train,
    }


def _upgrade_slots(owner: dict[str, Any]) -> dict[str, registry.Spec]:
    return {slot: _with_added_arguments(owner[slot]) for slot in PIPELINE if owner.get(slot)}


def _with_added_arguments(spec: registry.Spec) -> registry.Spec:
    if spec["name"] == "parallel":
        branches = {name: branch and _upgrade_branch(branch) for name, branch in spec["branches"].items()}
        return spec | {"branches": branches}
    return spec | _ADDED_ARGUMENTS.get(spec["name"], {}) | spec


def _upgrade_branch(branch: dict[str, Any]) -> dict[str, Any]:
    return {"optional": False} | branch | _upgrade_slots(branch)


def _effective_augmentations(recipe: dict[str, Any]) -> list[registry.Spec]:
    """`load_recipe` now leaves out `gain` before a front end that removes loudness."""
    frontend, others = recipe["frontend"], [spec for spec in recipe["augment"] if spec["name"] != "gain"]
    with suppress(InputError):  # A run opens even if its front end's plugin is not installed.
        if others != recipe["augment"] and registry.lookup("frontend", frontend["name"]).cls.removes_level(
            frontend
        ):
            return others
    return recipe["augment"]


def upgrade_metrics(metrics: Metrics) -> None:
    """Add the keys that a detector's `events` lack, in place. Format 1 counted calls only at any overlap."""
    if "events" not in metrics:
        return
    events = metrics["events"]
    events.setdefault("min_iou", HALF_OVERLAP if "any_overlap" in events else ANY_OVERLAP)
    if events["min_iou"] == ANY_OVERLAP:
        for row in [events, *events["per_class"].values()]:
            row["time_flagged"] = None
            row["any_overlap"] = {
                "precision": row["precision"],
                "recall": row["recall"],
                "f1": row["f1"],
                "found": row["found"],
                "false_alarms": row["false_alarms"],
            }
