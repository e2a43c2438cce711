"""Products of rows with a matrix of weights, and sums over rows."""

import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.target import Target, stored

_FEW_ROWS, _MANY_WEIGHTS = 16, 2**18
_LINE = 16  # values in a cache line
_MOST_SLICES = 8  # XLA will not repeat the making of an array for many more


def linear(x: Array, weight: Array, target: Target) -> Array:
    """`x @ weight.T` over the last axis of `x`, for weights of shape `(outputs, inputs)`.

    Weights with further axes in front are a stack of matrices, and `x` starts with the same axes.
    """
    *stack, outputs, inputs = weight.shape
    count, last = math.prod(x.shape[len(stack) : -1]), len(stack) + 1
    rows = x.reshape(*stack, count, inputs)
    product = functools.partial(lax.dot_general, dimension_numbers=(((last,), (last,)), (range(len(stack)),) * 2))
    if target.tuned and count in range(_FEW_ROWS + 1) and weight.size >= _MANY_WEIGHTS:
        # On the left the weights stream from memory as they lie; on the right they are all repacked first.
        # A single row would be sent down a path for vectors, which is several times slower.
        rows = stored(jnp.concatenate([rows, rows], axis=-2)) if count == 1 else rows
        y = stored(target.multiply(product, weight, rows))[..., :count].swapaxes(-1, -2)
    else:
        y = target.multiply(product, rows, weight)
    return y.reshape(*x.shape[:-1], outputs)


def outer_sum(left: Array, right: Array, target: Target, stack: int = 0) -> Array:
    """`left.T @ right`, where the rows run over all axes but the last and the first `stack`."""
    left, right = lax.collapse(left, stack, -1), lax.collapse(right, stack, -1)
    if left.shape[-1] > right.shape[-1]:
        return stored(outer_sum(right, left, target, stack)).swapaxes(-1, -2)
    if not stack and right.shape[-1] >= 128:  # the faster routine takes no transposed left side
        return target.multiply(jnp.matmul, _transposed(left), right)
    return target.multiply(functools.partial(jnp.einsum, "...ri,...rj->...ij"), left, right)


def _transposed(x: Array) -> Array:
    """In two passes, each of which moves whole cache lines. XLA's one pass reads a line for every value."""
    count = largest_divisor(len(x), _LINE)
    blocks = stored(stored(x).reshape(len(x) // count, count, x.shape[1]).swapaxes(1, 2))
    return stored(blocks.swapaxes(0, 1).reshape(x.shape[::-1]))


def channel_sums(*arrays: Array) -> Array:
    """For each array, the sum over all axes but the last. None need be stored, and what makes them is read once.

    XLA stores what it reduces. Adding slices is one loop with whatever makes them, and leaves a fraction to reduce.
    """
    x = arrays[0]
    *rows, channels = x.shape
    if len(arrays) > 1:  # a choice keeps the loop vectorised, unlike a concatenation
        which = lax.broadcasted_iota(jnp.int32, (*rows, len(arrays), channels), len(rows))
        x = lax.select_n(which, *(jnp.broadcast_to(array[..., None, :], which.shape) for array in arrays))
    counts = [largest_divisor(size, _MOST_SLICES) for size in rows]
    count, axis = max(counts), counts.index(max(counts))
    size = rows[axis] // count
    folded = functools.reduce(jnp.add, (lax.slice_in_dim(x, i * size, (i + 1) * size, 1, axis) for i in range(count)))
    return stored(folded).reshape(-1, len(arrays) * channels).sum(0).reshape(len(arrays), channels)


def largest_divisor(number: int, limit: int) -> int:
    """At least 1."""
    return next((divisor for divisor in range(min(number, limit), 1, -1) if number % divisor == 0), 1)
