"""Fills the tops of a net's data layers before each forward pass."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jcaffe.compiler.net import Net
from jcaffe.compiler.values import as_array
from jcaffe.data.batches import Batches
from jcaffe.errors import DataError
from jcaffe.graph import Node
from jcaffe.layers.data import FileSource
from jcaffe.layers.octree_data import OctreeDataBase
from jcaffe.layers.sources import DummyData, MemoryData
from jcaffe.pycaffe.blob import Blob


class Sources:
    def __init__(self, net: Net, blobs: Mapping[str, Blob], seed: int) -> None:
        self._net, self._blobs, self._seed = net, blobs, seed
        nodes = [node for node in net.graph if isinstance(node.layer, FileSource | MemoryData | DummyData)]
        implied = [node for node in nodes if isinstance(node.layer, OctreeDataBase) and not node.layer.source]
        self._nodes = [node for node in nodes if node not in implied]
        self.unfed = [node.tops[-1].name for node in implied]  # octrees that no data layer reads, so the user must
        self._arrays: list[np.ndarray] = []
        self._row = 0
        for node in self._nodes:
            if isinstance(node.layer, DummyData):
                self._fill(node, None)

    def set_arrays(self, data: Any, labels: Any) -> None:
        """As in Caffe, float32 arrays are not copied, so later changes to them count."""
        node = next((node for node in self._nodes if isinstance(node.layer, MemoryData)), None)
        if node is None:
            raise DataError("set_input_arrays needs a MemoryData layer. For an Input, write in net.blobs[name].data.")
        data, labels = as_array(data, "data"), as_array(labels, "labels")
        batch, *sample = node.tops[0].shape
        if list(data.shape[1:]) != sample or not len(data) or len(data) % batch or labels.size != len(data):
            raise DataError(
                f"{node}: it needs a multiple of {batch} samples of shape {tuple(sample)} and one label for each, but "
                f"was given data of shape {data.shape} and labels of shape {labels.shape}."
            )
        self._arrays, self._row = [data, labels.reshape(-1)], 0

    def load(self, running: Sequence[Node], key: Any) -> None:
        nodes = [node for node in self._nodes if node in running]
        if any(isinstance(node.layer, FileSource) for node in nodes):
            for name, value in next(self._batches).items():
                if name in self._blobs:
                    self._blobs[name].values.write(value)
        for place, node in enumerate(nodes):
            if isinstance(node.layer, DummyData):
                self._fill(node, jax.random.fold_in(key, place))
            elif isinstance(node.layer, MemoryData):
                self._take_rows(node)

    @cached_property
    def _batches(self) -> Batches:
        return self._net.batches(seed=self._seed)

    def _fill(self, node: Node, key: Any) -> None:
        """Constant tops are filled once, with no key, and keep what the user writes. Random ones at each pass."""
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
