"""Moving the rows of an octree's levels. The index -1 stands for a row that is not there."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.target import Target, varying_as


def take(x: Array, index: Array, fill: int = 0) -> Array:
    """The rows of `x` at `index`, or `fill` where that is out of range."""
    return jnp.asarray(x).at[index].get(mode="fill", fill_value=fill, wrap_negative_indices=False)


def resized(x: Array, size: int, axis: int = 0, fill: int = 0) -> Array:
    """Cut or padded at the end of one axis."""
    changes = [(0, size - length if each == axis else 0, 0) for each, length in enumerate(x.shape)]
    return x if x.shape[axis] == size else lax.pad(x, jnp.array(fill, x.dtype), changes)


def chosen_rows(is_chosen: Array, size: int) -> tuple[Array, Array, Array]:
    """The indices of the first `size` chosen rows, each row's rank among the chosen or -1, and how many there are."""
    totals = jnp.cumsum(is_chosen, dtype=jnp.int32)
    ranks = jnp.where(is_chosen, totals - 1, -1)
    places = jnp.full(size, -1, jnp.int32).at[ranks]
    return (
        places.set(jnp.arange(len(ranks), dtype=jnp.int32), mode="drop", wrap_negative_indices=False),
        ranks,
        totals[-1],
    )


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


def sibling_maximum(x: Array) -> tuple[Array, Array]:
    """The maximum of each eight rows of `x`, and which of the eight is the first to have it."""
    siblings = x.reshape(-1, 8, x.shape[1])
    best, winners = _first_maximum(lax.stop_gradient(siblings))
    return _known_maximum(siblings, best, winners), winners


def _first_maximum(siblings: Array) -> tuple[Array, Array]:
    best, winners = siblings[:, 0], jnp.zeros_like(siblings[:, 0], jnp.int8)
    for index in range(1, 8):
        winners = jnp.where(siblings[:, index] > best, jnp.int8(index), winners)
        best = jnp.maximum(best, siblings[:, index])
    return best, winners


@jax.custom_jvp
def _known_maximum(siblings: Array, best: Array, winners: Array) -> Array:
    return best


@_known_maximum.defjvp
def _known_maximum_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    has_won = primals[2][:, None] == jnp.arange(8, dtype=jnp.int8)[None, :, None]
    return _known_maximum(*primals), jnp.where(has_won, tangents[0], 0).sum(1)
