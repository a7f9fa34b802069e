"""Reading YAML and KEY=VALUE settings as plain data, within limits."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bioacoustic.errors import InputError
from bioacoustic.settings import DataSettings, WandbSettings
from bioacoustic.validation import SettingError, validate

MAX_VALUES = 10_000
MAX_NESTING = 16
# Text copied from a web page has no-break spaces, which YAML takes for letters.
_FALSE_SPACE = re.compile(r"^ *[\t\xa0]\s*[^\s#]|^[ -]*\w+:\xa0")

Overrides = Iterable[str] | Mapping[str, Any]
"""`KEY=VALUE` strings, or dotted keys with their values."""

# Paths, patterns and column names are taken as typed: YAML would read `[A-Z]+` as a list and `007` as 7.
TEXT_KEYS = {
    f"{section}.{name}"
    for section, fields in {"data": DataSettings.model_fields, "wandb": WandbSettings.model_fields}.items()
    for name, field in fields.items()
    if field.annotation == str | None
}


def parse_yaml(text: str, source: object) -> Any:
    for number, content in enumerate(text.splitlines(), start=1):
        if _FALSE_SPACE.match(content):
            raise InputError(
                f"{source}, line {number}: YAML needs plain spaces, not tabs or no-break spaces."
            )
    try:
        _refuse_oversized(text, source)
        return OmegaConf.to_container(OmegaConf.create(text), resolve=False)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: this is not valid YAML: {error.problem}.") from None
    except InputError:
        raise
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError, ValueError) as error:
        cause = str(error).partition("\n")[0] or "it should hold `key: value` lines"
        raise InputError(f"{source}: this cannot be read as settings: {cause}.") from None


def _refuse_oversized(text: str, source: object) -> None:
    """Count the values that aliases would expand to, before anything is built."""
    total = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            total += MAX_VALUES if event.anchor in dict(opened) else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.ScalarEvent):
            total += 1
        if total > MAX_VALUES or len(opened) > MAX_NESTING:
            raise InputError(f"{source}: the limit is {MAX_VALUES:,} values, nested {MAX_NESTING} deep.")


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Dotted keys with their values."""
    if isinstance(overrides, Mapping):
        return {key: str(value) if isinstance(value, Path) else value for key, value in overrides.items()}
    texts = map(split_override, [overrides] if isinstance(overrides, str) else overrides)
    return {key: parse_value(key, text) for key, text in texts}


def split_override(override: str) -> tuple[str, str]:
    key, equals, text = override.partition("=")
    if not equals or not key.strip():
        path = f'"{override}"' if " " in override else override
        raise InputError(
            f"'{override}' should be KEY=VALUE. Put quotes around a path that holds spaces. "
            f"If this is the data to fit on, write data.path={path}."
        )
    return key.strip(), text


def parse_value(key: str, text: str) -> Any:
    if key in TEXT_KEYS and text != "null":
        if not text:
            raise SettingError(key, "is empty. Give it a value, or null for the default.")
        return text
    return parse_yaml(f"value: {text}", key)["value"]


def assign(tree: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key in nested settings. A number picks an item of a list."""
    *parents, last = parts = key.split(".")
    if len(parts) > MAX_NESTING:
        raise SettingError(key[:80], f"settings nest at most {MAX_NESTING} deep.")
    node: Any = tree
    try:
        for part in parents:
            node = node[int(part)] if isinstance(node, list) else node.setdefault(part, {})
        node[int(last) if isinstance(node, list) else last] = value
    except (AttributeError, IndexError, TypeError, ValueError):
        raise SettingError(key, f"there is no such place in {'.'.join(parents)}.") from None


def data_settings(path: str | Path, overrides: Overrides = (), **defaults: Any) -> DataSettings:
    """The `data` section alone, for commands that take labelled data but no recipe."""
    tree = {"data": {**defaults, "path": str(path)}}
    for key, value in parse_overrides(overrides).items():
        if not key.startswith("data."):
            raise SettingError(key, "only `data.` settings apply here, such as data.label.")
        assign(tree, key, value)
    return validate(DataSettings, tree["data"], "data")
