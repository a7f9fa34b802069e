"""A `timm` encoder's weights, for the same CNN cut elsewhere.

Layers move between `fixed` and `tuned`, and in `fixed` each batch norm is folded into its convolution.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from bioacoustic import registry
from bioacoustic.pipeline.base import Context

Tensors = dict[str, Tensor]
_NORM_TENSORS = ("running_mean", "running_var", "weight", "bias")


def recut(given: Tensors, own: Tensors, spec: registry.Spec, context: Context) -> Tensors:
    """`given` with the names and form of `own`, the state dict of the encoder that `spec` describes.

    Tensors that do not fit are passed on as they are.
    """
    if not given or given.keys() == own.keys():
        return given
    theirs, ours = ({_layer_name(name): value for name, value in each.items()} for each in (given, own))
    for conv, norm, eps in _foldable(spec, context):
        if _shape(theirs, f"{conv}.weight") != _shape(ours, f"{conv}.weight"):
            continue
        channels = _shape(ours, f"{conv}.weight")[:1]
        has_norm = all(_shape(theirs, f"{norm}.{name}") == channels for name in _NORM_TENSORS)
        if has_norm and f"{norm}.running_var" not in ours:
            _fold(theirs, conv, norm, eps)
        elif not has_norm and f"{norm}.running_var" in ours and _shape(theirs, f"{conv}.bias") == channels:
            _unfold(theirs, ours, conv, norm, eps)
    names = {_layer_name(name): name for name in given | own}
    return {names.get(name, name): value for name, value in theirs.items()}


def _layer_name(name: str) -> str:
    return name.partition(".")[2]


def _shape(tensors: Tensors, name: str) -> tuple[int, ...]:
    return tuple(tensors[name].shape) if name in tensors else ()


def _foldable(spec: registry.Spec, context: Context) -> Iterator[tuple[str, str, float]]:
    """Each convolution with the batch norm that follows it, and that norm's epsilon."""
    unfolded = spec | {"trainable": "all", "pretrained": False, "weights": None}
    with torch.random.fork_rng(devices=[]):
        trunk = registry.create("encoder", unfolded, replace(context, saved=None)).tuned
    layers = {
        node: trunk.get_submodule(node.target) for node in trunk.graph.nodes if node.op == "call_module"
    }
    for node, layer in layers.items():
        if isinstance(layer, nn.BatchNorm2d) and type(layers.get(node.args[0])) is nn.Conv2d:
            yield node.args[0].target, node.target, layer.eps


def _fold(theirs: Tensors, conv: str, norm: str, eps: float) -> None:
    mean, variance, gain, shift = (theirs.pop(f"{norm}.{name}") for name in _NORM_TENSORS)
    theirs[f"{conv}.weight"], theirs[f"{conv}.bias"] = fuse_conv_bn_weights(
        theirs[f"{conv}.weight"], theirs.get(f"{conv}.bias"), mean, variance, eps, gain, shift
    )


def _unfold(theirs: Tensors, ours: Tensors, conv: str, norm: str, eps: float) -> None:
    """A convolution and a batch norm that compute the same as the folded convolution.

    Many pairs do. This one keeps our statistics and the length of our filters, so it recovers a pretrained layer.
    """
    folded, folded_bias = theirs[f"{conv}.weight"].double(), theirs.pop(f"{conv}.bias")
    filters = ours[f"{conv}.weight"].double()
    mean, variance, gain, _ = (ours[f"{norm}.{name}"] for name in _NORM_TENSORS)
    their_length, our_length = (weight.flatten(1).norm(dim=1) for weight in (folded, filters))
    scale = torch.where(our_length > 0, their_length / our_length, 1).copysign(gain)
    per_filter = scale[:, None, None, None]
    bias = ours.get(f"{conv}.bias")
    theirs |= {
        f"{conv}.weight": torch.where(per_filter != 0, folded / per_filter, filters),
        f"{norm}.running_mean": mean,
        f"{norm}.running_var": variance,
        f"{norm}.weight": scale * (variance + eps).sqrt(),
        f"{norm}.bias": folded_bias + scale * (mean if bias is None else mean - bias),
    }
    if bias is not None:
        theirs[f"{conv}.bias"] = bias
