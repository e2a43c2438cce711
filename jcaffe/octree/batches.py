"""Defines `Batch`, the form in which a net takes octrees: a pytree whose levels are padded to fixed sizes."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe.errors import DataError
from jcaffe.octree.encoding import HEADER_SIZE, octree_bytes
from jcaffe.octree.keys import child_keys, root_keys
from jcaffe.octree.neighbours import blocks, surroundings, take
from jcaffe.octree.tree import Header, Octree, selected
from jcaffe.plugins import StructuredBlob, display

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Level:
    """One level of all the octrees in a batch. It is padded with empty nodes that have no parent."""

    rows: int = field(metadata=_STATIC)
    count: Any = None  # the height of a blob here, which is 1 if there are no nodes. None if no row is padding
    children: Any = None  # as in an `Octree`. None if no node is empty
    parents: Any = None  # for each eight siblings, their parent's index or -1. None if the level is full
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def ranks(self) -> Array:
        """Returns `children` as an array: each node's rank among the non-empty ones, or -1."""
        return jnp.arange(self.rows, dtype=jnp.int32) if self.children is None else self.children


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Batch(StructuredBlob):
    """A batch of octrees. `np.asarray(batch)` is the blob that O-CNN has for them: a file's bytes, as floats."""

    levels: tuple[Level, ...]
    boxes: Any
    header: Header = field(metadata=_STATIC)
    has_neighbours: bool = field(default=True, metadata=_STATIC)  # as O-CNN's blob would
    is_grown: bool = field(default=False, metadata=_STATIC)  # OctreeGrow made it
    is_planned: bool = field(default=False, metadata=_STATIC)  # its capacity was chosen to suit other batches too

    input_name: ClassVar[str] = "octree"
    plural: ClassVar[str] = "octrees"
    misuse: ClassVar[str] = "it is given an octree. Read its values with an OctreeProperty layer."

    _repr_mimebundle_ = display("octree_bundle")

    @property
    def depth(self) -> int:
        """Gives the number of the finest level. The roots are level 0."""
        return len(self.levels) - 1

    @property
    def size(self) -> int:
        """Gives the number of octrees in the batch."""
        return self.levels[0].rows

    @property
    def shape(self) -> tuple[int]:
        """Gives its shape as a blob, which has one entry for each octree."""
        return (self.size,)

    @property
    def room(self) -> tuple[int, ...]:
        """Gives its capacity: the rows of each level, padding included."""
        return tuple(level.rows for level in self.levels)

    @property
    def counts(self) -> tuple[int, ...]:
        """Gives the number of nodes in each level. It does not work under `jit` or another JAX transformation."""
        return tuple(
            each.rows if each.count is None else np.asarray(each.count).item() // 8 * 8 for each in self.levels
        )

    @property
    def parts(self) -> int:
        """Gives the number of shards that are joined in it: one batch of `size` octrees for each device."""
        return len(self.boxes) // self.size

    def single(self) -> Self:
        """Returns the batch as a net takes it, with scalar counts. A shard has its counts as vectors of length 1.

        Raises `DataError` if it joins several shards.
        """
        if self.parts > 1:
            raise DataError(f"This joins the batches of {self.parts} devices, which only a solver takes.")
        levels = (each if each.count is None else replace(each, count=each.count.reshape(())) for each in self.levels)
        return replace(self, levels=tuple(levels))

    def with_level(self, depth: int, **changes: Any) -> Self:
        """Returns a copy in which these fields of the level `depth` are replaced."""
        changed = replace(self.levels[depth], **changes)
        return replace(self, levels=(*self.levels[:depth], changed, *self.levels[depth + 1 :]))

    def keys(self, depth: int, as_xyz: bool = False) -> Array:
        """Returns the uint32 keys of a level's nodes, in the form that the header names unless `as_xyz` is set."""
        self._check_level(depth, lowest=0)
        keys = jnp.asarray(root_keys(self.size))
        for level in self.levels[1 : depth + 1]:
            parents = keys if level.parents is None else take(keys, level.parents)
            keys = child_keys(parents, as_xyz or self.header.key2xyz)
        return keys

    def surroundings(self, depth: int) -> Array:
        """Returns (groups, 27): for each group of eight siblings in a level, the groups around it, or -1."""
        links = zip(self.levels[1:depth], self.levels[2:], strict=False)
        return surroundings(self.size, tuple((above.children, below.parents) for above, below in links))

    def neighbours(self, depth: int) -> Array:
        """Returns (groups, 64): the nodes in the 4x4x4 block around each group of siblings in a level, or -1.

        z varies fastest. Raises `DataError` unless `depth` is from 1 to the batch's depth.
        """
        self._check_level(depth, lowest=1)
        return blocks(self.surroundings(depth))

    def _check_level(self, depth: int, lowest: int) -> None:
        if not lowest <= depth <= self.depth:
            raise DataError(f"The level must be from {lowest} to {self.depth}, not {depth}.")

    def merged(self) -> Octree:
        """Returns the batch as one `Octree` on the host, with no padding.

        Raises `DataError` if a failed check has made it invalid.
        """
        if np.isnan(np.asarray(self.boxes)).any():
            raise DataError(
                "This octree is invalid: a check on the data failed, or a level ran out of capacity. Call a Model, "
                "which raises the capacity and names other failures, or compile with a larger room=."
            )
        children, values = [], []
        for level, count in zip(jax.device_get(self.single().levels), self.counts, strict=True):
            children.append(np.arange(count, dtype=np.int32) if level.children is None else level.children[:count])
            values.append(selected(level.values, slice(count)))
        return Octree(self.header, tuple(children), tuple(values), np.asarray(self.boxes))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        octree, neighbours = self.merged(), {}
        for depth, count in enumerate(octree.counts if self.has_neighbours else ()):
            neighbours[depth] = np.asarray(self.neighbours(depth))[: count // 8] if depth else np.zeros((count, 8))
        return np.frombuffer(octree_bytes(octree, neighbours, HEADER_SIZE), np.float32)

    def __repr__(self) -> str:
        return f"Batch(depth={self.depth}, shapes={self.size}, room={self.room})"
