"""The plugins that a network is built from, and whether their code is still what it was fitted with."""

from pathlib import Path

from bioacoustic import console, registry
from bioacoustic.errors import listing
from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.chain import Chain
from bioacoustic.storage import read_json, write_json

_CODE = "plugins.json"

Use = tuple[str, registry.Spec, Context]
"""A component's slot, its name and arguments, and the context that it is built for."""


def components_of(network: Chain) -> list[Use]:
    chains = [module for module in network.modules() if isinstance(module, Chain)]  # Branches too.
    return [(slot, spec, chain.contexts[slot]) for chain in chains for slot, spec in chain.specs.items()]


def _plugins(network: Chain) -> dict[str, registry.Entry]:
    entries = [registry.lookup(slot, spec["name"]) for slot, spec, _ in components_of(network)]
    return {f"{e.slot} '{e.name}'": e for e in entries if e.origin != registry.BUILT_IN}


def plugin_code(network: Chain) -> dict[str, str]:
    """A digest of the code of each component that is not built in."""
    return {name: entry.code for name, entry in _plugins(network).items()}


def save_plugin_code(network: Chain, folder: Path) -> None:
    if code := plugin_code(network):
        write_json(folder / _CODE, code)


def note_changed_plugins(network: Chain, folder: Path) -> None:
    if not (folder / _CODE).is_file():
        return
    stored = read_json(folder / _CODE)
    kept = stored if isinstance(stored, dict) else {}
    if changed := [name for name, entry in _plugins(network).items() if not entry.has_code(kept.get(name))]:
        console.note(
            f"Note: The plugin code of the {listing(changed)} has changed since {folder} was fitted, so its "
            "scores may be wrong. Use the version that it was fitted with, or fit again."
        )
