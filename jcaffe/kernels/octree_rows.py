"""Moving the rows of an octree's levels. The index -1 stands for a row that is not there."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.target import Target, varying_as


def take(x: Array, index: Array, fill: int = 0) -> Array:
    """The rows of `x` at `index`, or `fill` where that is out of range."""
    return jnp.asarray(x).at[index].get(mode="fill", fill_value=fill, wrap_negative_indices=False)


def put(x: Array, index: Array, rows: Array) -> Array:
    """`x` with these rows at `index`, where that is in range."""
    return x.at[index].set(rows, mode="drop", wrap_negative_indices=False)


def resized(x: Array, size: int, axis: int = 0, fill: int = 0) -> Array:
    """Cut or padded at the end of one axis."""
    changes = [(0, size - length if each == axis else 0, 0) for each, length in enumerate(x.shape)]
    return x if x.shape[axis] == size else lax.pad(x, jnp.array(fill, x.dtype), changes)


def chosen_rows(is_chosen: Array, size: int) -> tuple[Array, Array, Array]:
    """The indices of the first `size` chosen rows, each row's rank among the chosen or -1, and how many there are."""
    totals = jnp.cumsum(is_chosen, dtype=jnp.int32)
    ranks = jnp.where(is_chosen, totals - 1, -1)
    return put(jnp.full(size, -1, jnp.int32), ranks, jnp.arange(len(ranks), dtype=jnp.int32)), ranks, totals[-1]


def moved(x: Array, sources: Array, destinations: Array, target: Target) -> Array:
    """`take(x, sources)`, where no row is taken twice. Knowing where each goes, the gradient needs no scatter."""
    return take(x, sources) if target.plain else _moved(*varying_as((x, sources, destinations)))


@jax.custom_vjp
def _moved(x: Array, sources: Array, destinations: Array) -> Array:
    return take(x, sources)


_moved.defvjp(
    lambda x, sources, destinations: (take(x, sources), destinations),
    lambda destinations, diff: (take(diff, destinations), None, None),
)
