"""Fills the tops of a net's data layers before each forward pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jcaffe.compiler import as_blob
from jcaffe.data.batches import Batches
from jcaffe.errors import DataError
from jcaffe.graph import Node
from jcaffe.layers.data import FileSource
from jcaffe.layers.sources import DummyData, MemoryData
from jcaffe.ocnn.layers.data import OctreeDataBase
from jcaffe.pycaffe.blob import Blob
from jcaffe.runtime import Net


@dataclass
class _Cursor:
    """A position in the stream of all the data layers' batches. Layers at the same position share a cursor."""

    batches: Batches
    number: int  # the index of `batch` in the stream
    batch: Mapping[str, Any] = field(default_factory=dict)


class Sources:
    """The data layers of a net, each with its position in its data."""

    def __init__(self, net: Net, blobs: Mapping[str, Blob], seed: int) -> None:
        self._net, self._blobs, self._seed = net, blobs, seed
        nodes = [node for node in net.graph if isinstance(node.layer, FileSource | MemoryData | DummyData)]
        implied = [node for node in nodes if isinstance(node.layer, OctreeDataBase) and not node.layer.source]
        self._nodes = [node for node in nodes if node not in implied]
        self.unfed = [
            node.tops[-1].name for node in implied
        ]  # octrees that no data layer reads, so the user feeds them
        self._arrays: list[np.ndarray] = []
        self._row = 0
        self._cursors: dict[Node, tuple[_Cursor, int]] = {}  # with the number of the batch that the layer gave last
        for node in self._nodes:
            if isinstance(node.layer, DummyData):
                self._fill(node, None)

    def set_arrays(self, data: Any, labels: Any) -> None:
        """Sets MemoryData's samples. As in Caffe, float32 arrays are not copied, so later changes to them count."""
        node = next((node for node in self._nodes if isinstance(node.layer, MemoryData)), None)
        if node is None:
            raise DataError("set_input_arrays needs a MemoryData layer. For an Input, write in net.blobs[name].data.")
        data, labels = as_blob(data, "data"), as_blob(labels, "labels")
        batch, *sample = node.tops[0].shape
        if list(data.shape[1:]) != sample or not len(data) or len(data) % batch or labels.size != len(data):
            raise DataError(
                f"{node}: it needs a multiple of {batch} samples of shape {tuple(sample)} and one label for each, but "
                f"was given data of shape {data.shape} and labels of shape {labels.shape}."
            )
        self._arrays, self._row = [data, labels.reshape(-1)], 0

    def load(self, running: Sequence[Node], key: Any) -> None:
        """Writes the next batch to the tops of each data layer among the `running` nodes."""
        nodes = [node for node in self._nodes if node in running]
        for node in nodes:
            if isinstance(node.layer, DummyData):
                self._fill(node, jax.random.fold_in(key, self._nodes.index(node)))
            elif isinstance(node.layer, MemoryData):
                self._take_rows(node)
            else:
                batch = self._next_batch(node)
                for edge in node.tops:
                    if edge.name in batch:
                        self._blobs[edge.name].values.write(batch[edge.name])

    def _next_batch(self, node: Node) -> Mapping[str, Any]:
        """Returns a layer's next batch. Each layer counts its own, because a span may leave some data layers out."""
        number = self._cursors[node][1] + 1 if node in self._cursors else 0
        near = [cursor for cursor, _ in self._cursors.values() if cursor.number in (number - 1, number)]
        cursor = near[0] if near else _Cursor(self._net.batches(seed=self._seed, start=number), number - 1)
        if cursor.number < number:
            cursor.batch, cursor.number = next(cursor.batches), number
        self._cursors[node] = cursor, number
        return cursor.batch

    def _fill(self, node: Node, key: Any) -> None:
        """Fills a DummyData layer's random tops or, if `key` is None, its constant tops.

        Random tops are filled at each pass. Constant ones are filled once, and keep what the user writes.
        """
        for index, (edge, filler) in enumerate(zip(node.tops, node.layer.fillers, strict=True)):
            if filler.is_random == (key is not None):
                blob = self._blobs[edge.name]
                blob.values.write(filler(blob.shape, None if key is None else jax.random.fold_in(key, index)))

    def _take_rows(self, node: Node) -> None:
        if not self._arrays:
            raise DataError(f"{node}: it has no data yet. Call net.set_input_arrays(data, labels) first.")
        end = self._row + node.tops[0].shape[0]
        for edge, array in zip(node.tops, self._arrays, strict=True):
            self._blobs[edge.name].values.write(np.array(array[self._row : end]))
        self._row = end % len(self._arrays[0])
