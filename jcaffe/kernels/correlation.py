"""Compares each pixel of a `(batch, height, width, channels)` array with the pixels around it in a second array."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.target import Target

_TILE = 32  # columns in one matrix product, at most. A wider one computes more pairs that are too far apart


def products(a: Array, b: Array, radius: int, step: int, target: Target) -> Array:
    """Returns the dot products of each pixel of `a` with those of `b` that lie up to `radius` steps from it.

    `b` has a further `radius * step` pixels on each side. The result has the height and width of `a`, and a channel for
    each displacement, row by row. It loops over the vertical ones. The horizontal ones are a band of a matrix product.
    """
    (batch, height, width, channels), side = a.shape, 2 * radius + 1
    columns = math.ceil(width / step)  # only those that are a multiple of `step` apart meet
    tiles = math.ceil(columns / _TILE)
    tile = math.ceil(columns / tiles)

    def tiled(x: Array, length: int) -> Array:
        """Returns (rows, batch * tiles * step, length, channels), so that a range of rows is contiguous."""
        x = jnp.pad(x, ((0, 0), (0, 0), (0, tiles * tile * step - width), (0, 0)))
        x = x.reshape(batch, x.shape[1], -1, step, channels)
        x = jnp.stack([x[:, :, start : start + length] for start in range(0, tiles * tile, tile)], 2)
        return x.transpose(1, 0, 2, 4, 3, 5).reshape(x.shape[1], -1, length, channels)

    left, right = tiled(a, tile), tiled(b, tile + side - 1)

    @jax.checkpoint  # or the backward pass would keep a copy of `right` for each displacement
    def at_row(start: Array) -> Array:
        rows = lax.dynamic_slice_in_dim(right, start, height)
        return _band(target.multiply(partial(jnp.einsum, "hbic,hbjc->hbij"), left, rows), side)

    y = lax.map(at_row, step * jnp.arange(side)).reshape(side, height, batch, tiles, step, tile, side)
    return y.transpose(2, 1, 3, 5, 4, 0, 6).reshape(batch, height, -1, side * side)[:, :, :width]


def _band(x: Array, count: int) -> Array:
    """Returns `x[..., i, i : i + count]` for each row i, by lengthening the rows, so that no gather is needed."""
    *others, rows, columns = x.shape
    flat = jnp.pad(lax.collapse(x, len(others)), [(0, 0)] * len(others) + [(0, rows)])
    return flat.reshape(*others, rows, columns + 1)[..., :count]


def distances(a: Array, b: Array, radius: int, step: int) -> Array:
    """Returns the sums of absolute differences over the channels, for the same pairs of pixels as `products`."""
    side = 2 * radius + 1

    @jax.checkpoint
    def at_displacement(index: Array) -> Array:
        return jnp.abs(a - lax.dynamic_slice(b, (0, index // side * step, index % side * step, 0), a.shape)).sum(-1)

    return jnp.moveaxis(lax.map(at_displacement, jnp.arange(side * side)), 0, -1)
