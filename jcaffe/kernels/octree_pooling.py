"""The maximum of each eight siblings, alone or after a normalisation."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.target import stored, varying_as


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


def _has_won(winners: Array) -> Array:
    return winners[:, None] == jnp.arange(8, dtype=jnp.int8)[None, :, None]


@jax.custom_jvp
def _known_maximum(siblings: Array, best: Array, winners: Array) -> Array:
    return best


@_known_maximum.defjvp
def _known_maximum_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return _known_maximum(*primals), jnp.where(_has_won(primals[2]), tangents[0], 0).sum(1)


def standardized_maximum(x: Array, count: Array | int, eps: float, scale: Array, shift: Array) -> tuple[Array, ...]:
    """`sibling_maximum` of what `standardize` gives, with the mean and the variance. Only the winners are normalised.

    The first `count` rows of `x` are real, and the others hold zeros. So does the result's gradient.
    """
    y, *moments = _pooled(eps, *varying_as((x.reshape(-1, 8, x.shape[1]), jnp.int32(count), scale, shift)))
    return y, *(lax.stop_gradient(each[0, 0]) for each in moments)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _pooled(eps: float, *operands: Array) -> tuple[Array, Array, Array]:
    return _forward(eps, *operands)[0]


def _forward(eps: float, x: Array, count: Array, scale: Array, shift: Array) -> tuple[Any, Any]:
    def mean_of(values: Array) -> Array:
        return stored(functools.reduce(jnp.add, jnp.unstack(values, axis=1))).sum(0)[None, None] / count

    mean = mean_of(x)
    is_real = jnp.arange(8 * len(x)).reshape(-1, 8, 1) < count
    variance = mean_of(jnp.where(is_real, jnp.square(x - mean), 0))
    inverse, sign = lax.rsqrt(variance[0] + eps), jnp.sign(scale)[None]
    best, winners = _first_maximum(x * sign[None])  # under a negative scale the least wins, and under 0 the first
    chosen = stored((jnp.where(sign == 0, x[:, 0], best * sign) - mean[0]) * inverse)
    kept = x, count, scale[None] * inverse, mean, inverse, chosen, stored(winners)
    return (chosen * scale[None] + shift[None], mean, variance), kept


def _backward(eps: float, kept: tuple[Array, ...], cotangents: tuple[Array, ...]) -> tuple[Array | None, ...]:
    """Both sums run over the winners alone, so there is one pass over `x`."""
    (x, count, gain, mean, inverse, chosen, winners), dy = kept, stored(cotangents[0])
    d_shift, d_scale = dy.sum(0), stored(dy * chosen).sum(0)
    offset, slope = stored(d_shift[None] / count), stored(d_scale[None] * inverse / count)
    direct, centred = jnp.where(_has_won(winners), dy[:, None], 0), x - lax.optimization_barrier(mean)
    return (direct - offset[None] - centred * slope[None]) * gain[None], None, d_scale, d_shift


_pooled.defvjp(_forward, _backward)
