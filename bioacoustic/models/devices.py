"""Choosing where to compute."""

import os
import re
from collections.abc import Callable

import torch

from bioacoustic import console
from bioacoustic.errors import InputError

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


def choose_device(name: str = "auto") -> torch.device:
    present: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    key = "train.device"
    if name == "auto":
        key, name = "BIOACOUSTIC_DEVICE", os.environ.get("BIOACOUSTIC_DEVICE") or "auto"
    if name in ("auto", "cuda") and torch.cuda.is_available() and (problem := missing_kernels()):
        if name == "cuda":
            raise InputError(f"{key}: {problem} Or use auto or cpu.")
        console.note_once(f"Note: Using the CPU, because {problem}")
        name = "cpu"
    if name == "auto":
        name = next(kind for kind, available in present.items() if available())
    if name not in present or not present[name]():
        raise InputError(f"{key}: this machine has no {name} device. Use auto or cpu.")
    if name == "cuda":
        # TF32 convolutions round to three digits, and differently for each batch shape.
        torch.backends.cudnn.allow_tf32 = False
    return torch.device(name)
