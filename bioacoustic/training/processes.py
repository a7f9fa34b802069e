"""What must hold before Lightning spreads a fit over several processes."""

import os

import torch

from bioacoustic.config.settings import TrainSettings
from bioacoustic.errors import InputError, counted
from bioacoustic.models.devices import choose_device


def check_processes(train: TrainSettings, spread: bool) -> None:
    """`spread`: whether jobs also go to workers or a cluster."""
    kind = choose_device(train.device).type
    if train.processes == 1:
        return
    if spread:
        raise InputError("train.devices and train.nodes cannot be combined with --workers or --cluster.")
    if kind == "mps":
        raise InputError(
            "Apple GPUs cannot share a fit. Set train.devices=1 and train.nodes=1, or train.device=cpu."
        )
    if kind == "cuda" and train.devices > (present := torch.cuda.device_count()):
        raise InputError(f"train.devices is {train.devices}, but this machine has {counted(present, 'GPU')}.")
    if (train.nodes > 1 or launched_by_torchrun()) and os.environ.get("WORLD_SIZE") != str(train.processes):
        raise InputError(
            f"train.nodes={train.nodes} with train.devices={train.devices} needs {train.processes} processes. "
            f"On each node, start them with: torchrun --nnodes {train.nodes} --nproc-per-node {train.devices} "
            "--rdzv-backend c10d --rdzv-endpoint HOST:PORT -m bioacoustic fit ..."
        )


def launched_by_torchrun() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def writes_the_run(train: TrainSettings) -> bool:
    """Under torchrun every process runs the whole command, and only the first writes."""
    return train.processes == 1 or not launched_by_torchrun() or os.environ["RANK"] == "0"
