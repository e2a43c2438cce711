"""Maxima and sums over windows."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.kernels.target import Target, stored
from jcaffe.kernels.window import Window
from jcaffe.limits import Shape

LOWEST = float(np.finfo(np.float32).min)

_MOST_TAPS = 16  # beyond this a window costs too much to compile tap by tap


def window_max(x: Array, window: Window, target: Target) -> Array:
    """The maximum of each window, or `LOWEST` if it is all padding. The first maximum takes the whole gradient."""
    if target.tuned and max(window.size) <= _MOST_TAPS:
        return _tap_by_tap(_max_of_taps, x, window)
    y = window.reduce(x, -np.inf, lax.max)
    return jnp.where(y < LOWEST, LOWEST, y)


def window_argmax(x: Array, window: Window) -> Array:
    """The row-major position, within its own plane, of each window's first maximum. -1 if it is all padding."""

    def better(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        wins = (left[0] > right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
        return jnp.where(wins, left[0], right[0]), jnp.where(wins, left[1], right[1])

    spatial = x.shape[1:-1]
    positions = jnp.broadcast_to(jnp.arange(math.prod(spatial), dtype=jnp.int32).reshape(1, *spatial, 1), x.shape)
    return window.reduce((lax.stop_gradient(x), positions), (np.float32(LOWEST), np.int32(-1)), better)[1]


def window_sum(x: Array, window: Window, target: Target) -> Array:
    if window.size == x.shape[1:-1] and not np.any(window.padding):
        total = lax.collapse(stored(x) if target.tuned else x, 1, -1).sum(1)  # over two axes, it is far slower
        return total.reshape(len(x), *(1,) * len(window.size), x.shape[-1])
    if target.tuned and max(window.size) <= _MOST_TAPS:
        return _tap_by_tap(_sum_of_taps, x, window)
    return window.reduce(x, 0.0, lax.add)


def _tap_by_tap(pool: Callable[[Array, Window, Shape], Array], x: Array, window: Window) -> Array:
    """A large window goes one axis at a time. Taking the last first keeps the same winner among equal values."""
    parts = [window] if window.tap_count <= _MOST_TAPS else map(window.along, reversed(range(len(window.size))))
    for part in parts:
        x = pool(x, part, x.shape[1:-1])
    return x


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _max_of_taps(x: Array, window: Window, spatial: Shape) -> Array:
    return functools.reduce(jnp.maximum, window.taps(x, LOWEST))


def _max_forward(x: Array, window: Window, spatial: Shape) -> tuple[Array, Array]:
    """Keeps only the winning tap, a byte for each output."""
    taps = window.taps(x, LOWEST)
    best, winner = taps[0], jnp.zeros(taps[0].shape, jnp.int32)
    for index, tap in enumerate(taps[1:], start=1):
        best, winner = jnp.maximum(best, tap), jnp.where(tap > best, index, winner)
    return best, stored(winner.astype(jnp.int8))


def _max_backward(window: Window, spatial: Shape, winner: Array, dy: Array) -> tuple[Array]:
    def term(tap: np.ndarray, winner: Array, dy: Array) -> Array:
        return jnp.where(winner.astype(dy.dtype) == tap.astype(dy.dtype), dy, 0)  # few bytes would not fill a vector

    return (window.spread(term, spatial, winner, dy),)


_max_of_taps.defvjp(_max_forward, _max_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _sum_of_taps(x: Array, window: Window, spatial: Shape) -> Array:
    return functools.reduce(jnp.add, window.taps(x))


def _sum_backward(window: Window, spatial: Shape, _: None, dy: Array) -> tuple[Array]:
    return (window.spread(lambda tap, dy: jnp.where(tap >= 0, dy, 0), spatial, dy),)


_sum_of_taps.defvjp(lambda x, window, spatial: (_sum_of_taps(x, window, spatial), None), _sum_backward)
