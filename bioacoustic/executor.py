"""Running independent jobs here, in local processes, or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import chdir, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from bioacoustic import console, registry
from bioacoustic.errors import InputError, import_extra
from bioacoustic.interrupts import children_ignore_interrupts
from bioacoustic.memory import keep_freed_memory

Job = TypeVar("Job")
Result = TypeVar("Result")

MAX_WORKERS = 61 if sys.platform == "win32" else 512
JOBS_AHEAD = 8
"""Jobs queued for each worker: enough that a slow job leaves no worker idle, and few enough to limit memory."""

_RESUME = "The same command again resumes."
_one_job_at_a_time = threading.Lock()


def run_jobs(
    function: Callable[[Job], Result], jobs: Iterable[Job], workers: int = 1, cluster: str | None = None
) -> Iterator[Result]:
    """Each job's result, in order. Away from this process, the function and the jobs are pickled."""
    if not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"--workers should be from 1 to {MAX_WORKERS}, but is {workers}.")
    if cluster and workers > 1:
        raise InputError("Give --workers or --cluster, not both: a cluster has its own workers.")
    if cluster:
        yield from _on_cluster(partial(WorkerContext().run, function), jobs, cluster)
    elif workers > 1:
        import torch  # torch knows how many cores this process may use.

        threads = max(1, torch.get_num_threads() // workers)
        yield from _in_processes(partial(WorkerContext(threads).run, function), jobs, workers)
    else:
        yield from map(function, jobs)


@dataclass(frozen=True)
class WorkerContext:
    """The state that a worker copies from this process, to get the same results."""

    threads: int | None = None
    folder: Path = field(default_factory=Path.cwd)
    plugins: list[Path] = field(default_factory=lambda: list(registry.plugin_files))
    code: dict[str, str] = field(default_factory=registry.code_by_origin)

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        import torch

        if not self.folder.is_dir():
            raise InputError(f"A worker cannot see {self.folder}. Workers must share this file system.")
        # The working directory and torch's random numbers belong to the process, not to a thread.
        with _one_job_at_a_time, chdir(self.folder):
            if self.threads:
                torch.set_num_threads(self.threads)
            keep_freed_memory()
            console.hide_progress()
            registry.load_only(self.plugins)
            for origin, code in registry.code_by_origin().items():
                if self.code.get(origin, code) != code:
                    raise InputError(
                        f"A worker has other code for the components from '{origin}' than this process. "
                        "Install the same version everywhere, and restart the workers after an edit."
                    )
            return function(*arguments)


def _in_order(submit: Callable[[Job], Any], jobs: Iterable[Job], workers: Callable[[], int]) -> Iterator[Any]:
    pending: deque[Any] = deque()
    for job in jobs:
        pending.append(submit(job))
        while len(pending) >= JOBS_AHEAD * max(workers(), 1):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _in_processes(function: Callable[[Job], Result], jobs: Iterable[Job], workers: int) -> Iterator[Result]:
    spawn = multiprocessing.get_context("spawn")
    theirs, lifeline = spawn.Pipe(duplex=False)

    def submit(job: Job) -> Any:
        with children_ignore_interrupts():  # The pool starts its processes as jobs arrive.
            return pool.submit(function, job)

    try:
        # Closing `lifeline` ends the workers. It closes first, so an error or Ctrl-C does not wait for jobs.
        with theirs, ProcessPoolExecutor(workers, spawn, end_with, (theirs,)) as pool, lifeline:
            yield from _in_order(submit, jobs, lambda: workers)
    except BrokenProcessPool:
        raise InputError(
            f"A worker process died. If memory ran out, use fewer --workers. {_RESUME} "
            '(A Python script must start its work under `if __name__ == "__main__":`.)'
        ) from None


def end_with(lifeline: Any) -> None:
    """Exit when the parent closes its end of this pipe, or is killed. An orphan must not go on writing."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=watch, daemon=True).start()


def _on_cluster(function: Callable[[Job], Result], jobs: Iterable[Job], address: str) -> Iterator[Result]:
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--cluster: no Dask scheduler answers at {address} ({error}).") from error

    def submit(job: Job) -> Any:
        # `partial` hides the job, so that Dask does not search it for tasks of its own.
        return client.submit(partial(function, job), pure=False)

    with client:
        if not client.nthreads():
            console.note(f"Waiting for workers to join {address}.")
        try:
            # The scheduler gives a dead worker's jobs to the others.
            yield from _in_order(submit, jobs, lambda: len(client.nthreads()))
        except distributed.KilledWorker:
            raise InputError(
                f"One job ended every worker that ran it. Give the workers more memory. {_RESUME}"
            ) from None
        except Exception as error:
            cut_off = isinstance(error, CancelledError | distributed.comm.CommClosedError)
            if client.status == "running" and not cut_off:
                raise
            raise InputError(f"The Dask scheduler at {address} is gone. {_RESUME}") from None
