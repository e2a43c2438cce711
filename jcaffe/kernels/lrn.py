"""The two slow parts of local response normalisation."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.kernels.target import Target


def channel_window_sum(x: Array, size: int, target: Target) -> Array:
    """Each channel's sum with its neighbours, `size` in all, reading zeros beyond the ends."""
    half, others = size // 2, x.ndim - 1
    if target.tuned:
        channels = np.arange(x.shape[-1])
        return jnp.dot(x, (abs(channels[:, None] - channels) <= half).astype(np.float32))
    return lax.reduce_window(
        x, 0.0, lax.add, (1,) * others + (size,), (1,) * x.ndim, [(0, 0)] * others + [(half, half)]
    )


def inverse_power(x: Array, exponent: float) -> Array:
    """`x ** -exponent`. Nearly every net has 0.75, which square roots give several times faster than `pow`."""
    if exponent == 0.75:
        root = lax.rsqrt(x)
        return root * lax.sqrt(root)
    return x**-exponent
