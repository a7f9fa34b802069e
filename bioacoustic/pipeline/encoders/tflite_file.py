"""The weights in a TensorFlow Lite file, read without TensorFlow."""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Operation(NamedTuple):
    kind: str
    """TensorFlow Lite's name for it, such as CONV_2D."""
    weights: list[Tensor]
    """Those of its inputs that are floating-point constants, as float32."""


def read_operations(path: Path) -> list[Operation]:
    """The operations that have weights, in the order in which they run. Raises ValueError for a damaged file."""
    import tflite

    types = {tflite.TensorType.FLOAT32: "<f4", tflite.TensorType.FLOAT16: "<f2"}
    operations = []
    try:
        model = tflite.Model.GetRootAs(path.read_bytes())
        graph = model.Subgraphs(0)
        constants: dict[int, Tensor] = {}
        for index, tensor in enumerate(map(graph.Tensors, range(graph.TensorsLength()))):
            if tensor.Type() in types and (buffer := model.Buffers(tensor.Buffer())).DataLength():
                shape = [tensor.Shape(axis) for axis in range(tensor.ShapeLength())]
                values = buffer.DataAsNumpy().view(types[tensor.Type()]).reshape(shape)
                constants[index] = torch.from_numpy(values.astype(np.float32))
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            kind = tflite.opcode2name(model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
            weights = [constants[index] for index in operator.InputsAsNumpy() if index in constants]
            if weights and kind == "DEQUANTIZE":
                constants[operator.Outputs(0)] = weights[0]
            elif weights:
                operations.append(Operation(kind, weights))
    except (struct.error, TypeError, LookupError) as error:
        raise ValueError("it is not a whole TensorFlow Lite file") from error
    return operations
