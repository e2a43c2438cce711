"""Reads a segmenter's label maps, in which each pixel holds the number of its class."""

import io

import numpy as np

from jcaffe.data.images import FORMATS, decode_image
from jcaffe.errors import DataError, located
from jcaffe.extras import require
from jcaffe.formats import files

_LOSSLESS = "PNG", "BMP", "GIF", "PPM", "TIFF"


def read_label_image(path: files.StrPath) -> np.ndarray:
    """Returns the (height, width, 1) labels of a grey or paletted image. Raises `DataError` for one in colour.

    In a paletted image, such as PASCAL VOC's, the labels are the indices. OpenCV would give the colours' grey levels.
    """
    data = files.read_bytes(path, DataError)
    with located(path):
        pixels = decode_image(data, None)  # which refuses a damaged or huge file
        try:
            image = require("PIL.Image", "pictures").open(io.BytesIO(data), formats=FORMATS)
            own = np.asarray(image) if image.mode in ("P", "1") or image.mode.startswith("I") else None
        except (OSError, SyntaxError, ValueError) as error:
            raise DataError(f"cannot be read as a label map: {error}.") from None
        if image.format not in _LOSSLESS or "jpeg" in str(image.info.get("compression")):
            raise DataError(f"it is a {image.format}, whose compression can change labels. Save label maps as PNG.")
        if own is not None:
            return own.astype(np.uint8 if own.itemsize == 1 else np.int32)[..., None]
        if (pixels[..., :3] != pixels[..., :1]).any():
            raise DataError(
                "it is in colour, but a label map holds a class's number in each pixel. Save it grey or paletted."
            )
        return pixels[..., :1]
