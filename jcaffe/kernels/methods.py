"""The CPU's methods of convolution, and the choice among them."""

import functools
import math
from dataclasses import astuple, replace

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.arrangements import Blocks, Grouped, Phases, Planes, Stacked
from jcaffe.kernels.direct import Direct
from jcaffe.kernels.product import channel_sums, linear
from jcaffe.kernels.target import Target, stored
from jcaffe.kernels.window import Window
from jcaffe.kernels.winograd import FOR_VALUES, Winograd, best_tile
from jcaffe.limits import Shape

_MOST_ROW_VALUES = 10**6  # more would leave the cache


class Patches(Direct):
    """Lays each window out as a row and takes one matrix product. A 1x1 kernel's rows are `x` itself."""

    def lay_out(self, weight: Array) -> Array:
        return lax.collapse(jnp.moveaxis(weight, 1, -1), 1)

    def __call__(self, x: Array, weight: Array) -> Array:
        return linear(self.window.rows(x), weight, self.target)


class Paired(Direct):
    """`Patches` for too few outputs to fill a vector: it makes two neighbouring positions as one. For a stride of 1."""

    def lay_out(self, weight: Array) -> Array:
        others = [(0, 0)] * (weight.ndim - 1)
        both = jnp.concatenate([jnp.pad(weight, [*others, ends]) for ends in ((0, 1), (1, 0))])
        return lax.collapse(jnp.moveaxis(both, 1, -1), 1)

    def __call__(self, x: Array, weight: Array) -> Array:
        window, spatial = self.window, x.shape[1:-1]
        *others, count = window.positions(spatial)
        wide = replace(window, size=(*window.size[:-1], window.size[-1] + 1), stride=(*window.stride[:-1], 2))
        y = linear(wide.fitted(spatial, (*others, -(-count // 2))).rows(x), weight, self.target)
        return y.reshape(len(x), *others, count + count % 2, len(weight) // 2)[..., :count, :]


class Depthwise(Direct):
    """One input channel to a group: a sum of shifted copies of `x`, each times a row of weights."""

    def __call__(self, x: Array, weight: Array) -> Array:
        rows = weight.reshape(self.window.tap_count, *(1,) * (x.ndim - 1), -1)
        taps = self._taps(x, rows.shape[-1])
        return functools.reduce(jnp.add, (tap * row for tap, row in zip(taps, rows, strict=True)))

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        dy = stored(dy)
        terms = [tap * dy for tap in self._taps(x, dy.shape[-1])]
        sums = [channel_sums(*terms[start : start + 3]) for start in range(0, len(terms), 3)]  # more are slower
        return jnp.concatenate(sums).T.reshape(-1, 1, *self.window.size)

    def _taps(self, x: Array, outputs: int) -> list[Array]:
        return self.window.taps(jnp.repeat(x, outputs // self.groups, axis=-1))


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
    if groups > 4 and inputs // groups < 64:  # many thin ones
        return Stacked(window, groups, target, Patches(window, 1, target))
    if groups > 1:
        each = fastest(window, 1, target, (batch, *spatial, inputs // groups), outputs // groups, largest_tile)
        return Grouped(window, groups, target, each)
    if window.tap_count == 1 or not native:
        return Patches(window, 1, target)
    if method := _by_winograd(window, target, shape, outputs, largest_tile):
        return method
    if len(spatial) == 3 and batch:  # XLA is far slower on three axes than on two
        inner = Window(*(values[1:] for values in astuple(window)))
        planes = (batch * positions[0], *spatial[1:], window.size[0] * inputs)
        return Planes(window, 1, target, fastest(inner, 1, target, planes, outputs, largest_tile))
    count, length = batch * math.prod(positions), window.tap_count * inputs
    overlaps = window.size[-1] > 2 and window.stride[-1] == window.dilation[-1] == 1
    if target.inference and overlaps and outputs <= 16 and length <= 96 and 1000 <= count <= _MOST_ROW_VALUES // length:
        return Paired(window, 1, target)
    short_rows = length <= 32 and (count * length <= _MOST_ROW_VALUES or not target.inference)
    short_rows |= inputs == 8 and outputs <= 16  # a tap is then one vector, and XLA's own method is at its worst
    few_rows = count <= 200 and inputs >= 64
    return Patches(window, 1, target) if short_rows or few_rows else Direct(window, 1, target)


def _by_winograd(window: Window, target: Target, shape: Shape, outputs: int, largest_tile: int) -> Direct | None:
    """Winograd's method where it pays, if need be on pixels that are rearranged to be rid of a stride or a dilation."""
    batch, *spatial, inputs = shape
    positions, ones = window.positions(tuple(spatial)), (1,) * len(spatial)
    work = batch * math.prod(positions) * window.tap_count * inputs * outputs
    wrapper: type[Blocks | Phases] | None = None
    size = window.size
    if window.stride != ones:
        if inputs > 4 or window.dilation != ones:  # it pays only in a net's first layer
            return None
        size = tuple(-(-k // stride) for k, stride in zip(size, window.stride, strict=True))
        wrapper, inputs = Blocks, inputs * math.prod(window.stride)
    elif window.dilation != ones:
        positions = tuple(-(-count // dilation) for count, dilation in zip(positions, window.dilation, strict=True))
        wrapper, batch = Phases, batch * math.prod(window.dilation)
    if not (tile := best_tile(size, positions, target, batch, inputs, outputs, largest_tile, work)):
        return None
    if wrapper is None:
        return Winograd(window, 1, target, tile)
    return wrapper(window, 1, target, Winograd(Window(size, ones, ((0, 0),) * len(size), ones), 1, target, tile))
