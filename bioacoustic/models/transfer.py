"""Starting a network from the weights of an earlier run or a checkpoint."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from bioacoustic import registry
from bioacoustic.config.settings import DataSettings
from bioacoustic.config.validation import SettingError
from bioacoustic.errors import InputError, first_line, listing
from bioacoustic.models.model import AUDIO_SETTINGS, find_model, load_model, read_description
from bioacoustic.models.network import Network
from bioacoustic.models.recut import Tensors, recut
from bioacoustic.pipeline.base import Batches
from bioacoustic.pipeline.chain import Chain
from bioacoustic.pipeline.classifiers.dense import Dense
from bioacoustic.pipeline.encoders.checkpoints import likeliest_prefixes
from bioacoustic.pipeline.encoders.cnn import Timm
from bioacoustic.pipeline.estimator import Estimator

_KEY = "train.init_from"


@dataclass(frozen=True)
class _Source:
    """A file tells only its tensors. A run also tells its components and classes."""

    tensors: Tensors
    prefix: str = ""
    components: dict[str, str] = field(default_factory=dict)
    classes: list[str] | None = None
    multilabel: bool | None = None


def inherit_audio_settings(data: DataSettings, source: str) -> DataSettings:
    """`data` with the source model's rate, band, window and tight_clips where it has none. A file has none."""
    if Path(source).expanduser().is_file():
        return data
    try:
        theirs = read_description(find_model(source)).data
    except InputError as error:
        raise SettingError(_KEY, str(error)) from error
    taken = {key: getattr(theirs, key) for key in AUDIO_SETTINGS if getattr(data, key) is None}
    # A call detector's window means something else than another model's, so only its kind takes its time scale.
    if (data.task == "calls") != (theirs.task == "calls"):
        taken = {
            key: value for key, value in taken.items() if key not in ("window", "tight_clips", "call_seconds")
        }
    # What contradicts the recipe's own rate or band is left to be chosen from the data.
    if data.high_hz and data.high_hz > taken.get("sample_rate", 2 * data.high_hz) / 2:
        del taken["sample_rate"]
    top = data.high_hz or (data.sample_rate or theirs.sample_rate or 0) / 2
    if "high_hz" in taken and not (data.low_hz or 0) < taken["high_hz"] <= top:
        del taken["high_hz"]
    if (taken.get("low_hz") or 0) >= top:
        del taken["low_hz"]
    return data.model_copy(update=taken)


def load_initial_weights(network: Network, source: str, classes: list[str]) -> str:
    """Load what `source` has for each slot, and say what that was. On an error the network is unchanged.

    A slot that is loaded no longer adapts, because its layers were trained behind the scalers that came with
    them. It still does if a slot before it has another component.
    """
    path = Path(source).expanduser()
    own = _without_counters({name: value.cpu() for name, value in network.state_dict().items()})
    try:
        given = _read_file(path, own) if path.is_file() else _read_run(path)
    except InputError as error:
        raise SettingError(_KEY, str(error)) from error
    tensors = _recut_trunks(network, _without_counters(given.tensors), own)

    loaded: Tensors = {}
    afresh, changed, settled = [], [], []
    for slot, spec in network.specs.items():
        ours, theirs = _within(own, slot), _within(tensors, slot)
        same = (
            given.components[slot] == spec["name"]
            if given.components
            else not ours or _has_layers(theirs, ours)
        )
        wanted = ours
        if slot == "classifier":
            same_classes = (given.classes, given.multilabel) == (classes, network.context.multilabel)
            wanted, theirs = _classifier_tensors(network, ours, theirs, same_classes)
            same = same and "head" not in changed and _has_layers(theirs, wanted)
        if not same:
            changed.append(slot)
            afresh += [slot] if ours else []
        elif wanted:
            _check_whole(source, f"the {slot} '{spec['name']}'", theirs, wanted)
            loaded |= {f"{slot}.{name}": theirs[name] for name in wanted}
            afresh += ["classifier's output layer"] if len(wanted) < len(ours) else []
            settled += [] if changed else [slot]
    if not loaded:
        raise SettingError(
            _KEY,
            f"{source} has no weights for this recipe's components. Use the recipe that it was fitted with. "
            "The weights of a bare timm network go in encoder.weights.",
        )
    if not all(value.isfinite().all() for value in loaded.values()):
        raise SettingError(_KEY, f"{source} holds NaN or infinite weights.")

    network.load_state_dict(loaded, strict=False)
    for slot in settled:
        vars(network.get_submodule(slot))["adapt"] = _keep_weights
    total = sum("." in name for name in own)  # The others are the calibration.
    return (
        f"{source} matches {len(loaded)} of the network's {total} tensors"
        + (f", under the prefix '{given.prefix}'" if given.prefix else "")
        + f". Starting afresh: {listing(f'the {part}' for part in [*afresh, 'calibration'])}."
    )


def _keep_weights(batches: Batches) -> None:
    """Replaces `adapt`, which would fit scalers and autoencoders again."""


def _read_run(path: Path) -> _Source:
    model = load_model(path)
    components = {slot: spec["name"] for slot, spec in model.network.specs.items()}
    return _Source(model.network.cpu().state_dict(), "", components, model.classes, model.multilabel)


def _read_file(path: Path, own: Tensors) -> _Source:
    """A safetensors file or a torch checkpoint. No code is unpickled."""
    content: Any
    try:
        if path.suffix == ".safetensors":
            content = safetensors.torch.load_file(path)
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
        state = content.get("state_dict", content)
        tensors = {str(name): value for name, value in state.items() if isinstance(value, Tensor)}
    except Exception as error:
        raise InputError(
            f"{path} could not be read ({first_line(error)}). It should be a run, a safetensors file, or a "
            "torch checkpoint that holds only tensors and plain values."
        ) from error
    wanted = {_uncut(name) for name in own if "." in name}
    prefix, *rivals = likeliest_prefixes(map(_uncut, tensors), wanted)
    if rivals:
        raise InputError(
            f"{path} holds several such networks, under {listing(map(repr, [prefix, *rivals]))}. "
            "Save the one to use in a file of its own."
        )
    return _Source({n.removeprefix(prefix): v for n, v in tensors.items() if n.startswith(prefix)}, prefix)


def _uncut(name: str) -> str:
    return re.sub(r"\bencoder\.(fixed|tuned)\.", "encoder.", name)


def _without_counters(tensors: Tensors) -> Tensors:
    return {name: value for name, value in tensors.items() if not name.endswith("num_batches_tracked")}


def _within(tensors: Tensors, module: str) -> Tensors:
    start = f"{module}."
    return {name.removeprefix(start): value for name, value in tensors.items() if name.startswith(start)}


def _recut_trunks(network: Network, tensors: Tensors, own: Tensors) -> Tensors:
    """The tensors, with those of each CNN as this network cuts it."""
    for path, chain in network.named_modules():
        if isinstance(chain, Chain) and isinstance(chain.encoder, Timm):
            at = f"{path}.encoder".lstrip(".")
            trunk = recut(
                _within(tensors, at), _within(own, at), chain.specs["encoder"], chain.contexts["encoder"]
            )
            others = {name: value for name, value in tensors.items() if not name.startswith(f"{at}.")}
            tensors = others | {f"{at}.{name}": value for name, value in trunk.items()}
    return tensors


def _fitting(theirs: Tensors, ours: Tensors) -> list[str]:
    return [name for name in ours if name in theirs and theirs[name].shape == ours[name].shape]


def _has_layers(theirs: Tensors, ours: Tensors) -> bool:
    """Whether more than a scaler fits. Many components have one of those."""
    return any(not name.startswith("scaler.") for name in _fitting(theirs, ours))


def _check_whole(source: str, component: str, theirs: Tensors, ours: Tensors) -> None:
    fitting = _fitting(theirs, ours)
    if missing := ours.keys() - set(fitting):
        fault = f"{min(missing)} is missing or has another shape"
    elif further := theirs.keys() - ours.keys():  # A ResNet-18's layers all have namesakes in a ResNet-34.
        fault = f"it has further ones, such as {min(further)}"
    else:
        return
    raise SettingError(
        _KEY,
        f"{source} matches {len(fitting)} of the {len(ours)} tensors of {component}, but {fault}. "
        "Give this component, and those before it, the arguments that they were fitted with.",
    )


def _classifier_tensors(
    network: Network, ours: Tensors, theirs: Tensors, same_classes: bool
) -> tuple[Tensors, Tensors]:
    """Those of our tensors that can be loaded, and what the source has for them."""
    classifier, context = network.parts[-1], network.contexts["classifier"]
    if isinstance(classifier, Estimator):  # It is fitted in one go.
        return {}, {}
    if not same_classes:
        # The output layer is whatever changes shape with the number of classes.
        with torch.random.fork_rng(devices=[]):
            wider = registry.create(
                "classifier", network.specs["classifier"], replace(context, classes=context.classes + 1)
            )
        ours = {name: ours[name] for name in _fitting(wider.state_dict(), ours)}
    if isinstance(classifier, Dense):
        theirs = _for_dense_scaler(classifier, context.width, theirs)
    return ours, {name: theirs[name] for name in ours if name in theirs}


def _for_dense_scaler(dense: Dense, width: int, theirs: Tensors) -> Tensors:
    """`dense` has a scaler only after frozen components, so one side may lack it."""
    first = next(place for place, layer in enumerate(dense.layers) if isinstance(layer, nn.Linear))
    weight, bias = theirs.get(f"layers.{first}.weight"), theirs.get(f"layers.{first}.bias")
    mean, scale = theirs.get("scaler.mean"), theirs.get("scaler.scale")
    if mean is None or scale is None:
        return theirs | {"scaler.mean": torch.zeros(width), "scaler.scale": torch.ones(width)}
    if dense.scaler or weight is None or bias is None or weight.shape[1:] != scale.shape:
        return theirs
    return theirs | {
        f"layers.{first}.weight": weight / scale,
        f"layers.{first}.bias": bias - weight @ (mean / scale),
    }
