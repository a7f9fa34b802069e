"""GUANO metadata, and the true sample rate that it gives a time-expanded bat recording."""

import math
import re

from guano import GuanoFile

from bioacoustic.config.settings import MAX_SAMPLE_RATE


class _TextFields(GuanoFile):
    """Converts no value. The library would print a warning for each odd one, such as `TE: 10.0`."""

    def _coerce(self, key: str, value: str) -> str:
        return value


def guano_fields(guano: bytes) -> dict[str, str]:
    """The fields of a `guan` chunk, as text."""
    lines = [
        line for line in guano.decode(errors="replace").splitlines() if ":" in line
    ]  # Others are refused.
    return dict(_TextFields()._parse("\n".join(lines)).items())


def true_rate(guano: bytes, header_rate: int, frames: int) -> int:
    """GUANO defines `Samplerate` as `TE` times the header's rate, and `Length` in real seconds.

    Some programs put the true rate in the header and leave `TE` as it was. The other two fields show that.
    """
    fields = guano_fields(guano)
    factor, stated, seconds = (_number(fields.get(name, "")) for name in ("TE", "Samplerate", "Length"))
    expanded = round(header_rate * factor)
    if factor <= 1 or expanded > MAX_SAMPLE_RATE:
        return header_rate
    if math.isclose(stated, expanded, rel_tol=0.01):  # The header's rate was rounded.
        return round(stated)
    for rate in (expanded, header_rate):
        if math.isclose(seconds, frames / rate, rel_tol=0.05):
            return rate
    return header_rate if stated == header_rate else expanded


def _number(text: str) -> float:
    match = re.match(r"\d{1,9}(?:\.\d+)?", text)
    return float(match[0]) if match else 0.0
