"""Random changes to batches of training audio. Each changes a row with probability `p`."""

import math
from typing import Annotated, cast

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from bioacoustic.pipeline.base import Augmentation, Context
from bioacoustic.pipeline.crops import Crops, interpolated
from bioacoustic.pipeline.padding import Padded, row_mean, standardize_rows, zero_padding
from bioacoustic.registry import Spec, create, register

Share = Annotated[float, Field(ge=0, le=1)]
Factor = Annotated[float, Field(ge=1, le=2)]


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

    def change_crops(self, crops: Crops) -> Crops:
        for step in self.steps:
            crops = cast(Augmentation, step).change_crops(crops)
        return crops


class _Random(Augmentation):
    def __init__(self, context: Context, p: float) -> None:
        super().__init__(context)
        self.context, self.p = context, p

    def change(self, waves: Tensor, lengths: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, waves: Tensor, lengths: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        changed = zero_padding(self.change(waves, lengths), lengths)
        return torch.where(_uniform(waves, 0, 1) < self.p, changed, waves), lengths, targets

    def amount(self, rows: Tensor, low: float, high: float) -> Tensor:
        """`[batch, 1]`: a random amount for the rows that are changed, and 0 for the others."""
        return _uniform(rows, low, high) * (_uniform(rows, 0, 1) < self.p)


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

    def change_crops(self, crops: Crops) -> Crops:
        """A filter moves a band's floor with its sound. A band that is cut out has no sound left."""
        levels = crops.levels
        gains = self.response(levels, torch.linspace(0, 1, levels.shape[1], device=levels.device)).float()
        gains = torch.where(_uniform(levels, 0, 1) < self.p, gains, 1.0)[..., None]
        change = 20 * gains.clamp(min=0.01).log10()
        return crops._replace(
            levels=levels * (gains > 0), floors=crops.floors + change - change.mean(1, keepdim=True)
        )


@register("gain")
class Gain(_Random):
    """Louder or quieter by up to `db`. It is left out before a front end that removes loudness, as most do."""

    def __init__(self, context: Context, db: PositiveFloat = 12.0, p: Share = 0.5) -> None:
        super().__init__(context, p)
        self.db = db

    def change(self, waves: Tensor, lengths: Tensor) -> Tensor:
        return waves * 10 ** (_uniform(waves, -self.db, self.db) / 20)

    def change_crops(self, crops: Crops) -> Crops:
        return crops  # Levels are measured against the floor, which a gain moves with them.


@register("shift")
class Shift(_Random):
    """Rotates the clip in time by up to `share` of its length."""

    def __init__(self, context: Context, share: Share = 0.25, p: Share = 0.5) -> None:
        super().__init__(context, p)
        self.share = share

    def change(self, waves: Tensor, lengths: Tensor) -> Tensor:
        return _looped(waves, lengths, (_uniform(waves, -self.share, self.share) * lengths[:, None]).long())

    def change_crops(self, crops: Crops) -> Crops:
        return crops.resampled(shift=self.amount(crops.known, -self.share, self.share) * crops.wanted)


@register("stretch")
class Stretch(_Random):
    """Longer or shorter by up to `factor`. A clip's pitch changes with it; a call detector's does not."""

    def __init__(self, context: Context, factor: Factor = 1.2, p: Share = 0.5) -> None:
        super().__init__(context, p)
        self.reach = math.log(factor)

    def change(self, waves: Tensor, lengths: Tensor) -> Tensor:
        places = torch.arange(waves.shape[1]).to(waves) * _uniform(waves, -self.reach, self.reach).exp()
        return interpolated(_looped(waves, lengths), places % lengths[:, None], 1)

    def change_crops(self, crops: Crops) -> Crops:
        return crops.resampled(step=self.amount(crops.known, -self.reach, self.reach).exp())


@register("pitch")
class Pitch(_Random):
    """Moves all frequencies up or down by up to `share` of the band. A call detector's are also spread or squeezed."""

    def __init__(
        self, context: Context, share: Annotated[float, Field(ge=0, le=0.3)] = 0.05, p: Share = 0.5
    ) -> None:
        super().__init__(context, p)
        self.share = share

    def change(self, waves: Tensor, lengths: Tensor) -> Tensor:
        spectrum, context = torch.fft.rfft(waves), self.context
        reach = self.share * (context.high_hz - context.low_hz) / context.sample_rate * waves.shape[1]
        bins = (
            torch.arange(spectrum.shape[1], device=waves.device)
            - _uniform(waves, -reach, reach).round().long()
        )
        inside = bins.clamp(0, spectrum.shape[1] - 1)
        return torch.fft.irfft(spectrum.gather(1, inside) * (bins == inside), waves.shape[1])

    def change_crops(self, crops: Crops) -> Crops:
        changed = _uniform(crops.known, 0, 1) < self.p
        spread, shift = (_uniform(crops.known, -self.share, self.share, 2) * changed).split(1, dim=1)
        return crops.moved_in_frequency((1.5 * spread).exp(), shift)


@register("contrast")
class Contrast(_Random):
    """Sounds stand out more or less, by up to `factor` in decibels, as those of a nearer or farther animal do."""

    def __init__(self, context: Context, factor: Factor = 1.3, p: Share = 0.5) -> None:
        super().__init__(context, p)
        self.reach = math.log(factor)

    def change(self, waves: Tensor, lengths: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(waves)
        ratio = (spectrum.abs() / spectrum.abs().mean(1, keepdim=True).clamp(min=1e-10)).clamp(min=1e-3)
        return torch.fft.irfft(
            spectrum * ratio ** _uniform(waves, -self.reach, self.reach).expm1(), waves.shape[1]
        )

    def change_crops(self, crops: Crops) -> Crops:
        return crops._replace(
            levels=crops.levels * self.amount(crops.known, -self.reach, self.reach).exp()[..., None]
        )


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

    def change_crops(self, crops: Crops) -> Crops:
        crops = crops.middle()
        kept = _outside_gap(
            crops.known, torch.linspace(0, 1, crops.wanted, device=crops.known.device), self.share
        )
        kept |= _uniform(kept, 0, 1) >= self.p
        return crops._replace(levels=crops.levels * kept[:, None], known=crops.known & kept)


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

    def change_crops(self, crops: Crops) -> Crops:
        """The noise is `snr_db` below this crop's own floor."""
        noise = crops._replace(
            levels=10 * torch.empty_like(crops.levels).exponential_().log10() + 6,
            floors=crops.floors.roll(1, 0),
            calls=crops.calls[:, :0],
        )
        return crops.mixed(
            noise, self.amount(crops.known, 1, 1) / (1 + 10 ** (_uniform(crops.known, *self.snr_db) / 10))
        )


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

    def change_crops(self, crops: Crops) -> Crops:
        """Both crops' calls are kept. A partner with unknown frames is left out: it may hold unmarked calls.

        So is one whose call would touch a call of its class. That would teach it to split calls of several notes.
        """
        order = torch.randperm(len(crops.known))
        partners = Crops(
            crops.levels[order], crops.floors[order], crops.calls[order], crops.known[order], crops.wanted
        )
        chosen = (_uniform(crops.known, 0, 1) < self.p) & ~partners.hides_sound & ~crops.collides(partners)
        return crops.mixed(partners, _uniform(crops.known, 0.4 * self.share, self.share) * chosen)
