"""Draws boxes, or a label for each pixel, over an image."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from jcaffe.errors import DataError
from jcaffe.extras import require
from jcaffe.view.chart import Chart, escaped, label_colours, legend, new_figure
from jcaffe.view.images import as_array, pixels, show
from jcaffe.view.results import Box, name_of

_MOST_IN_LEGEND = 16


def boxes(
    picture: Any,
    detections: Any,
    names: Sequence[str] = (),
    *,
    threshold: float = 0.5,
    sample: int = 0,
    channels: str | None = None,
) -> Chart:
    """Draws a detector's boxes over an image, each with its class and score.

    Args:
        picture: the image, as a path, a Pillow image, or an array of shape (H, W), (H, W, 3) or (3, H, W).
        detections: rows of (image, label, score, x1, y1, x2, y2), as DetectionOutput and YOLO's layers give them. The
            corners are fractions of the image's width and height.
        names: the names of the classes, starting with that of label 0. A label with no name shows its number.
        threshold: the lowest score that is drawn.
        sample: the image's index in the batch. Only the rows that start with this index are drawn.
        channels: the order of the colours, "rgb" or "bgr". By default an (H, W, 3) array is RGB, and a (3, H, W)
            array is BGR, as in Caffe.

    Raises:
        DataError: the rows do not have seven values, or the corners look like pixels.
    """
    rows, image = as_array(detections, "The detections"), pixels(picture, channels)
    if rows.size and rows.shape[-1:] != (7,):
        raise DataError(f"Detections are rows of image, label, score, x1, y1, x2 and y2, not of shape {rows.shape}.")
    rows, (height, width) = rows.reshape(-1, 7), image.shape[:2]
    rows = rows[(rows[:, 0] == sample) & (rows[:, 1] >= 0) & (rows[:, 2] >= threshold) & np.isfinite(rows).all(1)]
    if len(rows) and np.median(rows[:, 5:]) > 2:
        raise DataError(f"The corners look like pixels. Divide them by the image's size, {width} by {height}.")
    with _over(image) as axes:
        for row in rows[rows[:, 2].argsort()]:  # the best on top
            box = Box(int(row[1]), row[2], tuple(row[3:].clip(0, 1) * [width, height, width, height]))
            (x1, y1, x2, y2), colour = box.corners, label_colours(box.label)
            axes.fill([x1, x2, x2, x1], [y1, y1, y2, y2], fill=False, edgecolor=colour, linewidth=1.8)
            fits_above, fits_right = y1 > height / 16, x1 < width * 0.8
            axes.annotate(
                escaped(box.caption(names)),
                (x1 if fits_right else x2, y1),
                (1 if fits_right else -1, 2 if fits_above else -2),
                textcoords="offset points",
                ha="left" if fits_right else "right",
                va="bottom" if fits_above else "top",
                color="white",
                fontsize=8,
                bbox={"facecolor": colour, "linewidth": 0, "pad": 2},
                in_layout=False,
            )
    return Chart(axes.figure)


def label_map(
    picture: Any,
    labels: Any,
    names: Sequence[str] = (),
    *,
    background: int | None = 0,
    opacity: float = 0.55,
    channels: str | None = None,
) -> Chart:
    """Draws a segmentation over an image, with a legend that gives each label's share of the pixels.

    Args:
        picture: the image, as a path, a Pillow image, or an array of shape (H, W), (H, W, 3) or (3, H, W).
        labels: a label for each pixel, of shape (H, W), or scores of shape (C, H, W). The map is stretched to the
            image's size. Pixels with a negative label are left clear.
        names: the names of the classes, starting with that of label 0. A label with no name shows its number.
        background: a label that is left clear, or None to tint it too.
        opacity: the strength of the tint, from 0 to 1.
        channels: the order of the colours, "rgb" or "bgr". By default an (H, W, 3) array is RGB, and a (3, H, W)
            array is BGR, as in Caffe.

    Raises:
        DataError: `labels` has another shape, or it has one channel and holds fractions.
    """
    found, image = as_array(labels, "The labels"), pixels(picture, channels)
    found = found[0] if found.ndim == 4 and len(found) == 1 else found
    if found.ndim not in (2, 3) or not found.size:
        raise DataError(f"Give one image's labels (H, W) or scores (C, H, W), not the shape {found.shape}.")
    if found.ndim == 3:
        found = found.argmax(0) if len(found) > 1 else found[0]
    if (found % 1).any():
        raise DataError("A map of one channel must hold whole labels. To make some from scores, pass scores > 0.5.")
    if not 0 <= opacity <= 1:
        raise DataError(f"opacity must be from 0 to 1, not {opacity}.")
    found = found.astype(int)
    is_tinted = (found >= 0) & (found != background)
    present, counts = np.unique(found[is_tinted], return_counts=True)
    with _over(image, beside=1.9) as axes:
        tint = np.dstack([label_colours(found), opacity * is_tinted])
        axes.imshow(tint, extent=axes.images[0].get_extent(), interpolation="nearest")
        patch, entries = require("matplotlib.patches", "view").Patch, {}
        for place in np.argsort(-counts, kind="stable")[:_MOST_IN_LEGEND]:
            label, share = present[place], counts[place] / found.size
            entries[patch(color=label_colours(label))] = f"{escaped(name_of(label, names), 24)}  {share:.1%}"
        if entries:
            legend(axes, entries, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8.5, handlelength=1)
    return Chart(axes.figure)


@contextmanager
def _over(image: np.ndarray, beside: float = 0) -> Iterator[Any]:
    """Yields axes that show the image, with (0, 0) at its outer corner, and `beside` inches free to their right."""
    height, width = image.shape[:2]
    inches = min(6.4 / width, 4.8 / height)
    with new_figure(max(width * inches, 1) + beside, max(height * inches, 1)) as figure:
        axes = figure.add_subplot()
        show(axes, image).set_extent((0, width, height, 0))
        axes.set(xlim=(0, width), ylim=(height, 0))
        yield axes
