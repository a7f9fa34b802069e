"""An embedding model in an ONNX file."""

import functools
import hashlib
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from bioacoustic import console
from bioacoustic.config.settings import MAX_SAMPLE_RATE
from bioacoustic.config.validation import SettingError
from bioacoustic.errors import first_line, import_extra, suggest
from bioacoustic.pipeline.base import Context, Signal
from bioacoustic.pipeline.encoders.pretrained import Pretrained, Seconds, Slowdown, saved_version
from bioacoustic.pipeline.presets import PRESETS
from bioacoustic.registry import register
from bioacoustic.storage import write_bytes

PLACEHOLDER_DOMAIN = "bioacoustic"
"""Marks the node that export replaces with the encoder's own graph."""
SAVED_NAME = "encoder.onnx"
_CPU = torch.device("cpu")
_CUDA_PROVIDER = "CUDAExecutionProvider"


class OnnxEncoder(Pretrained):
    """Runs a graph with onnxruntime. A subclass calls `open` and `set_input`, and then `find_shape`."""

    peak: float | None = None
    time_axis = 1

    def open(self, path: Path, output: str | None) -> Any:
        """Keep the part of the file that computes `output`, and return its session."""
        self.graph = _read_graph(path, output)
        self.digest = hashlib.sha256(self.graph).hexdigest()
        try:
            session = _shared_session(self.graph, _CPU)
        except Exception as error:
            raise SettingError("model", f"onnxruntime cannot open {path} ({first_line(error)}).") from error
        self.single_rows = isinstance(session.get_inputs()[0].shape[0], int)
        return session

    def find_shape(self, path: Path) -> None:
        """Set `shape`, that of one piece's output."""
        try:
            shape = self._run(torch.zeros(2, self.longest)).shape
        except Exception as error:
            cause = first_line(error)
            raise SettingError("model", f"{path} fails on {self.longest:,} samples ({cause}).") from error
        if len(shape) < 2 or shape[0] != 2:
            raise SettingError(
                "output",
                f"should be [batch, width] or [batch, steps, ...], but a batch of 2 gives {[*shape]}.",
            )
        if self.time_axis >= len(shape):
            raise SettingError("time_axis", f"the output has only the axes 0 to {len(shape) - 1}.")
        self.shape = tuple(shape[1:])

    def _run(self, pieces: Tensor) -> Tensor:
        session = _shared_session(self.graph, pieces.device)
        name, values = session.get_inputs()[0].name, pieces.detach().cpu().numpy()
        batches = np.split(values, len(values)) if self.single_rows else [values]
        return torch.from_numpy(np.concatenate([session.run(None, {name: batch})[0] for batch in batches]))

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
            output = self.in_groups(self._run, pieces, self.longest).to(pieces)
        return output[:, None] if output.ndim == 2 else output.movedim(self.time_axis, 1).flatten(2)

    def frozen_state(self) -> Any:
        return self.digest, self.version

    def save_files(self, folder: Path) -> None:
        super().save_files(folder)
        write_bytes(folder / SAVED_NAME, self.graph)


@register("onnx")
class OnnxFile(OnnxEncoder):
    """A frozen ONNX model that takes `[batch, samples]`. `model` is a file, or a Hugging Face repository.

    A repository needs a `filename` and a commit as `revision`. `output` names any tensor of the graph, and
    `time_axis` the axis of it that is time.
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
        time_axis: Annotated[int, Field(ge=1, le=8)] = 1,
    ) -> None:
        super().__init__(context)
        path = context.saved / SAVED_NAME if context.saved else _fetch(model, filename, revision)
        self.version, self.peak, self.time_axis = saved_version(context), peak, time_axis
        session = self.open(path, output)
        stated, length = session.get_modelmeta().custom_metadata_map, session.get_inputs()[0].shape[1]
        fixed = length if isinstance(length, int) else None
        # An exported model passes on the licences of the weights that it holds.
        licence = stated.get("licence", "")
        self.held_presets = [preset for preset in PRESETS.values() if preset.title in licence]
        sample_rate = sample_rate or _number(stated, "sample_rate")
        if not sample_rate:
            raise SettingError("sample_rate", f"needs a value, because {path} does not state one.")
        longest = round(window * sample_rate) if window else fixed or _number(stated, "window_samples")
        if not longest:
            raise SettingError("window", f"needs a value in seconds, because {path} does not state one.")
        self.set_input(context, sample_rate, slow, longest, longest)
        self.find_shape(path)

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


def open_session(graph: bytes, device: torch.device = _CPU) -> Any:
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Log nothing: errors are raised anyway.
    options.intra_op_num_threads = torch.get_num_threads()
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda" and _CUDA_PROVIDER in runtime.get_available_providers():
        # TF32 rounds more coarsely than a CPU, where the model may be used later.
        providers.insert(0, (_CUDA_PROVIDER, {"device_id": device.index or 0, "use_tf32": 0}))
    session = runtime.InferenceSession(graph, options, providers=providers)
    if device.type == "cuda" and _CUDA_PROVIDER not in session.get_providers():
        console.note_once(
            "Note: The ONNX model runs on the CPU. For the GPU, install onnxruntime-gpu for your version of "
            "CUDA in place of onnxruntime."
        )
    return session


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
        inner = {name for node in whole.graph.node for name in node.output if name}
        if output not in inner:
            raise SettingError(
                "output", f"{path} has no tensor '{output}'. {suggest(output, {*names, *inner})}"
            )
        # The extractor needs an entry for it. onnxruntime infers its type and shape.
        whole.graph.output.append(onnx.helper.make_empty_tensor_value_info(output))
    part = onnx.utils.Extractor(whole).extract_model([inputs[0].name], [output])
    part.metadata_props.extend(whole.metadata_props)
    part.graph.name = "encoder"  # The extractor's name would grow with each reading, and change the digest.
    return part.SerializeToString()
