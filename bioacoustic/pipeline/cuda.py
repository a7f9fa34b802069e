"""Whether the installed torch can run on this machine's NVIDIA GPU."""

import re

import torch

_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)(\d)([af]?)")


def missing_kernels() -> str | None:
    """A sentence if torch was built without kernels for the GPU, which it still calls available."""
    built = [found for name in torch.cuda.get_arch_list() if (found := _ARCHITECTURE.fullmatch(name))]
    if not built:  # A build for AMD's GPUs names them otherwise.
        return None
    major, minor = torch.cuda.get_device_capability()
    if any(_runs_on(architecture, (major, minor)) for architecture in built):
        return None
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()} (compute capability "
        f"{major}.{minor}), only for {', '.join(found[0] for found in built)}. "
        "To use this GPU, install a build of torch that supports it: see pytorch.org."
    )


def _runs_on(architecture: re.Match[str], capability: tuple[int, int]) -> bool:
    kind, major, minor, suffix = architecture.groups()
    target = int(major), int(minor)
    if suffix == "a":  # For that one architecture.
        return capability == target
    if kind == "compute" and not suffix:  # PTX, which the driver compiles for any later GPU.
        return capability >= target
    return capability >= target and capability[0] == target[0]
