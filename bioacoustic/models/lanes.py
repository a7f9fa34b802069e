"""Two batches at once, each on half of torch's threads.

Threads that share a batch wait for one another after every layer, so one busy core would hold up all the rest.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


def lanes_available() -> int:
    # Lanes must be equal, to round alike. Builds without MKL may keep one pool of threads for the whole process.
    return 2 if torch.get_num_threads() % 2 == 0 and torch.backends.mkl.is_available() else 1


def in_lanes(function: Callable[[Item], Result], items: Sequence[Item], lanes: int) -> list[Result]:
    if lanes == 1:
        return list(map(function, items))
    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(
            lanes, initializer=torch.set_num_threads, initargs=(threads // lanes,)
        ) as pool:
            return list(pool.map(function, items))
    finally:
        torch.set_num_threads(threads)  # Threads that start later take the number that was set last.
