"""Resizes `(batch, height, width, channels)` arrays."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.kernels.operation import Operation
from jcaffe.kernels.target import Target, at_least_float32


def bilinear(x: Array, size: tuple[int, ...], target: Target) -> Array:
    """Interpolates bilinearly, with the corners aligned and no smoothing where it shrinks. bfloat16 sums in float32."""
    return _Bilinear(target, tuple(size))(x)


@dataclass(frozen=True)
class _Bilinear(Operation):
    """On an accelerator its gradient is a gather too. JAX's own is a scatter, which needs atomic additions there."""

    size: tuple[int, ...]

    def has_rules(self) -> bool:
        return self.target.optimizes_for_accelerator

    def plain(self, x: Array) -> Array:
        y = at_least_float32(x)
        for axis in (2, 1):  # rows last: they are whole runs of memory, and there are then the most values
            if (old := x.shape[axis]) != (new := self.size[axis - 1]):
                low, high = (
                    jnp.take(y, cells, axis, mode="clip") * np.expand_dims(weights, (0, 3 - axis, 3))
                    for cells, weights in zip(*_taps(old, new), strict=True)
                )
                y = low + high
        return y.astype(x.dtype)

    def plain_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        (x,), diff = operands, cotangents
        for axis in (1, 2):
            if (old := x.shape[axis]) != (new := self.size[axis - 1]):
                readers, weights = _transposed_taps(old, new)
                others = (0, 4, 3 if axis == 1 else 1)
                terms = jnp.take(diff, readers, axis, mode="clip") * np.expand_dims(weights, others)
                diff = jnp.where(np.expand_dims(readers < new, others), terms, 0).sum(axis + 1)
        return (diff.astype(x.dtype),)


def _taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the two old cells that each new cell reads along an axis, and their weights, both as (2, new)."""
    places = np.float32(old - 1) / np.float32(max(new - 1, 1)) * np.arange(new, dtype=np.float32)
    before = places.astype(np.int32)
    fraction = (places - before).astype(np.float32)
    return np.minimum([before, before + 1], old - 1), np.stack([1 - fraction, fraction])


def _transposed_taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the new cells that read each old cell, and their weights, as (old, most readers). `new` pads the rows."""
    cells, weights = (each.ravel() for each in _taps(old, new))
    order = np.argsort(cells, kind="stable")
    rows = cells[order]
    columns = np.arange(2 * new) - np.searchsorted(rows, rows)
    readers = np.full((old, columns.max() + 1), new, np.int32)
    table = np.zeros(readers.shape, np.float32)
    readers[rows, columns], table[rows, columns] = order % new, weights[order]
    return readers, table


def unpool(x: Array, places: Array, size: tuple[int, ...]) -> Array:
    """Zeros, with each value of `x` at its place `h * width + w`. Of several for one place, the last wins."""
    x, places = lax.collapse(x, 1, 3), lax.collapse(places, 1, 3)
    batch, cells, channels = (lax.broadcasted_iota(jnp.int32, x.shape, axis) for axis in range(3))
    nowhere = jnp.full((len(x), size[0] * size[1], x.shape[-1]), -1, jnp.int32)
    sources = nowhere.at[batch, places, channels].max(cells, mode="promise_in_bounds")
    values = jnp.take_along_axis(x, jnp.maximum(sources, 0), axis=1, mode="promise_in_bounds")
    return jnp.where(sources < 0, 0, values).reshape(len(x), *size, x.shape[-1])
