"""The product of a batch of rows with a matrix of weights."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.target import Target


def linear(x: Array, weight: Array, target: Target) -> Array:
    """`x @ weight.T` over the last axis of `x`, for weights of shape `(outputs, inputs)`."""
    rows = x.reshape(-1, x.shape[-1])
    if target.tuned and target.inference:
        # With the weights on the left the CPU streams them as they lie. On the right it first repacks them all.
        columns = lax.optimization_barrier(rows.T)
        y = lax.optimization_barrier(target.multiply(jnp.dot, weight, columns)).T
    else:
        y = target.multiply(partial(lax.dot_general, dimension_numbers=(((1,), (1,)), ((), ()))), rows, weight)
    return y.reshape(*x.shape[:-1], weight.shape[0])
