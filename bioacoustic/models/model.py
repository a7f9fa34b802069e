"""A fitted model, and its folder of JSON and safetensors files. Nothing in it is ever run as code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors.torch
import torch
from pydantic import Field

from bioacoustic.audio.decode import Channel, resample
from bioacoustic.audio.silence import trim_silence
from bioacoustic.audio.windows import cut_windows
from bioacoustic.config.settings import DataSettings, Section
from bioacoustic.config.validation import SettingError, validate
from bioacoustic.data.defaults import check_audio_settings
from bioacoustic.errors import InputError
from bioacoustic.models.call_network import CallNetwork, network_for
from bioacoustic.models.devices import choose_device
from bioacoustic.models.embedder import audio_context
from bioacoustic.models.familiar import Familiar, pooled_features, spectrum_shape
from bioacoustic.models.network import Network
from bioacoustic.models.plugins import note_changed_plugins, plugin_code, save_plugin_code
from bioacoustic.pipeline.base import weights_digest
from bioacoustic.pipeline.estimator import Estimator
from bioacoustic.pipeline.padding import Padded
from bioacoustic.pipeline.presets import licence_notice
from bioacoustic.pipeline.specs import ClassifierSpec, EncoderSpec, FrontendSpec, HeadSpec
from bioacoustic.storage import digest, read_json, write_bytes, write_json

MODEL_FORMAT = 2
AUDIO_SETTINGS = ("sample_rate", "low_hz", "high_hz", "window", "tight_clips", "call_seconds")
"""The data settings that a network is built for."""
_DESCRIPTION, _WEIGHTS, _FAMILIAR = "model.json", "weights.safetensors", "familiar.safetensors"
_LICENCE = "LICENCE.txt"


class _Pipeline(Section):
    frontend: FrontendSpec
    encoder: EncoderSpec
    head: HeadSpec
    classifier: ClassifierSpec


class Description(Section):
    format: int
    classes: Annotated[list[str], Field(min_length=1)]
    multilabel: bool
    thresholds: list[float]
    data: DataSettings
    pipeline: _Pipeline
    trims_silence: bool = False
    familiar: str | None = None
    """The checksum of familiar.safetensors, if the model has one."""


def covers_band(native_rate: int, band: tuple[float, float]) -> bool:
    """Whether audio at this rate reaches the top of the band, or nearly."""
    return native_rate / 2 >= 0.9 * band[1]


def _finite(values: torch.Tensor) -> torch.Tensor:
    if not values.isfinite().all():
        raise InputError("The model gives NaN or infinite values: its weights are damaged. Fit it again.")
    return values


@dataclass
class Model:
    network: Network = field(repr=False)
    classes: list[str]
    data: DataSettings = field(repr=False)
    """The data settings that it was fitted with."""
    thresholds: np.ndarray = field(repr=False)
    trims_silence: bool = field(default=True, repr=False)
    """Models of format 1 were fitted on clips with their digital silence, and are given it."""
    familiar: Familiar | None = field(default=None, repr=False)
    """What it trained on. Without this, no sound is marked as unfamiliar."""
    stored_settings: dict[str, Any] = field(default_factory=dict, repr=False)
    """`data` and `pipeline` as they were saved. Settings that are added later must not change the fingerprint."""

    @property
    def multilabel(self) -> bool:
        return self.network.context.multilabel

    @property
    def sample_rate(self) -> int:
        return self.network.context.sample_rate

    @property
    def window(self) -> int:
        """In samples."""
        return self.network.context.window

    @property
    def hop(self) -> int:
        """Samples between windows when detecting."""
        return max(1, round(self.data.hop * self.sample_rate)) if self.data.hop else self.window

    @property
    def band(self) -> tuple[float, float]:
        return self.network.context.low_hz, self.network.context.high_hz

    @property
    def channel(self) -> Channel:
        return self.data.channel

    @property
    def fingerprint(self) -> str:
        return digest(self._description(), weights_digest(self.network), *plugin_code(self.network).values())

    def band_warning(self, native_rate: int) -> str | None:
        """A sentence if audio at this rate lacks a good part of the band that the model uses."""
        if covers_band(native_rate, self.band):
            return None
        return (
            f"Audio at {native_rate:,} Hz holds nothing above {native_rate / 2:,g} Hz, but the model listens "
            f"up to {self.band[1]:,g} Hz. Its scores may be wrong."
        )

    def windows(self, samples: np.ndarray, sample_rate: int) -> list[np.ndarray]:
        """A mono clip at any rate, as the windows that the model takes."""
        try:
            samples = np.asarray(samples, np.float32)
        except (TypeError, ValueError):
            raise InputError(
                f"A clip is an array of samples, not {samples!r:.80}. For a file, use bioacoustic.predict."
            ) from None
        if samples.ndim != 1 or not len(samples) or not np.isfinite(samples).all():
            raise InputError("A clip is a one-dimensional array of finite samples, at least one.")
        if self.trims_silence:
            return self.network.windows(samples, sample_rate)
        return cut_windows(resample(samples, sample_rate, self.sample_rate), self.window)

    def score(self, samples: np.ndarray, sample_rate: int) -> np.ndarray:
        """One clip's probability for each of `classes`."""
        return self.score_clips([self.windows(samples, sample_rate)])[0]

    def score_windows(self, windows: Sequence[np.ndarray]) -> np.ndarray:
        return self.score_clips([[trim_silence(w) if self.trims_silence else w] for w in windows])

    @torch.inference_mode()
    def score_clips(self, clips: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        """`[clips, classes]` probabilities, each pooled over the clip's windows."""
        return self._scores(self.network.embed_windows([window for clip in clips for window in clip]), clips)

    def _scores(self, embeddings: torch.Tensor, clips: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        logits = _finite(self.network.logits(embeddings))
        return self.network.calibrated(self.network.task.pool(logits, list(map(len, clips)))).cpu().numpy()

    def assess_windows(
        self, windows: Sequence[np.ndarray], least: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.assess_clips([[trim_silence(w) if self.trims_silence else w] for w in windows], least)

    @torch.inference_mode()
    def assess_clips(
        self, clips: Sequence[Sequence[np.ndarray]], least: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """What `score_clips` gives, and each clip's novelty: above 0, it is unfamiliar.

        Novelty is NaN without `familiar`. To save time, it is also NaN where no class scores its `least`.
        """
        network, familiar, novelty = self.network, self.familiar, np.full(len(clips), np.nan)
        if familiar is None:
            return self.score_clips(clips), novelty

        def compute(waves: Padded) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
            streams = network.forward_frozen(waves)
            features = pooled_features(streams).cpu()[:, familiar.columns]
            return zip(network.embed(streams), features, strict=True)

        windows, counts = [window for clip in clips for window in clip], np.array(list(map(len, clips)))
        embeddings, features = map(torch.stack, zip(*network.map_windows(compute, windows), strict=True))
        scores = self._scores(embeddings, clips)
        if (wanted := (scores >= least).any(axis=1)).any():
            places = np.flatnonzero(wanted.repeat(counts))
            spectra = np.array([spectrum_shape(windows[place], network.context) for place in places])
            novelty[wanted] = familiar.novelty(features[places], torch.from_numpy(spectra), counts[wanted])
        return scores, novelty

    @torch.inference_mode()
    def find_calls(self, windows: Sequence[np.ndarray], least: float) -> list[np.ndarray]:
        """For a call detector: the calls of each window that score `least`, as `CallNetwork.find` gives them."""
        network, familiar = self.network, self.familiar
        assert isinstance(network, CallNetwork)

        def compute(waves: Padded) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
            streams = network.forward_frozen(waves)
            return zip(network.find(streams[0], least), pooled_features(streams).cpu(), strict=True)

        found, features = zip(*network.map_windows(compute, windows), strict=True)
        if familiar and (places := [place for place, own in enumerate(found) if len(own)]):
            spectra = torch.from_numpy(
                np.array([spectrum_shape(windows[place], network.context) for place in places])
            )
            chosen = torch.stack(features)[places][:, familiar.columns]
            for place, novelty in zip(
                places, familiar.novelty(chosen, spectra, np.ones(len(places), int)), strict=True
            ):
                found[place]["novelty"] = novelty
        return list(found)

    def embed_clips(self, clips: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        """`[clips, width]`: what the classifier is given, averaged over each clip's windows."""
        embeddings = _finite(self.network.embed_windows([window for clip in clips for window in clip]))
        return torch.stack([clip.mean(0) for clip in embeddings.split([len(c) for c in clips])]).cpu().numpy()

    def _description(self) -> dict[str, Any]:
        return {
            "format": MODEL_FORMAT,
            "classes": self.classes,
            "multilabel": self.multilabel,
            "thresholds": self.thresholds.tolist(),
            "data": self.data.model_dump(mode="json", exclude={"path", "audio"}),
            "pipeline": self.network.specs,
            "trims_silence": self.trims_silence,
            **self.stored_settings,
        } | ({"familiar": self.familiar.checksum} if self.familiar else {})

    def save(self, folder: str | Path) -> None:
        folder = Path(folder)
        state = {name: value.cpu().contiguous().clone() for name, value in self.network.state_dict().items()}
        write_bytes(folder / _WEIGHTS, safetensors.torch.save(state))
        if self.familiar:
            write_bytes(folder / _FAMILIAR, self.familiar.to_bytes())
        self.network.save_files(folder)
        save_plugin_code(self.network, folder)
        if notice := licence_notice(self.network):
            write_bytes(folder / _LICENCE, f"{notice}\n".encode())
        write_json(folder / _DESCRIPTION, self._description())  # Last: it marks the model as whole.


ModelSource = Model | str | PathLike[str]
"""A loaded model, a run or its folder, or a run's `model` folder."""


def load_model(source: ModelSource) -> Model:
    """Open a saved model. This needs neither the network, the cache nor the training data."""
    if isinstance(source, Model):
        return source
    if isinstance(source, list | tuple):
        raise InputError("This takes one model. Only predict, evaluate and detect take several.")
    folder = find_model(source)
    description = read_description(folder)
    try:
        context = audio_context(description.data, len(description.classes), description.multilabel)
        network = network_for(dict(description.pipeline), replace(context, saved=folder))
    except InputError as error:
        raise InputError(f"The model in {folder} cannot be opened: {error}") from error
    note_changed_plugins(network, folder)
    try:
        weights = safetensors.torch.load_file(folder / _WEIGHTS)
        if "sharpness" in weights:  # Its name in format 1.
            weights["scale"] = weights.pop("sharpness")
        network.load_state_dict(weights)
        if isinstance(estimator := network.parts[-1], Estimator):  # Its state has no fixed names to miss.
            estimator.decide(torch.zeros(1, estimator.context.width))
    except (AttributeError, OSError, RuntimeError, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"{folder / _WEIGHTS} is damaged, or does not fit its components: {cause:.300}"
        ) from error
    return Model(
        network.to(choose_device()),
        description.classes,
        description.data,
        np.array(description.thresholds),
        description.trims_silence,
        Familiar.load(folder / _FAMILIAR, description.familiar) if description.familiar else None,
        {
            key: value
            for key, value in read_json(folder / _DESCRIPTION).items()
            if key in ("data", "pipeline")
        },
    )


def read_description(folder: Path) -> Description:
    """A model folder's model.json, checked."""
    stored = read_json(folder / _DESCRIPTION)
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise InputError(f"{folder / _DESCRIPTION} does not describe a bioacoustic model.")
    if stored["format"] > MODEL_FORMAT:
        raise InputError(
            f"{folder} has model format {stored['format']}, and this version reads up to {MODEL_FORMAT}. "
            "Upgrade bioacoustic."
        )
    try:
        description = validate(Description, stored)
        check_audio_settings(description.data)
        if len(description.thresholds) != len(description.classes):
            raise SettingError("thresholds", "there should be one for each class.")
    except InputError as error:
        raise InputError(f"The model in {folder} cannot be opened: {error}") from error
    return description


def find_model(source: str | PathLike[str]) -> Path:
    """The model folder of a run, or the folder itself if it is one."""
    path = Path(source).expanduser()
    for folder in (path / "model", path):
        if (folder / _DESCRIPTION).is_file():
            return folder
    if (path / "metrics.json").is_file():
        raise InputError(f"The run in {path} kept no model. Fit it again with train.final_model=true.")
    raise InputError(
        f"There is no finished model in {path}. Give a run folder made by fit, or its model folder."
    )
