"""Defines the cheap steps after a convolution or normalisation, which the CPU's kernels do before storing a result."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.pytrees import Static, pytree

UNBOUNDED = (-math.inf, math.inf)


@pytree
class Epilogue:
    """y = clip(leaky(x + bias + residual, slope), *bounds), along the last axis. Each step is optional.

    With `columns`, which are a start and a total, `y` is written at that place in `into`, as in a concatenation. If
    `into` is None, the other columns of the result hold anything.
    """

    bias: Any = None
    residual: Any = None
    slope: Any = None
    into: Any = None
    bounds: Static[tuple[float, float]] = UNBOUNDED
    columns: Static[tuple[int, int] | None] = None

    def __call__(self, y: Array) -> Array:
        low, high = self.bounds
        if self.bias is not None:
            y += lax.expand_dims(self.bias.astype(y.dtype), range(y.ndim - 1))
        if self.residual is not None:
            y += self.residual
        if self.slope is not None:
            y = jnp.where(y > 0, y, y * lax.expand_dims(self.slope, range(y.ndim - 1)))
        if low > -math.inf:
            y = jnp.where(y <= low, low, y)  # at a bound the gradient is 0
        if high < math.inf:
            y = jnp.where(y >= high, high, y)
        if self.columns is None:
            return y
        start, total = self.columns
        into = jnp.zeros((*y.shape[:-1], total), y.dtype) if self.into is None else self.into
        return lax.dynamic_update_slice_in_dim(into, y, start, y.ndim - 1)

    @property
    def is_for_inference(self) -> bool:
        """Tells whether it has steps whose gradient cannot be told from its result."""
        return self.slope is not None or self.columns is not None


NOTHING = Epilogue()
