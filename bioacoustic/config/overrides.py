"""Reading YAML and KEY=VALUE settings as plain data, within limits."""

import ast
import copy
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bioacoustic.config.settings import DataSettings, WandbSettings
from bioacoustic.config.validation import SettingError, validate
from bioacoustic.errors import InputError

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
} | {"train.init_from"}
# Its keys are the user's labels and not settings, so it is set as a whole.
_LABELS = "data.labels"
_NULLS = ("null", "None")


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
    """Dotted keys with their values, in the order to assign them. `data={window: 2}` gives `data.window`."""
    if isinstance(overrides, Mapping):
        given = list(overrides.items())
    else:
        texts = map(split_override, [overrides] if isinstance(overrides, str) else overrides)
        given = [(key, parse_value(key, text)) for key, text in texts]
    parsed: dict[str, Any] = {}
    for key, value in (leaf for pair in given for leaf in _flatten(*pair)):
        parsed.pop(key, None)
        parsed[key] = value
    return parsed


def _flatten(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A mapping's values under dotted keys. A component's name stays a mapping, which starts it afresh."""
    if key.count(".") >= MAX_NESTING:
        raise SettingError(key[:80], f"settings nest at most {MAX_NESTING} deep.")
    if not isinstance(value, Mapping):
        yield key, str(value) if isinstance(value, Path) else value
    elif key == _LABELS or not value or not all(isinstance(name, str) and "." not in name for name in value):
        yield key, dict(value)
    else:
        rest = dict(value)
        if isinstance(rest.get("name"), str):
            yield key, {"name": rest.pop("name")}
        for name, item in rest.items():
            yield from _flatten(f"{key}.{name}", item)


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
    """YAML, or a value as Python prints it, which is how a W&B agent passes one."""
    if text in _NULLS:
        return None
    if key in TEXT_KEYS:
        if not text:
            raise SettingError(key, "is empty. Give it a value, or null for the default.")
        return text[1:-1] if text[0] == text[-1] in "'\"" and text[1:-1] in _NULLS else text
    document = f"value: {_python_as_json(text) or text}"
    return parse_yaml(document if key == _LABELS else _none_as_null(document), key)["value"]


def _python_as_json(text: str) -> str | None:
    """Only for a dict or list exactly as Python prints it. YAML would misread its backslashes."""
    with suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
        if isinstance(value, dict | list | tuple) and repr(value) == text:
            return json.dumps(value, ensure_ascii=False)
    return None


def _none_as_null(document: str) -> str:
    """Rewrite each `None` that is a value and has no quotes."""
    letters = list(document)
    with suppress(yaml.YAMLError):  # `parse_yaml` reports it.
        for before, token in pairwise(yaml.scan(document, yaml.SafeLoader) if "None" in document else ()):
            is_value = isinstance(token, yaml.ScalarToken) and not isinstance(before, yaml.KeyToken)
            if is_value and token.plain and token.value == "None":
                letters[token.start_mark.index : token.end_mark.index] = "null"
    return "".join(letters)


def merge(parent: Any, child: Any) -> Any:
    """The child over the parent. A component under another name starts from its own defaults."""
    if not (isinstance(parent, dict) and isinstance(child, dict)):
        return copy.deepcopy(child)
    if "name" in parent and child.get("name", parent["name"]) != parent["name"]:
        return copy.deepcopy(child)
    return parent | {key: merge(parent.get(key), value) for key, value in child.items()}


def assign(tree: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key in nested settings. A mapping is merged in, and a number picks an item of a list."""
    *parents, last = key.split(".")
    node: Any = tree
    place: Any
    try:
        for part in parents:
            place = int(part) if isinstance(node, list) else part
            inner = node[place] if isinstance(node, list) else node.get(place)
            if inner is None or isinstance(inner, str):  # A component may be given by its name alone.
                inner = node[place] = {} if inner is None else {"name": inner}
            node = inner
        place = int(last) if isinstance(node, list) else last
        before = node[place] if isinstance(node, list) else node.get(place)
        node[place] = merge(None if key == _LABELS else before, value)
    except (AttributeError, IndexError, TypeError, ValueError):
        raise SettingError(key, f"there is no such place in {'.'.join(parents)}.") from None


def data_settings(path: str | Path, overrides: Overrides = (), **defaults: Any) -> DataSettings:
    """The `data` section alone, for commands that take labelled data but no recipe."""
    tree = {"data": {**defaults, "path": str(path)}}
    for key, value in parse_overrides(overrides).items():
        if not key.startswith("data.") and (key, value) != ("data", {}):
            raise SettingError(key, "only `data.` settings apply here, such as data.label.")
        assign(tree, key, value)
    return validate(DataSettings, tree["data"], "data")


def check_wandb_names(wandb: WandbSettings) -> None:
    """Refuse now what W&B would refuse after the training."""
    if not wandb.project:
        return
    for key in ("project", "entity", "group"):
        name = getattr(wandb, key) or ""
        if len(name) > 128:
            raise SettingError(f"wandb.{key}", f"W&B takes at most 128 characters, but this has {len(name)}.")
        if key != "group" and (found := re.search(r"[/\\#?%:]", name)):
            raise SettingError(
                f"wandb.{key}",
                f"W&B does not allow '{found[0]}' in '{name}'. "
                "Give the bare name: wandb.entity=TEAM wandb.project=NAME.",
            )
    for tag in wandb.tags:
        if not 1 <= len(tag) <= 64:
            raise SettingError(
                "wandb.tags", f"W&B takes 1 to 64 characters a tag, but {tag!r:.80} has {len(tag)}."
            )
