"""Normalising each channel by the statistics of a whole batch."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.product import channel_sums
from jcaffe.kernels.target import Target, stored, varying_as


def standardize(
    x: Array,
    axis: int,
    real: Array | None,
    count: Array | int,
    eps: float,
    target: Target,
    affine: tuple[Array, Array] | None = None,
) -> tuple[Array, Array, Array]:
    """`(x - mean) / sqrt(variance + eps) * scale + shift` for each channel along `axis`, the mean and the variance.

    A channel has `count` values. Any others are padding: they hold zeros, and `real` is false there. The variance is
    the biased one, and no gradient passes through it or the mean as results.
    """
    x, real = jnp.moveaxis(x, axis, -1), None if real is None else jnp.moveaxis(real, axis, -1)
    scale, shift = affine or (jnp.ones(x.shape[-1], x.dtype), jnp.zeros(x.shape[-1], x.dtype))
    operands = x, scale, shift, real, jnp.maximum(count, 1).astype(x.dtype)
    y, mean, variance = _fused(eps, *varying_as(operands)) if target.tuned else _normalize(_plain_sums, eps, *operands)
    return jnp.moveaxis(y, -1, axis), lax.stop_gradient(mean), lax.stop_gradient(variance)


def _plain_sums(x: Array) -> Array:
    return x.sum(range(x.ndim - 1))


def _each(values: Array, x: Array) -> Array:
    """One value for each channel, to broadcast against `x`."""
    return lax.expand_dims(values, range(x.ndim - 1))


def _centred(x: Array, mean: Array, real: Array | None) -> Array:
    return x - _each(mean, x) if real is None else jnp.where(real, x - _each(mean, x), 0)


def _normalize(
    sums: Callable[[Array], Array], eps: float, x: Array, scale: Array, shift: Array, real: Array | None, count: Array
) -> tuple[Array, Array, Array]:
    mean = sums(x) / count
    variance = sums(jnp.square(_centred(x, mean, real))) / count
    return (x - _each(mean, x)) * _each(scale * lax.rsqrt(variance + eps), x) + _each(shift, x), mean, variance


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _fused(eps: float, *operands: Any) -> tuple[Array, Array, Array]:
    return _normalize(lambda x: channel_sums(x)[0], eps, stored(operands[0]), *operands[1:])


def _forward(eps: float, x: Array, scale: Array, shift: Array, real: Array | None, count: Array) -> tuple[Any, Any]:
    y, mean, variance = _fused(eps, x, scale, shift, real, count)
    return (y, mean, variance), (x, scale, real, count, mean, lax.rsqrt(variance + eps))


def _backward(eps: float, kept: tuple[Any, ...], cotangents: tuple[Array, ...]) -> tuple[Array | None, ...]:
    """Two sums and one more pass, keeping nothing large but `x`."""
    (x, scale, real, count, mean, inverse), dy = kept, cotangents[0]
    dy = stored(dy if real is None else jnp.where(real, dy, 0))
    x, mean = stored(x), lax.optimization_barrier(mean)  # or XLA keeps the centred values from the forward pass
    d_shift, moment = channel_sums(dy, dy * (x - _each(mean, x)))
    d_scale = moment * inverse
    centred = dy - _each(d_shift / count, x) - (x - _each(mean, x)) * _each(d_scale * inverse / count, x)
    return centred * _each(scale * inverse, x), d_scale, d_shift, None, None


_fused.defvjp(_forward, _backward)
