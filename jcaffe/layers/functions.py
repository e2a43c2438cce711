"""Holds array functions that several layers share. At a kink each has Caffe's gradient, under `jvp` too."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.layers.call import Call
from jcaffe.layers.checks import axis_index


def leaky_relu(x: Array, slope: Array | float) -> Array:
    """Returns `x` where it is positive, and `slope * x` elsewhere.

    The gradient at 0 is the slope, as in Caffe. `jnp.maximum` would give 0.5 there, and `jax.nn.leaky_relu` 1.
    """
    return jnp.where(x > 0, x, slope * x)


def absolute(x: Array) -> Array:
    """Returns `|x|`, with a gradient of 0 at 0."""
    return x * jnp.sign(x)


def safe_sqrt(x: Array) -> Array:
    """Returns the square root, with a gradient at 0 of 0 instead of infinity."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def floored(x: Array, lowest: float) -> Array:
    """Returns `max(x, lowest)` with the gradient of `x`, so that a loss stays finite and its worst samples learn."""
    return jnp.maximum(x, lowest)


floored.defjvp(lambda lowest, primals, tangents: (floored(primals[0], lowest), tangents[0]))


def with_gradient_of(surrogate: Array, value: Array) -> Array:
    """Returns `value` with the gradient of `surrogate`, for a fork whose backward pass is not the true derivative."""
    return lax.stop_gradient(value) + (surrogate - lax.stop_gradient(surrogate))


def propagate_nan(y: Array, x: Array) -> Array:
    """Returns `y` with NaN wherever `x` has one. Use it on the result of comparisons, which would hide a NaN."""
    return jnp.where(jnp.isnan(x), jnp.nan, y)


def refuse_nan(call: Call, what: str, *arrays: Array) -> None:
    """Records a check that the arrays, whose first axis is the batch, hold no NaN. `what` names them in the error.

    Use it for values that only decide what is kept, so that no result could show their NaN.
    """
    found = [jnp.isnan(x).any(tuple(range(1, x.ndim))) for x in arrays]
    call.fault(reduce(jnp.logical_or, found), f"there is a NaN in {what}.")


def indices(call: Call, x: Array, limit: int, what: str, used: Array | bool = True) -> Array:
    """Converts Caffe's float indices to int32.

    An index that is `used` and outside `range(limit)` fails a check, and is never silently clamped. `what` names it in
    the error.
    """
    in_range = (x > -1) & (x < limit)
    call.fault(used & ~in_range, f"{what} is outside the range 0 to {limit - 1}.")
    return jnp.where(in_range, x, 0).astype(jnp.int32)


def as_rows(x: Array) -> Array:
    """Flattens `x` to (batch, values), with one row for each sample."""
    return lax.collapse(x, axis_index(0, x.shape, "batch axis") + 1)
