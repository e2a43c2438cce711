"""A blob's value inside a program: the array, the order of its axes, and how much of it is real."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe.errors import DataError
from jcaffe.graph import Shape
from jcaffe.kernels.octree_rows import resized
from jcaffe.layers.call import axis_order
from jcaffe.octree.batches import Batch
from jcaffe.octree.batching import batch
from jcaffe.octree.files import SHAPE_TYPES, kind_of
from jcaffe.octree.meshes import Mesh
from jcaffe.octree.points import Points
from jcaffe.octree.tree import Octree
from jcaffe.padded import Padded

T = TypeVar("T")

BlobValue = Array | Padded | Batch


class Form(NamedTuple):
    """What is known of a value before there is any data, in Caffe's order."""

    shape: Shape
    padded_axis: int | None = None
    octrees: Any = None  # for a `Batch`, its abstract leaves and its structure

    @classmethod
    def of(cls, blob: Any) -> Self:
        if isinstance(blob, Batch):
            leaves, structure = jax.tree.flatten(blob)
            return cls(blob.shape, None, (tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves), structure))
        return cls(blob.data.shape, blob.axis) if isinstance(blob, Padded) else cls(blob.shape)

    def abstract(self) -> "Value":
        if self.octrees:
            return Value(jax.tree.unflatten(self.octrees[1], self.octrees[0]))
        count = None if self.padded_axis is None else jax.ShapeDtypeStruct((), jnp.int32)
        return Value(jax.ShapeDtypeStruct(self.shape, jnp.float32), count, self.padded_axis)  # type: ignore[arg-type]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Value:
    """Padding always holds zeros, so that no layer meets what another made of it."""

    array: Any  # or a `Batch`, for a blob that holds octrees
    count: Array | None = None
    padded_axis: int | None = field(default=None, metadata={"static": True})  # in Caffe's order
    channels_last: bool = field(default=False, metadata={"static": True})

    @classmethod
    def of(cls, blob: BlobValue, channels_last: bool = False, masks: bool = True) -> Self:
        """From an input or a layer's top. Unless it `masks`, the padding must hold zeros already."""
        if isinstance(blob, Batch):
            return cls(blob)
        if not isinstance(blob, Padded):
            return cls(jnp.asarray(blob, jnp.float32), channels_last=channels_last and jnp.ndim(blob) > 2)
        rank = blob.data.ndim
        array = jnp.where(blob.mask, jnp.asarray(blob.data, jnp.float32), 0) if masks else blob.data
        return cls(array, blob.count, axis_order(rank, channels_last)[blob.axis], channels_last and rank > 2)

    @property
    def is_octree(self) -> bool:
        return isinstance(self.array, Batch)

    @property
    def form(self) -> Form:
        if self.is_octree:
            return Form.of(self.array)
        order = axis_order(self.array.ndim, self.channels_last)
        return Form(tuple(self.array.shape[order.index(axis)] for axis in range(len(order))), self.padded_axis)

    def arranged(self, channels_last: bool) -> Array:
        """The array in either layout. The compiler transposes nowhere else."""
        if channels_last == self.channels_last or self.is_octree or self.array.ndim < 3:
            return self.array
        return jnp.moveaxis(self.array, *((1, -1) if channels_last else (-1, 1)))

    def blob(self, name: str = "", channels_last: bool = False) -> BlobValue:
        """As users and layers see it."""
        array = self.arranged(channels_last)
        if self.count is None:
            return array
        return Padded(array, self.count, axis_order(array.ndim, channels_last).index(self.padded_axis), name)

    def within(self, plane: Array, beyond: float) -> Self:
        """With `beyond` outside the height and width in `plane`."""
        rows, columns = (
            jax.lax.broadcasted_iota(jnp.int32, self.array.shape, axis - self.channels_last) for axis in (2, 3)
        )
        return replace(self, array=jnp.where((rows < plane[0]) & (columns < plane[1]), self.array, beyond))

    def sampled(self, every: Shape) -> Self:
        """Each `every`-th row and column."""
        strides = (1, *every, 1) if self.channels_last else (1, 1, *every)
        return replace(self, array=jax.lax.slice(self.array, (0,) * 4, self.array.shape, strides))

    def map(self, function: Any) -> Self:
        """Applies a function to its floats."""
        return replace(self, array=jax.tree.map(lambda x: function(x) if x.dtype == np.float32 else x, self.array))

    def lengthened(self, axis: int, length: int) -> Self:
        """With padding up to `length` along Caffe's `axis`."""
        place = axis_order(self.array.ndim, self.channels_last).index(axis)
        count = jnp.int32(self.array.shape[place]) if self.count is None else self.count
        return replace(self, array=resized(self.array, length, place), count=count, padded_axis=axis)


def holds_octrees(blob: Any) -> bool:
    """Whether it is a shape, the path of one, or a list of such. `batch` refuses those that are not built."""
    first = blob[0] if isinstance(blob, list | tuple) and blob else blob
    if isinstance(first, str | os.PathLike):
        return kind_of(first) in SHAPE_TYPES
    return isinstance(first, Octree | Batch | Points | Mesh)


def as_array(blob: Any, what: object) -> Any:
    """Lists and NumPy arrays of any kind of number become float32, and octrees a batch. JAX's own values pass."""
    if isinstance(blob, Array | Padded | Batch):
        return blob
    if holds_octrees(blob):
        return batch(blob)
    try:
        array = np.asarray(blob)
    except ValueError:
        raise DataError(
            f'{what} is not an array of one shape. Give several inputs as a dict, as in {{"data": x, "label": y}}.'
        ) from None
    if not (np.can_cast(array.dtype, np.float32, "same_kind")):
        raise DataError(f"{what} must be an array of numbers, not this {type(blob).__name__} of {array.dtype}.")
    return array.astype(np.float32, copy=False)


def settled(result: T, *arguments: Any) -> T:
    """`result`, once it is ready if it is computed from a NumPy array.

    JAX may read such an array in place, after the call has returned, and by then its owner may have refilled it.
    """
    is_borrowed = any(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(arguments))
    return jax.block_until_ready(result) if is_borrowed else result
