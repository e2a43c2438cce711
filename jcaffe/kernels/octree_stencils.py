"""An octree convolution as matrix products, for a run of sibling groups.

A method gathers `patches` from the bottom, multiplies each by one of its `filters`, and forms `outputs` of the results.
`spread` goes back from the outputs' gradient to the transposed gradient of each product.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.kernels.octree_neighbours import ITSELF, located
from jcaffe.kernels.target import stored

Offset = tuple[int, ...]


@dataclass(frozen=True)
class Stencil:
    """y[p] = sum over k of x[p + offsets[k]] @ weight[k].

    A side has 8 rows for each group of siblings, or 1, which stands at the place of the first.
    """

    offsets: tuple[Offset, ...]
    rows_in: int = 8
    rows_out: int = 8

    @classmethod
    def of(cls, kernel: Sequence[int], stride: int) -> Self:
        """Sizes 1, 2 and 3 reach over (0,), (0, 1) and (-1, 0, 1)."""
        offsets = itertools.product(*(range(-(size // 3), 1 + size // 2) for size in kernel))
        return cls(tuple(offsets), 8, 8 if stride == 1 else 1)

    @property
    def transposed(self) -> "Stencil":
        """If p reads q then q lies beside p too, so the transpose is another gather, and no scatter."""
        return Stencil(tuple((-x, -y, -z) for x, y, z in self.offsets), self.rows_out, self.rows_in)

    @property
    def is_local(self) -> bool:
        """Whether it reads only siblings, and so gathers nothing."""
        return bool((Tiles(self, self.rows_out).reads[0] == ITSELF).all())


def _cells(count: int) -> np.ndarray:
    """The positions of the first so many siblings."""
    return np.array(list(np.ndindex(2, 2, 2))[:count])


def _gather(x: Array, index: Array) -> Array:
    """A negative index reads the last row, which holds zeros. That is twice as fast as choosing zeros afterwards."""
    unsigned = jnp.minimum(index.astype(jnp.uint32), len(x) - 1)  # XLA's loop is four times slower with a sign
    numbers = lax.GatherDimensionNumbers((index.ndim,), (0,), (0,))
    return lax.gather(x, stored(unsigned)[..., None], numbers, (1, x.shape[1]), mode="promise_in_bounds")


@dataclass(frozen=True)
class Tiles:
    """`size` siblings share one patch, which holds all that any of them reads. More take fewer rows and more work."""

    stencil: Stencil
    size: int

    @cached_property
    def _reach(self) -> np.ndarray:
        """The positions in a patch, from its tile's first node."""
        reach = np.unique((_cells(self.size)[:, None] + self.stencil.offsets).reshape(-1, 3), axis=0)
        return reach if self.stencil.rows_in == 8 else reach[(reach % 2 == 0).all(1)]

    @cached_property
    def reads(self) -> tuple[np.ndarray, np.ndarray]:
        """The direction and the place of each row that a group reads."""
        return located((_cells(self.stencil.rows_out)[:: self.size, None] + self._reach).reshape(-1, 3))

    def floats(self, channels: int, outputs: int) -> int:
        """How many values a group takes up on its way."""
        return len(self.reads[0]) * (channels + 1) + 3 * self.stencil.rows_out * outputs

    def filters(self, weight: Array) -> list[Array]:
        """From (taps, channels, outputs)."""
        _, channels, outputs = weight.shape
        numbers = {offset: tap for tap, offset in enumerate(self.stencil.offsets)}
        taps = np.array([[numbers.get(tuple(q - p), len(numbers)) for p in _cells(self.size)] for q in self._reach])
        spread = jnp.pad(weight, ((0, 1), (0, 0), (0, 0)))[taps]
        return [spread.transpose(0, 2, 1, 3).reshape(len(taps) * channels, self.size * outputs)]

    def patches(self, x: Array, around: Array | None) -> list[Array]:
        """With no `around` the stencil is local, and the groups are those of `x`."""
        (directions, places), rows = self.reads, self.stencil.rows_in
        if around is None:
            patches = x.reshape(-1, rows, x.shape[1])[:, : len(places)]
        else:
            patches = stored(_gather(x, around[:, directions] * rows + places[None]))
        return [patches.reshape(-1, len(self._reach) * x.shape[1])]

    def patches_at(self, x: Array, around: Array, nodes: Array) -> list[Array]:
        """Those of some nodes of the level, each of which is a tile."""
        directions, places = (jnp.asarray(each).reshape(8, -1)[nodes & 7] for each in self.reads)
        groups = (
            around.ravel().at[(nodes >> 3)[:, None] * 27 + directions].get(mode="clip", wrap_negative_indices=False)
        )
        return [stored(_gather(x, groups * 8 + places)).reshape(len(nodes), -1)]

    def outputs(self, products: Sequence[Array]) -> Array:
        return products[0].reshape(-1, products[0].shape[1] // self.size)

    def spread(self, diff: Array) -> list[Array]:
        return [diff.reshape(-1, self.size * diff.shape[1]).T]


@dataclass(frozen=True)
class Winograd:
    """Winograd's F(2, 3) along x and y, for 3x3x3 at stride 1. Siblings are its tiles, and 16 products do for 36."""

    stencil: Stencil

    def floats(self, channels: int, outputs: int) -> int:
        return 96 * (3 * channels + 1) + 80 * outputs

    def filters(self, weight: Array) -> list[Array]:
        in_order = weight if self.stencil.offsets[0] < (0, 0, 0) else weight[::-1]
        columns = jnp.unstack(in_order.reshape(9, -1, weight.shape[2]))
        return _along_x_and_y(lambda a, b, c: (a, (a + b + c) / 2, (a - b + c) / 2, c), columns, 3)

    def patches(self, x: Array, around: Array) -> list[Array]:
        positions = np.array([(i, j, z + tap) for i, j, z, tap in np.ndindex(4, 4, 2, 3)]) - 1
        directions, places = located(positions)
        index = (around[:, directions] * 8 + places[None]).reshape(-1, 16, 6).swapaxes(0, 1)
        columns = jnp.unstack(stored(_gather(x, index).reshape(16, -1, 3 * x.shape[1])))
        return _along_x_and_y(lambda a, b, c, d: (a - c, b + c, c - b, b - d), columns, 4)

    def outputs(self, products: Sequence[Array]) -> Array:
        """Choosing between the two rows of the transform keeps all four columns of siblings in one threaded loop."""

        def along(axis: int, a: Array, b: Array, c: Array, d: Array) -> Array:
            return b + jnp.where(np.expand_dims([True, False], (0, 3 - axis, 3)), a + c, -c - d)

        pairs = [product.reshape(-1, 1, 1, 2 * product.shape[1]) for product in products]
        whole = along(1, *(along(2, *pairs[start : start + 4]) for start in range(0, 16, 4)))
        return stored(whole).reshape(-1, products[0].shape[1])

    def spread(self, diff: Array) -> list[Array]:
        """It is transposed before it grows fourfold. The faster routine for products takes no transposed left side."""
        columns = stored(diff.reshape(-1, 4, 2, diff.shape[1]).transpose(1, 3, 0, 2)).reshape(4, diff.shape[1], -1)
        return list(map(stored, _along_x_and_y(lambda a, b: (a, a + b, a - b, -b), jnp.unstack(columns), 2)))


def _along_x_and_y(transform: Callable[..., Sequence[Array]], square: Sequence[Array], side: int) -> list[Array]:
    rows = [transform(*square[start : start + side]) for start in range(0, side * side, side)]
    columns = [transform(*column) for column in zip(*rows, strict=True)]
    return [each for row in zip(*columns, strict=True) for each in row]


Method = Tiles | Winograd
