"""Products of rows with a matrix of weights."""

import math
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.target import Target, stored

K = dict(few=16, wino=1, tmax=6, tcost=24, rows=12, strip=2e6, stem=4, chunk=4e6, minc=12, patch=200, s2=1, whole=2e6,  budget=4e6, q=4, lanes=2)


def linear(x: Array, weight: Array, target: Target) -> Array:
    """`x @ weight.T` over the last axis of `x`, for weights of shape `(outputs, inputs)`.

    Weights with further axes in front are a stack of matrices, and `x` starts with the same axes.
    """
    *stack, outputs, inputs = weight.shape
    count, last = math.prod(x.shape[len(stack) : -1]), len(stack) + 1
    rows = x.reshape(*stack, count, inputs)
    product = partial(lax.dot_general, dimension_numbers=(((last,), (last,)), (range(len(stack)),) * 2))
    if target.tuned and count <= K["few"] and weight.size >= 2**18:
        # On the left the weights stream from memory as they lie; on the right they are all repacked first.
        # A single row would be sent down a path for vectors, which is several times slower.
        rows = stored(jnp.concatenate([rows, rows], axis=-2)) if count == 1 else rows
        y = stored(target.multiply(product, weight, rows))[..., :count].swapaxes(-1, -2)
    else:
        y = target.multiply(product, rows, weight)
    return y.reshape(*x.shape[:-1], outputs)
