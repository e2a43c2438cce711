"""Implements `caffe.io.resize_image`, with the numbers that pycaffe gets from scikit-image and SciPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jcaffe.errors import DataError

# The weight of a pixel at a signed distance: nearest, linear and Catmull-Rom.
_KERNELS: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    0: lambda d: (d > -0.5) & (d <= 0.5),
    1: lambda d: np.maximum(1 - abs(d), 0),
    3: lambda d: np.where(abs(d) < 1, np.polyval([1.5, -2.5, 0, 1], abs(d)), np.polyval([-0.5, 2.5, -4, 2], abs(d))),
}


def resize_image(im: np.ndarray, new_dims: Any, interp_order: int = 1) -> np.ndarray:
    """Resizes a (height, width, channels) image to `new_dims`, as float32.

    `interp_order` is 0 (nearest), 1 (linear) or 3 (cubic). Any other raises `DataError`.

    An image of one or three channels is blurred before it shrinks. Any other is not, and keeps its corners in place.
    """
    if interp_order not in _KERNELS:
        raise DataError(f"Not supported: interp_order={interp_order}. Use 0 (nearest), 1 (linear) or 3 (cubic).")
    if np.ndim(im) != 3:
        raise DataError(f"An image has the shape (height, width, channels), not {np.shape(im)}.")
    x, is_image = np.asarray(im, float), im.shape[2] in (1, 3)
    for axis in (0, 1) if is_image else ():
        x = _blurred(x, axis, (im.shape[axis] / new_dims[axis] - 1) / 2)
    lowest, highest = x.min(), x.max()
    for axis in (0, 1):
        old, new = im.shape[axis], int(new_dims[axis])
        centres = (np.arange(new) + 0.5) * old / new - 0.5 if is_image else np.linspace(0, old - 1, new)
        taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
        x = _filtered(x, axis, taps, _KERNELS[interp_order](taps - centres[:, None]))
    return x.clip(lowest, highest).astype(np.float32)


def _blurred(x: np.ndarray, axis: int, sigma: float) -> np.ndarray:
    if (radius := int(4 * sigma + 0.5)) < 1:
        return x
    offsets = np.arange(-radius, radius + 1)
    bell = np.exp(-0.5 * (offsets / sigma) ** 2)
    return _filtered(x, axis, np.arange(x.shape[axis])[:, None] + offsets, bell / bell.sum())


def _filtered(x: np.ndarray, axis: int, taps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Filters along an axis: entry i is the sum of `weights[i] * x[taps[i]]`. The edges are mirrored."""
    size = x.shape[axis]
    folded = size - 1 - abs(taps % max(2 * size - 2, 1) - (size - 1))
    matrix = np.zeros((len(taps), size))
    np.add.at(matrix, (np.arange(len(taps))[:, None], folded), weights)
    return np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
