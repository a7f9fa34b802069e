"""Several processes on one fit. The first does all the fit; the others only help with its gradient descents.

Left to itself, Lightning would rerun the whole command in every rank. Here the others are sent their
training rows, so they cannot disagree about the folds, write to the run folder or score a clip.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from bioacoustic.config.settings import TrainSettings
from bioacoustic.errors import InputError, counted
from bioacoustic.executor import Surroundings, end_with
from bioacoustic.models.devices import choose_device
from bioacoustic.training.experiment import Experiment

# The helpers wait while the first rank computes features. One that dies is noticed at once, not by this.
_PATIENCE = timedelta(days=7)
_CPU = torch.device("cpu")

Task = Callable[[Experiment], object]


def check_ranks(train: TrainSettings, spread: bool) -> None:
    """`spread`: whether jobs also go to workers or a cluster."""
    if train.processes == 1:
        return
    if spread:
        raise InputError("train.devices and train.nodes cannot be combined with --workers or --cluster.")
    kind = choose_device(train.device).type
    if kind == "mps":
        raise InputError(
            "Apple GPUs cannot share a fit. Set train.devices=1 and train.nodes=1, or train.device=cpu."
        )
    if kind == "cuda" and train.devices > (present := torch.cuda.device_count()):
        raise InputError(f"train.devices is {train.devices}, but this machine has {counted(present, 'GPU')}.")
    if (train.nodes > 1 or _launched()) and os.environ.get("WORLD_SIZE") != str(train.processes):
        raise InputError(
            f"train.nodes={train.nodes} with train.devices={train.devices} needs {train.processes} processes. "
            f"On each node, start them with: torchrun --nnodes {train.nodes} --nproc-per-node {train.devices} "
            "--rdzv-backend c10d --rdzv-endpoint HOST:PORT -m bioacoustic fit ..."
        )


def _launched() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


@contextmanager
def leading(train: TrainSettings) -> Iterator[None]:
    """Run the block in the first rank, with the others at hand. Under torchrun, those exit when it ends."""
    if train.processes == 1:
        yield
        return
    with ExitStack() as cleanup:
        if not _launched():
            _start_helpers(train, cleanup)
        elif rank := int(os.environ["RANK"]):
            _help(train, rank)
            raise SystemExit(0)
        else:
            _join(train, 0)
            cleanup.callback(distributed.destroy_process_group)
        yield
        distributed.broadcast_object_list([None, None], 0, device=_CPU)


def tell_helpers(task: Task, experiment: Experiment) -> None:
    """Have every other rank call `task(experiment)`."""
    if experiment.recipe.train.processes > 1:
        distributed.broadcast_object_list([task, experiment], 0, device=_CPU)


def _start_helpers(train: TrainSettings, cleanup: ExitStack) -> None:
    spawn = multiprocessing.get_context("spawn")
    folder = cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    meeting = str(Path(folder, "ranks"))
    helpers: list[multiprocessing.process.BaseProcess] = []
    lifelines = []

    @cleanup.callback
    def stop() -> None:
        for helper in helpers:
            helper.kill()
            helper.join()
        if distributed.is_initialized():
            distributed.destroy_process_group()

    for rank in range(1, train.devices):
        ours, theirs = spawn.Pipe()
        helper = spawn.Process(target=_local_helper, args=(theirs, Surroundings(), train, rank, meeting))
        with theirs:
            helper.start()
        helpers.append(helper)
        lifelines.append(cleanup.enter_context(ours))
    try:
        for lifeline in lifelines:
            lifeline.recv()
    except EOFError:
        raise InputError(
            "train.devices: a process failed to start. "
            'A Python script must start its work under `if __name__ == "__main__":`.'
        ) from None
    _join(train, 0, meeting)


def _local_helper(lifeline: Any, around: Surroundings, train: TrainSettings, rank: int, meeting: str) -> None:
    def start() -> None:
        lifeline.send("ready")
        end_with(lifeline)
        _help(train, rank, meeting)

    around.run(start)


def _join(train: TrainSettings, rank: int, meeting: str | None = None) -> None:
    """The ranks find each other through the file `meeting`, or else through torchrun's variables."""
    on_gpu = choose_device(train.device).type == "cuda"
    if on_gpu:
        torch.cuda.set_device(rank % train.devices)
    backend = "cpu:gloo,cuda:nccl" if on_gpu and distributed.is_nccl_available() else "gloo"
    # Not a file:// address: torch does not decode one, and waits for ever on a path with a space.
    store = distributed.FileStore(meeting, train.processes) if meeting else None
    distributed.init_process_group(backend, None, _PATIENCE, train.processes, rank, store)


def _help(train: TrainSettings, rank: int, meeting: str | None = None) -> None:
    _join(train, rank, meeting)
    experiment = None
    while True:
        message: list[Any] = [None, None]
        distributed.broadcast_object_list(message, 0, device=_CPU)
        if message[0] is None:
            break
        experiment = experiment or message[1]  # The first copy has its features at hand.
        message[0](experiment)
    distributed.destroy_process_group()
