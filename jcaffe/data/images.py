"""Pictures as Caffe sees them, which is as OpenCV reads and resizes them: (height, width, channels) bytes, in BGR.

In memory each channel lies whole, as it does in a record and in a blob.
"""

import functools
import io
from typing import Any

import numpy as np

from jcaffe.data.metadata import orientation, split_metadata
from jcaffe.data.netpbm import with_byte_samples
from jcaffe.errors import DataError, located
from jcaffe.extras import require
from jcaffe.formats import files

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
"""Pillow knows others, and would hand a PostScript file to Ghostscript."""

MOST_PIXELS = 178_956_970  # above which Pillow opens no picture
_PIXELS_FOR_A_BYTE, _PIXELS_FOR_NOTHING = 2**13, 2**24  # a blank PNG of one bit packs about that many into a byte

# The weights of blue, green and red in 32768ths. They differ by the library to which OpenCV leaves a format.
_GREY = {"PNG": (3737, 19234, 9797)} | dict.fromkeys(("GIF", "WEBP", "JPEG2000", "AVIF"), (3735, 19235, 9798))
_OTHER_GREY = (3736, 19234, 9798)

_ENCODING: dict[str, dict] = {"JPEG": {"quality": 95}, "PNG": {"compress_level": 1}, "WEBP": {"lossless": True}}

_EXTRA_SAMPLES = 338  # a tag of TIFF
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"

# By EXIF's orientation: whether rows become columns, and then the steps down and across.
_TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}


def read_image(path: files.StrPath, colour: bool | None = True) -> np.ndarray:
    data = files.read_bytes(path, DataError)
    with located(path):
        return decode_image(data, colour)


def decode_image(data: bytes, colour: bool | None = True) -> np.ndarray:
    """Three channels if `colour`, and one if not. If None, the picture as stored: with any alpha, and not turned."""
    pillow = require("PIL.Image", "pictures")
    bare, exif = split_metadata(data)
    try:
        picture, planes = _decode(with_byte_samples(bare), colour)
    except (OSError, SyntaxError, ValueError, EOFError, pillow.DecompressionBombError) as error:
        reason = "its format is not known" if isinstance(error, pillow.UnidentifiedImageError) else error
        raise DataError(f"cannot be read as a picture: {str(reason).rstrip('.')}.") from None
    if colour is not None:
        if colour:
            planes = planes[:3] if len(planes) > 1 else planes.repeat(3, 0)
        elif len(planes) > 1:
            planes = _grey(planes[:3], picture)
        # Pillow's own turning also heeds XMP, which OpenCV does not. It has already turned a TIFF.
        swaps, down, across = _TURNS.get(orientation(exif or picture.info.get("exif") or b""), (0, 1, 1))
        planes = (planes.swapaxes(1, 2) if swaps else planes)[:, ::down, ::across]
    return planes.transpose(1, 2, 0)


def _decode(data: bytes, colour: bool | None) -> tuple[Any, np.ndarray]:
    """Returns Pillow's image and its planes."""

    def decode(data: bytes) -> tuple[Any, np.ndarray]:
        picture = require("PIL.Image", "pictures").open(io.BytesIO(data), formats=FORMATS)
        if picture.height * picture.width > _PIXELS_FOR_NOTHING + _PIXELS_FOR_A_BYTE * len(data):
            raise ValueError(f"it declares {picture.height} by {picture.width} pixels in {len(data)} bytes")
        if colour is False:
            picture.draft("L", picture.size)  # a JPEG's own grey plane, as OpenCV takes
        return picture, _planes(picture)

    try:
        return decode(data)
    except OSError as error:
        if not data.startswith(_JPEG_START) or "truncated" not in str(error):
            raise
        # A JPEG that lacks only its end marker is whole: what is put in the marker's place changes no pixel.
        first, second = (decode(data + filling * 64 + _JPEG_END) for filling in (b"\0", b"\xa5"))
        if not np.array_equal(first[1], second[1]):
            raise
        return first


def _planes(picture: Any) -> np.ndarray:
    """Grey; or blue, green and red; or those and alpha."""
    is_tiff = picture.format == "TIFF"
    if picture.mode.startswith(("I", "F")):  # 16 bits, which Pillow would clip and OpenCV scales
        return _high_bytes(np.asarray(picture))[None]
    if picture.mode == "LAB":
        raise DataError(
            "Not supported: colours in Lab, which each library turns into other RGB values. Save it as RGB."
        )
    if picture.mode == "CMYK":
        inks, light = _bands(picture, "YMC").astype(np.uint16), 255 - _bands(picture, "K")
        if is_tiff:  # libtiff adds an opaque alpha
            return np.concatenate([light * (255 - inks) // 255, np.full_like(light, 255)]).astype(np.uint8)
        return (light - (light * inks >> 8)).astype(np.uint8)
    if (picture.mode in ("1", "L") and picture.format != "GIF") or (is_tiff and picture.mode == "LA"):
        return np.asarray(picture.convert("L"))[None]
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    planes = _bands(picture if picture.mode == mode else picture.convert(mode), "BGRA"[: len(mode)])
    if is_tiff and mode == "RGBA" and _EXTRA_SAMPLES in picture.tag_v2:  # libtiff lays it on black
        return np.concatenate([((planes[:3] * planes[3:].astype(np.uint16) + 127) // 255).astype(np.uint8), planes[3:]])
    return planes


def _bands(picture: Any, names: str) -> np.ndarray:
    values = b"".join([picture.tobytes("raw", name) for name in names])
    return np.frombuffer(values, np.uint8).reshape(-1, picture.height, picture.width)


def _high_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind == "f" or not 0 <= pixels.min() <= pixels.max() < 2**16:
        raise DataError(
            f"its pixels are {pixels.dtype.name} from {pixels.min():g} to {pixels.max():g}, not unsigned integers of 8 "
            "or 16 bits. Save it as those, or give the values to an HDF5Data layer."
        )
    return (pixels >> 8).astype(np.uint8)


def _grey(planes: np.ndarray, picture: Any) -> np.ndarray:
    def mixed(planes: np.ndarray, rounding: int) -> np.ndarray:
        weights = np.array(_GREY.get(picture.format, _OTHER_GREY), np.int32)[:, None, None]
        return (((planes * weights).sum(0, np.int32, keepdims=True) + rounding) >> 15).astype(np.uint8)

    if picture.format != "PNG":
        return mixed(planes, 2**14)
    gamma = 0.45455 if "srgb" in picture.info else picture.info.get("gamma") or 1
    if abs(gamma - 1) <= 0.05:
        return mixed(planes, 0)
    # libpng mixes the colours in linear light, if the file says how to get there.
    to_linear, back = (np.rint(255 * np.linspace(0, 1, 256) ** power).astype(np.uint8) for power in (1 / gamma, gamma))
    return np.where((planes == planes[:1]).all(0), planes[:1], back[mixed(to_linear[planes], 2**14)])


def encode_image(picture: np.ndarray, extension: str) -> bytes:
    """The contents of a file with this extension, such as "png". The settings are OpenCV's."""
    pillow, file = require("PIL.Image", "pictures"), io.BytesIO()
    if not (kind := extensions().get(f".{extension.lower()}")):
        raise DataError(f'a picture cannot be encoded as "{extension}". Give -encode_type png or jpg.')
    bands = [pillow.fromarray(plane) for plane in picture.transpose(2, 0, 1)[::-1]]
    try:
        pillow.merge("RGB" if len(bands) == 3 else "L", bands).save(file, kind, **_ENCODING.get(kind, {}))
    except (OSError, ValueError) as error:
        raise DataError(f"the picture cannot be encoded as {kind}: {error}.") from None
    return file.getvalue()


@functools.cache
def extensions() -> dict[str, str]:
    """The endings of pictures' files, such as ".jpg", and the format of each."""
    known = require("PIL.Image", "pictures").registered_extensions()
    return {extension: kind for extension, kind in known.items() if kind in FORMATS}


def resize(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear, in the fixed-point arithmetic of `cv2.resize`. Pillow's would blur a picture as it shrinks it."""
    if picture.shape[:2] == (height, width):
        return picture
    if height * width > MOST_PIXELS:
        raise DataError(f"a picture cannot be resized to {height} by {width}: the limit is {MOST_PIXELS:,} pixels.")
    rows, row_weights = _neighbours(picture.shape[0], height, flat_edges=False)
    columns, column_weights = _neighbours(picture.shape[1], width, flat_edges=True)
    old = picture.transpose(2, 0, 1)
    if picture.shape[0] > rows.size:  # some rows are never read
        old, rows = old[:, rows.ravel()], np.arange(rows.size).reshape(rows.shape)

    # Few and long operations, between which threads seldom wait for the interpreter.
    pairs = old.take(columns, 2).astype(np.int32)
    pairs *= column_weights[None, None]
    across = pairs[:, :, 0] + pairs[:, :, 1]
    across >>= 4
    pairs = across.take(rows, 1)
    pairs *= row_weights[None, :, :, None]
    pairs >>= 16
    down = pairs[:, 0] + pairs[:, 1]
    down += 2
    down >>= 2
    return down.astype(np.uint8).transpose(1, 2, 0)


@functools.lru_cache(1024)
def _neighbours(old: int, new: int, flat_edges: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each new pixel, the two old ones around its centre, and their weights in 2048ths."""
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    first = np.floor(centres)
    fraction = np.where(flat_edges & ((first < 0) | (first >= old - 1)), 0, centres - first)
    weights = np.rint(np.stack([1 - fraction, fraction]) * 2048).astype(np.int32)
    return np.stack([first, first + 1]).astype(int).clip(0, old - 1), weights
