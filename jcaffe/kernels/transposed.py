"""The transpose of a convolution, as an ordinary convolution.

The outputs with one remainder modulo the stride are a stride-1 convolution of the input with every stride-th weight.
One convolution gives all the remainders as channels, which are then interleaved. No zeros are put between the inputs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.direct import Direct
from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Window, depth_to_space, pad
from jcaffe.limits import Shape

Chooser = Callable[[Window, int, Target, Shape, int], Direct]


@dataclass(frozen=True)
class Spread:
    """The transpose of a depthwise convolution that keeps the number of channels, in one loop."""

    window: Window
    spatial: Shape  # of the result

    def lay_out(self, weight: Array) -> Array:
        return jnp.pad(lax.collapse(weight, 1).T, [(0, 1), (0, 0)])  # zeros for the tap -1

    def __call__(self, x: Array, weight: Array) -> Array:
        return self.window.spread(lambda tap, x: x * weight[tap[..., 0]], self.spatial, x)


@dataclass(frozen=True)
class Transposed:
    window: Window
    inner: Direct
    trim: tuple[tuple[int, int], ...]  # what the inner convolution's padding cannot take off: less than a stride

    @classmethod
    def of(cls, window: Window, groups: int, target: Target, shape: Shape, outputs: int, choose: Chooser) -> Self:
        """For an input of `shape`. The result's size is `stride * (size - 1) + extent`, less the padding."""
        size, padding, trim = [], [], []
        for extent, stride, (low, high) in zip(window.extent, window.stride, window.padding, strict=True):
            size.append(taps := -(-extent // stride))
            high += taps * stride - extent
            padding.append((taps - 1 - low // stride, taps - 1 - high // stride))
            trim.append((-(low % stride), -(high % stride)))
        ones = (1,) * len(size)
        inner = Window(tuple(size), ones, tuple(padding), ones)
        return cls(window, choose(inner, groups, target, shape, outputs * math.prod(window.stride)), tuple(trim))

    def lay_out(self, weight: Array) -> Any:
        """From `(inputs, outputs / groups, *size)`."""
        stride, size, groups, rank = self.window.stride, self.inner.window.size, self.inner.groups, weight.ndim - 2
        axes = list(zip(self.window.extent, size, stride, self.window.dilation, strict=True))
        dense = lax.pad(weight, jnp.float32(0), [(0, 0, 0), (0, 0, 0), *((0, k * s - e, d - 1) for e, k, s, d in axes)])
        split = dense.reshape(groups, -1, weight.shape[1], *(n for _, k, s, _ in axes for n in (k, s)))
        taps, phases = range(3, 3 + 2 * rank, 2), range(4, 3 + 2 * rank, 2)
        moved = jnp.flip(split, tuple(taps)).transpose(0, *phases, 2, 1, *taps)
        return self.inner.lay_out(moved.reshape(-1, weight.shape[0] // groups, *size))

    def __call__(self, x: Array, weight: Any) -> Array:
        y, groups, phases = self.inner(x, weight), self.inner.groups, math.prod(self.window.stride)
        by_group = y.reshape(*y.shape[:-1], groups, phases, y.shape[-1] // groups // phases)
        return pad(depth_to_space(by_group.swapaxes(-3, -2).reshape(y.shape), self.window.stride), self.trim)
