"""Pretrained animal models that are known by name, and where they are installed."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from bioacoustic.errors import InputError


@dataclass(frozen=True)
class Preset:
    name: str
    licence: str
    sample_rate: int
    window: float
    """Seconds."""
    files: dict[str, str]
    """The name that each part is installed under."""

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


BIRDNET = Preset(
    "birdnet",
    "CC BY-NC-SA 4.0",
    48_000,
    3.0,
    {"model": "model.tflite", "places": "places.tflite", "labels": "labels.txt"},
)
PERCH = Preset("perch", "Apache-2.0", 32_000, 5.0, {"model": "model.onnx"})
PRESETS = {preset.name: preset for preset in (BIRDNET, PERCH)}


def models_folder() -> Path:
    """Not in the cache, which may be emptied."""
    default = platformdirs.user_data_path("bioacoustic") / "models"
    return Path(os.environ.get("BIOACOUSTIC_MODELS") or default).expanduser()
