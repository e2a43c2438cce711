"""Chooses how many threads to use, and maps a function over them."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from jcaffe.limits import CORES

T = TypeVar("T")
U = TypeVar("U")

_BYTES_FOR_A_DECODER = 2**11  # decoding so many takes about as long as a file's Python does at its quickest


def decoder_count(size: float) -> int:
    """Returns how many threads should decode files of about `size` bytes: one for each core, unless they are small.

    The Python around each file holds the GIL. More threads than this would only wait for it.
    """
    return int(max(1, min(CORES, size / _BYTES_FOR_A_DECODER)))


def mean_file_size(paths: Iterable[str]) -> float:
    """Returns the mean size in bytes of the files that exist among the first 16, or infinity if none does."""
    sizes = [os.path.getsize(path) for path in islice(paths, 16) if os.path.exists(path)]
    return sum(sizes) / len(sizes) if sizes else math.inf


def thread_map(function: Callable[[T], U], items: Iterable[T], group: int = 16) -> Iterator[U]:
    """Maps `function` over `items` on threads, in order, and holds only a few results at a time.

    Each task takes `group` items.
    """
    remaining, workers = iter(items), CORES
    ahead: deque[Future[list[U]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        while some := list(islice(remaining, group)):
            ahead.append(pool.submit(list, map(function, some)))
            if len(ahead) > workers:
                yield from ahead.popleft().result()
        yield from chain.from_iterable(future.result() for future in ahead)
