"""Convolution: the methods, and the choice among them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Shape, Window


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


class Patches(Direct):
    """Lays each window out as a row and takes one matrix product. A 1x1 kernel's rows are `x` itself."""

    def __call__(self, x: Array, weight: Array) -> Array:
        rows = jnp.concatenate(self.window.taps(x), axis=-1)
        depth, outputs = rows.shape[-1], weight.shape[-1]
        y = self.target.multiply(jnp.dot, rows.reshape(-1, depth), weight.reshape(depth, outputs))
        return y.reshape(*rows.shape[:-1], outputs)


class Depthwise(Direct):
    """One input channel to a group: a sum of shifted copies of `x`, each times a row of weights."""

    def __call__(self, x: Array, weight: Array) -> Array:
        rows = weight.reshape(self.window.tap_count, *(1,) * (x.ndim - 1), -1)
        x = jnp.repeat(x, rows.shape[-1] // self.groups, axis=-1)
        x = lax.optimization_barrier(x)
        terms = [tap * row for tap, row in zip(self.window.taps(x), rows, strict=True)]
        return sum(terms[1:], terms[0])


@dataclass(frozen=True)
class Grouped(Direct):
    """A separate convolution for each group."""

    each: Direct

    def lay_out(self, weight: Array) -> list[Array]:
        return [self.each.lay_out(part) for part in jnp.split(weight, self.groups)]

    def __call__(self, x: Array, weight: list[Array]) -> Array:
        return jnp.concatenate(list(map(self.each, jnp.split(x, self.groups, axis=-1), weight)), axis=-1)


def choose(window: Window, groups: int, target: Target, shape: Shape, outputs: int) -> Direct:
    """The fastest method for an input of `shape`."""
    batch, *spatial, inputs = shape
    native = 1 <= len(spatial) <= 3
    if native and not target.tuned:
        return Direct(window, groups, target)
    if groups == inputs > 1 and window.tap_count <= 81:
        return Depthwise(window, groups, target)
    if groups > 1:
        each = choose(window, 1, target, (batch, *spatial, inputs // groups), outputs // groups)
        return Grouped(window, groups, target, each)
    if window.tap_count == 1 or not native:
        return Patches(window, 1, target)
    return Direct(window, 1, target)
