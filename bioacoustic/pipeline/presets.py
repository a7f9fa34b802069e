"""Pretrained animal models that are known by name, and where they are installed."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import platformdirs

from bioacoustic.errors import InputError

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Part:
    """One file of a model."""

    installed_as: str
    published_as: str
    sizes: dict[str, int]
    """The bytes in each accepted version, by its SHA-256. A text's is taken with LF line ends, and none last."""
    text: bool = False


@dataclass(frozen=True)
class Preset:
    name: str
    title: str
    authors: str
    licence: str
    terms: str
    url: str
    """The model's file, or a zip that holds its parts."""
    parts: dict[str, Part]
    sample_rate: int
    window: float
    """Seconds."""
    peak: float | None
    """The peak that a window is scaled to, once its mean is removed. None if the model sets the level itself."""
    padding: Literal["end", "centre"]
    """Whether silence follows a short clip, or surrounds it."""

    @property
    def files(self) -> dict[str, str]:
        """The name that each part is installed under."""
        return {key: part.installed_as for key, part in self.parts.items()}

    @property
    def folder(self) -> Path:
        return models_folder() / self.name

    @property
    def installed(self) -> bool:
        return (self.folder / self.files["model"]).is_file()

    def file(self, part: str = "model") -> Path:
        path = self.folder / self.files[part]
        if not path.is_file():
            raise InputError(f"{path} is not installed. Run: bioacoustic download {self.name}")
        return path

    @property
    def credit(self) -> str:
        return f"{self.title}, by {self.authors}, under the licence {self.licence}: {self.terms}"


BIRDNET = Preset(
    name="birdnet",
    title="BirdNET 2.4",
    authors="the Cornell Lab of Ornithology and Chemnitz University of Technology",
    licence="CC BY-NC-SA 4.0",
    terms=(
        "credit them, make no commercial use of it, and share what you build on it under the same licence "
        "(https://creativecommons.org/licenses/by-nc-sa/4.0/)."
    ),
    url="https://zenodo.org/records/15050749/files/BirdNET_v2.4_tflite.zip",
    parts={
        "model": Part(
            "model.tflite",
            "audio-model.tflite",
            {"55f3e4055b1a13bfa9a2452731d0d34f6a02d6b775a334362665892794165e4c": 51_726_412},
        ),
        "places": Part(
            "places.tflite",
            "meta-model.tflite",
            {
                "33aea6d21cc887d2414e9596d2531a480a3e5f4770c22aa257f217fb757d4653": 29_526_096,
                # In half precision, as BirdNET-Analyzer ships it.
                "1226f23fc20362617deb09178f366111b70cf085c2c82893f2814e5acedce6c2": 14_770_468,
            },
        ),
        "labels": Part(
            "labels.txt",
            "labels/en_us.txt",
            {"b50b77b7c3dfe40cd637e8cccdca0173a0a4ddee8867b830ff3c1a566f477f16": 259_740},
            text=True,
        ),
    },
    sample_rate=48_000,
    window=3.0,
    peak=None,
    padding="end",
)
PERCH = Preset(
    name="perch",
    title="Perch 2",
    authors="Google",
    licence="Apache-2.0",
    terms="keep this notice and the licence with any copy (https://www.apache.org/licenses/LICENSE-2.0).",
    url=(
        "https://huggingface.co/justinchuby/Perch-onnx/resolve/"
        "da88bf8c37c0b3068fc706fe509f633b9fbd28c1/perch_v2.onnx"
    ),
    parts={
        "model": Part(
            "model.onnx",
            "perch_v2.onnx",
            {"bf0c8467a924cb074663970ca4a0ab1e143602121930209657d0dff5d5cefa1f": 409_148_616},
        )
    },
    sample_rate=32_000,
    window=5.0,
    peak=0.25,
    padding="centre",
)
PRESETS = {preset.name: preset for preset in (BIRDNET, PERCH)}


def models_folder() -> Path:
    """Not in the cache, which may be emptied."""
    default = platformdirs.user_data_path("bioacoustic") / "models"
    return Path(os.environ.get("BIOACOUSTIC_MODELS") or default).expanduser()


def licence_notice(network: "nn.Module") -> str:
    """A line for each preset whose weights are anywhere in the network. Empty if there is none.

    A module names its weights with `preset`, or with `held_presets` if it may hold several.
    """
    held = [getattr(module, "preset", None) for module in network.modules()]
    held += [preset for module in network.modules() for preset in getattr(module, "held_presets", ())]
    credits = {preset.credit for preset in held if isinstance(preset, Preset)}
    return "\n".join(f"This model holds weights from {credit}" for credit in sorted(credits))
