"""Normalising each channel by the statistics of a whole batch."""

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.target import Target


def standardize(
    x: Array, axis: int, real: Array | None, count: Array | int, eps: float, target: Target
) -> tuple[Array, Array, Array]:
    """`(x - mean) / sqrt(variance + eps)` for each channel along `axis`, and that mean and biased variance.

    A channel has `count` values. Any others are padding: they hold zeros, and `real` is false there.
    """
    others, count = tuple(other for other in range(x.ndim) if other != axis), jnp.maximum(count, 1)
    mean = x.sum(others, keepdims=True) / count
    centred = x - mean if real is None else jnp.where(real, x - mean, 0)
    variance = jnp.square(centred).sum(others, keepdims=True) / count
    return centred * lax.rsqrt(variance + eps), mean.ravel(), variance.ravel()
