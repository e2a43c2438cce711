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


def worker_count() -> int:
    """Returns the number of usable cores, up to 16. More threads would only wait for the GIL."""
    return min(CORES, 16)


def decoder_count(size: float) -> int:
    """Returns how many threads should decode files of about `size` bytes. On thumbnails they contend for the GIL."""
    return worker_count() if size > 2**12 else 1


def mean_file_size(paths: Iterable[str]) -> float:
    """Returns the mean size in bytes of the files that exist among the first 16, or infinity if none does."""
    sizes = [os.path.getsize(path) for path in islice(paths, 16) if os.path.exists(path)]
    return sum(sizes) / len(sizes) if sizes else math.inf


def thread_map(function: Callable[[T], U], items: Iterable[T], group: int = 16) -> Iterator[U]:
    """Maps `function` over `items` on threads, in order, and holds only a few results at a time.

    Each task takes `group` items.
    """
    remaining, workers = iter(items), worker_count()
    ahead: deque[Future[list[U]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        while some := list(islice(remaining, group)):
            ahead.append(pool.submit(list, map(function, some)))
            if len(ahead) > workers:
                yield from ahead.popleft().result()
        yield from chain.from_iterable(future.result() for future in ahead)
