"""A traced CNN as plain data, so that a saved model opens without timm, even if timm changes the model.

Only the layers and operations named here can be written or read, and their arguments are numbers.
"""

import operator
import re
from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional

_POOLING = ("kernel_size", "stride", "padding", "ceil_mode")
_LAYERS: dict[type[nn.Module], tuple[str, ...]] = {
    nn.Conv2d: (
        "in_channels",
        "out_channels",
        "kernel_size",
        "stride",
        "padding",
        "dilation",
        "groups",
        "bias",
    ),
    nn.BatchNorm2d: ("num_features", "eps"),
    nn.MaxPool2d: (*_POOLING, "dilation"),
    nn.AvgPool2d: (*_POOLING, "count_include_pad"),
    **dict.fromkeys((nn.ReLU, nn.ReLU6, nn.SiLU, nn.Hardswish, nn.Hardsigmoid), ("inplace",)),
    **dict.fromkeys((nn.Identity, nn.Sigmoid), ()),
}
_FUNCTIONS = {f.__name__: f for f in (operator.add, operator.mul, torch.cat, functional.hardsigmoid)}
_METHODS = ("mean", "sigmoid")
_KEYWORDS = {"dim", "keepdim", "inplace"}
_LAYER_NAME = re.compile(r"[a-z0-9]\w*(\.[a-z0-9]\w*)*", re.ASCII)
_LARGEST_NUMBER = 8192

Step = dict[str, Any]


def describe(trunk: fx.GraphModule) -> list[Step] | None:
    """The graph's steps in order, or None if it has any that cannot be written."""
    places = {node: place for place, node in enumerate(trunk.graph.nodes)}
    steps = []
    for node in places:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda source: {"step": places[source]})
        step = {"op": node.op, "target": node.target, "args": args, "kwargs": dict(kwargs)}
        if node.op == "call_module":
            layer = trunk.get_submodule(node.target)
            kind = type(layer)
            if kind not in _LAYERS or getattr(layer, "padding_mode", "zeros") != "zeros":
                return None
            settings = {name: getattr(layer, name) for name in _LAYERS[kind]}
            if "bias" in settings:
                settings["bias"] = settings["bias"] is not None
            step |= {"layer": kind.__name__, "settings": settings}
        elif node.op == "call_function":
            step["target"] = node.target.__name__ if node.target in _FUNCTIONS.values() else None
        steps.append(step)
    try:
        with torch.device("meta"):
            rebuild(steps)
    except (KeyError, ValueError):
        return None
    return steps


def rebuild(steps: list[Step]) -> fx.GraphModule:
    """Undo `describe`. Raises KeyError or ValueError for anything else."""
    graph, layers = fx.Graph(), {}
    kinds = {kind.__name__: kind for kind in _LAYERS}
    nodes: list[fx.Node] = []
    for place, step in enumerate(steps):
        op, target = step["op"], step["target"]
        if op == "call_module" and _LAYER_NAME.fullmatch(target):
            kind = kinds[step["layer"]]
            layers[target] = kind(**{name: _value(step["settings"][name], []) for name in _LAYERS[kind]})
        elif op == "call_function":
            target = _FUNCTIONS[target]
        elif op in ("placeholder", "output"):
            target = f"{op}_{place}"
        elif op != "call_method" or target not in _METHODS:
            raise ValueError(f"step {place} is not a known operation")
        if not step["kwargs"].keys() <= _KEYWORDS:
            raise ValueError(f"step {place} has an unknown keyword")
        kwargs = {name: _value(value, nodes) for name, value in step["kwargs"].items()}
        nodes.append(graph.create_node(op, target, _value(step["args"], nodes), kwargs, f"step_{place}"))
    return fx.GraphModule(layers, graph)


def _value(stored: Any, nodes: list[fx.Node]) -> Any:
    if isinstance(stored, dict):
        return nodes[stored["step"]]
    if isinstance(stored, list | tuple):
        return tuple(_value(item, nodes) for item in stored)
    if stored is None or (isinstance(stored, int | float) and abs(stored) <= _LARGEST_NUMBER):
        return stored
    raise ValueError(f"{stored!r:.40} is not a number up to {_LARGEST_NUMBER}")
