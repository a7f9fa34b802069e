"""Components as a recipe names them, and whether neighbours fit."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated

from pydantic import BeforeValidator

from bioacoustic import registry
from bioacoustic.config.validation import SettingError
from bioacoustic.pipeline.base import Signal
from bioacoustic.registry import Spec

FrontendSpec = Annotated[Spec, BeforeValidator(partial(registry.resolve, "frontend"))]
EncoderSpec = Annotated[Spec, BeforeValidator(partial(registry.resolve, "encoder"))]
HeadSpec = Annotated[Spec, BeforeValidator(partial(registry.resolve, "head"))]
ClassifierSpec = Annotated[Spec, BeforeValidator(partial(registry.resolve, "classifier"))]
AugmentationSpec = Annotated[Spec, BeforeValidator(partial(registry.resolve, "augmentation"))]

_REMEDIES = {"waveform": "frontend.name=waveform", "spectrogram": "a front end such as log_mel"}


def check_fit(specs: Mapping[str, Spec], signal: Signal = "waveform") -> None:
    """Refuse components that cannot follow one another. `specs` are resolved, by slot and in order."""
    for slot, spec in specs.items():
        cls = registry.lookup(slot, spec["name"]).cls
        needed = "waveform" if slot == "frontend" else getattr(cls, "takes", None)
        if needed not in (None, signal):
            raise SettingError(
                f"{slot}.name",
                f"'{spec['name']}' takes a {needed}, but is given a {signal}. Use {_REMEDIES[str(needed)]}.",
            )
        try:
            cls.check(spec, signal)
        except SettingError as error:
            raise error.within(slot) from None
        signal = getattr(cls, "gives", signal)
