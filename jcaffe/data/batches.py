"""Iterates over batches, which worker threads prefetch."""

import itertools
import math
import os
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from jcaffe import plugins
from jcaffe.errors import DataError
from jcaffe.graph import Shape
from jcaffe.limits import CORES

Batch = dict[str, Any]
"""float32 arrays, or batches of octrees, by top name."""

_Read = Sequence[Any] | Callable[[], Sequence[Any]]  # a batch's tops, or a function that reads them
_SMALL_READ, _PREFETCH_BYTES = 2**19, 2**31
_MOST_COPIERS, _MOST_FOR_SMALL_BATCHES = 16, 4  # threads that decode nothing; more would wait for memory, or the GIL


@dataclass(eq=False)
class Feed(ABC):
    """One data layer's records, as an endless sequence. The record at a position never depends on earlier reads."""

    tops: Sequence[str]
    batch_size: int
    as_bytes: bool = field(default=False, kw_only=True)  # uint8 data may stay so, as it is or as `Pixels`
    replicas: int = field(default=1, kw_only=True)  # so many consecutive batches go to devices, and must agree in shape

    @abstractmethod
    def __len__(self) -> int:
        """Returns the number of records, after which the sequence starts over."""

    @property
    @abstractmethod
    def shapes(self) -> Sequence[Shape]:
        """Returns the shape of one record, for each top."""

    @property
    def workers(self) -> int:
        """Returns the number of threads that prefetch. With 0, a batch is read when it is asked for."""
        return 1

    @property
    def batches_per_read(self) -> int:
        """Returns how many consecutive batches `read_many` should be asked for."""
        return 1

    @property
    def batch_bytes(self) -> int:
        """Returns the memory that one batch takes."""
        return 4 * self.batch_size * sum(map(math.prod, self.shapes))

    def _workers_by_size(self, decoders: int = 0) -> int:
        """Returns a number of threads that suits the size of a read, and keeps prefetched memory bounded.

        A small read gets none unless it needs `decoders`: passing it between threads costs more than reading it.
        """
        size = self.batch_bytes * self.batches_per_read
        copiers = _MOST_COPIERS if self.batches_per_read == 1 else _MOST_FOR_SMALL_BATCHES
        wanted = decoders or (min(CORES, copiers) if size > _SMALL_READ else 0)
        return min(wanted, _PREFETCH_BYTES // (size + 1) + 1)

    @abstractmethod
    def read(self, position: int) -> Sequence[np.ndarray]:
        """Returns the batch that starts at `position`, with an array for each top. It must be thread-safe."""

    def read_many(self, position: int, count: int) -> Sequence[Sequence[Any]]:
        """Returns `count` consecutive batches. If it raises `DataError`, they are read again one by one."""
        return [self.read(position + number * self.batch_size) for number in range(count)]

    @abstractmethod
    def record(self, position: int) -> str:
        """Describes the record at `position`, such as by file and row, so that a person can find it."""


class _Prefetcher:
    """Reads one feed's batches ahead, in the order of their `numbers`. A task may read several consecutive ones."""

    def __init__(self, feed: Feed, numbers: Iterator[range], pool: ThreadPoolExecutor | None, depth: int) -> None:
        self._feed, self._pool, most = feed, pool, feed.batches_per_read
        self._runs = (run[at : at + most] for run in numbers for at in range(0, len(run), most))
        self._pending = deque(self._begin() for _ in range(depth))
        self.lookahead = (depth + 1) * most
        self._ready: Iterator[_Read] = iter(())

    def take(self) -> _Read:
        """Returns the next batch. A batch that has a bad record comes as a function, which raises its error."""
        if (batch := next(self._ready, None)) is None:
            self._pending.append(self._begin())
            self._ready = iter(self._pending.popleft()())
            return next(self._ready)
        return batch

    def _begin(self) -> Callable[[], Sequence[_Read]]:
        read = partial(_read_run, self._feed, next(self._runs))
        if self._pool:
            with suppress(RuntimeError):  # once the main thread has ended, no pool takes work
                return self._pool.submit(read).result
        return read


def _read_run(feed: Feed, numbers: range) -> Sequence[_Read]:
    try:
        return feed.read_many(numbers[0] * feed.batch_size, len(numbers))
    except Exception:  # it is raised again when its own batch is read
        return [partial(feed.read, number * feed.batch_size) for number in numbers]


def _batch_numbers(start: int, replicas: int, share: Sequence[int], items: int) -> Iterator[range]:
    """Yields the numbers of the batches that the items from `start` on hold, in runs that span up to `items` items."""
    if list(share) == list(range(replicas)):
        return (range(at, at + items * replicas) for at in itertools.count(start * replicas, items * replicas))
    is_run = list(share) == list(range(share[0], share[-1] + 1))
    runs = [(share[0], len(share))] if is_run else [(replica, 1) for replica in share]
    bases = itertools.count(start * replicas, replicas)
    return (range(base + first, base + first + count) for base in bases for first, count in runs)


class Batches(Iterator[Batch]):
    """An endless iterator of batches, each a dict by top name. As a context manager, it closes on exit.

    Item k concatenates the batches numbered `k * replicas + r`, for each replica r in `share` (all, if it is None). The
    first item is k = `start`. A bad record raises `DataError` when its batch is reached. With `as_bytes`, uint8 data
    is left for a device to convert, and only `shards` may be called for it.
    """

    def __init__(
        self,
        open_feeds: Callable[[], Sequence[Feed]],
        start: int,
        replicas: int,
        share: Sequence[int] | None,
        as_bytes: bool = False,
    ) -> None:
        self._share = range(replicas) if share is None else share
        if start < 0 or not self._share or not all(0 <= replica < replicas for replica in self._share):
            raise DataError(
                f"start must be at least 0, and share some of range(replicas), unlike start={start}, "
                f"replicas={replicas} and share={share}."
            )
        self._open_feeds, self._next, self._replicas = open_feeds, start, replicas
        self._feeds, self._process = open_feeds(), os.getpid()
        for feed in self._feeds:
            feed.as_bytes, feed.replicas = as_bytes, replicas
        workers = [feed.workers for feed in self._feeds]
        self._pool = ThreadPoolExecutor(max([1, *workers]), "jcaffe-data")
        self._stop = weakref.finalize(self, self._pool.shutdown, wait=False, cancel_futures=True)
        self._prefetchers = [
            _Prefetcher(
                feed,
                _batch_numbers(start, replicas, self._share, feed.batches_per_read),
                self._pool if count else None,
                depth=count + (len(self._share) + 1) // feed.batches_per_read,
            )
            for feed, count in zip(self._feeds, workers, strict=True)
        ]

    @property
    def lookahead(self) -> int:
        """Gives the most batches that a feed may have read before they are asked for."""
        return max((prefetcher.lookahead for prefetcher in self._prefetchers), default=1)

    def __next__(self) -> Batch:
        return {top: parts[0] if len(parts) == 1 else _joined(parts) for top, parts in self._next_parts().items()}

    def shards(self) -> list[Batch]:
        """Returns the next item as one batch for each replica in `share`, without joining them."""
        tops = self._next_parts()
        for top, parts in tops.items():
            if len(parts) > 1 and plugins.is_structured(parts[0]):
                tops[top] = plugins.owner(parts[0]).align(parts)
        return [{top: parts[index] for top, parts in tops.items()} for index in range(len(self._share))]

    def _next_parts(self) -> dict[str, Sequence[Any]]:
        """Returns each top of the next item, with a part for each replica."""
        if not self._stop.alive:
            raise StopIteration
        if os.getpid() != self._process:
            raise DataError("A fork leaves behind the threads that read these batches. Make them after it.")
        taken = [[prefetcher.take() for _ in self._share] for prefetcher in self._prefetchers]
        item, self._next = self._next, self._next + 1
        tops: dict[str, Sequence[Any]] = {}
        for feed, reads in zip(self._feeds, taken, strict=True):
            batches = [read() if callable(read) else read for read in reads]
            if len(batches) > 1:
                self._check_shapes(feed, item, batches)
            tops.update(zip(feed.tops, zip(*batches, strict=True), strict=True))
        return tops

    def record(self, k: int, row: int) -> str:
        """Describes the record behind `row` of item `k`, for each data layer, so that a person can find it."""
        names = []
        for feed in self._feeds or self._open_feeds():
            part, offset = divmod(int(row), feed.batch_size)
            if part < len(self._share):
                names.append(feed.record(self._positions(feed, int(k))[part] + offset))
        return " and ".join(dict.fromkeys(names)) or f"row {row} of batch {k}"

    def close(self) -> None:
        """Stops the threads and releases the files. Dropping the iterator does the same."""
        self._stop()
        self._pool.shutdown()
        self._prefetchers.clear()
        self._feeds = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _positions(self, feed: Feed, item: int) -> list[int]:
        return [(item * self._replicas + replica) * feed.batch_size for replica in self._share]

    def _check_shapes(self, feed: Feed, item: int, batches: Sequence[Sequence[Any]]) -> None:
        for position, batch in zip(self._positions(feed, item), batches, strict=True):
            for part, first in zip(batch, batches[0], strict=True):
                if part.shape != first.shape:
                    raise DataError(
                        f"{feed.record(position)}: it has the shape {part.shape[1:]}, but another device's record has "
                        f"{first.shape[1:]}. Give the records one size, or use one device."
                    )


def _joined(parts: Sequence[Any]) -> Any:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else plugins.owner(parts[0]).join(parts)
