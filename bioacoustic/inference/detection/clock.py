"""When a recording began, from the name that its recorder gave it. The time zone is the recorder's."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import PurePath

_STAMPS = (
    # AudioMoth and Song Meter. A `T` after the time marks an AudioMoth file with its quiet parts cut out.
    (re.compile(r"(?<!\d)((?:19|20)\d{6})[_$T-](\d{6})(?![\dT])"), "%Y%m%d%H%M%S"),
    # SoundTrap: the serial number, a dot, and the time.
    (re.compile(r"\w\.(\d{6})(\d{6})(?!\d)"), "%y%m%d%H%M%S"),
)
# Early AudioMoth firmware wrote Unix time in hexadecimal.
_HEXADECIMAL = re.compile(r"((?:5[89A-F]|6[0-9A-F])[0-9A-F]{6})\.WAV")


def start_time(path: PurePath) -> datetime | None:
    for pattern, layout in _STAMPS:
        if match := pattern.search(path.stem):
            with suppress(ValueError):
                return datetime.strptime(match[1] + match[2], layout)
    if (match := _HEXADECIMAL.fullmatch(path.name)) and not match[1].isdigit():
        return datetime(1970, 1, 1) + timedelta(seconds=int(match[1], 16))
    return None
