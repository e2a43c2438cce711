"""Defines the layers with which a decoder grows an octree, level by level."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.layers.base import MANY, Growing
from jcaffe.layers.call import Call, Capacity
from jcaffe.layers.checks import positive
from jcaffe.layers.registry import layer
from jcaffe.ocnn.kernels.rows import chosen_rows
from jcaffe.ocnn.layers.base import NodeLayer, Nodes, at_level, checked_octree, current_depth, mask_label
from jcaffe.ocnn.layers.masks import at_least_one, has_label
from jcaffe.octree.batches import Batch, Level
from jcaffe.octree.keys import DEEPEST
from jcaffe.octree.tree import Header
from jcaffe.padded import resized

_MIN_ROWS, _MAX_ROWS = 2**15, 2**18
_OVERFLOW = "level {} has run out of capacity. Call a Model, which raises it, or compile with a larger room=."


def _rows(capacity: Capacity, depth: int, octrees: int) -> int:
    """Returns the rows for a level whose nodes a decoder chooses. By default a sphere fits: 8 * 4^depth nodes."""
    if (estimate := dict(capacity.estimates).get(depth)) is not None:
        return 8 * math.ceil(estimate * octrees / 8)
    return capacity.factor * min(max(octrees * 8 * 4**depth, _MIN_ROWS), _MAX_ROWS)


def _of_depth(call: Call, bottom: Any, depth: int) -> Batch:
    octree = checked_octree(call, bottom, "first")
    if octree.depth != depth:
        raise DefinitionError(f"its curr_depth needs an octree of depth {depth}, but its bottom's is {octree.depth}.")
    return octree


@layer("OctreeGrow")
@dataclass(frozen=True)
class OctreeGrow(NodeLayer, Growing):
    """Adds the level `curr_depth` to an octree, with eight children for each non-empty node of the level above.
    With no bottom, it starts a new octree with a full level.

    Where a decoder follows the splits of a fed octree, the compiler adds that as a second bottom, to give the capacity.
    """

    depth: int
    is_full: bool
    batch_size: int

    bottom_count = range(3)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, depth = spec.octree_param, current_depth(spec)
        if not 1 <= depth <= DEEPEST:
            raise DefinitionError(f"its curr_depth is {depth}, but an octree's depth is from 1 to {DEEPEST}.")
        if not spec.bottom and not param.full_octree:
            raise DefinitionError("with no bottom it starts a full octree. Give full_octree: true, or an octree.")
        return cls(depth, param.full_octree, positive(param.batch_size, "batch_size"))

    def forward(self, call: Call, *bottoms: Any) -> Batch:
        if not bottoms:
            return self._started(dict(call.sizes.batches).get(self.batch_size, self.batch_size))
        octree, guides = (
            checked_octree(call, bottoms[0], "first"),
            [checked_octree(call, x, "last") for x in bottoms[1:]],
        )
        if not octree.is_grown:
            raise DefinitionError("its bottom must be an octree that an earlier OctreeGrow started.")
        last = _of_depth(call, octree, self.depth - 1).levels[-1]
        level = Level(8 * last.rows) if last.children is None else self._children(call, last, octree.size, *guides)
        levels = (*(replace(each, values={}) for each in octree.levels), level)
        header = replace(octree.header, full_depth=self.depth) if self.is_full else octree.header
        return replace(octree, levels=levels, boxes=2 * octree.boxes, header=header, has_neighbours=True)

    def _started(self, size: int) -> Batch:
        levels = tuple(Level(size * 8**depth) for depth in range(self.depth + 1))
        boxes = jnp.broadcast_to(np.array([[0], [2**self.depth]], np.float32), (size, 2, 3))
        return Batch(levels, boxes, Header(self.depth, self.depth, key2xyz=True, first_level=self.depth), is_grown=True)

    def _children(self, call: Call, above: Level, size: int, *guides: Any) -> Level:
        known = [guide.levels[self.depth] for guide in guides if self.depth <= guide.depth]
        capacity = (
            known[0].rows - 8 * (known[0].count is not None) if known else _rows(call.sizes.capacity, self.depth, size)
        )
        capacity = min(max(capacity, 8), 8 * above.rows, size * 8**self.depth)
        parents, _, groups = chosen_rows(above.children >= 0, capacity // 8 + 1)  # a level ends with padding
        if known:
            call.fault(
                8 * groups > capacity, f'the "split" of level {self.depth - 1} disagrees with the octrees\' nodes.'
            )
        else:
            call.check_capacity(8 * groups, capacity, self.depth, size, _OVERFLOW.format(self.depth))
        nodes = jnp.arange(capacity + 8, dtype=jnp.int32)
        return Level(capacity + 8, 8 * groups, jnp.where(nodes < 8 * groups, nodes, -1), parents)


@layer("OctreeUpdateLabel")
@dataclass(frozen=True)
class OctreeUpdateLabel(NodeLayer):
    """Marks as non-empty those nodes of an octree's finest level whose label equals `mask`.
    The second bottom holds the labels. If no node has that label, the first node is marked.
    """

    depth: int
    label: int

    bottom_count = 2

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(current_depth(spec), mask_label(spec))

    def forward(self, call: Call, *bottoms: Any) -> Batch:
        octree = _cut_to(call, bottoms[0], self.depth)
        labels = Nodes(at_level(call, Nodes.of_values(bottoms[1]), octree, self.depth), octree.levels[-1].count)
        is_split = at_least_one(has_label(call, labels, self.label))
        return octree.with_level(self.depth, children=chosen_rows(is_split, 1)[1])


def _cut_to(call: Call, bottom: Any, depth: int) -> Batch:
    """Returns the octree with `depth` as its finest level. A fed one may go deeper, as the abstract batch does."""
    octree = checked_octree(call, bottom, "first")
    if octree.depth == DEEPEST and not octree.is_grown:
        octree = replace(octree, levels=octree.levels[: depth + 1])
    return _of_depth(call, octree, depth)


@layer("OctreeSetFeature")
@dataclass(frozen=True)
class OctreeSetFeature(NodeLayer):
    """Stores blobs in an octree as its nodes' features.
    One blob goes to the finest level, and several go to the levels that they belong to.
    """

    depth: int | None
    adaptive: bool
    adapt_depth: int

    bottom_count = range(2, MANY)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.octree_param
        if param.HasField("curr_depth") and param.adapt_depth > param.curr_depth:
            raise DefinitionError(f"its adapt_depth is {param.adapt_depth}, beyond its curr_depth, {param.curr_depth}.")
        return cls(param.curr_depth if param.HasField("curr_depth") else None, param.is_adaptive, param.adapt_depth)

    def forward(self, call: Call, *bottoms: Any) -> Batch:
        octree = checked_octree(call, bottoms[0], "first")
        octree = octree if self.depth is None else _cut_to(call, octree, self.depth)
        blobs = [Nodes.of(x) for x in bottoms[1:]]
        if len(channels := {blob.rows.shape[1] for blob in blobs}) > 1:
            raise DefinitionError(f"its features must have one number of channels, but have {sorted(channels)}.")
        if len(blobs) == 1:
            features = {octree.depth: at_level(call, blobs[0], octree, octree.depth)}
        else:
            features = _by_level(call, blobs, octree)
        levels = tuple(
            replace(level, values={"feature": lax.stop_gradient(features[depth].T)} if depth in features else {})
            for depth, level in enumerate(octree.levels)
        )
        header = replace(octree.header, adaptive=self.adaptive, adp_depth=self.adapt_depth, node_dis=channels.pop() > 3)
        return replace(octree, levels=levels, header=header, has_neighbours=False)


def _by_level(call: Call, blobs: list[Nodes], octree: Batch) -> dict[int, Array]:
    """Assigns blobs to levels: each to the level where it was computed, or else the first free one of its height."""
    levels = [Nodes(jnp.zeros((each.rows, blobs[0].rows.shape[1]), jnp.float32), each.count) for each in octree.levels]
    heights, depths = jnp.array([level.height for level in levels]), jnp.arange(len(levels))
    features, is_free = {depth: level.rows for depth, level in enumerate(levels)}, depths > 0
    for index, blob in enumerate(blobs, 1):
        own = [depth for depth, level in enumerate(levels) if blob.count is level.count is not None]
        fits = is_free & (depths == own[0] if own else heights == blob.height)
        call.fault(~fits.any(), f"no free level has as many nodes as its bottom {index}.")
        is_free &= depths != fits.argmax()
        for depth in own or range(1, len(levels)):
            rows = resized(blob.rows, len(features[depth]))
            features[depth] = jnp.where(depth == fits.argmax(), rows, features[depth])
    return features
