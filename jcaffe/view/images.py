"""Whatever a user calls a picture, as matplotlib takes it."""

import os
from typing import Any

import numpy as np

from jcaffe.data.images import read_image
from jcaffe.errors import DataError


def as_array(values: Any, what: str) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        hint = f" Pick one of its keys: {', '.join(map(repr, values))}." if isinstance(values, dict) else ""
        raise DataError(f"{what} must be an array of numbers, not a {type(values).__name__}.{hint}")
    return array if array.dtype.kind in "iuf" else array.astype(np.float32)


def pixels(picture: Any, channels: str | None) -> np.ndarray:
    """(H, W), or (H, W, 3 or 4) in RGB. With its channels first it is taken for a blob, and so for BGR."""
    if channels not in (None, "rgb", "bgr"):
        raise DataError(f'channels must be "rgb" or "bgr", not {channels!r}.')
    if isinstance(picture, str | os.PathLike):
        return read_image(picture)[..., ::-1]
    if getattr(picture, "mode", "L") not in ("L", "RGB", "RGBA", "I", "I;16", "F"):  # Pillow's palette, CMYK and so on
        picture = picture.convert("RGB")
    array = as_array(picture, "A picture")
    array = array[0] if array.ndim == 4 and len(array) == 1 else array
    if array.ndim == 3 and len(array) in (1, 3) and (array.shape[2] != 3 or array.shape[1] == 3):
        array, channels = array.transpose(1, 2, 0), channels or "bgr"
    if not array.size or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise DataError(f"A picture has the shape (H, W), (H, W, 3) or (3, H, W), not {np.shape(picture)}.")
    if array.shape[2:] in ((), (1,)):
        return array.reshape(array.shape[:2])
    return array[..., [2, 1, 0, 3][: array.shape[2]]] if channels == "bgr" else array


def in_range(array: np.ndarray) -> np.ndarray:
    """From 0 to 1. Bytes, and floats that are in that range, keep their brightness. Other values are stretched."""
    if array.dtype == np.uint8:
        return array / 255
    finite = array[np.isfinite(array)].astype(float)
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low == high > 1:  # nothing to stretch
        return np.nan_to_num(array / 255).clip(0, 1)
    return np.nan_to_num(array if low >= 0 and high <= 1 else (array - low) / (high - low or 1)).clip(0, 1)


def limit(array: np.ndarray) -> float:
    """The size that all but the largest thousandth of the values keep within, so that a few do not dim the rest."""
    sizes = np.abs(array[np.isfinite(array) & (array != 0)].astype(float))
    return float(np.quantile(sizes, 0.999)) if sizes.size else 1.0


def heat(array: np.ndarray) -> dict[str, Any]:
    """Options of `imshow`: from blue through white to red if there are negative values, or else from dark to bright."""
    top = limit(array)
    return (
        {"cmap": "RdBu_r", "vmin": -top, "vmax": top}
        if (array < 0).any()
        else {"cmap": "magma", "vmin": 0, "vmax": top}
    )


def show(axes: Any, array: np.ndarray, **options: Any) -> Any:
    """With no colour map among the `options`, as a photograph."""
    axes.set_axis_off()
    if "cmap" in options:
        return axes.imshow(array, **options)
    return axes.imshow(in_range(array), cmap="gray", vmin=0, vmax=1, **options)
