"""Pictures as Caffe sees them, which is as OpenCV reads and resizes them: (height, width, channels) bytes, in BGR."""

import io

import numpy as np

from jcaffe.errors import DataError, located
from jcaffe.extras import require
from jcaffe.formats import files

# The weights of red, green and blue in 32768ths, and what is added for rounding. OpenCV leaves a PNG to libpng.
_GREY, _PNG_GREY = np.array([9798, 19234, 3736, 2**14], np.int32), np.array([9797, 19234, 3737, 0], np.int32)


def read_picture(path: files.StrPath, colour: bool | None = True) -> np.ndarray:
    data = files.read_bytes(path, DataError)
    with located(path):
        return decode_picture(data, colour)


def decode_picture(data: bytes, colour: bool | None = True) -> np.ndarray:
    """Three channels if `colour`, and one if not. If None, the picture as stored: with any alpha, and not turned."""
    pillow, operations = require("PIL.Image", "pictures"), require("PIL.ImageOps", "pictures")
    try:
        picture = pillow.open(io.BytesIO(data))
        weights = _PNG_GREY if picture.format == "PNG" else _GREY
        if colour is False:
            picture.draft("L", picture.size)  # a JPEG's own grey plane, as OpenCV takes
        if colour is not None:
            operations.exif_transpose(picture, in_place=True)
        if picture.mode.startswith(("I", "F")):  # 16 bits, which Pillow would clip and OpenCV scales
            picture = pillow.fromarray(_high_bytes(np.asarray(picture)))
        if colour is None and picture.mode != "L" and picture.has_transparency_data:
            return np.asarray(picture.convert("RGBA"))[:, :, [2, 1, 0, 3]]
        mode = "RGB" if colour or picture.mode not in ("1", "L", "LA") else "L"
        pixels = np.atleast_3d(picture if picture.mode == mode else picture.convert(mode))
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
        reason = "its format is not known" if isinstance(error, pillow.UnidentifiedImageError) else error
        raise DataError(f"cannot be read as a picture: {reason}.") from None
    if colour is False and mode == "RGB":
        return ((pixels @ weights[:3] + weights[3]) >> 15).astype(np.uint8)[:, :, None]
    return pixels[:, :, ::-1]


def _high_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind == "f" or not 0 <= pixels.min() <= pixels.max() < 2**16:
        raise DataError(
            f"its pixels are {pixels.dtype.name} from {pixels.min():g} to {pixels.max():g}, not unsigned integers of 8 "
            "or 16 bits. Save it as those, or give the values to an HDF5Data layer."
        )
    return (pixels >> 8).astype(np.uint8)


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

    planes = np.empty((picture.shape[2], height, width), np.uint8)
    for channel in range(len(planes)):  # one at a time stays in the cache, and is four times faster
        across = (picture[:, left, channel] * before + picture[:, right, channel] * after) >> 4
        upper, lower = across[top] * above[:, None], across[bottom] * below[:, None]
        planes[channel] = ((upper >> 16) + (lower >> 16) + 2) >> 2
    return planes.transpose(1, 2, 0)


def _neighbours(old: int, new: int, flat_edges: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each new pixel, the two old ones around its centre, and their weights in 2048ths."""
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    first = np.floor(centres)
    fraction = np.where(flat_edges & ((first < 0) | (first >= old - 1)), 0, centres - first)
    weights = np.rint(np.stack([1 - fraction, fraction]) * 2048).astype(np.int32)
    return np.stack([first, first + 1]).astype(int).clip(0, old - 1), weights
