"""`components`: what a recipe can say, for the terminal and for the manual's reference page."""

import inspect
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bioacoustic import console, registry
from bioacoustic.config.settings import DataSettings, SplitSettings, TrainSettings, WandbSettings
from bioacoustic.errors import InputError, suggest
from bioacoustic.storage import write_text

SECTIONS: dict[str, type[BaseModel]] = {
    "data": DataSettings,
    "split": SplitSettings,
    "train": TrainSettings,
    "wandb": WandbSettings,
}
REGENERATE = "python -c \"from bioacoustic.config.catalogue import *; write_reference('docs/components.md')\""

_EXAMPLES = {
    "augmentation": "augment: [{name: NAME, ARGUMENT: VALUE}]",
    "loss": "train.loss.name=NAME",
    "optimizer": "train.optimizer.name=NAME",
    "scheduler": "train.schedule.name=NAME",
    "callback": "train.callbacks=[{name: NAME, ARGUMENT: VALUE}]",
}
_KINDS = {"integer": "integer", "number": "number", "string": "text", "boolean": "true or false"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


@dataclass(frozen=True)
class Argument:
    name: str
    default: str
    allowed: str
    meaning: str


@dataclass(frozen=True)
class Listing:
    """A component, or a section of settings."""

    slot: str
    name: str
    origin: str
    description: str
    arguments: list[Argument]

    def rows(self) -> tuple[list[str], list[list[str]]]:
        columns = ["name", "default", "allowed", *["meaning"] * any(a.meaning for a in self.arguments)]
        return columns, [[getattr(argument, column) for column in columns] for argument in self.arguments]


@dataclass(frozen=True)
class Catalogue:
    listings: list[Listing]
    detailed: bool

    def show(self) -> None:
        if not self.detailed:
            rows = [
                [item.slot, item.name, item.origin, " ".join(f"{a.name}={a.default}" for a in item.arguments)]
                for item in self.listings
            ]
            console.show_table(["slot", "name", "origin", "arguments and defaults"], rows)
            console.say(f"\nMore: bioacoustic components NAME. Other settings: {', '.join(SECTIONS)}.")
            return
        for item in self.listings:
            console.say(f"\n{item.name} ({item.slot}, {item.origin})\n{item.description}".rstrip() + "\n")
            if item.arguments:
                console.show_table(*item.rows())


def components(name: str | None = None) -> Catalogue:
    """Every component, or in detail the component, slot or section of settings called `name`."""
    entries = registry.entries()
    if name in SECTIONS:
        return Catalogue([_section(str(name))], True)
    chosen = [_component(entry) for entry in entries if name in (None, entry.name, entry.slot)]
    if not chosen:
        known = {*(entry.name for entry in entries), *registry.SLOTS, *SECTIONS}
        raise InputError(f"There is no component, slot or section '{name}'. {suggest(str(name), known)}")
    return Catalogue(chosen, name is not None)


def _component(entry: registry.Entry) -> Listing:
    description = inspect.cleandoc(entry.cls.__doc__ or "")
    return Listing(entry.slot, entry.name, entry.origin, description, _arguments(entry.schema))


def _section(name: str) -> Listing:
    return Listing("settings", name, registry.BUILT_IN, "", _arguments(SECTIONS[name]))


def _arguments(schema: type[BaseModel]) -> list[Argument]:
    shapes = schema.model_json_schema()["properties"]
    return [
        Argument(
            name,
            "(required)" if field.is_required() else _as_typed(field.get_default(call_default_factory=True)),
            _allowed(shapes[name]),
            " ".join((field.description or "").split()),
        )
        for name, field in schema.model_fields.items()
    ]


def _as_typed(value: Any) -> str:
    return json.dumps(value, default=str, separators=(",", ": "), ensure_ascii=False).replace('"', "")


def _allowed(shape: dict[str, Any]) -> str:
    """A JSON schema in words."""
    if "anyOf" in shape:
        return " or ".join(map(_allowed, shape["anyOf"]))
    if "enum" in shape or "const" in shape:
        return ", ".join(map(_as_typed, shape.get("enum", [shape.get("const")])))
    if "prefixItems" in shape:
        return f"[{'; '.join(map(_allowed, shape['prefixItems']))}]"
    kind = shape.get("type", "object" if "$ref" in shape else "anything")
    if kind == "array":
        return f"list of ({_allowed(shape.get('items', {}))})"
    bounds = [f"{sign} {shape[key]:,.10g}" for key, sign in _BOUNDS.items() if key in shape]
    return " ".join([_KINDS.get(kind, "mapping" if kind == "object" else kind), " and ".join(bounds)]).strip()


def reference() -> str:
    """The built-in components and the settings, as Markdown."""
    parts = [
        "# Components and settings",
        f"<!-- Generated. After changing a component or a setting, run: {REGENERATE} -->",
        "`bioacoustic components NAME` prints any part of this page, and covers [plugins](plugins.md) too.",
    ]
    for slot in registry.SLOTS:
        parts += [f"## {slot}", f"Set as `{_EXAMPLES.get(slot, f'{slot}.name=NAME {slot}.ARGUMENT=VALUE')}`."]
        for entry in registry.entries(slot):
            if entry.origin == registry.BUILT_IN:
                parts += _markdown(_component(entry))
    parts += ["## Settings", "Set as `SECTION.NAME=VALUE`. `seed`, outside any section, seeds the training."]
    for name in SECTIONS:
        parts += _markdown(_section(name))
    return "\n\n".join(filter(None, parts)) + "\n"


def write_reference(path: str | Path) -> None:
    write_text(Path(path), reference())


def _markdown(item: Listing) -> list[str]:
    header, rows = item.rows()
    lines = [header, ["---"] * len(header), *([f"`{n}`", f"`{d}`", *rest] for n, d, *rest in rows)]
    table = "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
    return [f"### {item.name}", item.description, table if rows else ""]
