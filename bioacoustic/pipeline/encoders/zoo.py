"""Fetching a network from timm, with one clear error when that fails."""

import importlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from torch import Tensor

from bioacoustic import console
from bioacoustic.config.validation import SettingError
from bioacoustic.errors import first_line, listing, suggest
from bioacoustic.pipeline.encoders.checkpoints import Match, likeliest_prefixes, recorded_loading

Used = Callable[[Any], Iterable[str]]
"""Gives the names of the tensors that an encoder uses, of a network from timm."""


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


def create_network(model: str, pretrained: bool, weights: str | None, used: Used, **options: Any) -> Any:
    """The network, for grey images. If `weights` names a file, every tensor that is used comes from it."""
    check_source(model)
    if pretrained and weights:
        return _from_file(model, weights, used, options)
    try:
        return _import_timm().create_model(model, pretrained, in_chans=1, **options)
    except Exception as error:
        if not pretrained:
            raise SettingError("model", f"'{model}' cannot be used here ({first_line(error)}).") from error
        create_network(model, False, None, used, **options)  # If the model is at fault, this says so.
        raise SettingError(
            "model",
            f"the weights of '{model}' could not be downloaded ({first_line(error)}). Check the connection, "
            "choose another model (encoder.model=resnet18), or give a local file "
            "(encoder.weights=model.safetensors).",
        ) from error


def _from_file(model: str, file: str, used: Used, options: dict[str, Any]) -> Any:
    untrained = create_network(model, False, None, used, **options)
    names = [name for name in used(untrained) if not name.endswith("num_batches_tracked")]
    del untrained
    tensors = _read_tensors(file)
    prefix, *rivals = likeliest_prefixes(tensors, set(names))
    network, match = _load(model, tensors, prefix, names, options)
    if prefix and match.missing.intersection(names):
        # timm also knows the names that a model's authors use, and a prefix may have matched by chance.
        whole, whole_match = _load(model, tensors, "", names, options)
        if len(whole_match.loaded) > len(match.loaded):
            network, match, prefix, rivals = whole, whole_match, "", []

    matched, missing = len(match.loaded.intersection(names)), [n for n in names if n in match.missing]
    count = f"{file} matches {matched} of the {matched + len(missing)} tensors that are used of '{model}'"
    advice = "Set encoder.model to the model that these weights are for."
    if missing:
        raise SettingError("weights", f"{count}. {missing[0]} is missing or has another shape. {advice}")
    # A ResNet-34 has all the layer names of a ResNet-18, so extra layers mean another model.
    parts = tuple({f"{name.partition('.')[0]}." for name in names})
    if extra := [n for n in match.unexpected if n.startswith(parts) and n.endswith((".weight", ".gamma"))]:
        raise SettingError("weights", f"{count}, but has further layers, such as {min(extra)}. {advice}")
    if rivals:
        raise SettingError(
            "weights",
            f"{file} holds several such networks, under {listing(map(repr, [prefix, *rivals]))}. "
            "Save the one to use in a file of its own.",
        )
    console.note(f"Note: {count}" + (f", under the prefix '{prefix}'." if prefix else "."))
    return network


def _read_tensors(file: str) -> dict[str, Tensor]:
    """A checkpoint's tensors, with those in a nested dict under dotted names. No code is unpickled."""
    try:
        content = _import_timm().models.load_state_dict(str(Path(file).expanduser()), weights_only=True)
    except Exception as error:
        raise SettingError(
            "weights",
            f"{file} could not be read ({first_line(error)}). It should be a safetensors file, or a torch "
            "checkpoint that holds only tensors and plain values.",
        ) from error
    nested = {
        f"{outer}.{name}": value
        for outer, inner in content.items()
        if isinstance(inner, dict)
        for name, value in inner.items()
    }
    return {name: value for name, value in (content | nested).items() if isinstance(value, Tensor)}


def _load(
    model: str, tensors: dict[str, Tensor], prefix: str, names: list[str], options: dict[str, Any]
) -> tuple[Any, Match]:
    """The network with the tensors under `prefix`, and how they fitted."""
    state = {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
    if not state:  # timm would download weights instead.
        return None, Match(missing=set(names))
    source = {"state_dict": state, "custom_load": False}
    try:
        with recorded_loading() as match:
            network = _import_timm().create_model(
                model, True, pretrained_cfg_overlay=source, in_chans=1, **options
            )
    except Exception as error:
        raise SettingError(
            "weights",
            f"the file names {len(state.keys() & names)} of the {len(names)} tensors that are used of "
            f"'{model}', and timm cannot load it ({first_line(error)}). Is it for another encoder.model?",
        ) from error
    return network, match if match.loaded else Match(missing=set(names))
