"""Reads and checks the true boxes that a detector is trained and scored on."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.layers.call import Call
from jcaffe.padded import Padded


class GroundTruth(NamedTuple):
    """The true boxes of a batch, with an entry for each row. Rows that are not `real` hold harmless values."""

    images: Array
    labels: Array
    boxes: Array  # x1, y1, x2, y2, as fractions of the image's size
    difficult: Array
    real: Array

    @classmethod
    def of(cls, call: Call, blob: Array | Padded, classes: int, background: int, batch: int | None = None) -> Self:
        """Converts a label blob, and records checks of its labels and boxes. `batch` is the number of images, if known.

        The blob is the SSD fork's (1, 1, rows, 8): image, label, instance, box and difficult, with an image of -1 for
        padding. Or it is (images, boxes, 5 or 6): label, box and perhaps difficult, with a label of -1 for padding.
        """
        x = lax.stop_gradient(jnp.where(blob.mask, blob.data, -1) if isinstance(blob, Padded) else blob)
        if x.ndim == 4 and x.shape[:2] == (1, 1) and x.shape[3] == 8:
            rows = x[0, 0]
            images, labels, boxes, difficult, real = rows[:, 0], rows[:, 1], rows[:, 3:7], rows[:, 7], rows[:, 0] != -1
        elif x.ndim == 3 and x.shape[2] in (5, 6) and batch in (None, len(x)):
            rows, images = lax.collapse(x, 0, 2), jnp.repeat(jnp.arange(len(x)), x.shape[1])
            labels, boxes, difficult, real = rows[:, 0], rows[:, 1:5], rows[:, 5:].sum(1), rows[:, 0] != -1
        else:
            raise DefinitionError(
                f"its labels have the shape {x.shape}. They need (1, 1, rows, 8), as AnnotatedData gives, or "
                f"({batch or 'images'}, boxes, 5), with rows of label, x1, y1, x2, y2 and a label of -1 for padding."
            )
        problems = {
            f"a box's label is outside the range 0 to {classes - 1}.": ~((labels >= 0) & (labels < classes)),
            f"a box has the background's label, {background}.": labels == background,
            "a box is not finite, or ends before it starts.": ~(
                jnp.isfinite(boxes).all(1) & (boxes[:, :2] <= boxes[:, 2:]).all(1)
            ),
            "a box lies outside its image. Corners are fractions of the image's size, and not pixels.": (
                (boxes[:, :2] > 1) | (boxes[:, 2:] < 0) | (boxes[:, :2] < -1) | (boxes[:, 2:] > 2)
            ).any(1),
            "a box's image is not in the batch.": ~((images >= 0) & (images < (batch or 2**24))),
        }
        for message, found in problems.items():
            call.fault((found & real).any() if batch is None else _by_image(found & real, images, batch), message)
            real &= ~found
        images, labels = (jnp.where(real, each, 0).astype(jnp.int32) for each in (images, labels))
        return cls(images, labels, jnp.where(real[:, None], boxes, jnp.float32([[0, 0, 1, 1]])), difficult != 0, real)


def _by_image(found: Array, images: Array, batch: int) -> Array:
    """Returns, for each image, whether one of its rows is `found`, so that an error can name its record."""
    return jnp.zeros(batch, bool).at[jnp.nan_to_num(images).clip(0, batch - 1).astype(jnp.int32)].max(found)
