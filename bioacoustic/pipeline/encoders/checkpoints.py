"""Matching the tensors of a weights file to a network's layers."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn


def likeliest_prefixes(given: Iterable[str], wanted: Collection[str]) -> list[str]:
    """The prefixes, such as `model.`, under which most of the wanted names are given. Several if they tie."""
    counts = Counter(
        key[:start]
        for key in given
        for start in (0, *(place + 1 for place, letter in enumerate(key) if letter == "."))
        if key[start:] in wanted
    )
    most = max(counts.values(), default=0)
    return [""] if counts[""] == most else sorted(prefix for prefix in counts if counts[prefix] == most)


@dataclass
class Match:
    """How a state dict fitted a network, by the tensors' names."""

    loaded: set[str] = field(default_factory=set)
    missing: set[str] = field(default_factory=set)
    """Absent from the state dict, or there in another shape."""
    unexpected: set[str] = field(default_factory=set)


@contextmanager
def recorded_loading() -> Iterator[Match]:
    """A network built within this loads only the tensors that fit it, and the match is recorded.

    timm renames and resizes a file's tensors, loads them leniently, and does not tell which it left out.
    """
    match = Match()

    def record(network: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        if prefix:  # A layer, not the whole network.
            return
        own = network.state_dict()
        fitting = {
            name: state[name] for name in own if name in state and state[name].shape == own[name].shape
        }
        match.loaded, match.missing = set(fitting), own.keys() - fitting.keys()
        match.unexpected = state.keys() - own.keys()
        state.clear()
        state.update(own | fitting)

    watched: set[nn.Module] = set()
    with ExitStack() as hooks:

        def watch(parent: nn.Module, *_: Any) -> None:
            if parent not in watched:
                watched.add(parent)
                hooks.enter_context(parent.register_load_state_dict_pre_hook(record))

        hooks.enter_context(nn.modules.module.register_module_module_registration_hook(watch))
        yield match
