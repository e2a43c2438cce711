"""Defines a blob inside a program: its array, the order of its axes, and how much of it is real."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe import plugins
from jcaffe.errors import DataError
from jcaffe.graph import Shape
from jcaffe.layers.call import axis_order
from jcaffe.padded import Padded, resized
from jcaffe.plugins import StructuredBlob

BlobValue = Array | Padded | StructuredBlob


class Structure(NamedTuple):
    """The class, the abstract leaves and the tree of a `StructuredBlob`."""

    cls: type[StructuredBlob]
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    tree: Any


class BlobSpec(NamedTuple):
    """What is known of a blob before there is any data. The shape is in Caffe's order."""

    shape: Shape
    padded_axis: int | None = None
    structure: Structure | None = None

    @classmethod
    def of(cls, blob: Any) -> Self:
        """Returns the spec of an array, a `Padded` or a `StructuredBlob`."""
        if isinstance(blob, StructuredBlob):
            leaves, tree = jax.tree.flatten(blob)
            abstract = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
            return cls(blob.shape, None, Structure(type(blob), abstract, tree))
        return cls(blob.data.shape, blob.axis) if isinstance(blob, Padded) else cls(blob.shape)

    @property
    def is_dense(self) -> bool:
        """Tells whether the blob is a plain array, with no padding."""
        return self.padded_axis is None and self.structure is None

    def abstract(self) -> "Value":
        """Returns a value with no data, for `jax.eval_shape`."""
        if self.structure:
            return Value(jax.tree.unflatten(self.structure.tree, self.structure.leaves))
        count = None if self.padded_axis is None else jax.ShapeDtypeStruct((), jnp.int32)
        return Value(jax.ShapeDtypeStruct(self.shape, jnp.float32), count, self.padded_axis)  # type: ignore[arg-type]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Value:
    """A blob as the interpreter holds it. Its padding always holds zeros, whatever a layer made of it."""

    array: Any  # or a `StructuredBlob`
    count: Array | None = None
    padded_axis: int | None = field(default=None, metadata={"static": True})  # in Caffe's order
    channels_last: bool = field(default=False, metadata={"static": True})

    @classmethod
    def of(cls, blob: BlobValue, channels_last: bool = False, masks: bool = True, dtype: Any = jnp.float32) -> Self:
        """Wraps an input or a layer's top, as `dtype` unless that is None.

        Unless it `masks`, the padding must hold zeros already.
        """
        if isinstance(blob, StructuredBlob):
            return cls(blob)
        if not isinstance(blob, Padded):
            return cls(jnp.asarray(blob, dtype), channels_last=channels_last and jnp.ndim(blob) > 2)
        rank, array = blob.data.ndim, jnp.asarray(blob.data, dtype)
        array = jnp.where(blob.mask, array, 0) if masks else array
        return cls(array, blob.count, axis_order(rank, channels_last)[blob.axis], channels_last and rank > 2)

    @property
    def is_structured(self) -> bool:
        return isinstance(self.array, StructuredBlob)

    @property
    def spec(self) -> BlobSpec:
        if self.is_structured:
            return BlobSpec.of(self.array)
        order = axis_order(self.array.ndim, self.channels_last)
        return BlobSpec(tuple(self.array.shape[order.index(axis)] for axis in range(len(order))), self.padded_axis)

    def arranged(self, channels_last: bool) -> Array:
        """Returns the array in either layout. The compiler transposes nowhere else."""
        if channels_last == self.channels_last or self.is_structured or self.array.ndim < 3:
            return self.array
        return jnp.moveaxis(self.array, *((1, -1) if channels_last else (-1, 1)))

    def blob(self, name: str = "", channels_last: bool = False) -> BlobValue:
        """Returns the blob as users and layers see it."""
        array = self.arranged(channels_last)
        if self.count is None:
            return array
        return Padded(array, self.count, axis_order(array.ndim, channels_last).index(self.padded_axis), name)

    def within(self, plane: Array, beyond: float, margins: Sequence[int]) -> Self:
        """Writes `beyond` just past an image's real height and width, `plane`, in `margins` rows and columns."""
        array = self.array
        for axis, end, margin in zip((2 - self.channels_last, 3 - self.channels_last), plane, margins, strict=True):
            if size := min(margin, array.shape[axis]):
                start = jnp.clip(end, 0, array.shape[axis] - size)
                strip = lax.dynamic_slice_in_dim(array, start, size, axis)
                is_real = start + lax.broadcasted_iota(jnp.int32, strip.shape, axis) < end
                array = lax.dynamic_update_slice_in_dim(array, jnp.where(is_real, strip, beyond), start, axis)
        return replace(self, array=array)

    def sampled(self, every: Shape) -> Self:
        """Returns each `every`-th row and column."""
        strides = (1, *every, 1) if self.channels_last else (1, 1, *every)
        return replace(self, array=lax.slice(self.array, (0,) * 4, self.array.shape, strides))

    def map(self, function: Any) -> Self:
        """Applies a function to its floats."""
        array = jax.tree.map(lambda x: function(x) if jnp.issubdtype(x.dtype, jnp.floating) else x, self.array)
        return replace(self, array=array)

    def astype(self, dtype: Any) -> Self:
        """Converts an array. A structured blob stays as it is."""
        return (
            self if self.is_structured or self.array.dtype == dtype else replace(self, array=self.array.astype(dtype))
        )

    def lengthened(self, axis: int, length: int) -> Self:
        """Pads the value up to `length` along Caffe's `axis`."""
        place = axis_order(self.array.ndim, self.channels_last).index(axis)
        count = jnp.int32(self.array.shape[place]) if self.count is None else self.count
        return replace(self, array=resized(self.array, length, place), count=count, padded_axis=axis)


def as_blob(value: Any, what: object, keeps_float64: bool = False) -> Any:
    """Converts a user's input. Lists and NumPy arrays of numbers become float32, and a plugin batches its samples.

    JAX's own values pass as they are, and so does float64 if it `keeps_float64`. Raises `DataError`, which calls the
    value `what`, for anything else.
    """
    if type(value) is np.ndarray and value.dtype == np.float32:
        return value
    if isinstance(value, Padded | StructuredBlob) or (isinstance(value, Array) and not jnp.iscomplexobj(value)):
        return value
    if plugin := plugins.owner(value):
        return plugin.batch(value)
    try:
        array = value if isinstance(value, Array) else np.asarray(value)
    except ValueError:
        raise DataError(
            f'{what} is not an array of one shape. Give several inputs as a dict, as in {{"data": x, "label": y}}.'
        ) from None
    if not np.can_cast(array.dtype, np.float32, "same_kind"):
        raise DataError(f"{what} must be an array of numbers, not this {type(value).__name__} of {array.dtype}.")
    return array if keeps_float64 and array.dtype == np.float64 else array.astype(np.float32, copy=False)
