"""Running independent jobs here, in local processes, or on a Dask cluster."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from bioacoustic import console, registry
from bioacoustic.errors import InputError, import_extra

Job = TypeVar("Job")
Result = TypeVar("Result")


def run_jobs(
    function: Callable[[Job], Result], jobs: Iterable[Job], workers: int = 1, cluster: str | None = None
) -> Iterator[Result]:
    """Each job's result, in order. Away from this process, the function and the jobs are pickled."""
    if workers < 1:
        raise InputError(f"--workers should be at least 1, but is {workers}.")
    if cluster:
        yield from _on_cluster(
            partial(_in_worker, function, registry.plugin_files, None), list(jobs), cluster
        )
    elif workers > 1:
        threads = max(1, (os.cpu_count() or 1) // workers)
        pool = ProcessPoolExecutor(
            workers, multiprocessing.get_context("spawn"), initializer=_end_with_parent
        )
        try:
            yield from pool.map(partial(_in_worker, function, registry.plugin_files, threads), jobs)
        finally:
            pool.shutdown(cancel_futures=True)
    else:
        yield from map(function, jobs)


def _on_cluster(function: Callable[[Job], Result], jobs: list[Job], address: str) -> Iterator[Result]:
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--cluster: no Dask scheduler answers at {address} ({error}).") from error
    with client:
        # The scheduler gives a dead worker's jobs to the others.
        for future in [client.submit(partial(function, job), pure=False) for job in jobs]:
            yield future.result()


def _end_with_parent() -> None:
    """A worker whose parent was killed must not go on writing."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _in_worker(
    function: Callable[[Job], Result], plugins: list[Path], threads: int | None, job: Job
) -> Result:
    import torch

    if threads:
        torch.set_num_threads(threads)
    console.hide_progress()
    for plugin in plugins:
        registry.load_plugin(plugin)
    return function(job)
