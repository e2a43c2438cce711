"""Draws the predictions of detectors and segmenters into images, which are (height, width, 3) uint8 in BGR order."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jcaffe.extras import require


class Box(NamedTuple):
    """One detection."""

    label: int
    score: float
    corners: tuple[float, ...]  # x1, y1, x2, y2, in pixels

    def caption(self, names: Sequence[str]) -> str:
        """Returns the class's name and the score, as in "car: 0.93"."""
        return f"{name_of(self.label, names)}: {self.score:.2f}"


def name_of(label: int, names: Sequence[str]) -> str:
    """Returns a label's name, or its number if `names` is too short."""
    return str(names[label] if label < len(names) else label)


def palette(labels: np.ndarray) -> np.ndarray:
    """Returns PASCAL VOC's colour for each label, in BGR order.

    The label's bits go to red, green and blue in turn, and fill each from its highest bit down.
    """
    bits = labels.astype(np.int64)[..., None, None] >> np.arange(24).reshape(8, 3) & 1
    return (bits << np.arange(7, -1, -1)[:, None]).sum(-2).astype(np.uint8)[..., ::-1]


def label_image(labels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Returns a map of labels (H, W) as a colour image (height, width, 3), resized by nearest neighbour."""
    rows, columns = (
        (np.arange(new) * 2 + 1) * old // (2 * new) for new, old in zip((height, width), labels.shape, strict=True)
    )
    present, places = np.unique(labels[np.ix_(rows, columns)], return_inverse=True)
    return palette(present)[places.reshape(height, width)]


def with_boxes(image: np.ndarray, boxes: Iterable[Box], names: Sequence[str] = ()) -> np.ndarray:
    """Returns a copy of the image with each box drawn and captioned. `names` starts at label 0."""
    canvas = require("PIL.Image", "pictures").fromarray(np.ascontiguousarray(image))
    pen, limits = require("PIL.ImageDraw", "pictures").Draw(canvas), np.subtract(canvas.size, 1)
    for box in boxes:
        colour = tuple(map(int, palette(np.array(box.label)) | 64))
        corners = np.sort(np.nan_to_num(np.reshape(box.corners, (2, 2))).clip(0, limits), axis=0).ravel().tolist()
        pen.rectangle(corners, outline=colour, width=max(2, min(canvas.size) // 200))
        pen.rectangle(pen.textbbox(corners[:2], box.caption(names)), fill=colour)
        pen.text(corners[:2], box.caption(names), fill="white")
    return np.asarray(canvas)
