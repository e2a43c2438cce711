"""Holds what the detection layers share. A box is x1, y1, x2, y2, along the last axis."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.layers.base import Layer
from jcaffe.layers.call import Call
from jcaffe.layers.functions import refuse_nan
from jcaffe.limits import check_memory
from jcaffe.padded import Padded

_BOX_BYTES = 200  # for one box, with the temporary arrays that compute it


class Detector(Layer):
    """A layer whose top is (1, 1, found, 7), with rows of image, label, score and box, image by image.

    If it finds nothing at all, each image has one row: its index and six -1s.
    """

    @staticmethod
    def detections(call: Call, detect: Callable[..., tuple[Array, Array]], *batches: Array) -> Padded:
        """Runs `detect` on each image, as `for_each_image` does, and returns the layer's padded top."""
        rows, count = for_each_image(call, detect, *batches)
        images = jnp.arange(len(rows), dtype=rows.dtype)[:, None]
        nothing = jnp.where(np.arange(7)[None] == 0, images, -1)
        return Padded(jnp.where(count > 0, rows, nothing)[None, None], jnp.where(count > 0, count, len(batches[0])), 2)


def for_each_image(call: Call, find: Callable[..., tuple[Array, Array]], *batches: Array) -> tuple[Array, Array]:
    """Runs `find` on each image of `batches`, and concatenates the results.

    `find` returns padded rows (n, columns) and the count of real ones. This returns (images * n, 1 + columns), with the
    real rows first and the image's index in column 0, and their total count.
    """
    refuse_nan(call, "its bottoms", *batches)
    if len(batches[0]) == 1:
        rows, counts = jax.tree.map(lambda x: x[None], find(*(batch[0] for batch in batches)))
    elif call.target.platform == "cpu":
        rows, counts = lax.map(lambda each: find(*each), batches)
    else:
        rows, counts = jax.vmap(find)(*batches)
    ends, places = jnp.cumsum(counts), jnp.arange(rows.shape[0] * rows.shape[1])
    images = jnp.searchsorted(ends[:-1], places, side="right", method="compare_all")
    joined = rows.at[images, places - (ends - counts)[images]].get(mode="clip")
    return jnp.column_stack([images.astype(rows.dtype), joined]), ends[-1]


def corners(centres: Array | np.ndarray, sizes: Array | np.ndarray) -> Array:
    """Converts boxes from centres (..., 2) and sizes (..., 2) to corners (..., 4)."""
    return jnp.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def shifted(boxes: Array, deltas: Array, pixel: float = 0.0) -> Array:
    """Moves each box by its first two `deltas` times its size, and scales it by `exp` of the other two.

    `pixel` is added to each width and height: 1 for boxes whose far corner is inclusive.
    """
    sizes = boxes[..., 2:] - boxes[..., :2] + pixel
    return corners(boxes[..., :2] + sizes / 2 + deltas[..., :2] * sizes, jnp.exp(deltas[..., 2:]) * sizes)


def cells(size: Sequence[int], boxes: int) -> np.ndarray:
    """Returns the x and y of each cell in a grid of this height and width, as (cells, 1, 2).

    Raises `DefinitionError` if `boxes` boxes in each cell would not fit in memory.
    """
    count = math.prod(size) * boxes
    check_memory(_BOX_BYTES * count, f"working out its {count} boxes", DefinitionError)
    return np.indices(size, np.float32)[::-1].reshape(2, -1).T[:, None]
