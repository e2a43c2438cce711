"""Array functions that several layers share. At an awkward point each has Caffe's gradient, in `jvp` too."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.layers.call import Call
from jcaffe.layers.checks import axis_index


def leaky_relu(x: Array, slope: Array | float) -> Array:
    """The gradient at 0 is the slope. `jnp.maximum` would give 0.5 there, and `jax.nn.leaky_relu` 1."""
    return jnp.where(x > 0, x, slope * x)


def absolute(x: Array) -> Array:
    """The gradient at 0 is 0."""
    return x * jnp.sign(x)


def safe_sqrt(x: Array) -> Array:
    """The gradient at 0 is 0, not infinity."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def floored(x: Array, lowest: float) -> Array:
    """`max(x, lowest)` with the gradient of `x`: a loss stays finite, and its worst samples still learn."""
    return jnp.maximum(x, lowest)


floored.defjvp(lambda lowest, primals, tangents: (floored(primals[0], lowest), tangents[0]))


def propagate_nan(y: Array, x: Array) -> Array:
    """`y`, but NaN where `x` is: for a result of comparisons, which would hide it."""
    return jnp.where(jnp.isnan(x), jnp.nan, y)


def refuse_nan(call: Call, what: str, *arrays: Array) -> None:
    """For values that decide what is kept, so that no result could show a NaN. Their first axis is the samples'."""
    found = [jnp.isnan(x).any(tuple(range(1, x.ndim))) for x in arrays]
    call.fault(reduce(jnp.logical_or, found), f"there is a NaN in {what}.")


def indices(call: Call, x: Array, limit: int, what: str, used: Array | bool = True) -> Array:
    """Caffe's float indices as integers. One that is `used` and not in `range(limit)` is a fault, never clamped."""
    in_range = (x > -1) & (x < limit)
    call.fault(used & ~in_range, f"{what} is outside the range 0 to {limit - 1}.")
    return jnp.where(in_range, x, 0).astype(jnp.int32)


def as_rows(x: Array) -> Array:
    """One row for each sample."""
    return lax.collapse(x, axis_index(0, x.shape, "batch axis") + 1)
