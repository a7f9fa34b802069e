"""Torch to ONNX, for any batch size and length, with the few translations that the exporter lacks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bioacoustic.pipeline.encoders.onnx_file import PLACEHOLDER_DOMAIN, OnnxEncoder

OPSET = 18
_GATE_ORDERS = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}
"""Where torch keeps each of ONNX's gates."""


def translate(module: nn.Module, function: Callable[[Tensor], dict[str, Tensor]], example: Tensor) -> Any:
    """`function`, whose weights are `module`'s, as an ONNX model with the input `waveform`."""
    import onnx

    inner = {
        part.digest: onnx.load_from_string(part.graph)
        for part in module.modules()
        if isinstance(part, OnnxEncoder)
    }
    opset = max([OPSET, *map(_opset, inner.values())])
    axes = {0: "batch", example.ndim - 1: "samples"} if example.shape[-1] > 1 else {0: "batch"}
    names = list(function(example))
    program = torch.onnx.export(
        _Traced(module, function).eval(),
        (example.contiguous(),),
        output_names=[f"output/{name}" for name in names],
        dynamic_shapes=(axes,),
        opset_version=opset,
        optimize=False,  # It takes a small constant, such as the 1e-8 under a root, for zero.
        verbose=False,
    )
    assert program
    _name_outputs(program.model.graph, names)
    model = program.model_proto
    _embed(model, inner)
    # These hold stack traces, with the paths of this computer.
    for entry in (model.graph, *model.graph.node, *model.graph.value_info):
        entry.ClearField("metadata_props")
    return model


def _name_outputs(graph: Any, names: list[str]) -> None:
    """The exporter names tensors after their operations, so `embedding` may be taken."""
    for node in graph:
        for value in node.outputs:
            if value.name in names:
                value.name = f"inner/{value.name}"
    for value, name in zip(graph.outputs, names, strict=True):
        value.name = name


class _Traced(nn.Module):
    def __init__(self, module: nn.Module, function: Callable[[Tensor], dict[str, Tensor]]) -> None:
        super().__init__()
        self.module, self.function = module, function

    def forward(self, waveform: Tensor) -> tuple[Tensor, ...]:
        with _Translations():
            return tuple(self.function(waveform).values())


def _mean(values: Tensor, *axes: Any, **options: Any) -> Tensor:
    """onnxruntime adds in order, which loses quiet sound under a DC offset. A second pass recovers it."""
    rough = torch.mean(values, *axes, **options)
    return rough + torch.mean(values - rough, *axes, **options) if options.get("keepdim") else rough


def _recurrent(
    kind: str, inputs: Tensor, start: Any, weights: Sequence[Tensor], biased: bool, layers: int, *flags: Any
) -> tuple[Tensor, ...]:
    """ONNX's own LSTM or GRU. Torch's tracer takes minutes over these, or fixes their length."""
    *_, bidirectional, batch_first = flags
    directions, each = 1 + bidirectional, 4 if biased else 2
    starts = list(start) if kind == "LSTM" else [start]
    sequence = inputs.transpose(0, 1) if batch_first else inputs
    steps, batch, units = *sequence.shape[:2], starts[0].shape[2]
    gates = _GATE_ORDERS[kind]
    weights = [torch.cat([weight.chunk(len(gates))[gate] for gate in gates]) for weight in weights]
    attributes: dict[str, Any] = {
        "hidden_size": units,
        "direction": "bidirectional" if bidirectional else "forward",
    }
    if kind == "GRU":
        attributes["linear_before_reset"] = 1
    ends = []
    for layer in range(layers):
        rows = slice(layer * directions, (layer + 1) * directions)
        entry, carry, *biases = (torch.stack(weights[place::each][rows]) for place in range(each))
        bias = torch.cat(biases, dim=1) if biased else None
        states, *end = torch.onnx.ops.symbolic_multi_out(
            kind,
            [sequence, entry, carry, bias, None, *(state[rows] for state in starts)],
            attributes,
            dtypes=[inputs.dtype] * (1 + len(starts)),
            shapes=[(steps, directions, batch, units), *[(directions, batch, units)] * len(starts)],
        )
        sequence = states.transpose(1, 2).flatten(2)
        ends.append(end)
    return sequence.transpose(0, 1) if batch_first else sequence, *map(torch.cat, zip(*ends, strict=True))


class _Translations(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _TRANSLATIONS.get(function, function)(*args, **(kwargs or {}))


_TRANSLATIONS: dict[Any, Any] = {
    Tensor.mean: _mean,
    torch.lstm: partial(_recurrent, "LSTM"),
    torch.gru: partial(_recurrent, "GRU"),
}


def _opset(model: Any) -> int:
    return max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))


def _embed(model: Any, inner: dict[str, Any]) -> None:
    """Put each ONNX encoder's own graph where it left a placeholder."""
    import onnx

    domains = {entry.domain: entry.version for entry in model.opset_import}
    nodes = []
    for place, node in enumerate(model.graph.node):
        if node.domain != PLACEHOLDER_DOMAIN:
            nodes.append(node)
            continue
        encoder = onnx.version_converter.convert_version(inner[node.attribute[0].s.decode()], _opset(model))
        graph = onnx.compose.add_prefix_graph(encoder.graph, f"encoder{place}/")
        nodes.append(onnx.helper.make_node("Identity", node.input, [graph.input[0].name]))
        nodes.extend(graph.node)
        nodes.append(
            onnx.helper.make_node("Cast", [graph.output[0].name], node.output, to=onnx.TensorProto.FLOAT)
        )
        model.graph.initializer.extend(graph.initializer)
        domains = {entry.domain: entry.version for entry in encoder.opset_import} | domains
    del model.graph.node[:], model.opset_import[:]
    model.graph.node.extend(nodes)
    domains.pop(PLACEHOLDER_DOMAIN, None)
    model.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in domains.items())
