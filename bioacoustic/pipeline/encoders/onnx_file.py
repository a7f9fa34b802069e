"""An embedding model in an ONNX file."""

import functools
import hashlib
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from bioacoustic.config.settings import MAX_SAMPLE_RATE
from bioacoustic.config.validation import SettingError
from bioacoustic.errors import first_line, import_extra, suggest
from bioacoustic.pipeline.base import Context, Signal
from bioacoustic.pipeline.encoders.pretrained import Pretrained, Seconds, Slowdown
from bioacoustic.registry import register
from bioacoustic.storage import write_bytes

PLACEHOLDER_DOMAIN = "bioacoustic"
"""Marks the node that export replaces with the encoder's own graph."""
_SAVED_NAME = "encoder.onnx"


@register("onnx")
class OnnxFile(Pretrained):
    """A frozen ONNX model that takes `[batch, samples]`. `model` is a file, or a Hugging Face repository.

    A repository needs a `filename` and a commit as `revision`. `output` names the tensor to read.
    `sample_rate` and `window` (seconds) are needed only where the file does not state them. `peak` scales each
    piece to that peak. `slow` plays the audio that many times slower; `auto` fits the data's band to the model's.
    """

    def __init__(
        self,
        context: Context,
        model: str,
        filename: str | None = None,
        revision: Annotated[str, Field(pattern="^[0-9a-f]{40}$")] | None = None,
        output: str | None = None,
        sample_rate: Annotated[int, Field(ge=100, le=MAX_SAMPLE_RATE)] | None = None,
        window: Seconds | None = None,
        peak: PositiveFloat | None = None,
        slow: Slowdown = 1.0,
    ) -> None:
        super().__init__(context)
        path = context.saved / _SAVED_NAME if context.saved else _fetch(model, filename, revision)
        self.graph = _read_graph(path, output)
        self.digest, self.peak = hashlib.sha256(self.graph).hexdigest(), peak
        try:
            session = _shared_session(self.graph)
        except Exception as error:
            raise SettingError("model", f"onnxruntime cannot open {path} ({first_line(error)}).") from error
        self.rows, fixed = (size if isinstance(size, int) else None for size in session.get_inputs()[0].shape)
        stated = session.get_modelmeta().custom_metadata_map
        sample_rate = sample_rate or _number(stated, "sample_rate")
        if not sample_rate:
            raise SettingError("sample_rate", f"needs a value, because {path} does not state one.")
        longest = round(window * sample_rate) if window else fixed or _number(stated, "window_samples")
        if not longest:
            raise SettingError("window", f"needs a value in seconds, because {path} does not state one.")
        self.set_input(context, sample_rate, slow, longest, longest)
        self.shape = self._output_shape(longest, path)

    @classmethod
    def check(cls, arguments: dict[str, Any], signal: Signal) -> None:
        import_extra("onnxruntime", "onnx")
        if arguments["filename"] and not arguments["revision"]:
            raise SettingError(
                "revision", "needs the 40 characters of a commit, so that the file cannot change."
            )
        if not arguments["filename"] and not Path(arguments["model"]).expanduser().is_file():
            raise SettingError(
                "model",
                f"there is no file {arguments['model']}. A repository needs `filename` and `revision`.",
            )

    def _output_shape(self, samples: int, path: Path) -> tuple[int, ...]:
        """The shape of one piece's output."""
        try:
            shape = self._run(np.zeros((1, samples), np.float32)).shape[1:]
        except Exception as error:
            cause = first_line(error)
            raise SettingError("model", f"{path} fails on {samples:,} samples ({cause}).") from error
        if not shape:
            raise SettingError("output", "should be [batch, width] or [batch, steps, ...].")
        return shape

    def _run(self, pieces: np.ndarray) -> np.ndarray:
        session = _shared_session(self.graph)
        name = session.get_inputs()[0].name
        batches = np.split(pieces, len(pieces)) if self.rows else [pieces]
        return np.concatenate([session.run(None, {name: batch})[0] for batch in batches])

    def embed(self, pieces: Tensor) -> Tensor:
        if self.peak:
            pieces = self.peak * pieces / pieces.abs().amax(1, keepdim=True).clamp(min=1e-10)
        if torch.onnx.is_in_onnx_export():
            output = torch.onnx.ops.symbolic(
                f"{PLACEHOLDER_DOMAIN}::Encoder",
                [pieces],
                {"digest": self.digest},
                dtype=pieces.dtype,
                shape=(pieces.shape[0], *self.shape),
                version=1,
            )
        else:
            output = torch.from_numpy(self._run(pieces.detach().cpu().numpy())).to(pieces)
        return output[:, None] if output.ndim == 2 else output.flatten(2)

    def frozen_state(self) -> Any:
        return self.digest

    def save_files(self, folder: Path) -> None:
        write_bytes(folder / _SAVED_NAME, self.graph)


def open_session(graph: bytes) -> Any:
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Log nothing: errors are raised anyway.
    options.intra_op_num_threads = torch.get_num_threads()
    return runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


# A session cannot be copied, and the encoder is copied for each fold. So sessions are kept here.
_shared_session = functools.lru_cache(maxsize=8)(open_session)


def _number(metadata: dict[str, str], key: str) -> int | None:
    return int(metadata[key]) if metadata.get(key, "").isdecimal() else None


def _fetch(model: str, filename: str | None, revision: str | None) -> Path:
    if not filename:
        return Path(model).expanduser()
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, filename, revision=revision))
    except Exception as error:
        raise SettingError(
            "model",
            f"{filename} could not be downloaded from '{model}' ({first_line(error)}). Check the names and the "
            "connection, or give a local file as `model`, with no `filename`.",
        ) from error


def _read_graph(path: Path, output: str | None) -> bytes:
    """The part of the file that computes `output`, with its weights inside. This drops a large classifier."""
    onnx = import_extra("onnx", "onnx")
    try:
        whole = onnx.load(path, format="protobuf")
    except Exception as error:
        raise SettingError("model", f"{path} cannot be read as ONNX ({first_line(error)}).") from error
    weights = {tensor.name for tensor in whole.graph.initializer}
    inputs = [entry for entry in whole.graph.input if entry.name not in weights]
    shapes = [entry.type.tensor_type.shape.dim for entry in inputs]
    if len(inputs) != 1 or len(shapes[0]) != 2 or shapes[0][0].dim_value > 1:
        raise SettingError(
            "model", f"{path} should have one input, [batch, samples], for any batch or for 1."
        )
    names = [entry.name for entry in whole.graph.output]
    output = output or (names[0] if len(names) == 1 else "embedding")
    if output not in names:
        raise SettingError("output", f"{path} has no output '{output}'. {suggest(output, names)}")
    part = onnx.utils.Extractor(whole).extract_model([inputs[0].name], [output])
    part.metadata_props.extend(whole.metadata_props)
    part.graph.name = "encoder"  # The extractor's name would grow with each reading, and change the digest.
    return part.SerializeToString()
