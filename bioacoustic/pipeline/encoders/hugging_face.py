"""Audio encoders from the transformers library."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from bioacoustic import console
from bioacoustic.config.validation import SettingError
from bioacoustic.errors import first_line, import_extra
from bioacoustic.pipeline.base import Context, Signal
from bioacoustic.pipeline.encoders.checkpoints import likeliest_prefixes
from bioacoustic.pipeline.encoders.pretrained import Pretrained, Seconds, Slowdown, saved_version
from bioacoustic.registry import register
from bioacoustic.storage import read_json, write_text

SHORTEST_SECONDS = 0.05
_AST_FRAME, _AST_HOP = 400, 160
"""Samples. AST's feature extractor does not state them."""
# A model's own settings may name code to fetch, as the model itself or as its attention.
_NO_CODE = {"trust_remote_code": False}
_PLAIN = {"attn_implementation": "eager", **_NO_CODE}


@register("transformers")
class Transformers(Pretrained):
    """A frozen audio model from Hugging Face, by name or folder: Whisper, wav2vec 2.0, AST and their like.

    It is read after `layer`, and the later layers are dropped. Audio longer than `window` seconds is read in
    pieces. `slow` plays the audio that many times slower; `auto` fits the data's band to the model's.
    """

    filters: Tensor

    def __init__(
        self,
        context: Context,
        model: str = "openai/whisper-tiny",
        revision: str | None = None,
        layer: Annotated[int, Field(ge=1, le=256)] | None = None,
        window: Seconds = 10.0,
        slow: Slowdown = 1.0,
    ) -> None:
        super().__init__(context)
        self.extractor, network = _load(model, revision, layer, context.saved)
        self.version = saved_version(context)
        self.ast = network.config.model_type == "audio-spectrogram-transformer" and self.version > 1
        self.whisper = network.config.model_type == "whisper"
        self.network = (network.encoder if self.whisper else network).float().requires_grad_(False)
        rate = self.extractor.sampling_rate
        longest = round(window * rate)
        if self.whisper:
            longest = min(longest, self.extractor.n_samples)
            self.register_buffer(
                "filters", torch.tensor(self.extractor.mel_filters).float(), persistent=False
            )
        # AST pads or cuts every piece to one length.
        self.padded = _AST_FRAME + _AST_HOP * (self.extractor.max_length - 1) if self.ast else 0
        if self.ast:
            longest = min(longest, self.padded)
        self.set_input(context, rate, slow, longest, round(SHORTEST_SECONDS * rate))
        try:
            _, _, _ = self.eval().embed(torch.zeros(1, self.shortest)).shape
        except Exception as error:
            raise SettingError(
                "model", f"'{model}' does not turn audio alone into a sequence ({first_line(error)})."
            ) from error

    @classmethod
    def check(cls, arguments: dict[str, Any], signal: Signal) -> None:
        import_extra("transformers", "transformers")

    def embed(self, pieces: Tensor) -> Tensor:
        if self.version > 1:
            # These models learned from audio within full scale. At unit RMS, peaks lie far beyond it.
            pieces = pieces / pieces.abs().amax(1, keepdim=True).clamp(min=1)
        states = self.in_groups(self._hidden_states, pieces, self.padded or pieces.shape[1])
        return self._ast_steps(states, pieces.shape[1]) if self.ast else states

    def _ast_steps(self, tokens: Tensor, samples: int) -> Tensor:
        """AST gives two summary tokens, and then its patches band by band. A step is the mean over the bands."""
        config = self.network.config
        steps = tokens[:, 2:].unflatten(1, self.network.embeddings.get_shape(config)).mean(1)
        frames = 1 + (samples - _AST_FRAME) // _AST_HOP
        return steps[:, : math.ceil(frames / config.time_stride)]  # Later patches cover only padding.

    def _hidden_states(self, pieces: Tensor) -> Tensor:
        if self.whisper:
            return self._whisper(self._whisper_features(pieces))
        if type(self.extractor).__name__ == "Wav2Vec2FeatureExtractor":  # Done in torch, so that it exports.
            if self.extractor.do_normalize:
                pieces = pieces - pieces.mean(1, keepdim=True)
                pieces = pieces / (pieces.square().mean(1, keepdim=True) + 1e-7).sqrt()
            return self.network(pieces).last_hidden_state
        rate = self.extractor.sampling_rate
        inputs = self.extractor(list(pieces.cpu().numpy()), sampling_rate=rate, return_tensors="pt")
        return self.network(**inputs.to(pieces.device)).last_hidden_state

    def _whisper_features(self, pieces: Tensor) -> Tensor:
        size, hop = self.extractor.n_fft, self.extractor.hop_length
        edged = functional.pad(functional.pad(pieces, (size // 2, 0), "reflect"), (0, size // 2 - hop))
        spectrum = torch.fft.rfft(edged.unfold(1, size, hop) * torch.hann_window(size, device=pieces.device))
        level = ((spectrum.real.square() + spectrum.imag.square()) @ self.filters).clamp(min=1e-10).log10()
        return (torch.maximum(level, level.amax((1, 2), keepdim=True) - 8).transpose(1, 2) + 4) / 4

    def _whisper(self, features: Tensor) -> Tensor:
        """The encoder's own `forward` insists on 30 s, most of which would be padding."""
        network = self.network
        states = functional.gelu(network.conv2(functional.gelu(network.conv1(features)))).transpose(1, 2)
        states = states + network.embed_positions(torch.arange(states.shape[1], device=states.device))
        for layer in network.layers:
            states = layer(states, None)
        return network.layer_norm(states)

    def frozen_state(self) -> Any:
        settings = [self.network.config.to_json_string(), self.extractor.to_json_string()]
        return [super().frozen_state(), settings, version("transformers"), self.version]

    def save_files(self, folder: Path) -> None:
        super().save_files(folder)
        write_text(folder / "config.json", self.network.config.to_json_string())
        write_text(folder / "preprocessor_config.json", self.extractor.to_json_string())


def _load(model: str, revision: str | None, layer: int | None, saved: Path | None) -> tuple[Any, Any]:
    """The feature extractor and the network. A saved model's weights come later, from its state dict."""
    library = import_extra("transformers", "transformers")
    source = os.path.expanduser(saved or model)  # noqa: PTH111 (a hub's name must keep its slash)
    where = {"local_files_only": True} if saved else {"revision": revision}
    if saved and "backbone" in json.dumps(read_json(saved / "config.json")):
        # The library looks a backbone up online, even when told to use local files.
        raise SettingError("model", "its stored settings name another model to fetch.")
    with _loading(library, source):
        config = library.AutoConfig.from_pretrained(source, **where, **_PLAIN)
        extractor = library.AutoFeatureExtractor.from_pretrained(source, **where, **_NO_CODE)
    if layer:
        if layer > (layers := getattr(config, "num_hidden_layers", 0)):
            raise SettingError("layer", f"'{model}' has {layers} layers to read from.")
        config.num_hidden_layers = layer
    # Neither a decoder nor the masking of pretraining is used, and checkpoints may lack their weights.
    config.update({"decoder_layers": 0, "mask_time_prob": 0.0, "mask_feature_prob": 0.0})
    if saved:
        with _loading(library, source):
            return extractor, library.AutoModel.from_config(config, **_PLAIN).float()
    return extractor, _with_weights(library, source, config=config, revision=revision)


def _with_weights(library: Any, source: str, **options: Any) -> Any:
    """The network, if every tensor that is used comes from the checkpoint."""
    options |= {
        "use_safetensors": True,
        "output_loading_info": True,
        "ignore_mismatched_sizes": True,
        **_PLAIN,
    }
    with _loading(library, source):
        network, report = library.AutoModel.from_pretrained(source, **options)
        prefix, *rivals = likeliest_prefixes(report["unexpected_keys"], set(report["missing_keys"]))
        if prefix and not rivals:
            renaming = {f"^{re.escape(prefix)}": ""}
            network, report = library.AutoModel.from_pretrained(source, key_mapping=renaming, **options)
    used = [name for name in network.state_dict() if not name.startswith("decoder.")]
    unfit = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    missing = [name for name in used if name in unfit]
    count = f"matches {len(used) - len(missing)} of the {len(used)} tensors that are used"
    if missing:
        raise SettingError(
            "model", f"the checkpoint of '{source}' {count}. {missing[0]} is missing or has another shape."
        )
    if prefix:
        console.note(f"Note: The checkpoint of '{source}' {count}, under the prefix '{prefix}'.")
    return network


@contextmanager
def _loading(library: Any, source: str) -> Iterator[None]:
    """Hide the library's progress bars and warnings, and turn a failure into one clear error."""
    logs = library.logging
    verbosity, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    except Exception as error:
        raise SettingError(
            "model",
            f"'{source}' could not be loaded ({first_line(error)}). It should be an audio model on Hugging "
            "Face, or a folder, with safetensors weights and no code of its own. Check the name and the connection.",
        ) from error
    finally:
        logs.set_verbosity(verbosity)
        if bars:
            logs.enable_progress_bar()
