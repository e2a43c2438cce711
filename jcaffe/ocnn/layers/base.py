"""Holds what O-CNN's layers share.

A blob at a level is (1, C, nodes, 1), which with channels last is a row for each node.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers.base import Layer, Layout, Tops
from jcaffe.layers.call import Call
from jcaffe.ocnn.kernels.rows import moved
from jcaffe.octree.batches import Batch, Level
from jcaffe.padded import Padded, resized


@dataclass(frozen=True)
class Nodes:
    """A blob at one level of an octree, as an array (rows, channels) and the count of rows that are not padding."""

    rows: Array
    count: Array | None  # None if all the rows are real

    @classmethod
    def of(cls, blob: Any) -> Self:
        """Converts a channels-last bottom. Raises `DefinitionError` unless Caffe's shape for it is (1, C, nodes, 1)."""
        if isinstance(blob, Batch):
            raise DefinitionError("it is given an octree where it needs a blob. Check the order of its bottoms.")
        array, count, axis = (blob.data, blob.count, blob.axis) if isinstance(blob, Padded) else (blob, None, 1)
        if array.ndim != 4 or (array.shape[0], array.shape[2], axis) != (1, 1, 1):
            shape = jnp.moveaxis(array, -1, 1).shape if array.ndim > 2 else array.shape
            raise DefinitionError(f"its bottom has the shape {shape}, but needs (1, channels, nodes, 1).")
        return cls(array[0, :, 0], count)

    @classmethod
    def of_values(cls, blob: Any) -> Self:
        """Converts a bottom that has one value for each node, such as labels or keys."""
        nodes = cls(blob.reshape(-1, 1), None) if isinstance(blob, Array) else cls.of(blob)
        if nodes.rows.shape[1] != 1:
            raise DefinitionError(f"its labels or keys need one channel, but have {nodes.rows.shape[1]}.")
        return nodes

    @property
    def height(self) -> Array | int:
        """Gives the number of rows that are not padding, which is the height of O-CNN's blob."""
        return len(self.rows) if self.count is None else self.count

    @property
    def real(self) -> Array:
        """Gives a mask (rows,) that is false at padding."""
        return jnp.arange(len(self.rows)) < self.height

    def blob(self) -> Array | Padded:
        """Returns the rows as a channels-last top, (1, rows, 1, channels)."""
        array = self.rows[None, :, None]
        return array if self.count is None else Padded(array, self.count, 1)

    def fitted(self, call: Call, rows: int, count: Array | None, message: str) -> Array:
        """Returns the array padded or cut to `rows`, and records a check that `count` of them (None: all) are real."""
        if self.count is not count or (count is None and len(self.rows) != rows):
            call.expect(self.height, rows if count is None else count, message)
        return resized(self.rows, rows)


def as_bits(integers: Array) -> Array:
    """Reinterprets integers as float32. O-CNN passes integers through float blobs bit for bit."""
    return lax.bitcast_convert_type(integers, jnp.float32)


def current_depth(spec: LayerParameter) -> int:
    """Returns a layer's `curr_depth`. Raises `DefinitionError` if it has none."""
    if not spec.octree_param.HasField("curr_depth"):
        raise DefinitionError("it needs its level in the octree. Give octree_param { curr_depth: ... }.")
    return spec.octree_param.curr_depth


def mask_label(spec: LayerParameter) -> int:
    """Returns the label that a layer's `mask` names. Raises `DefinitionError` if it has none."""
    if not spec.octree_param.mask:
        raise DefinitionError("it needs the label to look for. Give octree_param { mask: ... }.")
    return spec.octree_param.mask[0]


def checked_octree(call: Call, bottom: Any, which: str) -> Batch:
    """Returns `bottom`, or raises `DefinitionError` unless it is an octree. `which` names it in the error."""
    if not isinstance(bottom, Batch):
        raise DefinitionError(f"its {which} bottom must be an octree, as from OctreeDataBase or OctreeGrow.")
    if bottom.is_grown:  # a failed check, such as a capacity overflow, turns the octree's floats into NaN
        call.fault(jnp.isnan(bottom.boxes).any(), "its octree is invalid, because a check in an earlier layer failed.")
    return bottom


def level_of(octree: Batch, depth: int) -> Level:
    """Returns a level of the octree. Raises `DefinitionError` if it has no such level."""
    if not 0 <= depth <= octree.depth:
        raise DefinitionError(
            f"it needs level {depth}, but the octree has the levels 0 to {octree.depth}. Check its curr_depth, and "
            "the depth that the octrees were built with."
        )
    return octree.levels[depth]


def at_level(call: Call, nodes: Nodes, octree: Batch, depth: int) -> Array:
    """Returns a bottom's rows, padded as the level `depth` is, and checks that there is one for each of its nodes."""
    level = level_of(octree, depth)
    message = f"its bottom's height is not the number of nodes in level {depth}, which its curr_depth names."
    return nodes.fitted(call, level.rows, level.count, message)


def group_count(level: Level) -> Array | None:
    """Returns the height of a blob with a row for each group of siblings, or None if the level has no padding."""
    return None if level.count is None else jnp.maximum(level.count // 8, 1)


def to_parents(call: Call, groups: Array, octree: Batch, depth: int) -> Nodes:
    """Scatters a row for each group of siblings in the level `depth` to their parents. Empty nodes get zeros."""
    above, parents = level_of(octree, depth - 1), octree.levels[depth].parents
    return Nodes(groups if parents is None else moved(groups, above.ranks, parents, call.target), above.count)


def to_groups(call: Call, rows: Array, octree: Batch, depth: int) -> Array:
    """Gathers the rows of the non-empty nodes in the level `depth`: one for each group of siblings in the next."""
    parents = level_of(octree, depth + 1).parents
    return rows if parents is None else moved(rows, parents, octree.levels[depth].ranks, call.target)


class NodeLayer(Layer):
    """A layer that takes its bottoms with their padding, channels last."""

    takes_padded = True

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.LAST


@dataclass(frozen=True)
class OctreeLayer(NodeLayer):
    """A layer at one level of the octree that is its last bottom. The compiler adds that bottom if it is missing."""

    depth: int

    blob_count: ClassVar[int] = 1  # of its bottoms before the octree
    bottom_count: ClassVar[int | range] = range(1, 3)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(current_depth(spec))

    def forward(self, call: Call, *bottoms: Any) -> Tops:
        tops = self.on_nodes(call, checked_octree(call, bottoms[-1], "last"), *map(Nodes.of, bottoms[:-1]))
        return [top.blob() for top in tops]

    def on_nodes(self, call: Call, octree: Batch, /, *bottoms: Any, **_: Any) -> Sequence[Nodes]:
        """Computes the tops from the octree and the other bottoms, which are given as `Nodes`."""
        raise NotImplementedError
