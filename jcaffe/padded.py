"""Represents arrays whose length depends on the data, by padding them to a fixed size."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.errors import DataError


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Padded:
    """An array of fixed size, of which only the first `count` entries along `axis` are real.

    It is a pytree, so it passes through `jit`. `np.asarray(padded)` is the real part, exactly as Caffe gives it. That
    conversion raises `DataError` if a run-time check failed, or if `count` exceeds the capacity.

    Attributes:
        data: the whole array, padding included. Its length along `axis` is the capacity.
        count: how many entries are real. It is negative after a failed check.
        axis: the axis that is padded.
        name: the blob's name, for error messages.
    """

    data: Array
    count: Array
    axis: int = field(default=0, metadata={"static": True})
    name: str = field(default="", metadata={"static": True})
    # The messages of the run-time checks. A count of ~i means that check i failed.
    faults: tuple[str, ...] = field(default=(), metadata={"static": True}, repr=False)

    @property
    def mask(self) -> Array:
        """Returns a mask that is True at the real entries, and that broadcasts against `data`.

        After a failed check it is True everywhere, so that it hides no NaN.
        """
        shape = [size if axis == self.axis else 1 for axis, size in enumerate(self.data.shape)]
        return ((jnp.arange(shape[self.axis]) < self.count) | (self.count < 0)).reshape(shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        data, count = np.asarray(self.data, dtype), np.asarray(self.count)
        if count.ndim:
            raise DataError(f'Blob "{self.name}" holds {count.size} arrays of differing lengths: pick one first.')
        if -len(self.faults) <= count < 0:
            raise DataError(self.faults[~count])
        if not 0 <= count <= data.shape[self.axis]:
            raise DataError(
                f'Blob "{self.name}" has {count} entries along axis {self.axis}, '
                f"but a capacity of {data.shape[self.axis]}."
            )
        return data.take(range(int(count)), self.axis)


def resized(x: Array, size: int, axis: int = 0, fill: int = 0) -> Array:
    """Returns `x` with `axis` truncated, or padded at its end with `fill`, to length `size`."""
    changes = [(0, size - length if each == axis else 0, 0) for each, length in enumerate(x.shape)]
    return x if x.shape[axis] == size else lax.pad(x, jnp.array(fill, x.dtype), changes)
