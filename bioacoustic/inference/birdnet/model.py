"""The installed BirdNET, as a model that `detect` can use."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bioacoustic.audio.decode import Channel
from bioacoustic.inference.birdnet.fused import can_fuse, fuse
from bioacoustic.models.devices import choose_device
from bioacoustic.models.embedder import ACCELERATOR_BATCH
from bioacoustic.models.lanes import in_lanes, lanes_available
from bioacoustic.models.model import covers_band
from bioacoustic.pipeline.encoders.birdnet_layers import SAMPLES, SPECIES, build_layers, reading
from bioacoustic.pipeline.presets import BIRDNET
from bioacoustic.storage import digest, file_digest

_CPU_BATCH = 8


class BirdNetModel:
    """It holds paths and no weights, so that it is cheap to send to a worker."""

    sample_rate, window, hop = BIRDNET.sample_rate, SAMPLES, SAMPLES
    band = 0.0, 15_000.0
    channel: Channel = "mean"  # As BirdNET-Analyzer reads a file.

    def __init__(self) -> None:
        self._weights, self._labels = BIRDNET.file().absolute(), BIRDNET.file("labels").absolute()
        self.fingerprint = digest(BIRDNET.name, file_digest(self._weights), file_digest(self._labels))
        # A damaged file is refused now, and not once for each recording.
        _network(self._weights, self.fingerprint)
        _names(self._labels, self.fingerprint)

    @property
    def common_names(self) -> dict[str, str]:
        """By scientific name, in the order of the scores."""
        return _names(self._labels, self.fingerprint)

    @property
    def classes(self) -> list[str]:
        return list(self.common_names)

    def band_warning(self, native_rate: int) -> str | None:
        if covers_band(native_rate, self.band):
            return None
        return (
            f"Audio at {native_rate:,} Hz holds nothing above {native_rate / 2:,g} Hz, but BirdNET listens up to "
            f"{self.band[1]:,g} Hz. It may miss species with high calls."
        )

    @torch.inference_mode()
    def score_windows(self, windows: Sequence[np.ndarray]) -> np.ndarray:
        """`[windows, species]` probabilities. A short window is followed by zeros."""
        _, classifier, _ = _network(self._weights, self.fingerprint)
        # The classifier's weights are large, so they are read once for all batches.
        return classifier(self.embed_windows(windows)[..., None, None]).flatten(1).sigmoid().cpu().numpy()

    @torch.inference_mode()
    def embed_windows(self, windows: Sequence[np.ndarray]) -> Tensor:
        """`[windows, 1024]`, on the model's device. A short window is followed by zeros."""
        trunk, _, device = _network(self._weights, self.fingerprint)

        @torch.inference_mode()  # The mode belongs to a thread.
        def embed(rows: np.ndarray) -> Tensor:
            pieces = np.zeros((len(rows), SAMPLES), np.float32)
            for piece, row in zip(pieces, rows, strict=True):
                piece[: len(windows[row])] = windows[row]
            return trunk(torch.from_numpy(pieces).to(device))

        lanes, size = (lanes_available(), _CPU_BATCH) if device.type == "cpu" else (1, ACCELERATOR_BATCH)
        count = min(lanes * -(-len(windows) // (lanes * size)), len(windows))
        return torch.cat(in_lanes(embed, np.array_split(np.arange(len(windows)), count), lanes)).flatten(1)


@lru_cache(maxsize=1)
def _network(path: Path, fingerprint: str) -> tuple[nn.Module, nn.Module, torch.device]:
    """All layers but the last, the last, and their device. bfloat16 would move scores by over 0.02."""
    layers = build_layers(path).to(device := choose_device())
    if can_fuse(device):
        fuse(layers)
    return layers[:-1], layers[-1], device


@lru_cache(maxsize=1)
def _names(path: Path, fingerprint: str) -> dict[str, str]:
    with reading(path):
        names = dict(line.split("_", 1) for line in path.read_text(encoding="utf-8").splitlines())
        if len(names) != SPECIES:
            raise ValueError(f"it has {len(names)} names")
    return names
