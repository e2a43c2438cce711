"""Deconvolution as an ordinary convolution.

The outputs with one remainder modulo the stride are a stride-1 convolution of the input with every stride-th weight.
One convolution gives all the remainders as channels, which are then interleaved. No zeros are ever multiplied in.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels import convolution
from jcaffe.kernels.direct import Direct
from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Shape, Window, depth_to_space, pad


@dataclass(frozen=True)
class Interleaved:
    """The transpose of a convolution with `window`."""

    window: Window
    inner: Direct

    def lay_out(self, weight: Array) -> Any:
        """From `(inputs, outputs / groups, *size)`."""
        stride, size, groups, rank = self.window.stride, self.inner.window.size, self.inner.groups, weight.ndim - 2
        axes = list(zip(self.window.extent, size, stride, self.window.dilation, strict=True))
        dense = lax.pad(weight, 0.0, [(0, 0, 0), (0, 0, 0), *((0, k * s - e, d - 1) for e, k, s, d in axes)])
        split = dense.reshape(groups, -1, weight.shape[1], *(n for _, k, s, _ in axes for n in (k, s)))
        taps, phases = range(3, 3 + 2 * rank, 2), range(4, 3 + 2 * rank, 2)
        moved = jnp.flip(split, tuple(taps)).transpose(0, *phases, 2, 1, *taps)
        return self.inner.lay_out(moved.reshape(-1, weight.shape[0] // groups, *size))

    def __call__(self, x: Array, weight: Any) -> Array:
        window, y = self.window, self.inner(x, weight)
        by_group = y.reshape(*y.shape[:-1], self.inner.groups, math.prod(window.stride), -1)
        y = depth_to_space(by_group.swapaxes(-3, -2).reshape(y.shape), window.stride)
        axes = zip(window.padding, self.inner.window.size, window.stride, window.extent, strict=True)
        return pad(y, [(-low, extent - k * s - high) for (low, high), k, s, extent in axes])


def choose(window: Window, groups: int, target: Target, shape: Shape, outputs: int) -> Interleaved:
    """The fastest method for an input of `shape`."""
    size = tuple(-(-extent // stride) for extent, stride in zip(window.extent, window.stride, strict=True))
    ones = (1,) * len(size)
    inner = Window(size, ones, tuple((k - 1, k - 1) for k in size), ones)
    return Interleaved(window, convolution.choose(inner, groups, target, shape, outputs * math.prod(window.stride)))
