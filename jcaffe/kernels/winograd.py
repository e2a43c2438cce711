"""Winograd's convolution, which takes fewer products by working on whole tiles of outputs.

Along one axis, `m` outputs of a kernel of size `r` are `A' ((G w) * (B' x))` for a tile `x` of `m + r - 1` inputs:
that many products in place of `m * r`. The three matrices evaluate and interpolate polynomials at fixed points.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.kernels.direct import Direct
from jcaffe.kernels.product import linear, outer_sum
from jcaffe.kernels.target import Target, stored
from jcaffe.kernels.window import crop, pad
from jcaffe.limits import Shape

# For each size of tile, with infinity. Those for six round four times less than the usual 0, 1, -1, 2, -2.
_POINTS = {
    4: (0, 1, -1),
    5: (1 / 2, -1 / 2, 3 / 2, -3 / 2),
    6: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2),
    7: (0, 1 / 2, -1 / 2, 5 / 4, -5 / 4, 3),
    8: (0, 1, -1, 1 / 2, -1 / 2, 2, -2),
}
# The worst error, over the deviation of the results, is near 5e-6 for tiles of six inputs and 3e-5 for tiles of eight.
FOR_VALUES, FOR_GRADIENTS = 6, 8

_STRIP_VALUES = 2**24  # a transformed picture is cut into strips of about this size, to bound its memory


class _Transforms(NamedTuple):
    outputs: np.ndarray  # A'
    weights: np.ndarray  # G
    inputs: np.ndarray  # B'


@functools.cache
def _transforms(outputs: int, size: int) -> _Transforms:
    inputs = outputs + size - 1

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[inputs], count, increasing=True), np.eye(count)[-1]])

    matrices = powers(outputs).T, powers(size), np.linalg.inv(powers(inputs)).T
    return _Transforms(*(matrix.astype(np.float32) for matrix in matrices))


def _combine(matrix: np.ndarray, parts: list[Array], axis: int) -> Array:
    """`matrix @ parts`, along a new axis. As a sum of broadcasts it is one vectorised loop, unlike a small product."""
    shape = [-1 if index == axis else 1 for index in range(parts[0].ndim + 1)]
    terms = (jnp.expand_dims(part, axis) * column.reshape(shape) for part, column in zip(parts, matrix.T, strict=True))
    return functools.reduce(jnp.add, terms)


@dataclass(frozen=True)
class Winograd(Direct):
    """For two spatial axes, with no stride and no dilation."""

    tile: int  # outputs along each axis

    def lay_out(self, weight: Array) -> Array:
        laid = jnp.einsum("pt,oit->poi", self._weight_transform, lax.collapse(weight, 2), precision="highest")
        return laid.reshape(*self._tile_inputs, *weight.shape[:2])

    def __call__(self, x: Array, weight: Array) -> Array:
        positions = self.window.positions(x.shape[1:-1])
        rows, columns = (-(-count // self.tile) for count in positions)
        vertical, horizontal = self._padding(x)
        row_values = len(x) * columns * math.prod(self._tile_inputs) * max(weight.shape[2:])
        count = min(rows * row_values // _STRIP_VALUES, rows)
        if not self.target.inference or count < 2:
            return crop(self._tiles(pad(x, [vertical, horizontal]), weight), positions)
        strip_rows = -(-rows // count)

        def strip(top: Array) -> Array:
            """Padded here, to save a padded copy of the whole picture."""
            wanted = top - vertical[0] + jnp.arange(strip_rows * self.tile + self.window.size[0] - 1)
            inside = ((wanted >= 0) & (wanted < x.shape[1]))[None, :, None, None]
            part = jnp.where(inside, x.take(wanted, axis=1, mode="clip"), 0)
            return self._tiles(pad(part, [(0, 0), horizontal]), weight)

        strips = lax.map(strip, jnp.arange(0, rows, strip_rows) * self.tile)
        return crop(lax.collapse(strips.swapaxes(0, 1), 1, 3), positions)

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        """The same products, summed over the tiles instead of the channels."""
        down, across = self._both_transforms
        x = self._into_tiles(pad(x, self._padding(x)), down.inputs, across.inputs)
        dy = pad(dy, [(0, -count % self.tile) for count in dy.shape[1:-1]])
        laid = outer_sum(self._into_tiles(dy, down.outputs.T, across.outputs.T), x, self.target, stack=2)
        gradient = jnp.einsum("pt,poi->toi", self._weight_transform, lax.collapse(laid, 0, 2), precision="highest")
        return jnp.moveaxis(stored(gradient), 0, -1).reshape(*laid.shape[2:], *self.window.size)

    @property
    def _both_transforms(self) -> list[_Transforms]:
        return [_transforms(self.tile, size) for size in self.window.size]

    @property
    def _weight_transform(self) -> np.ndarray:
        return np.kron(*(transforms.weights for transforms in self._both_transforms))

    @property
    def _tile_inputs(self) -> Shape:
        return tuple(self.tile + size - 1 for size in self.window.size)

    def _padding(self, x: Array) -> list[tuple[int, int]]:
        """The window's, and enough more to make whole tiles."""
        axes = zip(self.window.padding, self.window.positions(x.shape[1:-1]), strict=True)
        return [(low, high + -count % self.tile) for (low, high), count in axes]

    def _into_tiles(self, x: Array, down: np.ndarray, across: np.ndarray) -> Array:
        """From a padded picture to `(*tile inputs, batch, rows, columns, channels)`."""

        def shifts(x: Array, axis: int, count: int) -> list[Array]:
            return [lax.slice_in_dim(x, i, x.shape[axis] - count + i + 1, self.tile, axis) for i in range(count)]

        x = _combine(down, shifts(stored(x), 1, down.shape[1]), 0)
        return _combine(across, shifts(stored(x), 3, across.shape[1]), 1)

    def _tiles(self, x: Array, weight: Array) -> Array:
        down, across = self._both_transforms
        x = self._into_tiles(x, down.inputs, across.inputs)
        y = linear(lax.collapse(x, 2, 5), weight, self.target)
        y = stored(_combine(across.outputs, [y[:, index] for index in range(y.shape[1])], 2))
        y = y.reshape(len(y), *x.shape[2:5], *y.shape[2:])  # any sooner, and XLA would copy it to add an axis of 1
        y = _combine(down.outputs, [y[index] for index in range(len(y))], 2)
        return lax.collapse(lax.collapse(y, 3, 5), 1, 3)


def best_tile(
    size: Shape, positions: Shape, target: Target, batch: int, inputs: int, outputs: int, largest: int, work: int
) -> int | None:
    """The outputs of the best tile of up to `largest` inputs, if any costs less than the direct `work`."""
    fewest = 16 if largest == FOR_VALUES else 12  # with fewer channels the transforms cost more than they save
    if len(size) != 2 or min(size) < 2 or inputs < fewest or work < 5e6 or target.precision == "bfloat16":
        return None
    weight_cost = 12 if target.inference else 60  # to read one, or to transform it as well

    def cost(tile: int) -> int:
        if tile == 1:
            return work + work * 8 // outputs + math.prod(size) * inputs * outputs * weight_cost  # few are slow
        tiles = batch * math.prod(-(-count // tile) for count in positions)
        products = inputs * outputs * (tiles + weight_cost)
        return math.prod(tile + k - 1 for k in size) * (products + tiles * (inputs + outputs) * 24)

    tile = min([1, *range(max(min(_POINTS) + 1 - min(size), 2), largest + 2 - max(size))], key=cost)
    return tile if tile > 1 else None
