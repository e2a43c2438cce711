"""Reads batches of octrees from a database or from memory. Capacities are planned ahead, so that few are compiled."""

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from jcaffe.data.batches import Feed
from jcaffe.data.lmdb_kernel import read_chunks
from jcaffe.data.order import Order
from jcaffe.data.records import record_name
from jcaffe.errors import DataError, located
from jcaffe.formats.database import BACKENDS, Record, open_database
from jcaffe.formats.datum import parse_datum
from jcaffe.formats.schema import Datum
from jcaffe.graph import Shape
from jcaffe.graph.ir import AUTOMATIC
from jcaffe.kernels.cpu import processor
from jcaffe.limits import CORES
from jcaffe.ocnn.layers.data import OctreeDataBase
from jcaffe.octree.batch_files import FileLocator
from jcaffe.octree.batch_merger import Located, Merger
from jcaffe.octree.batches import Batch
from jcaffe.octree.batching import batch, difference
from jcaffe.octree.capacity import LevelSizes, default_capacity, planned_capacities, smallest_fitting
from jcaffe.octree.encoding import parse_octree, stored_counts
from jcaffe.octree.tree import Octree, total_counts

_SAMPLED_BYTES = 2**30  # of a larger database, only the start is read to plan the capacities
_SAMPLED_BATCHES = 2000  # the batches that are simulated, to plan the capacities for shuffled octrees
_MOST_WORKERS = 4  # the Python around a batch holds the GIL for about a quarter of its time


def octree_record(contents: bytes, label: int) -> bytes:
    """Returns the database record, a serialised `Datum`, for an octree file's bytes and its label."""
    return Datum(channels=len(contents), height=1, width=1, data=contents, label=label).SerializeToString()


def parse_record(source: str, record: Record) -> tuple[Octree, int]:
    """Returns the octree in a record of the database `source`, and its label."""
    with located(record_name(source, record[0])):
        datum = parse_datum(record[1])
        return parse_octree(datum.data), datum.label


class OctreeFeed(Feed):
    """The base of feeds that pad each batch of octrees to the smallest planned capacity that holds it."""

    def __init__(self, tops: Sequence[str], batch_size: int, capacities: Sequence[LevelSizes], first: Octree) -> None:
        super().__init__(tops, batch_size)
        self._capacities, self._first = capacities, first
        self._merger = Merger(first, host) if (host := processor.host()) else None

    @property
    def shapes(self) -> list[Shape]:
        return [()] * len(self.tops)

    @property
    def workers(self) -> int:
        return min(CORES, _MOST_WORKERS) if self._merger else 1

    def _capacity(self, counts: np.ndarray) -> LevelSizes:
        return smallest_fitting(self._capacities, counts) or default_capacity(counts, self._first.header.full_depth)

    def _batch(self, position: int, octrees: Sequence[Octree]) -> Batch:
        for row, octree in enumerate(octrees):
            if mismatch := "holds several objects." if octree.size > 1 else difference(octree, self._first):
                raise DataError(f"{self.record(position + row)}: the octree {mismatch}")
        return batch(octrees, self._capacity(total_counts(octrees)))


class OctreeDatabaseFeed(OctreeFeed):
    """A feed of the octrees and labels in an OctreeDataBase layer's database."""

    def __init__(self, layer: OctreeDataBase, tops: Sequence[str], batch_size: int) -> None:
        self._source, self._database = layer.source, open_database(layer.source, layer.backend)
        (record,) = self._records(0, 1)
        first, contents = parse_record(layer.source, record)[0], parse_datum(record[1]).data
        status = os.stat(os.path.join(layer.source, BACKENDS[layer.backend].marker_file))
        capacities = _database_capacities(layer.source, layer.backend, batch_size, (status.st_ino, status.st_mtime_ns))
        super().__init__([top for top in tops if top != AUTOMATIC], batch_size, capacities, first)
        self._locate = None
        if self._merger and FileLocator.suits(contents, first):
            self._locate = FileLocator(contents, first, self._merger.sources)

    def __len__(self) -> int:
        return self._database.count()

    def read(self, position: int) -> list[Any]:
        labels, octrees = self._read_by_kernels(position) or self._read_one_by_one(position)
        return [np.array(labels, np.float32), octrees][-len(self.tops) :]

    def _read_by_kernels(self, position: int) -> tuple[Any, Batch] | None:
        """Returns a batch's labels and octrees, or None if a record is bad or unusual."""
        if not (self._merger and self._locate):
            return None
        chunks = list(read_chunks(self._database, position, self.batch_size))
        if sum(len(chunk.labels) for chunk in chunks) < self.batch_size:
            return None
        if not (stored := self._locate([(chunk.buffer, chunk.starts, chunk.shapes.prod(0)) for chunk in chunks])):
            return None
        files, occupied = stored
        octrees, found = self._merger(files, self._capacity(files.counts.sum(0)))
        is_valid = found.min() >= 0 and (found[:, : occupied.shape[1]] == occupied).all()
        return (np.concatenate([chunk.labels for chunk in chunks]), octrees) if is_valid else None

    def _read_one_by_one(self, position: int) -> tuple[Any, Batch]:
        records = self._records(position, self.batch_size)
        octrees, labels = zip(*(parse_record(self._source, record) for record in records), strict=True)
        return labels, self._batch(position, octrees)

    def record(self, position: int) -> str:
        return record_name(self._source, self._records(position, 1)[0][0])

    def _records(self, position: int, count: int) -> list[Record]:
        with located(self._source):
            return self._database.read(position, count)


@functools.lru_cache(maxsize=16)
def _database_capacities(source: str, backend: str, batch_size: int, version: object) -> list[LevelSizes]:
    """Plans the capacities for a database. They are cached for each `version` of it, since each test reopens it."""
    counts: list[list[int]] = []
    size = 0
    for record in open_database(source, backend).scan():
        with located(record_name(source, record[0])):
            counts.append(stored_counts(parse_datum(record[1]).data))
            if len(counts[-1]) != len(counts[0]):
                depth, first = len(counts[-1]) - 1, len(counts[0]) - 1
                raise DataError(f"the octree has depth {depth}, but the first has {first}. Build all with one depth.")
        if (size := size + len(record[1])) > _SAMPLED_BYTES:
            break
    return _plan_capacities(np.array(counts), batch_size, is_all=size <= _SAMPLED_BYTES)


def _plan_capacities(counts: np.ndarray, batch_size: int, is_all: bool) -> list[LevelSizes]:
    """Plans the capacities for octrees with these (octrees, levels) node counts, read in this order in a cycle.

    Unless `is_all` says that there are no other octrees, the last capacity has a margin.
    """
    totals = np.cumsum(counts[np.arange(-1, len(counts) + batch_size) % len(counts)], axis=0)
    starts = np.arange(0, len(counts), math.gcd(len(counts), batch_size))
    return planned_capacities(totals[starts + batch_size] - totals[starts], 1.0 if is_all else 1.25)


class OctreeListFeed(OctreeFeed):
    """A feed of octrees in memory, which is read in the same order as the arrays that are fed beside it."""

    def __init__(self, top: str, batch_size: int, octrees: Sequence[Octree], order: Order) -> None:
        self._all, self._order = octrees, order
        for row, octree in enumerate(octrees):
            if not isinstance(octree, Octree):
                raise DataError(f'"{top}", row {row}: this {type(octree).__name__} is no octree. See octree.build.')
            if mismatch := difference(octree, octrees[0]):
                raise DataError(f'"{top}", row {row}: the octree {mismatch}')
        super().__init__([top], batch_size, _list_capacities(octrees, batch_size, order.is_shuffled), octrees[0])
        self._located = self._merger.locate(octrees) if self._merger else None

    def __len__(self) -> int:
        return len(self._all)

    def read(self, position: int) -> list[Any]:
        rows = self._order.indices(position, self.batch_size)
        if not (self._merger and self._located):
            return [self._batch(position, [self._all[row] for row in rows])]
        addresses, counts, boxes, owners = self._located
        chosen = Located(addresses[rows], counts[rows], boxes[rows], owners)
        return [self._merger(chosen, self._capacity(chosen.counts.sum(0)))[0]]

    def record(self, position: int) -> str:
        return f"the arrays, row {self._order.index(position)}"


def _list_capacities(octrees: Sequence[Octree], batch_size: int, is_shuffled: bool) -> list[LevelSizes]:
    counts = np.array([octree.counts for octree in octrees])
    if not is_shuffled:
        return _plan_capacities(counts, batch_size, is_all=True)
    generator, epochs = np.random.default_rng(0), math.ceil(_SAMPLED_BATCHES * batch_size / len(counts))
    return _plan_capacities(
        counts[np.concatenate([generator.permutation(len(counts)) for _ in range(epochs)])], batch_size, False
    )
