"""What a call detector says of each step of time: its loss against marked calls, and the calls that it stands for."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bioacoustic.data.spans import Spans
from bioacoustic.pipeline.crops import CLASS, END, HIGH, LOW, OUTPUTS_PER_CLASS, START, Crops

_MIDDLE_WIDTH = 0.2
"""The target for a call's middle is a Gaussian with this share of the call's length as its deviation."""
_VOTERS = 6
"""The steps on either side of a peak whose boxes are averaged."""
_SAME_CALL = 0.5
"""Two boxes are one call if more than this share of the shorter lies in the other."""


class Steps(NamedTuple):
    """Each is `[batch, classes, steps]`, but for `time`. Times are in frames."""

    middle: Tensor
    """The logit that a call's middle is here. This is the call's score."""
    sounding: Tensor
    """The logit that a call is on. It only helps training."""
    start: Tensor
    end: Tensor
    low: Tensor
    """From 0 to 1 over the bands."""
    high: Tensor
    time: Tensor
    """`[steps]`."""

    @classmethod
    def of(cls, outputs: Tensor, stride: int, call_frames: float) -> "Steps":
        """From the classifier's `[batch, steps, classes × 6]`. Outputs of 0 mean a typical call that is unlikely."""
        by_class = outputs.float().unflatten(2, (-1, OUTPUTS_PER_CLASS))
        middle, sounding, before, after, low, high = by_class.permute(3, 0, 2, 1).unbind()
        time = stride * torch.arange(outputs.shape[1], device=outputs.device)
        before, after = (call_frames / 2 * reach.clamp(-4, 5).exp() for reach in (before, after))
        return cls(middle - 3, sounding - 2, time - before, time + after, 0.3 + low / 4, 0.7 + high / 4, time)


def frame_loss(steps: Steps, crops: Crops, stride: int, call_frames: float) -> tuple[Tensor, Tensor]:
    """The loss, and the share of known steps at which the detector is right about whether a call is on."""
    start, end = crops.calls[..., START, None], crops.calls[..., END, None]
    deviation = (_MIDDLE_WIDTH * (end - start)).clamp(min=0.7 * stride)
    classes = torch.arange(steps.middle.shape[1], device=start.device)[:, None]
    own = (crops.calls[:, None, :, CLASS] == classes)[..., None]
    sounding = (own & ((steps.time >= start) & (steps.time <= end))[:, None]).any(2)
    # Each step answers for the call of its class whose middle is nearest, in deviations.
    distance, nearest = torch.where(
        own, ((steps.time - (start + end) / 2) / deviation)[:, None].abs(), 1e3
    ).min(2)
    start, end, low, high = (
        crops.calls[..., column].gather(1, nearest.flatten(1)).view_as(nearest)
        for column in (START, END, LOW, HIGH)
    )
    known = crops.known[:, None, ::stride] | sounding
    # A long call has more steps than a short one, and must not count for more.
    weight = known * torch.where(distance < 3, (call_frames / (end - start).clamp(min=1)).clamp(0.2, 3), 1)
    middle = torch.exp(-distance.clamp(max=8).square() / 2)

    # Steps that are nearly right count little, so that the plentiful background does not drown the calls.
    focus = 4 * (steps.middle.sigmoid() - middle).square()
    found = focus * functional.binary_cross_entropy_with_logits(steps.middle, middle, reduction="none")
    heard = functional.binary_cross_entropy_with_logits(steps.sounding, sounding.float(), reduction="none")
    bounds = sum(
        (ours - true.nan_to_num().clamp(0, 1)).abs() * ~true.isnan()
        for ours, true in ((steps.low, low), (steps.high, high))
    )
    box = middle * (distance < 2.5) * (2 * (1 - _iou(steps.start, steps.end, start, end)) + 2 * bounds)
    # Divided by the amount of call in the batch, but by no less than a few calls have.
    loss = (weight * (found + heard / 2 + box)).sum() / (weight * middle).sum().clamp(min=20)
    return loss, (((steps.sounding > 0) == sounding) & known).sum() / known.sum().clamp(min=1)


def _iou(start: Tensor, end: Tensor, other_start: Tensor, other_end: Tensor) -> Tensor:
    """Negative for spans that are apart, so that a gradient draws them together."""
    shared = torch.minimum(end, other_end) - torch.maximum(start, other_start)
    return shared / (torch.maximum(end, other_end) - torch.minimum(start, other_start))


def peaks(steps: Steps, lengths: Tensor, least: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The row, class, score and box of each peak of `middle` that reaches `least`.

    A box is start, end, low and high: the mean of those near the peak that agree with its own.
    """
    count = len(steps.time)
    score = steps.middle.sigmoid() * (torch.arange(count, device=lengths.device) < lengths[:, None, None])
    edged = functional.pad(score, (1, 1))
    is_peak = (score >= edged[..., :-2]) & (score > edged[..., 2:]) & (score >= least)
    row, label, place = is_peak.nonzero().T
    near = place[:, None] + torch.arange(-_VOTERS, _VOTERS + 1, device=place.device)
    index = row[:, None], label[:, None], near.clamp(0, count - 1)
    boxes = torch.stack([side[index] for side in (steps.start, steps.end, steps.low, steps.high)])
    agrees = _iou(*boxes[:2], *boxes[:2, :, _VOTERS, None]) > 0.5
    votes = score[index].square() * agrees * (near == index[2])
    return row, label, score[row, label, place], ((boxes * votes).sum(2) / votes.sum(1)).T


def distinct(start: np.ndarray, end: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Which of one class's boxes are not the same call as one with a higher score. Their positions, in time order."""
    spans, kept = Spans(start, end), np.ones(len(start), bool)
    for place in np.argsort(-score, kind="stable").tolist():
        if kept[place] and len(near := spans.touching(start[place], end[place])) > 1:
            kept[near] &= ~same_call(start[near], end[near], start[place], end[place])
            kept[place] = True
    return np.flatnonzero(kept)[np.argsort(start[kept], kind="stable")]


def same_call(starts: np.ndarray, ends: np.ndarray, start: float, end: float) -> np.ndarray:
    return np.minimum(ends, end) - np.maximum(starts, start) > _SAME_CALL * np.minimum(
        ends - starts, end - start
    )
