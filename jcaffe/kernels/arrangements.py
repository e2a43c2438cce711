"""Convolutions that rearrange their values for another method, which knows no groups, stride, dilation or depth."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.direct import Direct
from jcaffe.kernels.window import crop, depth_to_space, pad, space_to_depth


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
class Stacked(Direct):
    """Many groups as one stack of convolutions, which compiles once."""

    each: Direct

    def lay_out(self, weight: Array) -> Any:
        return jax.vmap(self.each.lay_out)(weight.reshape(self.groups, -1, *weight.shape[1:]))

    def __call__(self, x: Array, weight: Any) -> Array:
        return lax.collapse(jax.vmap(self.each, (-2, 0), -2)(self._split(x), weight), x.ndim - 1)

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        return lax.collapse(jax.vmap(self.each.weight_gradient, -2)(self._split(x), self._split(dy)), 0, 2)

    def _split(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-1], self.groups, x.shape[-1] // self.groups)


@dataclass(frozen=True)
class Phases(Direct):
    """Pixels one dilation apart are a picture of their own, on which the kernel has no dilation. For no stride."""

    inner: Direct

    def lay_out(self, weight: Array) -> Any:
        return self.inner.lay_out(weight)

    def __call__(self, x: Array, weight: Any) -> Array:
        y = self.inner(self._phases(x, self.window.padding), weight)
        y = jnp.moveaxis(y.reshape(len(x), -1, *y.shape[1:]), 1, -2)
        y = depth_to_space(lax.collapse(y, x.ndim - 1), self.window.dilation)
        return crop(y, self.window.positions(x.shape[1:-1]))

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        no_padding = [(0, 0)] * len(self.window.size)
        return self.inner.weight_gradient(self._phases(x, self.window.padding), self._phases(dy, no_padding))

    def _phases(self, x: Array, padding: Sequence[tuple[int, int]]) -> Array:
        axes = zip(padding, x.shape[1:-1], self.window.dilation, strict=True)
        whole = pad(x, [(low, high + -(low + size + high) % dilation) for (low, high), size, dilation in axes])
        blocks = space_to_depth(whole, self.window.dilation)
        return lax.collapse(jnp.moveaxis(blocks.reshape(*blocks.shape[:-1], -1, x.shape[-1]), -2, 1), 0, 2)


@dataclass(frozen=True)
class Planes(Direct):
    """The taps along the first axis become channels, and its positions samples, which leaves one axis fewer."""

    inner: Direct

    def lay_out(self, weight: Array) -> Any:
        return self.inner.lay_out(lax.collapse(weight.swapaxes(1, 2), 1, 3))

    def __call__(self, x: Array, weight: Any) -> Array:
        y = self.inner(self._planes(x), weight)
        return y.reshape(len(x), -1, *y.shape[1:])

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        joined = self.inner.weight_gradient(self._planes(x), lax.collapse(dy, 0, 2))
        return joined.reshape(len(joined), -1, x.shape[-1], *joined.shape[2:]).swapaxes(1, 2)

    def _planes(self, x: Array) -> Array:
        return lax.collapse(self.window.along(0).rows(x), 0, 2)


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
