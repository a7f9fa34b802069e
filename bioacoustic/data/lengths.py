"""Whether the length of a clip gives its class away, as when calls are cut tight and noise is not."""

import numpy as np

from bioacoustic.data.clips import ClipSet, is_background_name
from bioacoustic.data.stratify import with_background

# Lengths within this ratio look alike to a model.
_ALIKE = 0.85
_STRAY_SHARE = 0.15


def telltale_length(clips: ClipSet, seconds: np.ndarray) -> float | None:
    """The length that most clips of the short classes reach, if other classes are always longer.

    A model would learn that a full window means a long class, and `detect` gives it only full windows.
    `seconds` are the clips' lengths, cut off at the window.
    """
    members = with_background(clips.targets)
    background = np.array([*map(is_background_name, clips.classes), True])[members.any(axis=0)]
    lengths = [seconds[inside] for inside in members.T if inside.any()]
    short = _split_from_longest(lengths)
    for noise in (lengths[place] for place in np.flatnonzero(background)):
        short = short or [own for own in lengths if _share_reaching(own, noise) <= _STRAY_SHARE]
        short = short or [noise] * any(_share_reaching(noise, own) <= _STRAY_SHARE for own in lengths)
    return float(np.quantile(np.concatenate(short), 0.25, method="lower")) if short else None


def _split_from_longest(lengths: list[np.ndarray]) -> list[np.ndarray]:
    """The short classes, if nearly every clip is as long as the longest class's or belongs to one."""
    longest = max(lengths, key=np.median)
    shares = np.array([_share_reaching(own, longest) for own in lengths])
    is_short = shares < 0.5
    if not is_short.any() or max(shares[is_short].mean(), 1 - shares[~is_short].mean()) > _STRAY_SHARE:
        return []
    return [own for own, short in zip(lengths, is_short, strict=True) if short]


def _share_reaching(lengths: np.ndarray, others: np.ndarray) -> float:
    """The share of `lengths` that are about as long as the shortest tenth of `others`, or longer."""
    return float(np.mean(lengths >= _ALIKE * np.quantile(others, 0.1, method="lower")))
