"""docs/hooks.md describes all that a plugin can override."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest
from torch import nn

from bioacoustic.pipeline import base
from bioacoustic.pipeline.checks.inputs import CONTEXTS
from bioacoustic.pipeline.estimator import Estimator, Examples
from bioacoustic.pipeline.padding import Padded

PAGE = (Path(__file__).parents[2] / "docs" / "hooks.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", PAGE, re.DOTALL | re.MULTILINE))
BASES = [cls for _, cls in inspect.getmembers(base, inspect.isclass) if cls.__module__ == base.__name__]


def members(cls):
    """The public names that the class itself adds."""
    if dataclasses.is_dataclass(cls) or cls is Padded:
        return set(inspect.get_annotations(cls))
    instance = cls(CONTEXTS[0])
    layers = dict(instance.named_children()) if isinstance(instance, nn.Module) else {}
    names = {*vars(cls), *inspect.get_annotations(cls), *vars(instance), *layers}
    inherited = {"slot", "training", *(dir(cls.__base__) if cls.__base__ is not nn.Module else ())}
    return {name for name in names - inherited if not name.startswith("_")}


@pytest.mark.parametrize("cls", [*BASES, Estimator, Examples, Padded], ids=lambda cls: cls.__name__)
def test_every_hook_is_described_with_its_arguments(cls):
    section = SECTIONS[cls.__name__]
    assert not [name for name in members(cls) if not re.search(rf"`{name}\b", section)]
    for name, shown in re.findall(r"^\| `(\w+)\((.*)\) ->", section, re.MULTILINE):
        if name != "forward":  # The base classes leave it to torch.
            hook = inspect.getattr_static(cls, name)
            arguments = inspect.signature(getattr(hook, "__func__", hook)).parameters
            assert re.findall(r"(?:^|, )\**(\w+)(?=:|,|$)", shown) == list(arguments)
