"""Defines a window that slides over the spatial axes. A tap is one position within it."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.limits import Shape


@dataclass(frozen=True)
class Window:
    """One entry for each spatial axis. A tap is one cell of the window; taps are counted in row-major order."""

    size: Shape
    stride: Shape
    padding: tuple[tuple[int, int], ...]
    dilation: Shape

    @property
    def tap_count(self) -> int:
        return math.prod(self.size)

    @property
    def extent(self) -> Shape:
        """Gives the span from the first tap to the last."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.size, self.dilation, strict=True))

    @property
    def offsets(self) -> list[Shape]:
        """Gives where each tap lies in the window."""
        return list(itertools.product(*(range(0, k * d, d) for k, d in zip(self.size, self.dilation, strict=True))))

    @property
    def is_identity(self) -> bool:
        return set(self.size + self.stride) <= {1} and not np.any(self.padding)

    def planar(self) -> "Window":
        """Returns this window with single cells along new first axes, so that it has at least two."""
        ones = (1,) * (2 - len(self.size))
        return Window(ones + self.size, ones + self.stride, ((0, 0),) * len(ones) + self.padding, ones + self.dilation)

    def reversed(self) -> Self:
        """Returns the window that, with its taps in reverse, is the transpose of this one. For a stride of 1."""
        axes = zip(self.extent, self.padding, strict=True)
        return replace(self, padding=tuple((extent - 1 - low, extent - 1 - high) for extent, (low, high) in axes))

    def fitted(self, spatial: Shape, positions: Shape) -> Self:
        """Pads or crops the far end, so that the last of `positions` windows ends where the padding does."""
        axes = zip(self.padding, positions, self.stride, self.extent, spatial, strict=True)
        ends = ((low, (count - 1) * stride + extent - low - size) for (low, _), count, stride, extent, size in axes)
        return replace(self, padding=tuple(ends))

    def positions(self, spatial: Shape) -> Shape:
        """Returns how many windows fit along each axis."""
        axes = zip(spatial, self.extent, self.stride, self.padding, strict=True)
        return tuple((n + low + high - extent) // stride + 1 for n, extent, stride, (low, high) in axes)

    def reached(self, positions: Shape) -> Shape:
        """Returns the size that so many windows cover, less the padding."""
        axes = zip(positions, self.stride, self.extent, self.padding, strict=True)
        return tuple(stride * (count - 1) + extent - low - high for count, stride, extent, (low, high) in axes)

    def taps(self, x: Array, fill: float = 0.0) -> list[Array]:
        """Returns, for each tap, what it reads of `x` at every position. Padding reads as `fill`."""
        padded, strides = pad(x, self.padding, fill), (1, *self.stride, 1)
        counts = (x.shape[0], *self.positions(x.shape[1:-1]), x.shape[-1])
        span = [(count - 1) * stride + 1 for count, stride in zip(counts, strides, strict=True)]
        starts = [(0, *offset, 0) for offset in self.offsets]
        return [lax.slice(padded, start, list(map(operator.add, start, span)), strides) for start in starts]

    def patches(self, x: Array) -> Array:
        """Returns each window's values, as `(batch, *positions, channels * taps)`. This is im2col."""
        padded, positions = pad(x, self.padding), self.positions(x.shape[1:-1])
        cells = np.arange(math.prod(padded.shape[1:-1])).reshape(padded.shape[1:-1])
        starts = cells[tuple(slice(0, n * stride, stride) for n, stride in zip(positions, self.stride, strict=True))]
        index = np.add.outer(starts, [cells[offset] for offset in self.offsets])
        taps = padded.reshape(len(x), -1, x.shape[-1]).at[:, index].get(mode="promise_in_bounds")
        return taps.swapaxes(-1, -2).reshape(len(x), *positions, -1)

    def reduce(self, x: Any, start: Any, operation: Callable[..., Any]) -> Any:
        """Calls XLA's own windowed reduction, whose gradient cannot take a negative padding."""
        cropped = jax.tree.map(lambda array: pad(array, np.minimum(self.padding, 0).tolist()), x)
        padding = np.maximum(((0, 0), *self.padding, (0, 0)), 0).tolist()
        return lax.reduce_window(cropped, start, operation, (1, *self.size, 1), (1, *self.stride, 1), padding)


def pad(x: Array, padding: Sequence[tuple[int, int]], fill: float = 0.0) -> Array:
    """Pads the spatial axes. A negative amount crops."""
    if not any(low or high for low, high in padding):
        return x
    return lax.pad(x, jnp.asarray(fill, x.dtype), [(0, 0, 0), *((low, high, 0) for low, high in padding), (0, 0, 0)])
