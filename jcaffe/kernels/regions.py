"""Pools over bins whose places depend on the data. Feature maps are `(batch, height, width, channels)`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.pooling import LOWEST
from jcaffe.kernels.target import Target, varying_as


class Bins(NamedTuple):
    """Along one axis, the first cell of each bin and the one past its last, both as (regions, bins)."""

    starts: Array
    ends: Array

    @property
    def lengths(self) -> Array:
        return jnp.maximum(self.ends - self.starts, 0)


def bin_max(x: Array, images: Array, rows: Bins, columns: Bins, target: Target) -> Array:
    """Returns each bin's maximum, or 0, as (regions, rows, columns, channels). The first takes the gradient."""
    (_, height, width, channels), cells = x.shape, lax.collapse(x, 0, 3)
    values = lax.stop_gradient(cells)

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
        start = varying_as((jnp.full(shape, LOWEST, x.dtype), jnp.zeros(shape, jnp.int32)), values, region)
        return lax.fori_loop(jnp.int32(0), down.lengths.max() * widest, read, start)

    best, places = lax.map(pool, (images, rows, columns))
    if not target.inference:  # a loop of varying length has no gradient
        best = jnp.where(
            jnp.isnan(best), best, cells.at[places, jnp.arange(channels)[None, None, None]].get(mode="clip")
        )
    return jnp.where(_areas(rows, columns) > 0, best, 0)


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
