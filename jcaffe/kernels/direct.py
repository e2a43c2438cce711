"""XLA's own convolution, and what every other method of convolution looks like."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Window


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
