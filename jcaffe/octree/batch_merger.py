"""Merges octrees of one kind into batches with one kernel that holds no GIL. `batching.batch` is its reference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jcaffe.data.buffer_pool import BufferPool
from jcaffe.kernels.cpu.direct_call import address
from jcaffe.kernels.cpu.merging import Row, merge
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.octree.batches import Batch, Level
from jcaffe.octree.capacity import LevelSizes
from jcaffe.octree.tree import Octree, blank

_ALIGNMENT = 16  # words; on the CPU, JAX then takes an array without copying it


class Source(NamedTuple):
    """One row of an octree: a channel of a property at a level."""

    name: str  # "child", or that of a value
    level: int
    channel: int


class Located(NamedTuple):
    """N octrees that lie in memory, which `owners` keep alive."""

    addresses: np.ndarray  # (N, sources)
    counts: np.ndarray  # (N, levels)
    boxes: np.ndarray  # (N, 2, 3)
    owners: object


class _Layout(NamedTuple):
    """Where the arrays of a batch of one capacity lie in its buffer."""

    words: int
    rows: np.ndarray  # a `Row` for each source
    places: dict[tuple[str, int], slice]  # by name and level


class Merger:
    """Merges octrees that were built with the options of `first`, and hold one object each. It is thread-safe."""

    def __init__(self, first: Octree, processor: Processor) -> None:
        self._first, self._processor, self._buffers = first, processor, BufferPool()
        self._layouts: dict[LevelSizes, _Layout] = {}
        self.sources = [Source("child", level, 0) for level in range(first.depth + 1)]
        for level, values in enumerate(first.values):
            self.sources += [Source(name, level, row) for name, array in values.items() for row in range(len(array))]

    def locate(self, octrees: Sequence[Octree]) -> Located | None:
        """Returns where these octrees' rows are, or None unless each holds one object and has the shapes it should."""
        rows = []
        for octree in octrees:
            for name, level, channel in self.sources:
                row = octree.children[level] if name == "child" else octree.values[level][name][channel]
                if octree.size != 1 or row.shape != (len(octree.children[level]),):
                    return None
                rows.append(np.ascontiguousarray(row, np.int32 if name == "child" else np.float32))
        addresses = np.array([address(row) for row in rows]).reshape(len(octrees), -1)
        counts, boxes = np.array([each.counts for each in octrees]), np.concatenate([each.boxes for each in octrees])
        return Located(addresses, counts, boxes, rows)

    def __call__(self, octrees: Located, capacity: LevelSizes) -> tuple[Batch, np.ndarray]:
        """Returns the batch at a capacity that holds it, and what `merge` has found in each source of each octree."""
        counts, header = octrees.counts.sum(0).tolist(), self._first.header
        sizes = (*counts[: header.full_depth + 1], *capacity[header.full_depth + 1 :])
        words, rows, places = self._layouts.get(sizes) or self._layouts.setdefault(sizes, self._layout(sizes))
        buffer = self._buffers.empty((words,), np.int32)
        found, floats = merge(self._processor, buffer, rows, octrees.addresses, octrees.counts), buffer.view(np.float32)
        levels = []
        for depth, (size, own) in enumerate(zip(sizes, self._first.values, strict=True)):
            values = {name: floats[places[name, depth]].reshape(len(array), size) for name, array in own.items()}
            children = buffer[places["child", depth]] if depth >= header.full_depth else None
            if depth <= header.full_depth:
                levels.append(Level(size, None, children, None, values))
            else:
                count = np.array(max(counts[depth], 1), np.int32)
                levels.append(Level(size, count, children, buffer[places["parents", depth]], values))
        return Batch(tuple(levels), octrees.boxes, header, is_planned=True), found

    def _layout(self, sizes: LevelSizes) -> _Layout:
        places: dict[tuple[str, int], slice] = {}
        words = 0

        def place(name: str, level: int, length: int) -> int:
            nonlocal words
            if (name, level) not in places:
                places[name, level] = slice(words, words + length)
                words += -(-length // _ALIGNMENT) * _ALIGNMENT
            return places[name, level].start

        rows = []
        for name, level, channel in self.sources:
            size = sizes[level]
            if name == "child":
                parents = sizes[level + 1] // 8 if self._first.header.full_depth <= level < len(sizes) - 1 else 1
                start = place(name, level, size)
                rows.append(Row(level, start, size, -1, True, place("parents", level + 1, parents), parents))
            else:
                start = place(name, level, len(self._first.values[level][name]) * size) + channel * size
                rows.append(Row(level, start, size, blank(name, 1, 1).view(np.int32).item()))
        return _Layout(words, np.array(rows, np.int64), places)
