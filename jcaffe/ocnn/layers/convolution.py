"""Defines convolution and deconvolution over the nodes of an octree."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from jax import Array

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.kernels.convolution import Scaled
from jcaffe.layers.base import Affine, Blob
from jcaffe.layers.call import Call
from jcaffe.layers.registry import layer
from jcaffe.layers.weighted import Filters, epilogue_of
from jcaffe.ocnn.kernels.convolution import Structure, columns, convolve
from jcaffe.ocnn.kernels.stencils import Stencil
from jcaffe.ocnn.layers.base import (
    Nodes,
    OctreeLayer,
    at_level,
    current_depth,
    group_count,
    level_of,
    to_groups,
    to_parents,
)
from jcaffe.octree.batches import Batch


@dataclass(frozen=True)
class Windowed(OctreeLayer):
    """A layer that reads a window around each node or, at stride 2, around the first of each eight siblings."""

    kernel: tuple[int, ...]  # along x, y and z
    stride: int

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(*cls.settings(spec))

    @staticmethod
    def settings(spec: LayerParameter) -> tuple[int, tuple[int, ...], int]:
        """Reads and checks the layer's depth, kernel size and stride."""
        sizes, strides = tuple(spec.convolution_param.kernel_size), list(spec.convolution_param.stride)
        kernel = sizes * 3 if len(sizes) == 1 else sizes
        if len(kernel) != 3 or not (set(kernel) <= {1, 3} or set(kernel) == {2}):
            raise DefinitionError(
                f"its kernel_size is {list(sizes)}, but must be 1, 2 or 3, or three sizes that are each 1 or 3."
            )
        if strides not in ([], [1], [2]):
            raise DefinitionError(f"its stride is {strides}, but must be one value, 1 or 2.")
        return current_depth(spec), kernel, 2 if strides == [2] else 1

    @property
    def stencil(self) -> Stencil:
        return Stencil.of(self.kernel, self.stride)

    def surroundings(self, octree: Batch, depth: int) -> Array:
        if depth == 0 and (self.kernel, self.stride) != ((1, 1, 1), 1):
            raise DefinitionError("its curr_depth is 0, where a node has no neighbours and no parent.")
        return octree.surroundings(depth)


@layer("Octree2Col")
class Octree2Col(Windowed):
    """Copies the values of each node's neighbours into its channels, as Im2col does for an image.
    If the kernel has k positions, neighbour i of channel c becomes channel c * k + i.
    At stride 2 the top has a node for each group of eight siblings.
    """

    def on_nodes(self, call: Call, octree: Batch, x: Nodes) -> list[Nodes]:
        rows, level = at_level(call, x, octree, self.depth), octree.levels[self.depth]
        if (self.kernel, self.stride) != ((1, 1, 1), 1):
            patches = columns(rows, self.surroundings(octree, self.depth), self.stencil)
            rows = patches.swapaxes(1, 2).reshape(len(patches), -1)
        return [Nodes(rows, level.count if self.stride == 1 else group_count(level))]


@dataclass(frozen=True)
class Filtering(Windowed):
    """The base of OctreeConv and OctreeDeconv, which have learned filters."""

    filters: Filters

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(*cls.settings(spec), Filters.parse(spec.convolution_param))

    def filtered(self, call: Call, rows: Array, stencil: Stencil, octree: Batch, depth: int) -> Array:
        """Convolves `rows` with the layer's weights. The stencil goes over the groups of the level `depth`."""
        level, epilogue = self.structure(octree, depth), epilogue_of(call)
        return convolve(rows, call.blobs["weight"], level, stencil, call.target, call.sizes.workspace, epilogue)

    def structure(self, octree: Batch, depth: int) -> Structure:
        """Returns the neighbour table and group count that the kernel needs for the level `depth`."""
        count = level_of(octree, depth).count
        return Structure(self.surroundings(octree, depth), None if count is None else count // 8)


@layer("OctreeConv")
@dataclass(frozen=True)
class OctreeConv(Filtering):
    """Convolves each node of a level with its neighbours, empty nodes included.
    For a node j, it computes y[o, j] = bias[o] + sum(weight[o, c, k] * x[c, neighbour k of j]).

    At stride 2 the top is one level up, where empty nodes get 0, with no bias.
    """

    is_pooled: bool = False  # the compiler has found that its bottom comes from a pooling

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        return self.filters.blobs((self.filters.count, math.prod(shapes[0][1:2]), math.prod(self.kernel), 1))

    def prepare(self, blobs: Mapping[str, Array]) -> Mapping[str, Any]:
        return {**blobs, "weight": blobs["weight"][..., 0].transpose(2, 1, 0)}

    def keeps_level(self, *shapes: Shape) -> bool:
        """Tells whether every node of the top is a sum of products, so that later layers can be folded or fused."""
        return self.stride == 1

    def fold(self, blobs: Mapping[str, Array], affine: Affine) -> Mapping[str, Array]:
        """Returns blobs that also apply an affine map to the top's channels."""
        weight = Scaled(blobs["weight"], affine.scale).product()
        return {"weight": weight, "bias": blobs.get("bias", 0) * affine.scale + affine.shift}

    def structure(self, octree: Batch, depth: int) -> Structure:
        whole = super().structure(octree, depth)
        if self.is_pooled and (below := octree.levels[depth + 1]).parents is not None:
            return whole._replace(occupied=(below.parents, below.count // 8))
        return whole

    def on_nodes(self, call: Call, octree: Batch, x: Nodes) -> list[Nodes]:
        y = self.filtered(call, at_level(call, x, octree, self.depth), self.stencil, octree, self.depth)
        if self.stride == 2:
            return [to_parents(call, y, octree, self.depth)]
        return [Nodes(y, octree.levels[self.depth].count)]

    def multiply_adds(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return math.prod(bottoms[0]) // self.stride**3 * math.prod(self.kernel) * self.filters.count


@layer("OctreeDeconv")
class OctreeDeconv(Filtering):
    """Computes the transpose of OctreeConv.
    The weights have the shape (channels, num_output, positions in the kernel, 1). Every node of the top gets the bias.

    At stride 2 the top is one level down, and the bottom's empty nodes play no part.
    """

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        return self.filters.blobs((math.prod(shapes[0][1:2]), self.filters.count, math.prod(self.kernel), 1))

    def prepare(self, blobs: Mapping[str, Array]) -> Mapping[str, Any]:
        return {**blobs, "weight": blobs["weight"][..., 0].transpose(2, 0, 1)}

    def on_nodes(self, call: Call, octree: Batch, x: Nodes) -> list[Nodes]:
        rows, depth = at_level(call, x, octree, self.depth), self.depth
        if self.stride == 2:
            rows, depth = to_groups(call, rows, octree, depth), depth + 1
        return [Nodes(self.filtered(call, rows, self.stencil.transposed, octree, depth), octree.levels[depth].count)]

    def multiply_adds(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return math.prod(tops[0]) // self.stride**3 * math.prod(self.kernel) * bottoms[0][1]
