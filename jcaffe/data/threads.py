"""Spreading work over the cores."""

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
    """One for each core that this process may use. Beyond 16 they only wait for the interpreter."""
    return min(CORES, 16)


def decoder_count(size: float) -> int:
    """For pictures whose files have about this size. Over thumbnails, threads only contend for the interpreter."""
    return worker_count() if size > 2**12 else 1


def usual_size(paths: Iterable[str]) -> float:
    """Of the first few files that exist."""
    sizes = [os.path.getsize(path) for path in islice(paths, 16) if os.path.exists(path)]
    return sum(sizes) / len(sizes) if sizes else math.inf


def in_threads(function: Callable[[T], U], items: Iterable[T], group: int = 16) -> Iterator[U]:
    """`map`, with only a few results held at a time. Each thread takes a `group` of items at one go."""
    remaining, workers = iter(items), worker_count()
    ahead: deque[Future[list[U]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        while some := list(islice(remaining, group)):
            ahead.append(pool.submit(list, map(function, some)))
            if len(ahead) > workers:
                yield from ahead.popleft().result()
        yield from chain.from_iterable(future.result() for future in ahead)
