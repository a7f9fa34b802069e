"""The sizes, lengths and random values that components are checked on."""

import math

import torch
from torch import Tensor

from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.padding import Padded, pad

CONTEXTS = (
    Context(16_000, 16_000, 0, 8000, classes=3, width=32, steps=64),
    Context(32_000, 8192, 500, 12_000, classes=1, multilabel=True, width=128, steps=256, levels=(-80, 0)),
    Context(44_100, 4411, 0, 22_050, classes=7, width=21, steps=101, after_learning=True, tight_clips=True),
    Context(2000, 256, 10, 1000, classes=4, multilabel=True, width=16, steps=9),
    Context(8000, 4000, 0, 4000, classes=2, width=48, steps=1),
)
"""Round and odd sizes, the smallest window, a detector's single class, and both values of each flag."""

_SHORTEST_SHARE = 0.13
_SERIES = 16
_LEVELS = (0.3, 0.02, 0.1)
_SHORT_ROWS_PER_BATCH = 3


def mixed_batch(context: Context) -> Padded:
    """Rows of different lengths and levels. The first is a full window, and the last is silent."""
    shares = (1.0, 0.61, _SHORTEST_SHARE, 0.8)
    return _batch(context, [_length(context.steps, share) for share in shares], (*_LEVELS, 0))


def padded_batches(context: Context) -> list[Padded]:
    """Small batches that hold all of `trial_lengths`, each beside a full window."""
    lengths, size = trial_lengths(context.steps), _SHORT_ROWS_PER_BATCH
    groups = [lengths[first : first + size] for first in range(0, len(lengths), size)]
    batches = [_batch(context, [context.steps, *group], (0.2, *_LEVELS[: len(group)])) for group in groups]
    for values, ends in batches:
        # Rows end loudly. Otherwise max pooling usually hides a last step that has leaked into the padding.
        values[torch.arange(len(ends)), :, ends - 1] *= 8
    return batches


def trial_lengths(steps: int) -> list[int]:
    """Lengths under `steps`, longest first.

    Whether a strided layer reads past a row's end depends on the remainder of its length divided by the stride.
    A series of 16 lengths, spaced by a number with no factor of 2, 3, 5 or 7, has every remainder for strides up
    to 10, and for 12 and 16. For larger strides it is spread as widely as the window allows.
    """
    shortest = _length(steps, _SHORTEST_SHARE)
    widest = max(1, (steps - 1 - shortest) // (_SERIES - 1))
    spacing = next(gap for gap in range(widest, 0, -1) if math.gcd(gap, 2 * 3 * 5 * 7) == 1)
    series = range(steps - 1, shortest - 1, -spacing)[:_SERIES]
    return sorted({*series, _length(steps, 0.5), shortest} - {steps}, reverse=True)


def example_targets(rows: int, context: Context) -> Tensor:
    """Each class in turn. In multi-label data, some rows have no class."""
    kinds = context.classes + context.multilabel
    return torch.eye(kinds, context.classes)[torch.arange(rows) % kinds]


def _length(steps: int, share: float) -> int:
    return max(1, round(share * steps))


def _batch(context: Context, lengths: list[int], levels: tuple[float, ...]) -> Padded:
    rows = zip(lengths, levels, strict=True)
    return pad([torch.randn(context.width, length) * level for length, level in rows])
