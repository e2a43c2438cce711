"""Decodes, encodes and resizes images as OpenCV, and so Caffe, does: as (height, width, channels) uint8, in BGR.

The arrays are views, with whatever strides spare a copy.
"""

import functools
import io
from typing import Any

import numpy as np

from jcaffe.data.jpeg import decode_jpeg
from jcaffe.data.metadata import orientation, split_metadata
from jcaffe.data.netpbm import with_byte_samples
from jcaffe.errors import DataError, located
from jcaffe.extras import require
from jcaffe.formats import files
from jcaffe.kernels.cpu import processor

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
"""The formats that are read. Pillow knows others, and would hand a PostScript file to Ghostscript."""

MAX_PIXELS = 178_956_970  # above which Pillow opens no image
_PIXELS_PER_BYTE, _BASE_PIXELS = 2**13, 2**24  # a blank PNG of one bit packs about that many into a byte

# The weights of blue, green and red in 32768ths. They differ by the library to which OpenCV leaves a format.
_GREY = {"PNG": (3737, 19234, 9797)} | dict.fromkeys(("GIF", "WEBP", "JPEG2000", "AVIF"), (3735, 19235, 9798))
_OTHER_GREY = (3736, 19234, 9798)

_ENCODING: dict[str, dict] = {"JPEG": {"quality": 95}, "PNG": {"compress_level": 1}, "WEBP": {"lossless": True}}

_EXTRA_SAMPLES = 338  # a tag of TIFF
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"

# By EXIF's orientation: whether rows become columns, and then the steps down and across.
_ORIENTATIONS = {
    2: (0, 1, -1),
    3: (0, -1, -1),
    4: (0, -1, 1),
    5: (1, 1, 1),
    6: (1, 1, -1),
    7: (1, -1, -1),
    8: (1, -1, 1),
}


def read_image(path: files.StrPath, colour: bool | None = True) -> np.ndarray:
    """Reads an image file, as `decode_image` decodes it. Raises `DataError`, naming the file, if that fails."""
    data = files.read_bytes(path, DataError)
    with located(path):
        return decode_image(data, colour)


def decode_image(data: bytes, colour: bool | None = True) -> np.ndarray:
    """Decodes the contents of an image file to (height, width, channels) uint8. Raises `DataError` if that fails.

    The result is BGR if `colour` is True, and grey if it is False. With None it is the image as stored: any alpha
    channel is kept, and the EXIF orientation is ignored.
    """
    bare, exif = split_metadata(data)
    most = min(_BASE_PIXELS + _PIXELS_PER_BYTE * len(bare), MAX_PIXELS // 2)  # above half, Pillow warns
    if (planes := decode_jpeg(bare, colour is False, most)) is None:
        planes, own_exif = _decode_any(bare, colour)
        exif = exif or own_exif
    if colour:
        planes = planes[:3] if len(planes) > 1 else planes.repeat(3, 0)
    if colour is not None and exif:
        # Pillow's exif_transpose also reads XMP, which OpenCV does not. Pillow has already rotated a TIFF.
        swaps, down, across = _ORIENTATIONS.get(orientation(exif), (0, 1, 1))
        planes = (planes.swapaxes(1, 2) if swaps else planes)[:, ::down, ::across]
    return planes.transpose(1, 2, 0)


def _decode_any(data: bytes, colour: bool | None) -> tuple[np.ndarray, bytes]:
    """Returns the planes of an image in any format, grey if `colour` is False, and the EXIF block that Pillow finds."""
    pillow = require("PIL.Image", "pictures")
    try:
        image, planes = _decode(with_byte_samples(data), colour)
    except (OSError, SyntaxError, ValueError, EOFError, pillow.DecompressionBombError) as error:
        reason = "its format is not known" if isinstance(error, pillow.UnidentifiedImageError) else error
        raise DataError(f"cannot be read as an image: {str(reason).rstrip('.')}.") from None
    return _grey(planes[:3], image) if colour is False and len(planes) > 1 else planes, image.info.get("exif") or b""


def _decode(data: bytes, colour: bool | None) -> tuple[Any, np.ndarray]:
    """Returns Pillow's image and its planes."""

    def decode(data: bytes) -> tuple[Any, np.ndarray]:
        image = require("PIL.Image", "pictures").open(io.BytesIO(data), formats=FORMATS)
        if image.height * image.width > _BASE_PIXELS + _PIXELS_PER_BYTE * len(data):
            raise ValueError(f"it declares {image.height} by {image.width} pixels in {len(data)} bytes")
        if colour is False:
            image.draft("L", image.size)  # a JPEG's own grey plane, as OpenCV takes
        return image, _planes(image)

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


def _planes(image: Any) -> np.ndarray:
    """Returns a Pillow image as (channels, height, width) uint8: grey, BGR or BGRA."""
    is_tiff = image.format == "TIFF"
    if image.mode.startswith(("I", "F")):  # 16 bits, which Pillow would clip and OpenCV scales
        return _high_bytes(np.asarray(image))[None]
    if image.mode == "LAB":
        raise DataError(
            "Not supported: colours in Lab, which each library turns into other RGB values. Save it as RGB."
        )
    if image.mode == "CMYK":
        inks, light = _bands(image, "YMC").astype(np.uint16), 255 - _bands(image, "K")
        if is_tiff:  # libtiff adds an opaque alpha
            return np.concatenate([light * (255 - inks) // 255, np.full_like(light, 255)]).astype(np.uint8)
        return (light - (light * inks >> 8)).astype(np.uint8)
    if (image.mode in ("1", "L") and image.format != "GIF") or (is_tiff and image.mode == "LA"):
        return np.asarray(image.convert("L"))[None]
    mode = "RGBA" if image.has_transparency_data else "RGB"
    planes = _bands(image if image.mode == mode else image.convert(mode), "BGRA"[: len(mode)])
    if is_tiff and mode == "RGBA" and _EXTRA_SAMPLES in image.tag_v2:  # libtiff lays it on black
        return np.concatenate([((planes[:3] * planes[3:].astype(np.uint16) + 127) // 255).astype(np.uint8), planes[3:]])
    return planes


def _bands(image: Any, names: str) -> np.ndarray:
    values = b"".join([image.tobytes("raw", name) for name in names])
    return np.frombuffer(values, np.uint8).reshape(-1, image.height, image.width)


def _high_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind == "f" or not 0 <= pixels.min() <= pixels.max() < 2**16:
        raise DataError(
            f"its pixels are {pixels.dtype.name} from {pixels.min():g} to {pixels.max():g}, not unsigned integers of 8 "
            "or 16 bits. Save it as those, or give the values to an HDF5Data layer."
        )
    return (pixels >> 8).astype(np.uint8)


def _grey(planes: np.ndarray, image: Any) -> np.ndarray:
    def mixed(planes: np.ndarray, rounding: int) -> np.ndarray:
        weights = np.array(_GREY.get(image.format, _OTHER_GREY), np.int32)[:, None, None]
        return (((planes * weights).sum(0, np.int32, keepdims=True) + rounding) >> 15).astype(np.uint8)

    if image.format != "PNG":
        return mixed(planes, 2**14)
    gamma = 0.45455 if "srgb" in image.info else image.info.get("gamma") or 1
    if abs(gamma - 1) <= 0.05:
        return mixed(planes, 0)
    # libpng mixes the colours in linear light, if the file says how to get there.
    to_linear, back = (np.rint(255 * np.linspace(0, 1, 256) ** power).astype(np.uint8) for power in (1 / gamma, gamma))
    return np.where((planes == planes[:1]).all(0), planes[:1], back[mixed(to_linear[planes], 2**14)])


def encode_image(image: np.ndarray, extension: str) -> bytes:
    """Encodes a grey or BGR image in the format of a file extension such as "png", with OpenCV's settings.

    Raises `DataError` if the format is unknown or cannot hold the image.
    """
    pillow, file = require("PIL.Image", "pictures"), io.BytesIO()
    if not (kind := extensions().get(f".{extension.lower()}")):
        raise DataError(f'an image cannot be encoded as "{extension}". Give -encode_type png or jpg.')
    bands = [pillow.fromarray(plane) for plane in image.transpose(2, 0, 1)[::-1]]
    try:
        pillow.merge("RGB" if len(bands) == 3 else "L", bands).save(file, kind, **_ENCODING.get(kind, {}))
    except (OSError, ValueError) as error:
        raise DataError(f"the image cannot be encoded as {kind}: {error}.") from None
    return file.getvalue()


@functools.cache
def extensions() -> dict[str, str]:
    """Returns Pillow's name of the format for each supported file extension, such as ".jpg"."""
    known = require("PIL.Image", "pictures").registered_extensions()
    return {extension: kind for extension, kind in known.items() if kind in FORMATS}


def resize(image: np.ndarray, height: int, width: int, by_kernel: bool = False) -> np.ndarray:
    """Resizes a (height, width, channels) uint8 image bilinearly, in the fixed-point arithmetic of `cv2.resize`.

    Pillow's resize would blur an image as it shrinks it. `by_kernel` gives the same pixels several times sooner, but
    takes a tenth of a second to start. Raises `DataError` for a size above `MAX_PIXELS`.
    """
    if image.shape[:2] == (height, width):
        return image
    if height * width > MAX_PIXELS:
        raise DataError(f"an image cannot be resized to {height} by {width}: the limit is {MAX_PIXELS:,} pixels.")
    rows, row_weights = _neighbours(image.shape[0], height, flat_edges=False)
    columns, column_weights = _neighbours(image.shape[1], width, flat_edges=True)
    old = image.transpose(2, 0, 1)
    if by_kernel and (host := processor.host()):
        from jcaffe.kernels.cpu import pixels  # here, so that a converter starts without the emitter

        return pixels.resize(host, old, (rows, row_weights), (columns, column_weights)).transpose(1, 2, 0)
    if image.shape[0] > rows.size:  # some rows are never read
        old, rows = old[:, rows.ravel()], np.arange(rows.size).reshape(rows.shape)

    # Few and long operations, between which threads seldom wait for the GIL.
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
    """Returns the indices of the two old pixels around each new pixel's centre, and their weights in 2048ths."""
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    first = np.floor(centres)
    fraction = np.where(flat_edges & ((first < 0) | (first >= old - 1)), 0, centres - first)
    weights = np.rint(np.stack([1 - fraction, fraction]) * 2048).astype(np.int32)
    return np.stack([first, first + 1]).astype(np.int32).clip(0, old - 1), weights
