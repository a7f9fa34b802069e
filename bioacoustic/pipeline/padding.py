"""Padded batches that know their true lengths."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Padded(NamedTuple):
    """A batch whose last axis is time. Values past each row's length are zero."""

    values: Tensor
    lengths: Tensor

    def to(self, device: torch.device) -> "Padded":
        return Padded(self.values.to(device), self.lengths.to(device))


Streams = list[Padded]
"""What passes from the frozen prefix to the rest: several batches, where a shortcut or a branch crosses."""


def time_mask(lengths: Tensor, steps: int) -> Tensor:
    """`[batch, steps]`, true where a row has a real value."""
    return torch.arange(steps, device=lengths.device) < lengths[:, None]


def mask_like(values: Tensor, lengths: Tensor) -> Tensor:
    """`time_mask`, shaped to broadcast over values whose last axis is time."""
    mask = time_mask(lengths, values.shape[-1])
    return mask[(slice(None), *[None] * (values.ndim - 2))]


def zero_padding(values: Tensor, lengths: Tensor) -> Tensor:
    return values if _unpadded(values, lengths) else torch.where(mask_like(values, lengths), values, 0.0)


def _unpadded(values: Tensor, lengths: Tensor) -> bool:
    # An exported graph takes rows of one length, and cannot branch on values.
    return torch.onnx.is_in_onnx_export() or bool((lengths == values.shape[-1]).all())


def row_mean(values: Tensor, lengths: Tensor) -> Tensor:
    """Each row's mean over all its real values, shaped to broadcast."""
    axes = tuple(range(1, values.ndim))
    mean = zero_padding(values, lengths).mean(axes, keepdim=True)
    return mean * (values.shape[-1] / lengths).view(-1, *[1] * len(axes))


def centre_rows(values: Tensor, lengths: Tensor) -> Tensor:
    return zero_padding(values - row_mean(values, lengths), lengths)


def standardize_rows(values: Tensor, lengths: Tensor, least_sd: float) -> Tensor:
    """Each row with mean 0 and standard deviation 1 over its real values."""
    centred = centre_rows(values, lengths)
    return centred / row_mean(centred.square(), lengths).clamp(min=least_sd**2).sqrt()


def full(values: Tensor) -> Padded:
    """A batch with no padding."""
    return Padded(values, torch.full((values.shape[0],), values.shape[-1], device=values.device))


def pad(rows: Sequence[Tensor]) -> Padded:
    lengths = [row.shape[-1] for row in rows]
    longest = max(lengths)
    same = [
        row if row.shape[-1] == longest else functional.pad(row, (0, longest - row.shape[-1])) for row in rows
    ]
    return Padded(torch.stack(same), torch.tensor(lengths, device=rows[0].device))


def round_up(batch: Padded, multiple: int) -> Padded:
    """Each row lengthened with zeros to a multiple, so that more rows have equal lengths."""
    extra = (multiple - batch.values.shape[-1] % multiple) % multiple
    return Padded(
        functional.pad(batch.values, (0, extra)), (batch.lengths + multiple - 1) // multiple * multiple
    )


def unpad(batch: Padded) -> list[Tensor]:
    return [row[..., :length] for row, length in zip(batch.values, batch.lengths.tolist(), strict=True)]


def by_length(function: Callable[..., Sequence[Tensor]], streams: Streams) -> Streams:
    """Run a function that knows nothing of padding, on the rows of each length in turn."""
    if all(_unpadded(*stream) for stream in streams):
        return [full(output) for output in function(*(stream.values for stream in streams))]
    groups: dict[tuple[int, ...], list[int]] = {}
    for row, lengths in enumerate(zip(*(stream.lengths.tolist() for stream in streams), strict=True)):
        groups.setdefault(lengths, []).append(row)
    results: dict[int, tuple[Tensor, ...]] = {}
    for lengths, rows in groups.items():
        inputs = [stream.values[rows, ..., :length] for stream, length in zip(streams, lengths, strict=True)]
        results.update(zip(rows, zip(*function(*inputs), strict=True), strict=True))
    return [pad(rows) for rows in zip(*(results[row] for row in sorted(results)), strict=True)]
