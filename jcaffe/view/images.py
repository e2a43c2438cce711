"""Converts the many forms of an image to what matplotlib takes."""

import os
from typing import Any

import numpy as np

from jcaffe.data.images import read_image
from jcaffe.errors import DataError


def as_array(values: Any, what: str) -> np.ndarray:
    """Returns the values as a numeric array, or raises a `DataError` that names them as `what`."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        hint = f" Pick one of its keys: {', '.join(map(repr, values))}." if isinstance(values, dict) else ""
        raise DataError(f"{what} must be an array of numbers, not a {type(values).__name__}.{hint}")
    return array if array.dtype.kind in "iuf" else array.astype(np.float32)


def pixels(image: Any, channels: str | None) -> np.ndarray:
    """Returns an image as (H, W), or as (H, W, 3 or 4) in RGB order. It may be a path, a Pillow image or an array.

    An array with its channels first is taken for a blob, and so for BGR, unless `channels` says otherwise.
    """
    if channels not in (None, "rgb", "bgr"):
        raise DataError(f'channels must be "rgb" or "bgr", not {channels!r}.')
    if isinstance(image, str | os.PathLike):
        return read_image(image)[..., ::-1]
    if getattr(image, "mode", "L") not in ("L", "RGB", "RGBA", "I", "I;16", "F"):  # Pillow's palette, CMYK and so on
        image = image.convert("RGB")
    array = as_array(image, "An image")
    array = array[0] if array.ndim == 4 and len(array) == 1 else array
    if array.ndim == 3 and len(array) in (1, 3) and (array.shape[2] != 3 or array.shape[1] == 3):
        array, channels = array.transpose(1, 2, 0), channels or "bgr"
    if not array.size or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise DataError(f"An image has the shape (H, W), (H, W, 3) or (3, H, W), not {np.shape(image)}.")
    if array.shape[2:] in ((), (1,)):
        return array.reshape(array.shape[:2])
    return array[..., [2, 1, 0, 3][: array.shape[2]]] if channels == "bgr" else array


def to_unit_range(array: np.ndarray) -> np.ndarray:
    """Scales an image to values from 0 to 1.

    Bytes, and floats that are in that range, keep their brightness. Other values are stretched.
    """
    if array.dtype == np.uint8:
        return array / 255
    finite = array[np.isfinite(array)].astype(float)
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low == high > 1:  # nothing to stretch
        return np.nan_to_num(array / 255).clip(0, 1)
    return np.nan_to_num(array if low >= 0 and high <= 1 else (array - low) / (high - low or 1)).clip(0, 1)


def colour_limit(array: np.ndarray) -> float:
    """Returns the 99.9th percentile of the nonzero magnitudes, so that a few outliers do not dim the rest."""
    sizes = np.abs(array[np.isfinite(array) & (array != 0)].astype(float))
    return float(np.quantile(sizes, 0.999)) if sizes.size else 1.0


def heat_map_options(array: np.ndarray) -> dict[str, Any]:
    """Returns `imshow`'s options: blue through white to red if there are negative values, or else dark to bright."""
    top = colour_limit(array)
    return (
        {"cmap": "RdBu_r", "vmin": -top, "vmax": top}
        if (array < 0).any()
        else {"cmap": "magma", "vmin": 0, "vmax": top}
    )


def show(axes: Any, array: np.ndarray, **options: Any) -> Any:
    """Draws an array without axes. With no colour map among the `options`, it is drawn as a photograph."""
    axes.set_axis_off()
    if "cmap" in options:
        return axes.imshow(array, **options)
    return axes.imshow(to_unit_range(array), cmap="gray", vmin=0, vmax=1, **options)
