"""Pools over bins whose places depend on the data. Feature maps are `(batch, height, width, channels)`."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.kernels.target import Target, at_least_float32, varying_as

_BASE = 4  # each level of a sparse table has windows so many times as long as the last, and so many cover any bin

Maxima = tuple[Array, ...]
"""Values and, if they are wanted, the numbers of the cells that hold them."""


class Bins(NamedTuple):
    """Along one axis, the first cell of each bin and the one past its last, both as (regions, bins)."""

    starts: Array
    ends: Array

    @property
    def lengths(self) -> Array:
        return jnp.maximum(self.ends - self.starts, 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(4,))
def bin_max(x: Array, images: Array, rows: Bins, columns: Bins, target: Target) -> Array:
    """Returns each bin's maximum, or 0, as (regions, rows, columns, channels). The first takes the gradient."""
    return _maxima(x, images, rows, columns, target, with_places=False)[0]


@bin_max.defjvp
def _bin_max_jvp(target: Target, primals: Any, tangents: Any) -> tuple[Array, Array]:
    x, images, rows, columns = primals
    best, places = _maxima(lax.stop_gradient(x), images, rows, columns, target, with_places=True)
    is_cell = (_areas(rows, columns) > 0) & (best > jnp.finfo(x.dtype).min)

    def read(x: Array) -> Array:
        cells = at_least_float32(lax.collapse(x, 0, 3))  # as the gradients of many regions are summed
        return cells.at[places, jnp.arange(x.shape[3])[None, None, None]].get(mode="clip").astype(x.dtype)

    return jnp.where(is_cell, read(x), best), jnp.where(is_cell, read(tangents[0]), 0)


def _maxima(x: Array, images: Array, rows: Bins, columns: Bins, target: Target, with_places: bool) -> Maxima:
    if target.platform == "cpu":
        best, *places = _max_by_loops(x, images, rows, columns)  # XLA drops the places if they are not used
    else:
        best, *places = _max_by_table(x, images, rows, columns, with_places)
    lowest = jnp.finfo(x.dtype).min
    return jnp.where(_areas(rows, columns) > 0, jnp.where(best < lowest, lowest, best), 0), *places


def _max_by_loops(x: Array, images: Array, rows: Bins, columns: Bins) -> Maxima:
    """Finds the maxima region by region, in a loop over the cells of the region's largest bin."""
    (_, height, width, channels), values = x.shape, lax.collapse(x, 0, 3)

    def pool(region: tuple[Array, Bins, Bins]) -> tuple[Array, Array]:
        image, down, across = region
        widest = jnp.maximum(across.lengths.max(), 1)

        def read(tap: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            """Reads one cell of every bin. A bin that is smaller than the largest reads its last cell again."""
            h = jnp.minimum(down.starts + tap // widest, down.ends - 1)
            w = jnp.minimum(across.starts + tap % widest, across.ends - 1)
            places = (image * height + h[:, None]) * width + w[None]
            found = values.at[places].get(mode="clip")
            return jnp.maximum(found, state[0]), jnp.where(found > state[0], places[..., None], state[1])

        shape = (len(down.starts), len(across.starts), channels)
        start = varying_as((jnp.full(shape, -jnp.inf, x.dtype), jnp.zeros(shape, jnp.int32)), values, region)
        return lax.fori_loop(jnp.int32(0), down.lengths.max() * widest, read, start)

    return lax.map(pool, (images, rows, columns))


def _max_by_table(x: Array, images: Array, rows: Bins, columns: Bins, with_places: bool) -> Maxima:
    """Finds all the maxima at once, with no loop, in a two-dimensional sparse table.

    Entry (i, j, image, h, w) of the table is the maximum of the 4^i by 4^j cells from (h, w) on. A bin is covered by
    4 by 4 windows of one size, which may overlap.
    """
    batch, height, width, channels = x.shape
    table: Maxima = (x,)
    if with_places:
        table += (lax.broadcasted_iota(jnp.int32, (batch * height * width, channels), 0).reshape(x.shape),)
    table = _with_levels(_with_levels(table, -2), -3)
    (i, h), (j, w) = _windows(rows, height), _windows(columns, width)
    planes = (i[:, :, None] * table[0].shape[1] + j[:, None]) * batch + images[:, None, None]
    entries = (planes[..., None, None] * height + h[:, :, None, :, None]) * width + w[:, None, :, None, :]
    windows = (
        tuple(part.reshape(-1, channels).at[entries[..., down, across]].get(mode="clip") for part in table)
        for down, across in np.ndindex(_BASE, _BASE)
    )
    return functools.reduce(_first_maximum, windows)


def _window_lengths(size: int) -> list[int]:
    """Returns the length of the windows at each level of the table, for an axis of this size."""
    return [1, *(_BASE**level for level in range(1, size.bit_length()) if _BASE**level < size)]


def _with_levels(cells: Maxima, axis: int) -> Maxima:
    """Adds a first axis of levels, with the maxima of ever longer windows along `axis`. None that overhangs is read."""
    levels = [cells]
    for length in _window_lengths(cells[0].shape[axis])[:-1]:
        shifted = (tuple(_shifted(part, step * length, axis) for part in levels[-1]) for step in range(_BASE))
        levels.append(functools.reduce(_first_maximum, shifted))
    return tuple(jnp.stack(parts) for parts in zip(*levels, strict=True))


def _shifted(x: Array, cells: int, axis: int) -> Array:
    """Moves `x` so many cells towards the start of an axis, and fills its end with zeros."""
    padding = [(0, 0, 0)] * x.ndim
    padding[axis] = (-cells, cells, 0)
    return lax.pad(x, jnp.zeros((), x.dtype), padding)


def _windows(bins: Bins, size: int) -> tuple[Array, Array]:
    """Returns each bin's level, as (regions, bins), and the starts of the windows that cover it: (regions, bins, 4)."""
    lengths = jnp.array(_window_lengths(size), jnp.int32)
    levels = (bins.lengths[..., None] > lengths[None, None, 1:]).sum(-1, dtype=jnp.int32)
    length = lengths[levels][..., None]
    starts = bins.starts[..., None] + length * jnp.arange(_BASE, dtype=jnp.int32)[None, None]
    return levels, jnp.minimum(starts, bins.ends[..., None] - length)


def _first_maximum(a: Maxima, b: Maxima) -> Maxima:
    """Returns the greater value, or NaN if either is, and its cell. Of equal values it takes the earlier cell."""
    if len(a) == 1:
        return (lax.max(a[0], b[0]),)
    return lax.max(a[0], b[0]), lax.select((a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1])), a[1], b[1])


def bin_mean(x: Array, images: Array, rows: Bins, columns: Bins) -> Array:
    """Returns each bin's mean, or 0 if it is empty. `x` has six axes, and bin (i, j) reads `x[..., i, j]`."""
    batch, height, width = x.shape[:3]

    def inside(bins: Bins, size: int, first: Array | int = 0) -> Array:
        places = jnp.arange(size)[None, None] - first
        return ((bins.starts[..., None] <= places) & (places < bins.ends[..., None])).astype(x.dtype)

    down, across = inside(rows, batch * height, images[:, None, None] * height), inside(columns, width)
    strips = jnp.einsum("rih,hwcij->rijwc", down, lax.collapse(x, 0, 2), precision=lax.Precision.HIGHEST)
    return (strips * across[:, None, :, :, None]).sum(3) / jnp.maximum(_areas(rows, columns), 1)


def _areas(rows: Bins, columns: Bins) -> Array:
    return (rows.lengths[:, :, None] * columns.lengths[:, None, :])[..., None]
