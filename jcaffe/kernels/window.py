"""A window that slides over the spatial axes, and the two ways of moving values through it."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.target import stored

Shape = tuple[int, ...]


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
        """The span from the first tap to the last."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.size, self.dilation, strict=True))

    @property
    def offsets(self) -> list[Shape]:
        """Where each tap lies in the window."""
        return list(itertools.product(*(range(0, k * d, d) for k, d in zip(self.size, self.dilation, strict=True))))

    def positions(self, spatial: Shape) -> Shape:
        """How many windows fit along each axis."""
        axes = zip(spatial, self.extent, self.stride, self.padding, strict=True)
        return tuple((n + low + high - extent) // stride + 1 for n, extent, stride, (low, high) in axes)

    def taps(self, x: Array, fill: float = 0.0) -> list[Array]:
        """For each tap, what it reads of `x` at every position. Padding reads as `fill`."""
        padded, strides = pad(x, self.padding, fill), (1, *self.stride, 1)
        padded = stored(padded) if self.tap_count > 1 else padded
        counts = (x.shape[0], *self.positions(x.shape[1:-1]), x.shape[-1])
        span = [(count - 1) * stride + 1 for count, stride in zip(counts, strides, strict=True)]
        starts = [(0, *offset, 0) for offset in self.offsets]
        return [lax.slice(padded, start, list(map(operator.add, start, span)), strides) for start in starts]

    def spread(self, taps: Sequence[Array], spatial: Shape) -> Array:
        """The transpose of `taps`: adds each tap's values back where they were read, in an array of size `spatial`.

        The cells with one remainder modulo the stride form a dense grid, to which a tap is merely shifted. So this
        needs neither a scatter nor padding between elements, both of which are slow on the CPU.
        """
        batch, *positions, channels = taps[0].shape
        grid = [-(-n // s) for n, s in zip(spatial, self.stride, strict=True)]
        phases: dict[Shape, Array] = {}
        for tap, offset in zip(taps, self.offsets, strict=True):
            moves = [divmod(o - low, s) for o, (low, _), s in zip(offset, self.padding, self.stride, strict=True)]
            shifted = pad(tap, [(q, g - n - q) for (q, _), g, n in zip(moves, grid, positions, strict=True)])
            phase = tuple(remainder for _, remainder in moves)
            phases[phase] = phases[phase] + shifted if phase in phases else shifted
        untouched = jnp.zeros((batch, *grid, channels), taps[0].dtype)
        every = [phases.get(phase, untouched) for phase in itertools.product(*map(range, self.stride))]
        return crop(depth_to_space(jnp.concatenate(every, axis=-1), self.stride), spatial)

    def reduce(self, x: Any, start: Any, operation: Callable[..., Any]) -> Any:
        """XLA's own windowed reduction."""
        padding = ((0, 0), *self.padding, (0, 0))
        return lax.reduce_window(x, start, operation, (1, *self.size, 1), (1, *self.stride, 1), padding)


def pad(x: Array, padding: Sequence[tuple[int, int]], fill: float = 0.0) -> Array:
    """Pads the spatial axes. A negative amount crops."""
    if not any(low or high for low, high in padding):
        return x
    return lax.pad(x, jnp.asarray(fill, x.dtype), [(0, 0, 0), *((low, high, 0) for low, high in padding), (0, 0, 0)])


def crop(x: Array, spatial: Sequence[int]) -> Array:
    """The leading corner of the spatial axes."""
    return lax.slice(x, (0,) * x.ndim, (x.shape[0], *spatial, x.shape[-1]))


def depth_to_space(x: Array, block: Shape) -> Array:
    """`(N, H, W, bh * bw * C)` to `(N, H * bh, W * bw, C)`, for any number of spatial axes."""
    (batch, *grid, depth), rank = x.shape, len(block)
    channels = depth // math.prod(block)
    order = [axis for first in range(1, rank + 1) for axis in (first, first + rank)]
    x = x.reshape(batch, *grid, *block, channels).transpose(0, *order, 2 * rank + 1)
    return x.reshape(batch, *(g * b for g, b in zip(grid, block, strict=True)), channels)


def space_to_depth(x: Array, block: Shape) -> Array:
    """The inverse of `depth_to_space`."""
    (batch, *spatial, channels), rank = x.shape, len(block)
    grid = [n // b for n, b in zip(spatial, block, strict=True)]
    x = x.reshape(batch, *itertools.chain(*zip(grid, block, strict=True)), channels)
    x = x.transpose(0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1)
    return x.reshape(batch, *grid, math.prod(block) * channels)
