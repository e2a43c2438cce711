"""A window that slides over the spatial axes, and the ways of moving values through it."""

import functools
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

from jcaffe.kernels.target import stored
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
        """The span from the first tap to the last."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.size, self.dilation, strict=True))

    @property
    def offsets(self) -> list[Shape]:
        """Where each tap lies in the window."""
        return list(itertools.product(*(range(0, k * d, d) for k, d in zip(self.size, self.dilation, strict=True))))

    @property
    def is_identity(self) -> bool:
        return set(self.size + self.stride) <= {1} and not np.any(self.padding)

    def along(self, axis: int) -> "Window":
        """This window along one axis, and a single cell along the others."""

        def only(values: tuple[Any, ...], otherwise: Any) -> tuple[Any, ...]:
            return tuple(value if index == axis else otherwise for index, value in enumerate(values))

        return Window(only(self.size, 1), only(self.stride, 1), only(self.padding, (0, 0)), only(self.dilation, 1))

    def fitted(self, spatial: Shape, positions: Shape) -> Self:
        """Padded or cropped at the far end, so that the last of `positions` windows ends where the padding does."""
        axes = zip(self.padding, positions, self.stride, self.extent, spatial, strict=True)
        ends = ((low, (count - 1) * stride + extent - low - size) for (low, _), count, stride, extent, size in axes)
        return replace(self, padding=tuple(ends))

    def positions(self, spatial: Shape) -> Shape:
        """How many windows fit along each axis."""
        axes = zip(spatial, self.extent, self.stride, self.padding, strict=True)
        return tuple((n + low + high - extent) // stride + 1 for n, extent, stride, (low, high) in axes)

    def reached(self, positions: Shape) -> Shape:
        """The size that so many windows cover, less the padding."""
        axes = zip(positions, self.stride, self.extent, self.padding, strict=True)
        return tuple(stride * (count - 1) + extent - low - high for count, stride, extent, (low, high) in axes)

    def taps(self, x: Array, fill: float = 0.0) -> list[Array]:
        """For each tap, what it reads of `x` at every position. Padding reads as `fill`."""
        padded, strides = pad(x, self.padding, fill), (1, *self.stride, 1)
        padded = stored(padded) if self.tap_count > 1 else padded
        counts = (x.shape[0], *self.positions(x.shape[1:-1]), x.shape[-1])
        span = [(count - 1) * stride + 1 for count, stride in zip(counts, strides, strict=True)]
        starts = [(0, *offset, 0) for offset in self.offsets]
        return [lax.slice(padded, start, list(map(operator.add, start, span)), strides) for start in starts]

    def rows(self, x: Array) -> Array:
        """Each window's values as one row, tap after tap: `(batch, *positions, taps * channels)`."""
        if self.tap_count == 1:
            return self.taps(x)[0]
        positions, padded = self.positions(x.shape[1:-1]), stored(pad(x, self.padding))
        steps = [math.prod(padded.shape[axis + 2 :]) for axis in range(len(positions))]
        run = self.size[-1] if self.dilation[-1] == 1 else 1  # taps that lie side by side are copied together
        axes = zip(positions, self.stride, steps, strict=True)
        corners = functools.reduce(jnp.add.outer, (jnp.arange(count) * stride * step for count, stride, step in axes))
        starts = jnp.add.outer(corners, np.int32(np.dot(self.offsets[::run], steps)))
        layout = lax.GatherDimensionNumbers((0, starts.ndim + 1), (), (1,))
        sizes = (len(x), run * x.shape[-1])
        runs = lax.gather(lax.collapse(padded, 1), starts[..., None], layout, sizes, mode="promise_in_bounds")
        return lax.collapse(runs, runs.ndim - 2)

    def spread(self, term: Callable[..., Array], spatial: Shape, *arrays: Array) -> Array:
        """The transpose of `taps`: each cell of an array of size `spatial` sums a term for each window that read it.

        `term(tap, *values)` gets the values that `arrays` hold at the window's position, zeros where there is no such
        window, and the index of the tap, or -1 where there is no such tap. Seen as blocks of one stride, the cells
        get the arrays merely shifted. So this is one loop with no scatter, which is very slow on the CPU.
        """
        rank, blocks = len(spatial), [-(-size // stride) for size, stride in zip(spatial, self.stride, strict=True)]
        taps: dict[Shape, np.ndarray] = {}  # for each shift, the tap that reaches each cell of a block
        for index, offset in enumerate(self.offsets):
            shift, cell = np.divmod(np.subtract(offset, [low for low, _ in self.padding]), self.stride)
            taps.setdefault(tuple(shift), np.full(self.stride, -1))[tuple(cell)] = index
        most, least = np.max(list(taps), axis=0), np.min(list(taps), axis=0)
        margins = list(zip(most, np.subtract(blocks, arrays[0].shape[1:-1]) - least, strict=True))
        padded = [stored(pad(array, margins)) for array in arrays]

        cell_axes = range(2, 2 * rank + 1, 2)
        terms = []
        for moved, tap in taps.items():
            region = (slice(None), *(slice(start, start + n) for start, n in zip(most - moved, blocks, strict=True)))
            values = (jnp.expand_dims(array[region], cell_axes) for array in padded)
            terms.append(term(np.expand_dims(tap, (0, *range(1, 2 * rank + 2, 2))), *values))
        total, grown = functools.reduce(jnp.add, terms), np.multiply(blocks, self.stride)
        return crop(total.reshape(len(total), *grown, total.shape[-1]), spatial)

    def reduce(self, x: Any, start: Any, operation: Callable[..., Any]) -> Any:
        """XLA's own windowed reduction, whose gradient cannot take a negative padding."""
        cropped = jax.tree.map(lambda array: pad(array, np.minimum(self.padding, 0).tolist()), x)
        padding = np.maximum(((0, 0), *self.padding, (0, 0)), 0).tolist()
        return lax.reduce_window(cropped, start, operation, (1, *self.size, 1), (1, *self.stride, 1), padding)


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
