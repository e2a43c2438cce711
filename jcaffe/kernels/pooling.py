"""Computes maxima and sums over the windows of `(batch, *spatial, channels)` arrays."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.kernels.cpu.gather import gather
from jcaffe.kernels.cpu.pooling import max_gradient
from jcaffe.kernels.cpu.results import Results
from jcaffe.kernels.cpu.rowwise import rowwise, totalled
from jcaffe.kernels.cpu.sliding import can_slide, slide
from jcaffe.kernels.cpu.sources import Windows
from jcaffe.kernels.cpu.tile import LOWEST, Step
from jcaffe.kernels.epilogue import NOTHING
from jcaffe.kernels.operation import Operation
from jcaffe.kernels.target import Target, at_least_float32
from jcaffe.kernels.window import Window

_MOST_TAPS = 32  # of a window whose gradient is written out tap by tap


def window_max(x: Array, window: Window, target: Target) -> Array:
    """Returns the maximum of each window, or `LOWEST` if it is all padding. The first maximum takes the gradient."""
    is_small = window.tap_count <= _MOST_TAPS
    return _max_by_taps(x, window) if is_small and target.optimizes_for_accelerator else _Max(target, window)(x)


def window_sum(x: Array, window: Window, target: Target) -> Array:
    """Returns the sum of each window."""
    is_whole = window.size == x.shape[1:-1] and not np.any(window.padding)
    return _PlaneSum(target)(x) if is_whole else _Sum(target, window)(x)


def window_argmax(x: Array, window: Window) -> Array:
    """Returns the row-major position in its plane of each window's first maximum, or -1 if it is all padding."""

    def better(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        wins = (left[0] > right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
        return jnp.where(wins, left[0], right[0]), jnp.where(wins, left[1], right[1])

    spatial = x.shape[1:-1]
    positions = jnp.broadcast_to(jnp.arange(math.prod(spatial), dtype=jnp.int32).reshape(1, *spatial, 1), x.shape)
    values = at_least_float32(lax.stop_gradient(x))
    return window.reduce((values, positions), (values.dtype.type(LOWEST), np.int32(-1)), better)[1]


def _maximum(x: Array, window: Window) -> Array:
    y, lowest = window.reduce(x, -np.inf, lax.max), max(float(jnp.finfo(x.dtype).min), LOWEST)
    return jnp.where(y < lowest, lowest, y)


_max_by_taps = jax.custom_jvp(_maximum, nondiff_argnums=(1,))


@_max_by_taps.defjvp
def _max_by_taps_jvp(window: Window, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Notes in one byte which tap won, so that the backward pass needs no more of `x`, and is a gather.

    XLA's own rule finds the maximum again with an index for each axis, and scatters with atomic additions.
    """
    taps = window.taps(primals[0], -np.inf)
    y = functools.reduce(jnp.maximum, taps)
    y = jnp.maximum(y, jnp.finfo(y.dtype).min)
    winner = jnp.zeros_like(y, jnp.int8)
    for number, tap in reversed(list(enumerate(taps))):
        winner = jnp.where(tap == y, number, winner)
    y, winner = lax.optimization_barrier((y, winner))
    chosen = (jnp.where(winner == number, tap, 0) for number, tap in enumerate(window.taps(tangents[0])))
    return y, functools.reduce(jnp.add, chosen)


@dataclass(frozen=True)
class _Pooling(Operation):
    window: Window

    def per_sample(self, x: Any) -> Any:
        return x

    def _results(self, x: Array) -> Results:
        return Results.of((len(x), *self.window.positions(x.shape[1:-1]), x.shape[-1]), NOTHING)


class _Max(_Pooling):
    def plain(self, x: Array) -> Array:
        return _maximum(x, self.window)

    def fast(self, x: Array) -> Array:
        if can_slide(self.window, results := self._results(x)):
            return slide(x, self.window, None, results, self.processor)
        return gather(Windows.sliding(x, self.window), Step.MAX, None, results, self.processor)

    def fast_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        return (max_gradient(operands[0], results, cotangents, self.window, self.processor),)


class _Sum(_Pooling):
    def plain(self, x: Array) -> Array:
        return self.window.reduce(x, 0.0, lax.add)

    def fast(self, x: Array) -> Array:
        return gather(Windows.sliding(x, self.window), Step.SUM, None, self._results(x), self.processor)

    def fast_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        spatial = operands[0].shape[1:-1]
        source = Windows.transposed(cotangents, self.window.fitted(spatial, results.shape[1:-1]))
        return (gather(source, Step.SUM, None, Results.of(operands[0].shape, NOTHING), self.processor),)


class _PlaneSum(Operation):
    """Sums over all spatial axes, and keeps them."""

    def plain(self, x: Array) -> Array:
        return x.sum(range(1, x.ndim - 1), keepdims=True)

    def fast(self, x: Array) -> Array:
        (sums,) = rowwise(totalled, self.processor, {"x": x}, sums=1, segments=len(x))
        return sums.reshape(len(x), *(1,) * (x.ndim - 2), x.shape[-1])

    def per_sample(self, x: Any) -> Any:
        return x
