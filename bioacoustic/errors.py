"""The one error that users are meant to read, and the phrases that such errors share."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """The user's input was refused. The message names the file or key, the cause and the way out."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence with the valid name nearest to `name`, and the other choices."""
    choices = sorted(valid)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{hint}Choices: {listing(choices, limit=30) or 'none'}."


def listing(items: Iterable[object], limit: int = 8) -> str:
    """The items joined by commas, cut short after `limit`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds / 60:.1f} min"


def cause_of(error: BaseException) -> str:
    """Our own message as it is, and any other error's with its type."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote."""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.200}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs the '{extra}' extra ({error}). "
            f'Install it from your copy of bioacoustic: pip install ".[{extra}]"'
        ) from error
