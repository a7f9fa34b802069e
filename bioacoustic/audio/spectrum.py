"""Where in the spectrum a clip's sound lies."""

import numpy as np

_BANDS = 64
_PROMINENCE = 10 ** (15 / 10)


def peak_frequency(power: np.ndarray, rate: int) -> float:
    """The frequency of the clip's main sound, from power spectra `[frames, bins]`. 0 if nothing stands out.

    A call rises above its own band's median. A steady sound does not, but stands above the other bands.
    """
    width = power.shape[1] // _BANDS
    bands = power[:, : width * _BANDS].reshape(len(power), _BANDS, width).sum(axis=2)
    bands = bands[:: -(-len(bands) // 2048)]
    usual, loudest = np.median(bands, axis=0), bands.max(axis=0)
    calls = np.where(loudest > _PROMINENCE * usual, loudest, 0)
    steady = np.where(usual > _PROMINENCE * np.median(usual), usual, 0)
    band = max(int(calls.argmax()) + bool(calls.any()), int(steady.argmax()) + bool(steady.any()))
    return band * rate / 2 / _BANDS
