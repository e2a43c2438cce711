"""Defines the layers that move values between the levels of an octree, or between its nodes and other layouts."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.kernels.pooling import window_max
from jcaffe.kernels.window import Window
from jcaffe.layers.call import Call
from jcaffe.layers.registry import layer
from jcaffe.ocnn.kernels.rows import chosen_rows, moved
from jcaffe.ocnn.layers.base import (
    Nodes,
    OctreeLayer,
    as_bits,
    at_level,
    checked_octree,
    current_depth,
    group_count,
    level_of,
    to_groups,
    to_parents,
)
from jcaffe.octree.batches import Batch
from jcaffe.padded import resized


@layer("OctreePooling")
class OctreePooling(OctreeLayer):
    """Gives each node of the level above the maximum of its eight children, empty ones included.
    Of equal values, the first wins.

    A second top holds, for each group of siblings, the bits of the winner's index.
    """

    top_count = range(1, 3)

    def on_nodes(self, call: Call, octree: Batch, x: Nodes) -> list[Nodes]:
        level_of(octree, self.depth - 1)
        rows = at_level(call, x, octree, self.depth)
        siblings = rows.reshape(len(rows) // 8, 8, rows.shape[1])
        best = window_max(siblings, Window((8,), (8,), ((0, 0),), (1,)), call.target)[:, 0]
        indices = 8 * jnp.arange(len(best), dtype=jnp.int32)[:, None] + lax.argmax(siblings, 1, jnp.int32)
        mask = Nodes(as_bits(indices), group_count(octree.levels[self.depth]))
        return [to_parents(call, best, octree, self.depth), mask]


@layer("OctreeUnpooling")
class OctreeUnpooling(OctreeLayer):
    """Undoes an OctreePooling, whose mask is the second bottom.
    Each node's value goes to the child that held the maximum, and the other children get 0.
    """

    blob_count = 2
    bottom_count = range(2, 4)

    def on_nodes(self, call: Call, octree: Batch, x: Nodes, mask: Nodes) -> list[Nodes]:
        groups = to_groups(call, at_level(call, x, octree, self.depth), octree, self.depth)
        if mask.rows.shape[1] != groups.shape[1]:
            raise DefinitionError(f"its bottom has {groups.shape[1]} channels, but the mask has {mask.rows.shape[1]}.")
        below, message = octree.levels[self.depth + 1], f"its mask is not from the pooling of level {self.depth + 1}."
        winners = lax.bitcast_convert_type(mask.fitted(call, len(groups), group_count(below), message), jnp.int32)
        nodes = jnp.arange(below.rows, dtype=jnp.int32).reshape(-1, 8, 1)
        return [Nodes(jnp.where(winners[:, None] == nodes, groups[:, None], 0).reshape(below.rows, -1), below.count)]


class Repacking(OctreeLayer):
    """A layer that takes a blob with all the nodes of a level, or with only those that are not empty."""

    def both_forms(self, call: Call, octree: Batch, x: Nodes) -> tuple[Nodes, Nodes]:
        """Returns `x` with all the level's nodes, and with only the non-empty ones. Its height tells which it has."""
        level = level_of(octree, self.depth)
        if level.children is None:
            return (Nodes(at_level(call, x, octree, self.depth), None),) * 2
        places, ranks, occupied = chosen_rows(level.children >= 0, level.rows)
        whole = Nodes(resized(x.rows, level.rows), level.count)
        packed = Nodes(whole.rows, jnp.maximum(occupied, 1))
        is_whole = x.height == whole.height
        message = f"its bottom's height is neither the nodes of level {self.depth} nor those that are not empty."
        call.expect(x.height, jnp.where(x.height == packed.height, x.height, whole.height), message)
        return (
            replace(whole, rows=jnp.where(is_whole, whole.rows, moved(whole.rows, ranks, places, call.target))),
            replace(packed, rows=jnp.where(is_whole, moved(whole.rows, places, ranks, call.target), whole.rows)),
        )


@layer("OctreePadding")
class OctreePadding(Repacking):
    """Expands a blob of a level's non-empty nodes to all its nodes, with 0 for the empty ones."""

    def on_nodes(self, call: Call, octree: Batch, x: Nodes) -> list[Nodes]:
        return [self.both_forms(call, octree, x)[0]]


@layer("OctreeDepadding")
class OctreeDepadding(Repacking):
    """Drops the empty nodes of a level from a blob."""

    def on_nodes(self, call: Call, octree: Batch, x: Nodes) -> list[Nodes]:
        return [self.both_forms(call, octree, x)[1]]


@layer("OctreeTile")
@dataclass(frozen=True)
class OctreeTile(OctreeLayer):
    """Copies each node's value to its descendants in the level `tile_depth`."""

    tile_depth: int

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        depth, param = current_depth(spec), spec.octree_param
        if param.HasField("tile_depth") and param.tile_depth <= depth:
            raise DefinitionError(f"its tile_depth is {param.tile_depth}, but must be above its curr_depth, {depth}.")
        return cls(depth, param.tile_depth or depth + 1)

    def on_nodes(self, call: Call, octree: Batch, x: Nodes) -> list[Nodes]:
        rows = at_level(call, x, octree, self.depth)
        for depth in range(self.depth, self.tile_depth):
            rows = jnp.repeat(to_groups(call, rows, octree, depth), 8, axis=0)
        return [Nodes(rows, octree.levels[self.tile_depth].count)]


@layer("Octree2FullVoxel")
class Octree2FullVoxel(OctreeLayer):
    """Turns a full level into a grid of voxels, of shape (N, C, x, y, z).
    N is the number of octrees, whatever `batch_size` says.
    """

    def forward(self, call: Call, *bottoms: Any) -> Array:
        octree, depth = checked_octree(call, bottoms[-1], "last"), self.depth
        nodes = Nodes(at_level(call, Nodes.of(bottoms[0]), octree, depth), octree.levels[depth].count)
        message = f"level {depth} is not full. Build the octrees with a full_depth of at least {depth}."
        rows = nodes.fitted(call, octree.size * 8**depth, None, message)
        bits = rows.reshape(octree.size, *(2,) * 3 * depth, -1)
        by_axis = [1 + 3 * bit + axis for axis in range(3) for bit in range(depth)]
        return bits.transpose(0, *by_axis, bits.ndim - 1).reshape(octree.size, *(2**depth,) * 3, -1)
