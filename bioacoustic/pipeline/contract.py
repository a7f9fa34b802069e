"""What every component of a slot must do, as a check that its author can run."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from bioacoustic import registry
from bioacoustic.config.validation import SettingError
from bioacoustic.errors import InputError
from bioacoustic.pipeline.base import Context, Signal
from bioacoustic.pipeline.checks import network, training
from bioacoustic.pipeline.checks.inputs import CONTEXTS
from bioacoustic.pipeline.checks.rules import BrokenRule, Unsupported, errors_as
from bioacoustic.pipeline.specs import check_fit

_CHECKS = {
    **dict.fromkeys(("frontend", "encoder", "head", "classifier"), network.check_step),
    "augmentation": training.check_augmentation,
    "loss": training.check_loss,
    "optimizer": training.check_optimizer,
    "scheduler": training.check_scheduler,
    "callback": training.check_callback,
}


def check_component(
    component: type | str, name: str | None = None, /, context: Context | None = None, **arguments: Any
) -> None:
    """Run a slot's contract on random input: shapes, padding invariance, and saving and loading.

    Give a registered class, or a slot and a name, then the arguments as a recipe would. Several sample rates,
    windows and input sizes are tried, or only those of `context`. Sizes that the component cannot be built for
    are skipped. Raises InputError with the rule that was broken and how to keep it.
    """
    entry = _entry(component, name)
    spec = registry.resolve(entry.slot, {"name": entry.name, **arguments})
    contexts = _contexts(entry, spec, context)
    unsupported: list[tuple[BrokenRule, Context]] = []
    for tried in contexts:
        broken = _first_broken(entry.slot, spec, tried)
        if isinstance(broken, Unsupported):
            unsupported.append((broken, tried))
        elif broken:
            raise _error(entry, broken, tried) from broken.__cause__
    if len(unsupported) == len(contexts):
        broken, tried = unsupported[0]
        raise _error(entry, broken, tried) from broken.__cause__


def broken_rule(slot: str, spec: registry.Spec, context: Context) -> str | None:
    """The first rule that a component breaks in this context, as the end of a sentence about it."""
    broken = _first_broken(slot, spec, context)
    return str(broken) if broken else None


def _first_broken(slot: str, spec: registry.Spec, context: Context) -> BrokenRule | None:
    def build(context: Context) -> Any:
        # Failing to load a saved component is a fault, whatever the sizes.
        with errors_as(BrokenRule if context.saved else Unsupported, "in its constructor"):
            part = registry.create(slot, spec, context)
        return part.eval() if isinstance(part, nn.Module) else part

    if slot in ("frontend", "augmentation"):
        context = _for_waveforms(context)
    elif slot == "classifier":
        context = replace(context, steps=1)
    try:
        with torch.random.fork_rng(devices=[]), errors_as(BrokenRule, "on random input"):
            torch.manual_seed(0)
            _CHECKS[slot](build, context)
    except BrokenRule as broken:
        return broken
    return None


def _error(entry: registry.Entry, broken: BrokenRule, context: Context) -> InputError:
    return InputError(f"The {entry.slot} '{entry.name}' {broken}\nIt was checked with {context}.")


def _entry(component: type | str, name: str | None) -> registry.Entry:
    if isinstance(component, str):
        if component not in registry.SLOTS:
            raise InputError("Give a class, or a slot and a name, as in check_component('head', 'gru').")
        return registry.lookup(component, name)
    for entry in registry.entries():
        if entry.cls is component:
            return entry
    raise InputError(f'{component.__name__} is not registered. Put @register("its_name") above the class.')


def _contexts(entry: registry.Entry, spec: registry.Spec, given: Context | None) -> list[Context]:
    contexts = [given] if given else list(CONTEXTS)
    if given and entry.slot in ("classifier", "augmentation", "loss") and given.classes > 1:
        return [replace(given, multilabel=multilabel) for multilabel in (False, True)]
    if entry.slot in ("frontend", "augmentation"):
        return [_for_waveforms(context) for context in contexts]
    if entry.slot != "encoder":
        return contexts
    if not _takes(spec, "spectrogram"):
        check_fit({"encoder": spec}, entry.cls.takes or "waveform")
        return [_for_waveforms(context) for context in contexts]
    if not given and _takes(spec, "waveform"):
        # Only the shortest window: an encoder that is meant for spectrograms may be slow on many steps.
        contexts.append(_for_waveforms(min(contexts, key=lambda context: context.window)))
    return contexts


def _for_waveforms(context: Context) -> Context:
    return replace(context, width=1, steps=context.window, levels=None)


def _takes(encoder: registry.Spec, signal: Signal) -> bool:
    try:
        check_fit({"encoder": encoder}, signal)
    except SettingError:
        return False
    return True
