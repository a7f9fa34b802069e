"""Which species to report: those on a user's list, or those that BirdNET expects at a place and week."""

import difflib
from collections.abc import Iterable
from datetime import date
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bioacoustic.errors import InputError, counted, listing
from bioacoustic.pipeline.encoders.birdnet_layers import reading
from bioacoustic.pipeline.encoders.tflite_file import Operation, read_operations

SpeciesList = str | Path | Iterable[str]
"""A text file with a name on each line, or the names."""

WEEKS = 48
LEAST_OCCURRENCE = 0.03
"""BirdNET-Analyzer's default for the location model's score."""
MAX_LIST_BYTES = 2**20
_MOST_SUGGESTIONS = 5


def listed_species(species: SpeciesList, common_names: dict[str, str]) -> tuple[str, ...]:
    """The scientific names, from scientific names, common names or BirdNET's `Scientific_Common` lines."""
    source, lines = (species, _lines(species)) if isinstance(species, str | Path) else ("species", species)
    given = [name for name in dict.fromkeys(str(line).strip() for line in lines) if name]
    if not given:
        raise InputError(f"{source} names no species.")
    known = {
        _key(name): (name, scientific)
        for scientific, common in common_names.items()
        for name in (common, scientific)
    }
    # The common name after `_` may be in any language.
    found = {name: known.get(_key(name.partition("_")[0])) or known.get(_key(name)) for name in given}
    if unknown := [name for name, match in found.items() if not match]:
        for place, name in enumerate(unknown[:_MOST_SUGGESTIONS]):
            nearest = difflib.get_close_matches(_key(name[:80].partition("_")[0]), known, n=1)
            unknown[place] = f"'{name:.80}'" + (
                f" (did you mean '{known[nearest[0]][0]}'?)" if nearest else ""
            )
        raise InputError(
            f"{source} has {counted(len(unknown), 'name')} that BirdNET does not know: "
            f"{listing(unknown, _MOST_SUGGESTIONS)}. Give one scientific or English name on each line."
        )
    return tuple(sorted({match[1] for match in found.values() if match}))


def _key(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").replace("’", "'").split())


def _lines(file: str | Path) -> list[str]:
    try:
        with Path(file).expanduser().open("rb") as opened:
            content = opened.read(MAX_LIST_BYTES + 1)
        if len(content) > MAX_LIST_BYTES:
            raise InputError(
                f"{file} is over {MAX_LIST_BYTES:,} bytes, which is too long for a species list."
            )
        return content.decode(
            "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        ).splitlines()
    except OSError as error:
        raise InputError(f"Cannot read the species list {file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"The species list {file} is not UTF-8 text. Save it as that.") from error


def week_of(day: date) -> int:
    """BirdNET's year has four weeks in each month. The fourth runs to the month's end."""
    return 4 * (day.month - 1) + min((day.day - 1) // 7, 3) + 1


@lru_cache(maxsize=WEEKS + 1)
def occurrence(path: Path, lat: float, lon: float, week: int | None) -> np.ndarray:
    """The location model's score for each species. With no week, that is for the whole year."""
    with reading(path):
        operations = _operations(path)
        # Each input has five steps. The file rounds their constants, so they are read from it.
        waves = [
            _waves(value, operations[5 * n : 5 * n + 5]) for n, value in enumerate((lat, lon, week or 0))
        ]
        values = torch.cat([*waves[:2], waves[2] * bool(week)])
        for layer in operations[-4:-1]:
            values = functional.linear(values, *layer.weights).relu()
        return functional.linear(values, *operations[-1].weights).sigmoid().numpy()


_operations = lru_cache(maxsize=1)(read_operations)


def _waves(value: float, steps: list[Operation]) -> Tensor:
    """A value as the phase of 48 sine waves."""
    offset, per_unit, turn, phases, height = (step.weights[0] for step in steps)
    shifted = value - offset if steps[0].kind == "SUB" else value + offset
    return height * torch.sin(shifted * per_unit * turn + phases)
