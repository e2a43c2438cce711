"""Gives the results of correctly rounded float32 division without dividing, as a GPU's division is approximate.

There 21 / 7 can be 3.0000002. The products that decide a result are exact, so fused multiply-adds change nothing.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def quotient_exceeds(a: Array, b: Array, limit: Array) -> Array:
    """Tells whether the rounded `a / b` is above `limit`, for positive `a` and `b`. The three shapes broadcast.

    It is if the exact quotient is past the midpoint between `limit` and the next float. The remainder that decides this
    is Dekker's product, which is exact wherever the two are close.
    """
    remainder = a
    for left in _split(limit):
        for right in _split(b):
            remainder -= left * right
    return remainder > (_next_float(limit, 1) - limit) * 0.5 * b


def divide(a: Array, divisor: int) -> Array:
    """Returns the correctly rounded `a / divisor`, for positive `a`."""
    estimate = a * np.float32(1 / divisor)  # at most one float from the quotient
    # The maximum keeps the product from being fused into a later sum, which would not round it.
    lowest = _next_float(jnp.maximum(estimate, 0), -1)
    steps = (quotient_exceeds(a, jnp.float32(divisor), _next_float(lowest, n)).astype(jnp.int32) for n in (0, 1))
    return _next_float(lowest, sum(steps))


def _split(x: Array) -> tuple[Array, Array]:
    """Returns two numbers of 12 significant bits each, whose sum is `x`."""
    high = lax.bitcast_convert_type(lax.bitcast_convert_type(x, jnp.int32) & -(2**12), jnp.float32)
    return high, x - high


def _next_float(x: Array, steps: Array | int) -> Array:
    """Returns the float that is so many further from 0."""
    return lax.bitcast_convert_type(lax.bitcast_convert_type(x, jnp.int32) + steps, jnp.float32)
