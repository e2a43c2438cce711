"""Convolution: the methods, and the choice among them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.direct import Direct
from jcaffe.kernels.product import linear, K
from jcaffe.kernels.target import Target, stored
from jcaffe.kernels.window import Shape, Window, pad, space_to_depth
from jcaffe.kernels.winograd import Winograd


class Patches(Direct):
    """Lays each window out as a row and takes one matrix product. A 1x1 kernel's rows are `x` itself."""

    def lay_out(self, weight: Array) -> Array:
        return lax.collapse(jnp.moveaxis(weight, 1, -1), 1)

    def __call__(self, x: Array, weight: Array) -> Array:
        return linear(jnp.concatenate(self.window.taps(x), axis=-1), weight, self.target)


class Depthwise(Direct):
    """One input channel to a group: a sum of shifted copies of `x`, each times a row of weights."""

    def __call__(self, x: Array, weight: Array) -> Array:
        rows = weight.reshape(self.window.tap_count, *(1,) * (x.ndim - 1), -1)
        x = jnp.repeat(x, rows.shape[-1] // self.groups, axis=-1)
        terms = [tap * row for tap, row in zip(self.window.taps(x), rows, strict=True)]
        return sum(terms[1:], terms[0])


@dataclass(frozen=True)
class Grouped(Direct):
    """A separate convolution for each group."""

    each: Direct

    def lay_out(self, weight: Array) -> list[Any]:
        return [self.each.lay_out(part) for part in jnp.split(weight, self.groups)]

    def __call__(self, x: Array, weight: list[Any]) -> Array:
        return jnp.concatenate(list(map(self.each, jnp.split(x, self.groups, axis=-1), weight)), axis=-1)


@dataclass(frozen=True)
class Blocks(Direct):
    """Moves each stride-sized block of pixels into the channels, which leaves a smaller kernel with no stride."""

    inner: Direct

    def lay_out(self, weight: Array) -> Any:
        axes = zip(self.inner.window.size, self.window.stride, self.window.size, strict=True)
        grown = pad(jnp.moveaxis(weight, 1, -1), [(0, blocks * stride - size) for blocks, stride, size in axes])
        return self.inner.lay_out(jnp.moveaxis(space_to_depth(grown, self.window.stride), -1, 1))

    def __call__(self, x: Array, weight: Any) -> Array:
        window, spatial = self.window, x.shape[1:-1]
        axes = zip(window.positions(spatial), self.inner.window.size, window.stride, window.padding, spatial, strict=True)
        x = pad(x, [(low, (count + blocks - 1) * stride - low - size) for count, blocks, stride, (low, _), size in axes])
        return self.inner(stored(space_to_depth(x, window.stride)), weight)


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
    positions = window.positions(tuple(spatial))
    if K["stem"] and inputs <= 4 and max(window.stride) > 1 and max(window.dilation) == 1 and min(window.size) > K["stem"]:
        size = tuple(-(-k // s) for k, s in zip(window.size, window.stride, strict=True))
        inner = Window(size, window.dilation, ((0, 0),) * len(size), window.dilation)
        blocks = (batch, *(n + k - 1 for n, k in zip(positions, size, strict=True)), inputs * math.prod(window.stride))
        return Blocks(window, 1, target, choose(inner, 1, target, blocks, outputs))
    if K["wino"] and target.inference and len(spatial) == 2 and max(window.stride + window.dilation) == 1 and inputs >= K["minc"] and 3 <= min(window.size) and max(window.size) < K["tmax"]:
        def cost(tile):
            tiles = batch * math.prod(-(-n // m) for n, m in zip(positions, tile))
            pts = math.prod(m + k - 1 for m, k in zip(tile, window.size))
            return pts * (inputs * outputs * (tiles + K["rows"]) + tiles * (inputs + outputs) * K["tcost"] * (tile != (1, 1)))
        tile = min(((m, m) for m in range(1, K["tmax"] + 2 - max(window.size))), key=cost)
        if tile != (1, 1):
            return Winograd(window, 1, target, tile)
    if batch * math.prod(positions) <= K["patch"] and inputs >= 64:
        return Patches(window, 1, target)
    return Direct(window, 1, target)
