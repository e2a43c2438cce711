"""Pictures as Caffe sees them, which is as OpenCV reads and resizes them: (height, width, channels) bytes, in BGR."""

import io

import numpy as np

from jcaffe.errors import DataError, located
from jcaffe.extras import require
from jcaffe.formats import files


def read_picture(path: files.StrPath, colour: bool | None = True) -> np.ndarray:
    data = files.read_bytes(path, DataError)
    with located(path):
        return decode_picture(data, colour)


def decode_picture(data: bytes, colour: bool | None = True) -> np.ndarray:
    """Three channels if `colour`, one if not, and whichever the file has if None. Transparency is dropped."""
    pillow, operations = require("PIL.Image", "pictures"), require("PIL.ImageOps", "pictures")
    try:
        picture = pillow.open(io.BytesIO(data))
        colour = pillow.getmodebase(picture.mode) != "L" if colour is None else colour
        if not colour:
            picture.draft("L", picture.size)  # a JPEG's own grey plane, as OpenCV takes
        operations.exif_transpose(picture, in_place=True)
        if picture.mode.startswith("I"):  # 16 bits, which Pillow would clip and OpenCV scales
            picture = pillow.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        pixels = np.asarray(picture.convert("RGB" if colour else "L"))
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
        reason = "its format is not known" if isinstance(error, pillow.UnidentifiedImageError) else error
        raise DataError(f"cannot be read as a picture: {reason}.") from None
    return pixels[:, :, ::-1] if colour else pixels[:, :, None]


def encode_picture(picture: np.ndarray, extension: str) -> bytes:
    """The contents of a file with this extension, such as "png". A JPEG has OpenCV's quality of 95."""
    pillow, file = require("PIL.Image", "pictures"), io.BytesIO()
    kind = pillow.registered_extensions().get(f".{extension.lower()}")
    if kind not in pillow.SAVE:
        raise DataError(f'a picture cannot be encoded as "{extension}". Give -encode_type png or jpg.')
    pixels = picture[:, :, ::-1] if picture.shape[2] == 3 else picture[:, :, 0]
    pillow.fromarray(pixels).save(file, kind, **{"JPEG": {"quality": 95}, "PNG": {"compress_level": 1}}.get(kind, {}))
    return file.getvalue()


def resize(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear, in the fixed-point arithmetic of `cv2.resize`. Pillow's would blur a picture as it shrinks it."""
    if picture.shape[:2] == (height, width):
        return picture
    (top, bottom), (above, below) = _neighbours(picture.shape[0], height, flat_edges=False)
    (left, right), (before, after) = _neighbours(picture.shape[1], width, flat_edges=True)

    def across(rows: np.ndarray) -> np.ndarray:
        return (rows.take(left, axis=1) * before[:, None] + rows.take(right, axis=1) * after[:, None]) >> 4

    upper, lower = above[:, None, None] * across(picture[top]), below[:, None, None] * across(picture[bottom])
    return (((upper >> 16) + (lower >> 16) + 2) >> 2).astype(np.uint8)


def _neighbours(old: int, new: int, flat_edges: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each new pixel, the two old ones around its centre, and their weights in 2048ths."""
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    first = np.floor(centres)
    fraction = np.where(flat_edges & ((first < 0) | (first >= old - 1)), 0, centres - first)
    weights = np.rint(np.stack([1 - fraction, fraction]) * 2048).astype(np.int32)
    return np.stack([first, first + 1]).astype(int).clip(0, old - 1), weights
