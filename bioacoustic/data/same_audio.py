"""Whether two stretches of audio come from one recording, and do not merely sound alike."""

import numpy as np
import scipy.fft
import scipy.special

from bioacoustic.audio.decode import resample

_MIN_SAMPLES = 64
_MIN_CORRELATION = 0.7
_EXACT_CORRELATION = 1 - 1e-6
_TONAL_CORRELATION = 0.9
_MAX_PERIOD_SECONDS = 0.2
_MIN_PHASE_AGREEMENT = 0.75
_MIN_PART_CORRELATION = 0.4
_FRAME = 2048
_PARTS, _PART_SAMPLES = 32, 32
_LEAKAGE = 10 ** (-85 / 10)  # What the window spreads from a frame's loudest bin to the others.


def same_audio(a: np.ndarray, a_rate: int, b: np.ndarray, b_rate: int) -> bool:
    """Whether two roughly aligned stretches match, in their quiet parts as well as their loud ones."""
    rate = min(a_rate, b_rate)
    a, b = _without_padding(resample(a, a_rate, rate), resample(b, b_rate, rate))
    if len(a) < _MIN_SAMPLES:
        return False
    size = scipy.fft.next_fast_len(len(a) + len(b), real=True)
    cross = scipy.fft.rfft(a, size) * scipy.fft.rfft(b, size).conj()
    # The correlation's envelope, because a resampled cut may lie between two samples.
    envelope = 2 * np.abs(scipy.fft.ifft(cross, size))
    if envelope.max() <= _MIN_CORRELATION * np.linalg.norm(a) * np.linalg.norm(b):
        return False
    # Whitened, because a tone correlates with itself at every period.
    whitened = np.abs(scipy.fft.irfft(cross / (np.abs(cross) ** 0.75 + 1e-300), size))
    lags = np.arange(-(len(a) // 4), len(a) // 4)
    lag = lags[whitened[lags].argmax()]
    a, b = (a[lag:], b[: len(b) - lag]) if lag >= 0 else (a[:lag], b[-lag:])
    a, b = a - a.mean(), b - b.mean()

    repetition, delay = _repetition(a, rate)
    if repetition > _EXACT_CORRELATION:  # Any two synthetic tones of one pitch match.
        return False
    if repetition > _TONAL_CORRELATION:  # Cancel the hum, and compare what lies under it.
        return _backgrounds_agree(a[delay:] - a[:-delay], b[delay:] - b[:-delay])
    # Where only rounding differs, there may be no background to compare.
    exact = abs(a @ b) > _EXACT_CORRELATION * np.linalg.norm(a) * np.linalg.norm(b)
    return bool(exact) or _backgrounds_agree(a, b)


def _without_padding(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The part where neither is padded with zeros, centred."""
    start = max((clip != 0).argmax() for clip in (a, b))
    end = min(len(clip) - (clip[::-1] != 0).argmax() for clip in (a, b))
    a, b = a[start:end].astype(float), b[start:end].astype(float)
    return (a - a.mean(), b - b.mean()) if start < end else (a, b)


def _repetition(samples: np.ndarray, rate: int) -> tuple[float, int]:
    """How well the samples correlate with themselves some periods later, and the delay. A tone gives 1."""
    longest = max(min(len(samples) // 2, int(_MAX_PERIOD_SECONDS * rate)), 2)
    lags = np.arange(longest // 2, longest)
    size = scipy.fft.next_fast_len(len(samples) + longest, real=True)
    products = scipy.fft.irfft(np.abs(scipy.fft.rfft(samples, size)) ** 2, size)[lags]
    energy = np.cumsum(samples**2)
    norms = np.sqrt(energy[-1 - lags] * (energy[-1] - energy[lags - 1]))
    correlations = products / norms.clip(min=energy[-1] / 4 + 1e-300)
    return float(correlations.max()), int(lags[correlations.argmax()])


def _backgrounds_agree(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether some octave matches at all times and frequencies, however quiet.

    The same sound over different noise fails. A whistle fills few cells of a spectrogram, a hum fills few bins
    of one long frame, and a broadband call leaves the noise before or after it.
    """
    if len(a) < 4 * _MIN_SAMPLES:
        return False
    frame = min(_FRAME, 2 ** int(np.log2(len(a) / 4)))
    phases = _mean_phases(a, b, frame), _mean_phases(a, b, len(a))
    tops = [
        top
        for top in 0.5 ** np.arange(np.log2(frame / 32))
        if min(abs(_octave(spectrum, top).mean()) for spectrum in phases) >= _MIN_PHASE_AGREEMENT
    ]
    # A narrow octave blurs time, so it counts only when no wider one agrees.
    tops = [top for top in tops if top == tops[0] or top * len(a) / 4 >= _PARTS * _PART_SAMPLES / 2]
    return any(_worst_part(a, b, top) >= _MIN_PART_CORRELATION for top in tops)


def _octave(spectrum: np.ndarray, top: float) -> np.ndarray:
    """The bins of the octave that ends at `top` times the Nyquist frequency."""
    end = int(top * (len(spectrum) - 1))
    return spectrum[end // 2 : end]


def _mean_phases(a: np.ndarray, b: np.ndarray, frame: int) -> np.ndarray:
    """Each bin's phase difference as a unit vector, averaged over the frames that have sound."""
    kaiser = scipy.special.i0(12 * np.sqrt(1 - np.linspace(-1, 1, frame) ** 2))
    size = scipy.fft.next_fast_len(frame, real=True)
    first, second = (
        scipy.fft.rfft(np.lib.stride_tricks.sliding_window_view(clip, frame)[:: frame // 2] * kaiser, size)
        for clip in (a, b)
    )
    cross = first * second.conj()
    level = np.abs(cross)
    loudest = level.max(axis=1, keepdims=True)
    phases = cross / (level + 1e-300) * (level > _LEAKAGE * loudest)
    return phases.sum(axis=0) / max(np.count_nonzero(loudest), 1)


def _worst_part(a: np.ndarray, b: np.ndarray, top: float) -> float:
    """The lowest correlation in an octave, over up to `_PARTS` parts of the time."""
    size = scipy.fft.next_fast_len(len(a), real=True)
    bands = [_octave(scipy.fft.rfft(clip, size), top) for clip in (a, b)]
    taper = np.hanning(len(bands[0]))  # Keeps a loud call from ringing into the noise beside it.
    length = len(taper) * len(a) // size
    parts = min(max(length // _PART_SAMPLES, 1), _PARTS)
    first, second = (
        scipy.fft.ifft(band * taper)[: length // parts * parts].reshape(parts, -1) for band in bands
    )
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    sounding = norms > _LEAKAGE * norms.max()
    return float((np.abs((first * second.conj()).sum(axis=1))[sounding] / norms[sounding]).min(initial=1))
