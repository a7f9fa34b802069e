"""What a recipe's components will do that its author may not expect, found before the work."""

from dataclasses import dataclass

from bioacoustic import registry
from bioacoustic.config.recipe import Recipe
from bioacoustic.models.network import Network
from bioacoustic.models.plugins import Use, components_of
from bioacoustic.pipeline.base import Context
from bioacoustic.pipeline.chain import Chain
from bioacoustic.pipeline.contract import broken_rule
from bioacoustic.pipeline.encoders.pretrained import Pretrained
from bioacoustic.runs.overlap import overlap_warnings
from bioacoustic.training.dataset import Dataset


@dataclass(frozen=True)
class Inspection:
    band_limits: list[tuple[str, int]]
    """Each pretrained encoder that misses the top of the band, with the highest frequency that it hears."""
    band_notes: list[str]
    plugin_faults: list[str]
    warnings: list[str]
    """That a run which this one builds on was trained on the same audio."""

    @classmethod
    def of(cls, network: Network, recipe: Recipe, dataset: Dataset) -> "Inspection":
        limits = _band_limits(network)
        remedy = "slow=auto in its branch" if recipe.encoder["name"] == "parallel" else "encoder.slow=auto"
        notes = [
            f"The {name} encoder hears only up to {hertz:,} Hz, but the band reaches "
            f"{network.context.high_hz:,g} Hz. If the calls are higher, set {remedy}."
            for name, hertz in limits
        ]
        faults = dict.fromkeys(_fault(*use) for use in plugins_used(network, recipe))
        warnings = overlap_warnings(recipe, dataset.clips, dataset.fingerprint["data"])
        return cls(limits, notes, [fault for fault in faults if fault], warnings)


def plugins_used(network: Network, recipe: Recipe) -> list[Use]:
    used = [
        *components_of(network),
        ("loss", recipe.train.loss, network.context),
        ("optimizer", recipe.train.optimizer, network.context),
        ("scheduler", recipe.train.schedule, network.context),
        *(("callback", spec, network.context) for spec in recipe.train.callbacks),
        *(("augmentation", spec, network.context) for spec in recipe.augment),
    ]
    return [use for use in used if registry.lookup(use[0], use[1]["name"]).origin != registry.BUILT_IN]


def _band_limits(network: Network) -> list[tuple[str, int]]:
    context, limits = network.context, []
    for chain in network.modules():
        if isinstance(chain, Chain) and isinstance(encoder := chain.encoder, Pretrained):
            hertz = encoder.resample.length(context.sample_rate) // 2
            if hertz < 0.99 * context.high_hz:  # The resampler rounds its ratio.
                limits.append((chain.specs["encoder"]["name"], hertz))
    return limits


def _fault(slot: str, spec: registry.Spec, context: Context) -> str | None:
    """Never a refusal: the check's random input may be something that the plugin is never given."""
    rule = broken_rule(slot, spec, context)
    return (
        rule and f"A plugin fails its check, so the scores may be wrong. The {slot} '{spec['name']}' {rule}"
    )
