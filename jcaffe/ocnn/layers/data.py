"""Defines the layers at which octrees enter a net, and that read the properties of their nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.errors import DefinitionError, quoted
from jcaffe.formats.schema import DataParameter, LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers.base import Layout, Tops
from jcaffe.layers.call import Call
from jcaffe.layers.checks import positive
from jcaffe.layers.data import FileSource
from jcaffe.layers.registry import layer
from jcaffe.ocnn.layers.base import OctreeLayer, as_bits, checked_octree, current_depth, level_of
from jcaffe.octree.batches import Batch, Level
from jcaffe.octree.keys import DEEPEST
from jcaffe.octree.neighbours import take
from jcaffe.octree.tree import PROPERTIES, Header
from jcaffe.padded import Padded

AS_XYZ = "xyz"
"""In a `content_flag`, asks for keys as x, y and z bytes, whichever form the octrees were built with."""


@layer("OctreeDataBase")
@dataclass(frozen=True)
class OctreeDataBase(FileSource):
    """Reads octrees and their labels from a database.
    Its first top holds the features of the octrees' nodes.

    The compiler adds an OctreeProperty layer that gives that top.
    """

    backend: str
    channels: int

    top_count = range(1, 4)
    implicit_tops = (Batch.input_name,)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.data_param
        size, backend = positive(param.batch_size, "batch_size"), DataParameter.DB.Name(param.backend).lower()
        channels = positive(spec.octree_param.signal_channel, "signal_channel")
        return cls(((size,),) * len(spec.top), param.source, size, backend, channels)

    def sized(self, given: Sequence[Shape | None]) -> Self:
        return super().sized([next((shape[:1] for shape in given if shape), None)] * len(given))

    def abstract_tops(self) -> list[Any]:
        *arrays, octrees = super().abstract_tops()
        return [*arrays, self._abstract_batch(*octrees.shape)]

    def _abstract_batch(self, size: int) -> Batch:
        """Returns an abstract batch with every level and property, from which a net takes its default shapes."""

        def integers(*shape: int) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(shape, jnp.int32)

        levels = []
        for depth in range(DEEPEST + 1):
            rows = size * 8**depth if depth <= 2 else min(size * 4 ** (depth + 1), 2**20)
            channels = {"feature": self.channels, "label": 1, "split": 1}
            values = {name: jax.ShapeDtypeStruct((count, rows), jnp.float32) for name, count in channels.items()}
            count, parents = (None, None) if depth <= 2 else (integers(), integers(rows // 8))
            levels.append(Level(rows, count, None if depth < 2 else integers(rows), parents, values))
        return Batch(tuple(levels), jax.ShapeDtypeStruct((size, 2, 3), jnp.float32), Header(2, 2))


@layer("OctreeProperty")
@dataclass(frozen=True)
class OctreeProperty(OctreeLayer):
    """Reads the properties of a level's nodes that `content_flag` names, and gives a top for each.
    The tops come in the order of the octree's file. An integer comes as the float that has the same bits.
    """

    names: tuple[str, ...]
    channels: int
    as_xyz: bool = False

    blob_count = 0
    bottom_count = range(2)
    top_count = range(1, len(PROPERTIES) + 1)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.octree_param
        flag = param.content_flag.lower() if param.HasField("content_flag") else "key child"
        names = tuple(name for name in PROPERTIES if name in flag)
        if len(names) != len(spec.top):
            raise DefinitionError(
                f'it has {len(spec.top)} tops, but content_flag "{flag}" names {len(names)} of {quoted(PROPERTIES)}.'
            )
        return cls(current_depth(spec), names, param.signal_channel, AS_XYZ in flag)

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.CAFFE

    def forward(self, call: Call, *bottoms: Any) -> Tops:
        octree = checked_octree(call, bottoms[0], "only")
        count, tops = level_of(octree, self.depth).count, []
        for name in self.names:
            values = self._values(octree, name)
            if len(values) != self.channels:
                raise DefinitionError(
                    f'its signal_channel is {self.channels}, but the octrees\' "{name}" has {len(values)} channels.'
                )
            tops.append(values[None, :, :, None] if count is None else Padded(values[None, :, :, None], count, 2))
        return tops

    def _values(self, octree: Batch, name: str) -> Array:
        """Returns a property of the level's nodes, as (channels, rows)."""
        level = octree.levels[self.depth]
        if name in ("key", "child"):
            return as_bits(octree.keys(self.depth, self.as_xyz) if name == "key" else level.ranks)[None]
        if name == "neigh" and self.depth:  # the (groups, 64) table as it lies in memory
            height = level.rows if level.count is None else level.count
            places = jnp.arange(8)[:, None] * height + jnp.arange(level.rows)[None]
            return as_bits(take(octree.neighbours(self.depth).ravel(), places, -1))
        if name not in level.values:
            is_finest_only = name in octree.levels[-1].values
            remedy = "node_feature" if is_finest_only else "split_label" if name == "split" else "points that have it"
            raise DefinitionError(
                f'the octrees, of depth {octree.depth}, have no "{name}" at level {self.depth}, its curr_depth. Build '
                f"them with {remedy}{f' or depth {self.depth}' * is_finest_only}, or ask for outputs that do without."
            )
        return level.values[name]
