"""Branches of a `parallel` encoder that are used only if their pretrained model is installed."""

from bioacoustic import console, registry


def settle_optional_branches(encoder: registry.Spec) -> None:
    """Keep or drop each for good, so that the resolved recipe records which models a run used."""
    branches = encoder.get("branches", {}) if encoder["name"] == "parallel" else {}
    optional = {name: branch for name, branch in branches.items() if branch and branch["optional"]}
    missing = []
    for name, branch in optional.items():
        branch["optional"] = False
        preset = getattr(registry.lookup("encoder", branch["encoder"]["name"]).cls, "preset", None)
        if preset and not preset.installed:
            branches[name] = None
            missing.append(preset.name)
    if missing and len(missing) == len(optional):
        console.note_once(
            f"Note: No animal model is installed. For far better scores on birds: bioacoustic download {missing[0]}"
        )
