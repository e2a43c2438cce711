"""The CPU's methods of convolution, and the choice among them."""

import functools
import math
import operator
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.direct import Direct
from jcaffe.kernels.product import channel_sums, linear
from jcaffe.kernels.target import Target, stored
from jcaffe.kernels.window import Window, crop, depth_to_space, pad, space_to_depth
from jcaffe.kernels.winograd import FOR_VALUES, Winograd, best_tile
from jcaffe.limits import Shape

_MOST_ROW_VALUES = 10**6  # more would take a program's memory past the 32 MB that glibc keeps between calls


class Patches(Direct):
    """Lays each window out as a row and takes one matrix product. A 1x1 kernel's rows are `x` itself."""

    def lay_out(self, weight: Array) -> Array:
        return lax.collapse(jnp.moveaxis(weight, 1, -1), 1)

    def __call__(self, x: Array, weight: Array) -> Array:
        return linear(self.window.rows(x), weight, self.target)


class Depthwise(Direct):
    """One input channel to a group: a sum of shifted copies of `x`, each times a row of weights."""

    def __call__(self, x: Array, weight: Array) -> Array:
        rows = weight.reshape(self.window.tap_count, *(1,) * (x.ndim - 1), -1)
        taps = self._taps(x, rows.shape[-1])
        return functools.reduce(jnp.add, (tap * row for tap, row in zip(taps, rows, strict=True)))

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        dy = stored(dy)
        sums = [channel_sums(tap * dy) for tap in self._taps(x, dy.shape[-1])]
        return jnp.stack(sums, axis=-1).reshape(-1, 1, *self.window.size)

    def _taps(self, x: Array, outputs: int) -> list[Array]:
        return self.window.taps(jnp.repeat(x, outputs // self.groups, axis=-1))


@dataclass(frozen=True)
class Grouped(Direct):
    """A separate convolution for each group."""

    each: Direct

    def lay_out(self, weight: Array) -> list[Any]:
        return [self.each.lay_out(part) for part in jnp.split(weight, self.groups)]

    def __call__(self, x: Array, weight: list[Any]) -> Array:
        return jnp.concatenate(list(map(self.each, self._split(x), weight)), axis=-1)

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        return jnp.concatenate(list(map(self.each.weight_gradient, self._split(x), self._split(dy))))

    def _split(self, x: Array) -> list[Array]:
        return jnp.split(x, self.groups, axis=-1)


@dataclass(frozen=True)
class Blocks(Direct):
    """Moves each stride-sized block of pixels into the channels, which leaves a smaller kernel with no stride."""

    inner: Direct

    def lay_out(self, weight: Array) -> Any:
        axes = zip(self.inner.window.size, self.window.stride, self.window.size, strict=True)
        grown = pad(jnp.moveaxis(weight, 1, -1), [(0, blocks * stride - size) for blocks, stride, size in axes])
        return self.inner.lay_out(jnp.moveaxis(space_to_depth(grown, self.window.stride), -1, 1))

    def __call__(self, x: Array, weight: Any) -> Array:
        return self.inner(self._blocks(x), weight)

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        grown = depth_to_space(jnp.moveaxis(self.inner.weight_gradient(self._blocks(x), dy), 1, -1), self.window.stride)
        return jnp.moveaxis(crop(grown, self.window.size), -1, 1)

    def _blocks(self, x: Array) -> Array:
        spatial, stride = x.shape[1:-1], self.window.stride
        whole = replace(self.window, size=tuple(map(operator.mul, self.inner.window.size, stride)))
        return space_to_depth(pad(x, whole.fitted(spatial, self.window.positions(spatial)).padding), stride)


def fastest(
    window: Window, groups: int, target: Target, shape: Shape, outputs: int, largest_tile: int = FOR_VALUES
) -> Direct:
    """The method for an input of `shape`."""
    batch, *spatial, inputs = shape
    positions, native = window.positions(tuple(spatial)), 1 <= len(spatial) <= 3
    if native and not target.tuned:
        return Direct(window, groups, target)
    if groups == inputs > 1:
        return Depthwise(window, groups, target)
    if groups > 1:
        each = fastest(window, 1, target, (batch, *spatial, inputs // groups), outputs // groups, largest_tile)
        return Grouped(window, groups, target, each)
    if window.tap_count == 1 or not native:
        return Patches(window, 1, target)
    if tile := best_tile(window, target, shape, outputs, largest_tile):
        return Winograd(window, 1, target, tile)
    if inputs <= 4 and max(window.stride) > 1 and max(window.dilation) == 1:  # a net's first layer
        size = tuple(-(-k // stride) for k, stride in zip(window.size, window.stride, strict=True))
        inner = Window(size, window.dilation, ((0, 0),) * len(size), window.dilation)
        grid = (count + k - 1 for count, k in zip(positions, size, strict=True))
        if tile := best_tile(inner, target, (batch, *grid, inputs * math.prod(window.stride)), outputs, largest_tile):
            return Blocks(window, 1, target, Winograd(inner, 1, target, tile))
    count, length = batch * math.prod(positions), window.tap_count * inputs
    short_rows = length <= 32 and (count * length <= _MOST_ROW_VALUES or not target.inference)
    few_rows = count <= 200 and inputs >= 64
    return Patches(window, 1, target) if short_rows or few_rows else Direct(window, 1, target)
