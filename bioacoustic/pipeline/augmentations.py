"""Random changes to batches of training audio. Each changes a row with probability `p`."""

import math
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from bioacoustic.pipeline.base import Augmentation, Context
from bioacoustic.pipeline.padding import Padded, row_mean, standardize_rows, zero_padding
from bioacoustic.registry import Spec, create, register

Share = Annotated[float, Field(ge=0, le=1)]


class Augmenter(nn.Module):
    """A recipe's augmentations, one after another."""

    def __init__(self, specs: list[Spec], context: Context) -> None:
        super().__init__()
        self.steps = nn.ModuleList(create("augmentation", spec, context) for spec in specs)

    def forward(self, batch: Padded, targets: Tensor) -> tuple[Padded, Tensor]:
        waves, lengths = batch
        for step in self.steps:
            waves, lengths, targets = step(waves, lengths, targets)
        return Padded(waves, lengths), targets


class _Random(Augmentation):
    def __init__(self, context: Context, p: float) -> None:
        super().__init__(context)
        self.context, self.p = context, p

    def change(self, waves: Tensor, lengths: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, waves: Tensor, lengths: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        changed = zero_padding(self.change(waves, lengths), lengths)
        return torch.where(_uniform(waves, 0, 1) < self.p, changed, waves), lengths, targets


def _uniform(waves: Tensor, low: float, high: float, columns: int = 1) -> Tensor:
    return low + (high - low) * torch.rand(len(waves), columns, device=waves.device)


def _rms(waves: Tensor, lengths: Tensor) -> Tensor:
    return row_mean((waves - row_mean(waves, lengths)).square(), lengths).sqrt()


def _looped(waves: Tensor, lengths: Tensor, offsets: Tensor | int = 0) -> Tensor:
    """Each row's real samples, repeated to fill it."""
    return waves.gather(1, (torch.arange(waves.shape[1], device=waves.device) + offsets) % lengths[:, None])


class _Filter(_Random):
    def response(self, waves: Tensor, place: Tensor) -> Tensor:
        """Gains `[batch, bins]`. `place` is each bin's position in the model's band, 0 to 1 on a mel scale."""
        raise NotImplementedError

    def change(self, waves: Tensor, lengths: Tensor) -> Tensor:
        size = 2 ** math.ceil(math.log2(waves.shape[1] + 1))
        hz = torch.fft.rfftfreq(size, 1 / self.context.sample_rate, device=waves.device)
        low, high = self.context.low_hz + 700, self.context.high_hz + 700
        place = (torch.log((hz + 700) / low) / math.log(high / low)).clamp(0, 1)
        return torch.fft.irfft(torch.fft.rfft(waves, size) * self.response(waves, place))[:, : waves.shape[1]]


@register("gain")
class Gain(_Random):
    """Louder or quieter by up to `db`. It is left out before a front end that removes loudness, as most do."""

    def __init__(self, context: Context, db: PositiveFloat = 12.0, p: Share = 0.5) -> None:
        super().__init__(context, p)
        self.db = db

    def change(self, waves: Tensor, lengths: Tensor) -> Tensor:
        return waves * 10 ** (_uniform(waves, -self.db, self.db) / 20)


@register("shift")
class Shift(_Random):
    """Rotates the clip in time by up to `share` of its length."""

    def __init__(self, context: Context, share: Share = 0.25, p: Share = 0.5) -> None:
        super().__init__(context, p)
        self.share = share

    def change(self, waves: Tensor, lengths: Tensor) -> Tensor:
        return _looped(waves, lengths, (_uniform(waves, -self.share, self.share) * lengths[:, None]).long())


@register("time_mask")
class TimeMask(_Random):
    """Silences one stretch of up to `share` of the clip."""

    def __init__(self, context: Context, share: Share = 0.2, p: Share = 0.5) -> None:
        super().__init__(context, p)
        self.share = share

    def change(self, waves: Tensor, lengths: Tensor) -> Tensor:
        return waves * _outside_gap(
            waves, torch.arange(waves.shape[1]).to(waves) / lengths[:, None], self.share
        )


def _outside_gap(waves: Tensor, place: Tensor, share: float) -> Tensor:
    width = _uniform(waves, 0, share)
    start = _uniform(waves, 0, 1) * (1 - width)
    return (place < start) | (place >= start + width)


@register("frequency_mask")
class FrequencyMask(_Filter):
    """Silences one range of frequencies, up to `share` of the band."""

    def __init__(self, context: Context, share: Share = 0.2, p: Share = 0.5) -> None:
        super().__init__(context, p)
        self.share = share

    def response(self, waves: Tensor, place: Tensor) -> Tensor:
        return _outside_gap(waves, place, self.share)


@register("band_limit")
class BandLimit(_Filter):
    """Cuts up to `share` of the band from each end, as a narrower recorder would."""

    def __init__(
        self, context: Context, share: Annotated[float, Field(ge=0, lt=0.5)] = 0.25, p: Share = 0.5
    ) -> None:
        super().__init__(context, p)
        self.share = share

    def response(self, waves: Tensor, place: Tensor) -> Tensor:
        return (place >= _uniform(waves, 0, self.share)) & (place <= 1 - _uniform(waves, 0, self.share))


@register("eq")
class Eq(_Filter):
    """A smooth random frequency response within ±`db`, as another microphone would have."""

    def __init__(self, context: Context, db: PositiveFloat = 10.0, p: Share = 0.5) -> None:
        super().__init__(context, p)
        self.db = db

    def response(self, waves: Tensor, place: Tensor) -> Tensor:
        knots = 6
        nearness = (1 - (place * (knots - 1) - torch.arange(knots).to(place)[:, None]).abs()).clamp(min=0)
        return 10 ** (_uniform(waves, -self.db, self.db, knots) @ nearness / 20)


@register("background")
class Background(_Random):
    """Adds the steady background of another clip in the batch, `snr_db` below this one.

    The background is noise with that clip's median spectrum, so neither its calls nor its label are added.
    """

    def __init__(self, context: Context, snr_db: tuple[float, float] = (0.0, 20.0), p: Share = 0.5) -> None:
        super().__init__(context, p)
        self.snr_db = snr_db

    def change(self, waves: Tensor, lengths: Tensor) -> Tensor:
        size = 512
        taper = torch.hann_window(size, device=waves.device)
        others = _looped(standardize_rows(waves, lengths, 1e-10), lengths)[torch.randperm(len(waves))]
        spectra = torch.stft(others, size, size, window=taper, pad_mode="constant", return_complex=True)
        white = torch.fft.rfft(torch.randn_like(waves))
        floor = spectra.abs().median(-1).values[:, None]
        shape = torch.nn.functional.interpolate(floor, white.shape[1], mode="linear")[:, 0]
        noise = standardize_rows(torch.fft.irfft(white * shape, waves.shape[1]), lengths, 1e-10)
        return waves + noise * _rms(waves, lengths) * 10 ** (-_uniform(waves, *self.snr_db) / 20)


@register("mixup")
class Mixup(Augmentation):
    """Blends in another clip of the batch, up to `share` of the mix, and blends the labels to match."""

    def __init__(
        self, context: Context, share: Annotated[float, Field(ge=0, le=0.5)] = 0.5, p: Share = 0.5
    ) -> None:
        super().__init__(context)
        self.multilabel, self.share, self.p = context.multilabel, share, p

    def forward(self, waves: Tensor, lengths: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        partners = torch.randperm(len(waves))
        share = _uniform(waves, 0, self.share) * (_uniform(waves, 0, 1) < self.p)
        others = _looped(standardize_rows(waves, lengths, 1e-10), lengths)[partners] * _rms(waves, lengths)
        mixed = zero_padding(waves.lerp(others, share), lengths)
        if self.multilabel:  # Both calls are there, one more faintly.
            return mixed, lengths, torch.maximum(targets, 2 * share * targets[partners])
        return mixed, lengths, targets.lerp(targets[partners], share)
