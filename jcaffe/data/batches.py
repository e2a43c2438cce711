"""Iterates over batches, which worker threads prefetch."""

import math
import os
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from jcaffe import plugins
from jcaffe.data.threads import worker_count
from jcaffe.errors import DataError
from jcaffe.graph import Shape

Batch = dict[str, Any]
"""float32 arrays, or batches of octrees, by top name."""

_PendingRead = Callable[[], Sequence[np.ndarray]]
_SMALL_BATCH, _PREFETCH_BYTES = 2**19, 2**31


@dataclass(eq=False)
class Feed(ABC):
    """One data layer's records, as an endless sequence. The record at a position never depends on earlier reads."""

    tops: Sequence[str]
    batch_size: int

    @property
    @abstractmethod
    def shapes(self) -> Sequence[Shape]:
        """Returns the shape of one record, for each top."""

    @property
    def workers(self) -> int:
        """Returns the number of threads that prefetch. With 0, a batch is read when it is asked for."""
        return 1

    def _workers_by_size(self, decoders: int = 0) -> int:
        """Returns a number of threads that suits the batch's size, and keeps prefetched memory bounded.

        A small batch gets none unless it needs `decoders`: passing it between threads costs more than reading it.
        """
        size = 4 * self.batch_size * sum(map(math.prod, self.shapes))
        wanted = decoders or (worker_count() if size > _SMALL_BATCH else 0)
        return min(wanted, _PREFETCH_BYTES // (size + 1) + 1)

    @abstractmethod
    def read(self, position: int) -> Sequence[np.ndarray]:
        """Returns the batch that starts at `position`, with an array for each top. It must be thread-safe."""

    @abstractmethod
    def record(self, position: int) -> str:
        """Describes the record at `position`, such as by file and row, so that a person can find it."""


class Batches(Iterator[Batch]):
    """An endless iterator of batches, each a dict by top name. As a context manager, it closes on exit.

    Item k concatenates the batches numbered `k * replicas + r`, for each replica r in `share` (all, if it is None). The
    first item is k = `start`. A bad record raises `DataError` when its batch is reached.
    """

    def __init__(
        self, open_feeds: Callable[[], Sequence[Feed]], start: int, replicas: int, share: Sequence[int] | None
    ) -> None:
        self._share = range(replicas) if share is None else share
        if start < 0 or not self._share or not all(0 <= replica < replicas for replica in self._share):
            raise DataError(
                f"start must be at least 0, and share some of range(replicas), unlike start={start}, "
                f"replicas={replicas} and share={share}."
            )
        self._open_feeds, self._next, self._replicas = open_feeds, start, replicas
        self._feeds, self._process = open_feeds(), os.getpid()
        self._workers = [feed.workers for feed in self._feeds]
        workers = max([1, *self._workers])
        self._depth = workers // len(self._share) + 2
        self._prefetched: deque[list[list[_PendingRead]]] = deque()  # by item, feed and replica
        self._pool = ThreadPoolExecutor(workers, "jcaffe-data")
        self._stop = weakref.finalize(self, self._pool.shutdown, wait=False, cancel_futures=True)
        self._prefetch()

    def __next__(self) -> Batch:
        if not self._stop.alive:
            raise StopIteration
        if os.getpid() != self._process:
            raise DataError("A fork leaves behind the threads that read these batches. Make them after it.")
        item, pending = self._next, self._prefetched.popleft()
        self._next += 1
        self._prefetch()
        batch = {}
        for feed, readings in zip(self._feeds, pending, strict=True):
            for top, *parts in zip(feed.tops, *(read() for read in readings), strict=True):
                batch[top] = self._joined(feed, item, parts)
        return batch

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
        self._prefetched.clear()
        self._feeds = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _positions(self, feed: Feed, item: int) -> list[int]:
        return [(item * self._replicas + replica) * feed.batch_size for replica in self._share]

    def _prefetch(self) -> None:
        for item in range(self._next + len(self._prefetched), self._next + self._depth):
            readings = zip(self._feeds, self._workers, strict=True)
            self._prefetched.append([self._begin(feed, item, workers > 0) for feed, workers in readings])

    def _begin(self, feed: Feed, item: int, in_thread: bool) -> list[_PendingRead]:
        positions = self._positions(feed, item)
        if in_thread:
            with suppress(RuntimeError):  # once the main thread has ended, no pool takes work
                return [self._pool.submit(feed.read, at).result for at in positions]
        return [partial(feed.read, at) for at in positions]

    def _joined(self, feed: Feed, item: int, parts: Sequence[Any]) -> Any:
        if not isinstance(parts[0], np.ndarray):
            return plugins.owner(parts[0]).join(parts)
        if len(parts) == 1:
            return parts[0]
        for position, part in zip(self._positions(feed, item), parts, strict=True):
            if part.shape != parts[0].shape:
                raise DataError(
                    f"{feed.record(position)}: it has the shape {part.shape[1:]}, but another device's record has "
                    f"{parts[0].shape[1:]}. Give the records one size, or use one device."
                )
        return np.concatenate(parts)
