"""Labels and groups that are written in the names of files and folders."""

import re
import unicodedata

from bioacoustic.config.settings import DataSettings
from bioacoustic.config.validation import SettingError
from bioacoustic.errors import InputError, listing

LONG_NUMBER = re.compile(r"\d{6}|\d{4}[_-]\d\d[_-]\d\d")
"""Dates, times and serial numbers: what a recorder writes, not what a person calls a file or a class."""


def clean(name: str) -> str:
    """The name as typed, but trimmed, and with accents stored one way (macOS has another).

    Bytes of a file's name that are not text are spelt out, so that the name can be drawn and stored.
    """
    text = name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    return unicodedata.normalize("NFC", text).strip()


def caseless(name: str) -> str:
    """The form in which names of files are compared, since Windows and macOS ignore their case."""
    return clean(name).casefold()


def without_number(stem: str) -> str:
    """`Killer Whale27` and `Killer Whale_27 (2)` are both `Killer Whale`; `N4_01` is `N4`."""
    return re.sub(r"[ _.#-]*\d*( ?\(\d+\))?$", "", stem, count=1)


def refuse_rival_keys(settings: DataSettings) -> None:
    for role in ("label", "group"):
        keys = (role, f"{role}_pattern", f"{role}_level")
        given = [f"data.{key}" for key in keys if getattr(settings, key) not in (None, "none")]
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} each say where the {role} comes from. Keep one.")


def from_names(files: list[str], role: str, pattern: str | None, level: int | None) -> list[str] | None:
    """Each file's `role` (label or group) by `pattern` or folder `level`, or None if neither is given."""
    if pattern is not None:
        return by_pattern(files, pattern, f"data.{role}_pattern")
    if level is not None:
        return by_level(files, level, f"data.{role}_level")
    return None


def by_pattern(files: list[str], pattern: str, key: str) -> list[str]:
    """The pattern's first group in each file's name, with or without its extension."""
    try:
        expression = re.compile(unicodedata.normalize("NFC", pattern))
    except (re.error, OverflowError, RecursionError) as error:
        raise SettingError(key, f"'{pattern}' is not a regular expression ({error}).") from error
    if not expression.groups:
        raise SettingError(key, f"put parentheses around the part of '{pattern}' to keep, as in '^([^_]+)_'.")
    values = []
    for file in files:
        name = clean(_parts(file)[-1])
        match = expression.search(name.rsplit(".", 1)[0]) or expression.search(name)
        values.append((match[1] or "").strip() if match else "")
    return _all_found(files, values, key, f"'{pattern}' finds nothing in")


def by_level(files: list[str], level: int, key: str) -> list[str]:
    """The name of each file's folder at this depth, counted from 1."""
    folders = [_parts(file)[:-1] for file in files]
    values = [clean(names[level - 1]) if len(names) >= level else "" for names in folders]
    return _all_found(files, values, key, f"there is no folder at level {level} for")


def _parts(file: str) -> list[str]:
    return file.replace("\\", "/").removeprefix("./").split("/")


def _all_found(files: list[str], values: list[str], key: str, complaint: str) -> list[str]:
    if lacking := [file for file, value in zip(files, values, strict=True) if not value]:
        raise SettingError(key, f"{complaint} {len(lacking):,} of {len(files):,} files: {listing(lacking)}.")
    return values
