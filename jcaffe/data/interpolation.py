"""Resizes (height, width, channels) uint8 images by each of OpenCV's methods, to within one level of its pixels."""

import numpy as np

from jcaffe.data.images import resize


def interpolate(image: np.ndarray, height: int, width: int, method: str) -> np.ndarray:
    """Resizes an image by LINEAR, NEAREST, AREA, CUBIC or LANCZOS4. Only AREA smooths an image as it shrinks it."""
    if method == "LINEAR" or image.shape[:2] == (height, width):
        return resize(image, height, width, by_kernel=True)
    if method == "NEAREST":
        rows, columns = (
            np.minimum(np.arange(new) * (1 / (new / old)), old - 1).astype(int)
            for old, new in zip(image.shape, (height, width), strict=False)
        )
        return image[rows].take(columns, 1)
    shrinks, planes = (
        height <= image.shape[0] and width <= image.shape[1],
        np.ascontiguousarray(image.transpose(2, 0, 1)),
    )
    for new in (height, width):  # each pass combines whole rows, and then turns the image
        old = planes.shape[1]
        first, weights = _area_taps(old, new, shrinks) if method == "AREA" else _filter_taps(old, new, method)
        total = np.zeros((len(planes), new, planes.shape[2]), np.float32)
        for tap, weight in enumerate(weights.astype(np.float32).T):
            total += planes.take((first + tap).clip(0, old - 1), 1) * weight[None, :, None]
        planes = np.ascontiguousarray(total.swapaxes(1, 2))
    return np.rint(planes).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)


def _filter_taps(old: int, new: int, method: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first old pixel that each new one reads, and the weights of those that it reads, as (new, taps)."""
    centres, reach = (np.arange(new) + 0.5) * old / new - 0.5, 2 if method == "CUBIC" else 4
    first = np.floor(centres).astype(int) - reach + 1
    distance = np.abs(first[:, None] + np.arange(2 * reach) - centres[:, None])
    if method == "CUBIC":  # Keys's kernel, with a = -0.75
        weights = np.where(
            distance < 1, np.polyval([1.25, -2.25, 0, 1], distance), np.polyval([-0.75, 3.75, -6, 3], distance)
        )
    else:
        weights = np.sinc(distance) * np.sinc(distance / reach)
    return first, weights / weights.sum(1, keepdims=True)


def _area_taps(old: int, new: int, shrinks: bool) -> tuple[np.ndarray, np.ndarray]:
    """Weighs old pixels by how much of a new one they cover. Unless both axes shrink, OpenCV reads at most two."""
    step = 1 / (new / old)
    starts = np.arange(new) * step
    first = np.floor(starts).astype(int)
    if not shrinks:
        beyond = np.arange(1, new + 1) - (first + 1) * (new / old)
        share = np.where(beyond > 0, beyond % 1, 0)
        return first, np.column_stack([1 - share, share])
    edges = first[:, None] + np.arange(int(np.ceil(step)) + 2)
    return first, np.diff(edges.clip(starts[:, None], starts[:, None] + step)) / step
