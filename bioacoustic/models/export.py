"""A saved model as one ONNX file, checked against the model before it is written."""

import copy
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bioacoustic import console, registry
from bioacoustic.errors import InputError, first_line, import_extra
from bioacoustic.models.model import Model, ModelSource, load_model
from bioacoustic.models.network import Network
from bioacoustic.models.onnx_translation import translate
from bioacoustic.outputs import write_result
from bioacoustic.pipeline.base import Component
from bioacoustic.pipeline.chain import Chain
from bioacoustic.pipeline.encoders.onnx_file import open_session
from bioacoustic.pipeline.encoders.parallel import Parallel
from bioacoustic.pipeline.padding import full
from bioacoustic.pipeline.presets import licence_notice
from bioacoustic.storage import check_writable

TOLERANCE = 1e-3
MAX_BYTES = 2**31
"""The most that one ONNX file can hold."""


def export(model: ModelSource, out: str | Path) -> Path:
    """Write `model` as ONNX: `waveform` in, and `scores` and `embedding` out, or a call detector's boxes."""
    out = Path(out).expanduser()
    if out.suffix.lower() != ".onnx":
        raise InputError(f"Cannot write {out}: the file's name should end in .onnx.")
    onnx = import_extra("onnx", "onnx")
    for module in ("onnxruntime", "onnxscript"):
        import_extra(module, "onnx")
    model = load_model(model)
    check_writable(out)
    if sum(tensor.nbytes for tensor in model.network.state_dict().values()) >= MAX_BYTES:
        raise InputError("The model's weights are over 2 GB, which is more than one ONNX file can hold.")
    with _quietly(), torch.no_grad():
        graph = _export_network(copy.deepcopy(model.network).cpu().eval())
    onnx.helper.set_model_props(graph, _metadata(model))
    written, notes = write_result(out, graph.SerializeToString(), model.fingerprint)
    for note in notes:
        console.note(note)
    return written


def _metadata(model: Model) -> dict[str, str]:
    values = {
        "classes": model.classes,
        "multilabel": model.multilabel,
        "thresholds": model.thresholds.tolist(),
        "sample_rate": model.sample_rate,
        "window_samples": model.window,
        "hop_samples": model.hop,
        "band_hz": model.band,
        "channel": model.channel,
    }
    if licence := licence_notice(model.network):
        values["licence"] = licence
    return {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}


def _export_network(network: Network) -> Any:
    probes = _probes(network.context.window)
    try:
        return _checked_graph(network, network.exported, probes)
    except Exception as error:
        _name_culprit(network, [waves[:, None] for waves in probes])
        raise InputError(f"The model cannot be exported: {_cause(error)}.") from error


def _probes(window: int) -> list[Tensor]:
    """Batches of several sizes and lengths: a sweep in noise, also very quiet, off centre, and silenced."""
    time = torch.arange(window)
    noise = torch.randn(window, generator=torch.Generator().manual_seed(0))
    sound = 0.3 * torch.sin(time * time / window) * (time > window / 5) + 0.02 * noise
    rows = torch.stack([sound, 1e-4 * sound, 0.5 + 0.01 * sound, 0 * sound])
    return [rows[:2], rows[1:, : 1 + window * 3 // 5], rows[:1, -(1 + window // 19) :]]


def _checked_graph(
    module: nn.Module, function: Callable[[Tensor], dict[str, Tensor]], probes: list[Tensor]
) -> Any:
    """`function` as ONNX, traced on the first probe, and giving the same answers on all."""
    graph = translate(module, function, probes[0])
    session = open_session(graph.SerializeToString())
    for probe in probes:
        answers = session.run(None, {"waveform": probe.numpy()})
        for answer, expected in zip(answers, function(probe).values(), strict=True):
            if answer.shape != expected.shape:
                raise ValueError(f"in ONNX it gives the shape {answer.shape}, not {tuple(expected.shape)}")
            gap = float((torch.from_numpy(answer) - expected).abs().max())
            if not gap <= TOLERANCE * max(1.0, float(expected.abs().max())):
                raise ValueError(f"in ONNX its answer differs by {gap:.2g}")
    return graph


def _name_culprit(chain: Chain, probes: list[Tensor]) -> None:
    """Export each component alone, and raise for the first that fails."""
    for (slot, spec), part in zip(chain.specs.items(), chain.parts, strict=True):
        if isinstance(part, Parallel):
            for branch in part.chains:
                _name_culprit(branch, probes)
        elif cause := _failure(part, probes):
            origin = registry.lookup(slot, spec["name"]).origin
            raise InputError(
                f"The {slot} '{spec['name']}' ({origin}) cannot be exported: {cause}. It must use torch "
                "operations only, and not branch or loop on its input. `predict` and `detect` still work."
            )
        probes = [part.step(full(probe)).values for probe in probes]


def _failure(part: Component, probes: list[Tensor]) -> str | None:
    try:
        _checked_graph(part, lambda values: {"checked": part.step(full(values)).values}, probes)
    except Exception as error:
        return _cause(error)
    return None


def _cause(error: BaseException) -> str:
    """The exporter wraps the error that matters in pages of advice."""
    return _cause(error.__cause__) if error.__cause__ else first_line(error).rstrip(".")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns, logs, and prints whole graphs when it fails."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(StringIO()),
            redirect_stderr(StringIO()),
        ):
            yield
    finally:
        logging.disable(before)
