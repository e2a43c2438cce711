"""A blob's value inside a program: the array, the order of its axes, and how much of it is real."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe.errors import DataError
from jcaffe.graph import Shape
from jcaffe.layers.call import axis_order
from jcaffe.padded import Padded

BlobValue = Array | Padded


class Form(NamedTuple):
    """What is known of a value before there is any data, in Caffe's order."""

    shape: Shape
    padded_axis: int | None = None

    @classmethod
    def of(cls, blob: Any) -> Self:
        return cls(blob.data.shape, blob.axis) if isinstance(blob, Padded) else cls(blob.shape)

    def abstract(self) -> "Value":
        count = None if self.padded_axis is None else jax.ShapeDtypeStruct((), jnp.int32)
        return Value(jax.ShapeDtypeStruct(self.shape, jnp.float32), count, self.padded_axis)  # type: ignore[arg-type]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Value:
    """Padding always holds zeros, so that no layer meets what another made of it."""

    array: Array
    count: Array | None = None
    padded_axis: int | None = field(default=None, metadata={"static": True})  # in Caffe's order
    channels_last: bool = field(default=False, metadata={"static": True})

    @classmethod
    def of(cls, blob: BlobValue, channels_last: bool = False) -> Self:
        """From an input or a layer's top."""
        if not isinstance(blob, Padded):
            return cls(jnp.asarray(blob, jnp.float32), channels_last=channels_last and jnp.ndim(blob) > 2)
        rank = blob.data.ndim
        array = jnp.where(blob.mask, jnp.asarray(blob.data, jnp.float32), 0)
        return cls(array, blob.count, axis_order(rank, channels_last)[blob.axis], channels_last and rank > 2)

    @property
    def form(self) -> Form:
        order = axis_order(self.array.ndim, self.channels_last)
        return Form(tuple(self.array.shape[order.index(axis)] for axis in range(len(order))), self.padded_axis)

    def arranged(self, channels_last: bool) -> Array:
        """The array in either layout. The compiler transposes nowhere else."""
        if channels_last == self.channels_last or self.array.ndim < 3:
            return self.array
        return jnp.moveaxis(self.array, *((1, -1) if channels_last else (-1, 1)))

    def blob(self, name: str = "", channels_last: bool = False) -> BlobValue:
        """As users and layers see it."""
        array = self.arranged(channels_last)
        if self.count is None:
            return array
        return Padded(array, self.count, axis_order(array.ndim, channels_last).index(self.padded_axis), name)

    def map(self, function: Any) -> Self:
        return replace(self, array=function(self.array))


def as_array(blob: Any, what: object) -> Any:
    """Lists and NumPy arrays of any kind of number become float32. JAX's own values pass."""
    if isinstance(blob, Array | Padded):
        return blob
    try:
        array = np.asarray(blob)
    except ValueError as error:
        raise DataError(f"{what} is not an array of one shape: {error}") from None
    if not (np.can_cast(array.dtype, np.float32, "same_kind")):
        raise DataError(f"{what} must be an array of numbers, not a {type(blob).__name__} of {array.dtype}.")
    return array.astype(np.float32, copy=False)
