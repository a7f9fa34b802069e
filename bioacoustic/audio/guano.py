"""The true sample rate of a time-expanded bat recording, from its GUANO metadata."""

import math
import re

from bioacoustic.config.settings import MAX_SAMPLE_RATE


def true_rate(guano: bytes, header_rate: int, frames: int) -> int:
    """GUANO defines `Samplerate` as `TE` times the header's rate, and `Length` in real seconds.

    Some programs put the true rate in the header and leave `TE` as it was. The other two fields show that.
    """
    factor, stated, seconds = (_number(guano, name) for name in (b"TE", b"Samplerate", b"Length"))
    expanded = round(header_rate * factor)
    if factor <= 1 or expanded > MAX_SAMPLE_RATE:
        return header_rate
    if math.isclose(stated, expanded, rel_tol=0.01):  # The header's rate was rounded.
        return round(stated)
    for rate in (expanded, header_rate):
        if math.isclose(seconds, frames / rate, rel_tol=0.05):
            return rate
    return header_rate if stated == header_rate else expanded


def _number(guano: bytes, name: bytes) -> float:
    match = re.search(rb"^[ \t]*%b[ \t]*:[ \t]*(\d{1,9}(?:\.\d+)?)" % name, guano, re.MULTILINE)
    return float(match[1]) if match else 0.0
