"""Checking settings against a schema, with errors that give the dotted key and the way out."""

import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from bioacoustic.errors import InputError, suggest

Schema = TypeVar("Schema", bound=BaseModel)


class SettingError(InputError):
    """A refused setting. `key` is dotted, and grows as the error leaves each section."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(key, cause)
        self.key, self.cause = key, cause

    def __str__(self) -> str:
        return f"{self.key}: {self.cause}"

    def within(self, *outer: object) -> "SettingError":
        return SettingError(".".join(str(part) for part in (*outer, self.key) if part != ""), self.cause)


def validate(schema: type[Schema], values: Mapping[str, Any], section: str = "") -> Schema:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise _explain(schema, error).within(section) from None


def _explain(schema: type[BaseModel], error: ValidationError) -> SettingError:
    # A misspelt key also makes the right one missing; the misspelling is the news.
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    first = problems[0]
    keys, owner = _follow(schema, first["loc"])
    key = ".".join(keys)
    inner = first.get("ctx", {}).get("error")
    if isinstance(inner, SettingError):
        return inner.within(key)
    if first["type"] == "extra_forbidden":
        elsewhere = " or ".join(f"'{name}.{keys[-1]}'" for name in _sections_with(schema, keys[-1]))
        hint = f"Did you mean {elsewhere}?" if elsewhere else suggest(keys[-1], owner.model_fields)
        return SettingError(key, f"no such setting. {hint}")
    if first["type"] == "model_type":
        return SettingError(
            key,
            f"should hold `key: value` lines, with a space after the colon, but is {first['input']!r:.80}.",
        )
    if first["type"] == "missing":
        return SettingError(key, "needs a value.")
    wanted = [problem["msg"] for problem in problems if _follow(schema, problem["loc"])[0] == keys]
    allowed = " or ".join(
        dict.fromkeys(text.removeprefix("Input should be ").removeprefix("Value error, ") for text in wanted)
    )
    verb = "should be " if first["msg"].startswith("Input should be ") else ""
    return SettingError(key, f"{verb}{allowed}, but is {first['input']!r:.80}.")


def _sections_with(schema: type[BaseModel], key: str) -> list[str]:
    fields = schema.model_fields.items()
    return [name for name, field in fields if key in getattr(field.annotation, "model_fields", ())]


def _follow(schema: type[BaseModel], location: tuple[int | str, ...]) -> tuple[list[str], type[BaseModel]]:
    """The keys in a pydantic location, without its names for union members, and the section of the last."""
    keys, owner = [], schema
    current: Any = schema
    for part in location:
        if type(None) in typing.get_args(current):  # pydantic does not name the member of `X | None`.
            current = typing.get_args(current)[0]
        if isinstance(current, type) and issubclass(current, BaseModel):
            owner, field = current, current.model_fields.get(str(part))
            current = field.annotation if field else None
        elif typing.get_origin(current) in (list, dict):
            current = typing.get_args(current)[-1]
        else:
            break
        keys.append(str(part))
    return keys, owner
