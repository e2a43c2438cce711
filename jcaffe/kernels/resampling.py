"""Resizes `(batch, height, width, channels)` arrays."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def bilinear(x: Array, size: tuple[int, ...]) -> Array:
    """Interpolates bilinearly, with the corners aligned and no smoothing where it shrinks."""
    for axis in (2, 1):  # rows last: they are whole runs of memory, and there are then the most values
        old, new = x.shape[axis], size[axis - 1]
        if old != new:
            places = np.float32(old - 1) / np.float32(max(new - 1, 1)) * np.arange(new, dtype=np.float32)
            before = places.astype(np.int32)
            low, high = (jnp.take(x, np.minimum(before + step, old - 1), axis, mode="clip") for step in (0, 1))
            fraction = np.expand_dims((places - before).astype(np.float32), (0, 3 - axis, 3))
            x = low * (1 - fraction) + high * fraction
    return x


def unpool(x: Array, places: Array, size: tuple[int, ...]) -> Array:
    """Zeros, with each value of `x` at its place `h * width + w`. Of several for one place, the last wins."""
    x, places = lax.collapse(x, 1, 3), lax.collapse(places, 1, 3)
    batch, cells, channels = (lax.broadcasted_iota(jnp.int32, x.shape, axis) for axis in range(3))
    nowhere = jnp.full((len(x), size[0] * size[1], x.shape[-1]), -1, jnp.int32)
    sources = nowhere.at[batch, places, channels].max(cells, mode="promise_in_bounds")
    values = jnp.take_along_axis(x, jnp.maximum(sources, 0), axis=1, mode="promise_in_bounds")
    return jnp.where(sources < 0, 0, values).reshape(len(x), *size, x.shape[-1])
