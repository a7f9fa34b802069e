"""Classify and detect animal sounds, with a score you can believe."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bioacoustic.config.catalogue import components
    from bioacoustic.config.recipe import load_recipe, recipes
    from bioacoustic.config.validation import SettingError
    from bioacoustic.data.audit import audit
    from bioacoustic.data.cache import cache
    from bioacoustic.downloads import download
    from bioacoustic.errors import InputError
    from bioacoustic.inference.detect import detect
    from bioacoustic.inference.evaluate import evaluate
    from bioacoustic.inference.predict import embed, predict
    from bioacoustic.inference.search.search import search
    from bioacoustic.models.export import export
    from bioacoustic.models.model import Model, load_model
    from bioacoustic.pipeline.base import (
        Augmentation,
        Batches,
        Callback,
        Classifier,
        Context,
        Encoder,
        Frontend,
        Head,
        Loss,
        Optimizer,
        Scheduler,
        Signal,
        weights_digest,
    )
    from bioacoustic.pipeline.contract import check_component
    from bioacoustic.pipeline.crops import Crops
    from bioacoustic.pipeline.estimator import Estimator, Examples
    from bioacoustic.pipeline.padding import Padded, Streams, time_mask
    from bioacoustic.registry import load_plugin, register
    from bioacoustic.reporting.compare import compare
    from bioacoustic.reporting.summary.summarize import summarize
    from bioacoustic.reporting.tracking import log
    from bioacoustic.reviewing.review import review
    from bioacoustic.runs.run import load_run
    from bioacoustic.sweeps.sweep import sweep
    from bioacoustic.training.datamodule import KFoldDataModule
    from bioacoustic.training.fit import fit
    from bioacoustic.training.module import RecipeModule

# Both libraries report on their use unless told otherwise before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Idle NumPy threads would otherwise spin on the cores that torch needs next.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")

# Imported on first use: torch alone would cost `--help` seconds.
_HOMES = {
    "config.catalogue": ["components"],
    "data.audit": ["audit"],
    "data.cache": ["cache"],
    "downloads": ["download"],
    "errors": ["InputError"],
    "reporting.compare": ["compare"],
    "runs.run": ["load_run"],
    "reporting.tracking": ["log"],
    "inference.detect": ["detect"],
    "inference.evaluate": ["evaluate"],
    "models.export": ["export"],
    "models.model": ["Model", "load_model"],
    "inference.predict": ["embed", "predict"],
    "pipeline.base": [
        "Batches",
        "Signal",
        "weights_digest",
        "Augmentation",
        "Callback",
        "Optimizer",
        "Scheduler",
        "Classifier",
        "Context",
        "Encoder",
        "Frontend",
        "Head",
        "Loss",
    ],
    "pipeline.contract": ["check_component"],
    "pipeline.crops": ["Crops"],
    "pipeline.estimator": ["Estimator", "Examples"],
    "pipeline.padding": ["Padded", "Streams", "time_mask"],
    "config.validation": ["SettingError"],
    "config.recipe": ["load_recipe", "recipes"],
    "registry": ["load_plugin", "register"],
    "training.datamodule": ["KFoldDataModule"],
    "training.module": ["RecipeModule"],
    "training.fit": ["fit"],
    "sweeps.sweep": ["sweep"],
    "inference.search.search": ["search"],
    "reviewing.review": ["review"],
    "reporting.summary.summarize": ["summarize"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "Augmentation", "Batches", "Callback", "Classifier", "Context", "Crops", "Encoder", "Estimator",
    "Examples", "Frontend", "Head", "InputError", "KFoldDataModule", "Loss", "Model", "Optimizer", "Padded",
    "RecipeModule", "Scheduler", "SettingError", "Signal", "Streams", "audit", "cache", "check_component",
    "compare", "components", "detect", "download", "embed", "evaluate", "export", "fit", "load_model",
    "load_plugin", "load_recipe", "load_run", "log", "predict", "recipes", "register", "review", "search",
    "summarize", "sweep", "time_mask", "weights_digest",
]  # fmt: skip
