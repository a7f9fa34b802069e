"""An earlier run, without its classifier, as a frozen encoder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from bioacoustic.config.settings import DataSettings, Section
from bioacoustic.config.validation import SettingError, validate
from bioacoustic.data.defaults import check_audio_settings
from bioacoustic.errors import InputError
from bioacoustic.models.embedder import Embedder, audio_context
from bioacoustic.models.model import AUDIO_SETTINGS, find_model, load_model
from bioacoustic.models.plugins import plugin_code
from bioacoustic.pipeline.base import Context, Signal, weights_digest
from bioacoustic.pipeline.encoders.pretrained import Pretrained, Slowdown
from bioacoustic.pipeline.padding import full
from bioacoustic.pipeline.specs import EncoderSpec, FrontendSpec, HeadSpec
from bioacoustic.registry import register
from bioacoustic.storage import read_json, write_json

_SOURCE = "source.json"
_SLOTS = ("frontend", "encoder", "head")


class _Source(Section):
    """What a saved model needs to build the earlier run's embedder without that run."""

    data: DataSettings
    classes: int
    multilabel: bool
    frontend: FrontendSpec
    encoder: EncoderSpec
    head: HeadSpec


@register("run")
class RunEncoder(Pretrained):
    """The embedding of the run or model at `path`, frozen. The new model keeps its own copy.

    Audio is resampled to that run's rate. A longer window than that run's is cut into equal pieces, each a step.
    `slow` plays the audio that many times slower; `auto` fits the data's band to that run's rate.
    """

    def __init__(self, context: Context, path: str, slow: Slowdown = 1.0) -> None:
        super().__init__(context)
        try:
            self.source, embedder = _from_saved(context.saved) if context.saved else _from_run(path)
        except InputError as error:
            raise SettingError("path", str(error)) from error
        self.embedder = embedder.requires_grad_(False)
        own = embedder.context
        self.set_input(context, own.sample_rate, slow, own.window, 1)
        factor = self.resample.length(context.sample_rate) / own.sample_rate
        low, high = own.low_hz * factor, own.high_hz * factor
        if context.low_hz >= high or context.high_hz <= low:
            raise SettingError(
                "path",
                f"{path} hears {low:,g}–{high:,g} Hz, and the data's band is {context.low_hz:,g}–"
                f"{context.high_hz:,g} Hz. Choose another run, or move the sound into its band with `slow`.",
            )

    @classmethod
    def check(cls, arguments: dict[str, Any], signal: Signal) -> None:
        try:
            find_model(arguments["path"])
        except InputError as error:
            raise SettingError("path", str(error)) from error

    def embed(self, pieces: Tensor) -> Tensor:
        return self.embedder.embed(self.embedder.forward_frozen(full(pieces)))[:, None]

    def frozen_state(self) -> Any:
        parts = [part.frozen_state() for part in self.embedder.parts]  # An ONNX file is in no state dict.
        return [weights_digest(self), self.source.model_dump(mode="json"), parts, plugin_code(self.embedder)]

    def save_files(self, folder: Path) -> None:
        write_json(folder / _SOURCE, self.source.model_dump(mode="json", exclude_unset=True))
        self.embedder.save_files(folder)


def _from_run(path: str) -> tuple[_Source, Embedder]:
    model = load_model(path)
    source = _Source(
        data=DataSettings(**model.data.model_dump(include=set(AUDIO_SETTINGS))),
        classes=len(model.classes),
        multilabel=model.multilabel,
        **{slot: model.network.specs[slot] for slot in _SLOTS},
    )
    embedder, weights = _build(source, find_model(path)), model.network.state_dict()
    embedder.load_state_dict({name: weights[name] for name in weights if name.partition(".")[0] in _SLOTS})
    return source, embedder


def _from_saved(folder: Path) -> tuple[_Source, Embedder]:
    """The weights arrive later, with the rest of the saved model's."""
    source = validate(_Source, read_json(folder / _SOURCE))
    check_audio_settings(source.data)
    return source, _build(source, folder)


def _build(source: _Source, folder: Path) -> Embedder:
    context = audio_context(source.data, source.classes, source.multilabel)
    return Embedder({slot: getattr(source, slot) for slot in _SLOTS}, replace(context, saved=folder))
