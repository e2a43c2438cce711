"""XLA's own convolution, and what every other method of convolution looks like."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.product import largest_divisor, outer_sum
from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Window

_ROW_VALUES = 2**21  # as many as the cache holds with ease


@dataclass(frozen=True)
class Direct:
    """XLA's own convolution. The other methods derive from it and compute the same thing.

    Work on the weights alone is in `lay_out`, so that it can be done once.
    """

    window: Window
    groups: int
    target: Target

    def lay_out(self, weight: Array) -> Any:
        """From `(outputs, inputs / groups, *size)` to the form that a call takes."""
        return jnp.moveaxis(weight, (0, 1), (-1, -2))

    def __call__(self, x: Array, weight: Any) -> Array:
        window, last = self.window, x.ndim - 1
        values = (0, last, *range(1, last))
        convolve = partial(
            lax.conv_general_dilated,
            window_strides=window.stride,
            padding=window.padding,
            rhs_dilation=window.dilation,
            dimension_numbers=lax.ConvDimensionNumbers(values, (last, last - 1, *range(last - 1)), values),
            feature_group_count=self.groups,
        )
        return self.target.multiply(convolve, x, weight)

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        """In the shape that `lay_out` takes. This one is for a single group, and works a few samples at a time."""

        def of(x: Array, dy: Array) -> Array:
            return outer_sum(dy, self.window.rows(x), self.target)

        row_values = math.prod(dy.shape[1:-1]) * self.window.tap_count * x.shape[-1]
        size = largest_divisor(len(x), _ROW_VALUES // row_values) if self.window.tap_count > 1 else len(x)
        # Each piece leaves a whole gradient to add up, so large weights take the batch in one.
        if size == len(x) or size * math.prod(dy.shape[1:-1]) < 16 * dy.shape[-1]:
            total = of(x, dy)
        else:
            total = lax.map(lambda pair: of(*pair), [a.reshape(-1, size, *a.shape[1:]) for a in (x, dy)]).sum(0)
        return jnp.moveaxis(total.reshape(len(total), *self.window.size, x.shape[-1]), -1, 1)
