"""Writes an octree convolution in XLA's operations: one gather and one matrix product for a run of sibling groups."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.octree.neighbours import ITSELF, located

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
        """Makes the stencil of a kernel. Sizes 1, 2 and 3 reach over (0,), (0, 1) and (-1, 0, 1)."""
        offsets = itertools.product(*(range(-(size // 3), 1 + size // 2) for size in kernel))
        return cls(tuple(offsets), 8, 8 if stride == 1 else 1)

    @property
    def transposed(self) -> "Stencil":
        """Gives the transpose, which is another gather and no scatter: if p reads q, then q lies beside p."""
        return Stencil(tuple((-x, -y, -z) for x, y, z in self.offsets), self.rows_out, self.rows_in)

    @property
    def is_local(self) -> bool:
        """Tells whether it reads only siblings, and so gathers nothing."""
        return bool((Tiles(self, self.rows_out).reads[0] == ITSELF).all())


def siblings(count: int) -> np.ndarray:
    """Returns the positions of the first so many siblings."""
    return np.array(list(np.ndindex(2, 2, 2))[:count])


def _gather(x: Array, index: Array) -> Array:
    """Gathers rows. A negative index reads the last, which holds zeros: twice as fast as choosing zeros after."""
    unsigned = jnp.minimum(index.astype(jnp.uint32), len(x) - 1)  # XLA's loop is four times slower with a sign
    numbers = lax.GatherDimensionNumbers((index.ndim,), (0,), (0,))
    return lax.gather(x, unsigned[..., None], numbers, (1, x.shape[1]), mode="promise_in_bounds")


@dataclass(frozen=True)
class Tiles:
    """`size` siblings share one patch, which holds all that any of them reads. More take fewer rows and more work."""

    stencil: Stencil
    size: int

    @cached_property
    def _reach(self) -> np.ndarray:
        """Gives the positions in a patch, counted from its tile's first node."""
        reach = np.unique((siblings(self.size)[:, None] + self.stencil.offsets).reshape(-1, 3), axis=0)
        return reach if self.stencil.rows_in == 8 else reach[(reach % 2 == 0).all(1)]

    @cached_property
    def reads(self) -> tuple[np.ndarray, np.ndarray]:
        """Gives the direction and the place of each row that a group reads."""
        return located((siblings(self.stencil.rows_out)[:: self.size, None] + self._reach).reshape(-1, 3))

    def floats(self, channels: int, outputs: int) -> int:
        """Returns how many floats of working memory one group of siblings needs."""
        return len(self.reads[0]) * (channels + 1) + 3 * self.stencil.rows_out * outputs

    def filters(self, weight: Array) -> Array:
        """Turns weights of shape (taps, channels, outputs) into the matrix that a patch is multiplied by."""
        _, channels, outputs = weight.shape
        numbers = {offset: tap for tap, offset in enumerate(self.stencil.offsets)}
        taps = np.array([[numbers.get(tuple(q - p), len(numbers)) for p in siblings(self.size)] for q in self._reach])
        spread = jnp.pad(weight, ((0, 1), (0, 0), (0, 0)))[taps]
        return spread.transpose(0, 2, 1, 3).reshape(len(taps) * channels, self.size * outputs)

    def patches(self, x: Array, around: Array | None) -> Array:
        """Gathers each tile's inputs. With no `around` the stencil is local, and the groups are those of `x`."""
        (directions, places), rows = self.reads, self.stencil.rows_in
        if around is None:
            patches = x.reshape(-1, rows, x.shape[1])[:, : len(places)]
        else:
            patches = _gather(x, around[:, directions] * rows + places[None])
        return patches.reshape(-1, len(self._reach) * x.shape[1])

    def patches_at(self, x: Array, around: Array, nodes: Array) -> Array:
        """Gathers the inputs of some nodes of the level, each of which is a tile."""
        directions, places = (jnp.asarray(each).reshape(8, -1)[nodes & 7] for each in self.reads)
        groups = (
            around.ravel().at[(nodes >> 3)[:, None] * 27 + directions].get(mode="clip", wrap_negative_indices=False)
        )
        return _gather(x, groups * 8 + places).reshape(len(nodes), -1)

    def outputs(self, product: Array) -> Array:
        """Returns the result's rows, given the patches times the filters."""
        return product.reshape(-1, product.shape[1] // self.size)

    def spread(self, diff: Array) -> Array:
        """Undoes `outputs`."""
        return diff.reshape(-1, self.size * diff.shape[1])
