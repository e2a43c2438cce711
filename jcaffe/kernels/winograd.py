"""Winograd's convolution, which takes fewer products by working on whole tiles of outputs.

Along one axis, `m` outputs of a kernel of size `r` are `A' ((G w) * (B' x))` for a tile `x` of `m + r - 1` inputs, which
is that many products in place of `m * r`. The three matrices evaluate and interpolate polynomials at fixed points.
"""

import functools
import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.kernels.direct import Direct
from jcaffe.kernels.product import linear, K
from jcaffe.kernels.target import stored
from jcaffe.kernels.window import Shape, crop, pad

# For each size of tile, with infinity. These round four times less than the usual 0, 1, -1, 2, -2. Tiles of eight would
# be up to a tenth faster, but round five times more.
_POINTS = {4: (0, 1, -1), 5: (1 / 2, -1 / 2, 3 / 2, -3 / 2), 6: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)}


@functools.cache
def _matrices(outputs: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A', G and B'."""
    inputs = outputs + size - 1
    points = _POINTS[inputs]

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    return np.float32(powers(outputs).T), np.float32(powers(size)), np.float32(np.linalg.inv(powers(inputs)).T)


def _combine(matrix: np.ndarray, parts: list[Array], axis: int) -> Array:
    """`matrix @ parts`, along a new axis. As a sum of broadcasts it is one vectorised loop, unlike a small product."""
    shape = [-1 if index == axis else 1 for index in range(parts[0].ndim + 1)]
    terms = (jnp.expand_dims(part, axis) * column.reshape(shape) for part, column in zip(parts, matrix.T, strict=True))
    return functools.reduce(jnp.add, terms)


@dataclass(frozen=True)
class Winograd(Direct):
    """For two spatial axes, with no stride and no dilation."""

    tile: Shape  # outputs along each axis

    def lay_out(self, weight: Array) -> Array:
        (_, rows, _), (_, columns, _) = map(_matrices, self.tile, self.window.size)
        laid = jnp.einsum("pt,oit->poi", np.kron(rows, columns), lax.collapse(weight, 2), precision="highest")
        return laid.reshape(len(rows), len(columns), *weight.shape[:2])

    def __call__(self, x: Array, weight: Array) -> Array:
        positions = self.window.positions(x.shape[1:-1])
        rows, columns = (-(-count // tile) for count, tile in zip(positions, self.tile, strict=True))
        row_bytes = 4 * len(x) * columns * math.prod(weight.shape[:2]) * max(weight.shape[2:])
        strips = min((n for n in range(1, rows + 1) if rows % n == 0 and rows // n * row_bytes <= K["strip"]), default=rows)
        if rows * row_bytes < K.get("nostrip", 0) or rows // strips * columns * len(x) < 100: strips = 1
        grown = zip(self.window.padding, (rows, columns), self.tile, positions, strict=True)
        vertical, horizontal = ((low, high + tiles * tile - count) for (low, high), tiles, tile, count in grown)
        if strips == 1:
            return crop(self._tiles(stored(pad(x, [vertical, horizontal])), weight), positions)
        height = rows // strips * self.tile[0]

        def strip(index: Array) -> Array:
            wanted = index * height - vertical[0] + jnp.arange(height + self.window.size[0] - 1)
            inside = (wanted >= 0) & (wanted < x.shape[1])
            part = jnp.where(inside[None, :, None, None], x.take(wanted, axis=1, mode="clip"), 0)
            return self._tiles(stored(pad(part, [(0, 0), horizontal])), weight)

        return crop(lax.collapse(lax.map(strip, jnp.arange(strips)).swapaxes(0, 1), 1, 3), positions)

    def _tiles(self, x: Array, weight: Array) -> Array:
        (out_rows, _, in_rows), (out_columns, _, in_columns) = map(_matrices, self.tile, self.window.size)

        def shifts(x: Array, axis: int, step: int, count: int) -> list[Array]:
            return [lax.slice_in_dim(x, i, x.shape[axis] - count + i + 1, step, axis) for i in range(count)]

        x = stored(_combine(in_rows, shifts(x, 1, self.tile[0], len(in_rows)), 0))
        x = _combine(in_columns, shifts(x, 3, self.tile[1], len(in_columns)), 1)
        y = stored(linear(x, weight, self.target))
        y = stored(_combine(out_columns, [y[:, index] for index in range(y.shape[1])], 4))
        y = _combine(out_rows, [y[index] for index in range(len(y))], 2)
        return lax.collapse(lax.collapse(y, 3, 5), 1, 3)
