"""Converts images to input blobs, with OpenCV's arithmetic."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jcaffe.data.images import resize
from jcaffe.errors import DataError

CV_8U, CV_32F = 0, 5


def blobFromImage(
    image: Any,
    scalefactor: float = 1.0,
    size: Sequence[int] | None = None,
    mean: Any = None,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = CV_32F,
) -> np.ndarray:
    """Converts one image to a (1, C, H, W) blob. The arguments are those of `blobFromImages`."""
    return blobFromImages([image], scalefactor, size, mean, swapRB, crop, ddepth)


def blobFromImages(
    images: Sequence[Any],
    scalefactor: float = 1.0,
    size: Sequence[int] | None = None,
    mean: Any = None,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = CV_32F,
) -> np.ndarray:
    """Converts (H, W) or (H, W, C) images to an (N, C, H, W) blob of `(image - mean) * scalefactor`.

    Args:
        size: the blob's width and height. By default they are the first image's.
        mean: up to four numbers, in the order of the blob's channels.
        swapRB: whether the first and the third channel are exchanged.
        crop: whether the images keep their aspect ratio, and are cropped at the centre.
        ddepth: `CV_32F`, or `CV_8U` for uint8 images with no mean or scale factor.

    Raises:
        DataError: an image or an argument has the wrong shape or type.
    """
    arrays = [_checked(image) for image in images]
    if len({array.shape[2] for array in arrays}) != 1:
        raise DataError(f"A blob needs images with one number of channels, not {[x.shape for x in arrays]}.")
    sizes = np.asarray(size if np.any(size) else arrays[0].shape[1::-1])
    if sizes.shape != (2,) or sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise DataError(f"size must be a width and a height above 0, in whole numbers, not {size}.")
    width, height = sizes.tolist()
    planes = [(_cropped if crop else _resized)(array, height, width).transpose(2, 0, 1) for array in arrays]
    if swapRB and len(planes[0]) > 2:
        planes = [each[[2, 1, 0, *range(3, len(each))]] for each in planes]
    if ddepth == CV_32F:
        return normalised(np.array(planes, np.float32), mean, scalefactor)
    if ddepth != CV_8U or scalefactor != 1 or np.any(mean) or any(each.dtype != np.uint8 for each in planes):
        raise DataError("ddepth must be CV_32F, or else CV_8U for images of bytes with no mean or scalefactor.")
    return np.array(planes)


def as_matrix(blob: Any) -> np.ndarray:
    """Returns a writable copy with at least two axes, as OpenCV has no other arrays."""
    array = np.array(blob)
    return array if array.ndim > 1 else array.reshape(array.size, 1)


def normalised(blob: np.ndarray, mean: Any, scalefactor: float) -> np.ndarray:
    """Computes `(blob - mean) * scalefactor` in place, and returns the blob.

    OpenCV pads `mean` with zeros, so a single number applies to the first channel alone.
    """
    if np.size(mean) > 4:
        raise DataError(
            f"mean must be at most four numbers, one for each channel, not an array of shape {np.shape(mean)}. "
            "Subtract a mean image from the blob yourself."
        )
    if np.ndim(scalefactor):
        raise DataError(f"scalefactor must be one number, not {scalefactor}. Scale each channel of the blob yourself.")
    if np.any(mean):
        for channel, value in zip(blob.swapaxes(0, 1), np.ravel(mean).astype(np.float32), strict=False):
            channel -= value
    if scalefactor != 1:
        blob *= np.float32(scalefactor)
    return blob


def _checked(image: Any) -> np.ndarray:
    array = np.asarray(image)
    if (
        array.dtype.kind not in "uif"
        or not array.size
        or array.ndim < 2
        or array.shape[2:] not in ((), (1,), (3,), (4,))
    ):
        found = "None, as imread gives for a file that it cannot read" if image is None else f"the shape {array.shape}"
        raise DataError(
            f"An image must be numbers of shape (height, width) or (height, width, 1, 3 or 4), not {found}."
        )
    return np.atleast_3d(array)


def _resized(image: np.ndarray, height: int, width: int) -> np.ndarray:
    if image.dtype == np.uint8:
        return resize(image, height, width)
    rows, columns = (
        (np.arange(new) + 0.5) * (old / new) for old, new in zip(image.shape, (height, width), strict=False)
    )
    return _sampled(image, rows, columns)


def _cropped(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Scales an image to cover the size, and crops its centre.

    OpenCV scales both axes by exactly the same factor, which resizing to a pair of whole sizes may not give.
    """
    factor = float(max(np.float32(height) / image.shape[0], np.float32(width) / image.shape[1]))
    axes = zip(image.shape, (height, width), strict=False)
    rows, columns = ((np.arange(new) + (round(old * factor) - new) // 2 + 0.5) * (1 / factor) for old, new in axes)
    return _sampled(image, rows, columns)


def _sampled(image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Samples an image bilinearly, at these distances from its top and left edges."""
    width = image.shape[1]
    rows, columns = (rows - 0.5).astype(np.float32), (columns - 0.5).astype(np.float32).clip(0, width - 1)
    top, left = np.floor(rows).astype(int), columns.astype(int)
    down, across = (rows % 1)[:, None, None], (columns % 1)[:, None]
    weights = [1 - across, across, 1 - down, down]
    if image.dtype == np.uint8:
        weights = [np.rint(each * 2048).astype(np.int32) for each in weights]
    lines = image[:, left] * weights[0] + image.take(left + 1, 1, mode="clip") * weights[1]
    upper, lower = (lines.take(top + step, 0, mode="clip") for step in (0, 1))
    if image.dtype == np.uint8:
        return ((((upper >> 4) * weights[2] >> 16) + ((lower >> 4) * weights[3] >> 16) + 2) >> 2).astype(np.uint8)
    blended = upper * weights[2] + lower * weights[3]
    return blended if image.dtype.kind == "f" else np.rint(blended)
