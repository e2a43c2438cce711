"""Moves the rows of an octree's levels. The index -1 stands for a row that is not there."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jcaffe.kernels.operation import Operation
from jcaffe.kernels.target import Target
from jcaffe.octree.neighbours import take


def put(x: Array, index: Array, rows: Array) -> Array:
    """Returns `x` with these rows at `index`, where that is in range."""
    return x.at[index].set(rows, mode="drop", wrap_negative_indices=False)


def chosen_rows(is_chosen: Array, size: int) -> tuple[Array, Array, Array]:
    """Returns the indices of the first `size` chosen rows, each row's rank among the chosen or -1, and their count."""
    totals = jnp.cumsum(is_chosen, dtype=jnp.int32)
    ranks = jnp.where(is_chosen, totals - 1, -1)
    return put(jnp.full(size, -1, jnp.int32), ranks, jnp.arange(len(ranks), dtype=jnp.int32)), ranks, totals[-1]


def moved(x: Array, sources: Array, destinations: Array, target: Target) -> Array:
    """Returns `take(x, sources)`, if no row is taken twice. With `destinations` the gradient needs no scatter."""
    return _Move(target)(x, sources, destinations)


class _Move(Operation):
    def has_rules(self) -> bool:
        return not self.target.plain

    def plain(self, x: Array, sources: Array, destinations: Array) -> Array:
        return take(x, sources)

    fast = plain

    def plain_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        return take(cotangents, operands[2]), None, None
