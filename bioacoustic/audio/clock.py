"""When a recording began, from what its recorder wrote in the file, beside it, or in its name."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from functools import cache
from pathlib import Path, PurePath

from guano import parse_timestamp

from bioacoustic.audio.guano import guano_fields
from bioacoustic.audio.metadata import Metadata
from bioacoustic.errors import InputError

_YEAR = r"(?<!\d)(?P<Y>(?:19|20)\d\d)"
_NAMES = [
    # AudioMoth, Song Meter and most others: 20211011_131109, 2021-10-11_13-11-09, 2021-10-11 13h11m09.
    re.compile(
        _YEAR + r"(?P<a>[-_.]?)(?P<m>\d\d)(?P=a)(?P<d>\d\d)[-_$T. ]{0,3}"
        r"(?P<H>\d\d)[-_.:h]?(?P<M>\d\d)[-_.:m]?(?P<S>\d\d)(?!\d)(?P<z>Z(?![A-Za-z]))?"
    ),
    # SoundTrap: the serial number, a dot, and the time.
    re.compile(r"\w\.(?P<y>\d\d)(?P<m>\d\d)(?P<d>\d\d)(?P<H>\d\d)(?P<M>\d\d)(?P<S>\d\d)(?!\d)"),
]
# Early AudioMoth firmware wrote Unix time in hexadecimal.
_HEXADECIMAL = re.compile(r"((?:5[89A-F]|6[0-9A-F])[0-9A-F]{6})\.WAV")
_AUDIOMOTH = re.compile(
    r"Recorded at (\d\d:\d\d:\d\d)(\.\d+)? (\d\d/\d\d/\d{4}) \(UTC(?:([+-])(\d{1,2})(?::(\d\d))?)?\)"
)
_SOUNDTRAP = re.compile(rb'SamplingStartTime(UTC|Local)\s*=\s*"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)')
_LOG_BYTES = 2**24
_FIELDS = {
    "Y": r"\d{4}",
    "y": r"\d\d",
    "j": r"\d{3}",
    "b": "[A-Za-z]{3}",
    "p": "[AaPp][Mm]",
    "f": r"\d{1,6}",
    "z": r"Z|[+-]\d\d:?\d\d",
} | dict.fromkeys("mdHIMS", r"\d\d")
_MOST_WILDCARDS = 3

Start = tuple[datetime, str]
"""A time, which has a zone if the recorder gave one, and where it was found."""


def start_time(path: Path, metadata: Metadata, pattern: str | None = None) -> Start | None:
    """The user's pattern comes first, so that it can overrule a header that was copied from another file."""
    stated = _from_guano(metadata.guano) or _from_comment(metadata.comment) or _from_log(path)
    asked = _matched(time_pattern(pattern), path.as_posix()) if pattern else None
    if asked and not (
        stated and stated[0].replace(tzinfo=asked.tzinfo, microsecond=asked.microsecond) == asked
    ):
        return asked, "pattern"
    # With a pattern, the usual spellings are not tried: they could read its fields in another order.
    named = None if pattern else named_time(path)
    return stated or ((named, "name") if named else None)


def named_time(path: PurePath) -> datetime | None:
    for expression in _NAMES:
        if time := _matched(expression, path.stem):
            return time
    if match := _HEXADECIMAL.fullmatch(path.name):
        return datetime.fromtimestamp(int(match[1], 16), UTC)
    return None


@cache
def time_pattern(pattern: str) -> re.Pattern[str]:
    """The expression for a pattern with `strftime`'s codes, in which `*` is any text."""
    codes = re.findall("%(.?)", pattern)
    has_day = "j" in codes or ("d" in codes and {"m", "b"} & set(codes))
    complete = has_day and {"Y", "y"} & set(codes) and ("H" in codes or {"I", "p"} <= set(codes))
    if not complete or len(set(codes)) < len(codes) or set(codes) - set(_FIELDS):
        raise InputError(
            f"--time-pattern '{pattern}' must have a year, month, day and hour, each once, as in "
            f"%d-%m-%Y_%H%M%S. The codes are {' '.join(f'%{code}' for code in _FIELDS)}."
        )
    if pattern.count("*") > _MOST_WILDCARDS:
        raise InputError(f"--time-pattern may have up to {_MOST_WILDCARDS} of `*`.")
    parts = [
        f"(?P<{part[1]}>{_FIELDS[part[1]]})"
        if part[0] == "%"
        else "[^/]*?"
        if part == "*"
        else re.escape(part)
        for part in re.findall("%.|.", pattern.strip("*"))
    ]
    # The match must end in the file's name.
    return re.compile(rf"(?<!\d(?=\d)){''.join(parts)}(?!(?<=\d)\d)(?=[^/]*$)")


def _matched(expression: re.Pattern[str], text: str) -> datetime | None:
    for match in expression.finditer(text):
        fields = {code: value for code, value in match.groupdict().items() if value and code in _FIELDS}
        with suppress(ValueError):
            return datetime.strptime(" ".join(fields.values()), " ".join(f"%{code}" for code in fields))
    return None


def _from_guano(guano: bytes) -> Start | None:
    with suppress(ValueError):
        if time := parse_timestamp(guano_fields(guano).get("Timestamp")):
            time.utcoffset()  # Refuses an offset of more than a day.
            return time, "GUANO"
    return None


def _from_comment(comment: str) -> Start | None:
    if match := _AUDIOMOTH.search(comment):
        clock, fraction, day, sign, hours, minutes = match.groups()
        offset = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
        with suppress(ValueError):
            time = datetime.strptime(f"{day} {clock}", "%d/%m/%Y %H:%M:%S")
            zone = timezone(-offset if sign == "-" else offset)
            return time.replace(tzinfo=zone) + timedelta(seconds=float(fraction or 0)), "AudioMoth"
    return None


def _from_log(path: Path) -> Start | None:
    with suppress(OSError, ValueError, KeyError):
        if not (log := path.with_suffix(".log.xml")).is_file():
            return None
        with log.open("rb") as file:
            found = dict(reversed(_SOUNDTRAP.findall(file.read(_LOG_BYTES))))
        utc = datetime.fromisoformat(found[b"UTC"].decode())
        local = datetime.fromisoformat(found.get(b"Local", found[b"UTC"]).decode())
        return local.replace(tzinfo=timezone(local - utc)), "SoundTrap"
    return None
