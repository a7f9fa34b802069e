"""Fetching a network from timm, with one clear error when that fails."""

import importlib
import sys
from pathlib import Path
from typing import Any

from bioacoustic.errors import first_line, suggest
from bioacoustic.validation import SettingError


def _import_timm() -> Any:
    """timm imports W&B if it can, for a training script that we do not use. That alone takes a second."""
    hidden = sys.modules.setdefault("wandb", None) is None  # type: ignore[arg-type]
    try:
        return importlib.import_module("timm")
    finally:
        if hidden:
            del sys.modules["wandb"]


def check_source(model: str, weights: str | None = None) -> None:
    timm = _import_timm()
    # A prefix such as `hf-hub:` would let a saved model reach the network.
    if ":" in model or not timm.is_model(model):
        hint = suggest(model, timm.list_models()).partition("Choices")[0]
        raise SettingError("model", f"timm has no model '{model}'. {hint}timm.list_models() gives the names.")
    if weights and not Path(weights).expanduser().is_file():
        raise SettingError("weights", f"there is no file {weights}.")


def create_network(model: str, pretrained: bool, weights: str | None, **options: Any) -> Any:
    """The network, for grey images."""
    timm = _import_timm()
    check_source(model)
    file = pretrained and weights and str(Path(weights).expanduser())
    overlay = {"file": file, "custom_load": False} if file else None
    try:
        return timm.create_model(model, pretrained, pretrained_cfg_overlay=overlay, in_chans=1, **options)
    except Exception as error:
        if not pretrained:
            raise SettingError("model", f"'{model}' cannot be used here ({first_line(error)}).") from error
        create_network(model, False, None, **options)  # If it is the model and not its weights, this says so.
        raise SettingError(
            "weights" if weights else "model",
            f"the weights of '{model}' could not be {f'read from {weights}' if weights else 'downloaded'} "
            f"({first_line(error)}). Check the connection, choose another model (encoder.model=resnet18), "
            "or give a local file (encoder.weights=model.safetensors).",
        ) from error
