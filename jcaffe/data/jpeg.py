"""Decodes an ordinary JPEG with little Python and no copying, so that the GIL is free for nearly all of the time."""

import struct

import numpy as np

from jcaffe.data.pillow_memory import pixel_memory
from jcaffe.extras import require

_FRAMES = (0xC0, 0xC1, 0xC2)  # the markers of a baseline, an extended and a progressive frame
_OTHER_SEGMENTS = (0xC4, 0xDB, 0xDD, 0xE0, 0xEE)  # tables, the restart interval, and JFIF's and Adobe's colours
_SEGMENT, _FRAME = struct.Struct(">BBH"), struct.Struct(">BHHB")


def decode_jpeg(data: bytes, is_grey: bool, max_pixels: int) -> np.ndarray | None:
    """Returns the (channels, height, width) pixels of a JPEG without metadata: BGR, or its own grey plane.

    Returns None for a file that is of another format, unusual, damaged or larger than `max_pixels`.
    """
    bits, height, width, components = _frame(data)
    if bits != 8 or components not in (1, 3) or not 0 < height * width <= max_pixels:
        return None
    mode = "L" if is_grey or components == 1 else "RGBX"
    pillow = require("PIL.Image", "pictures")
    image = pillow.new(mode, (width, height), None)
    try:
        image.frombytes(data, "jpeg", mode, "")
    except (OSError, ValueError):
        return None
    return pixel_memory(pillow, image).transpose(2, 0, 1)[2::-1]


def _frame(data: bytes) -> tuple[int, ...]:
    """Returns a JPEG's bits, height, width and components, or zeros unless only well-formed segments precede them.

    The decoder trusts these sizes, so the frame must be the very one that libjpeg will find.
    """
    at = 2 if data.startswith(b"\xff\xd8") else len(data)
    while at + _SEGMENT.size + _FRAME.size <= len(data):
        start, marker, size = _SEGMENT.unpack_from(data, at)
        if start == 0xFF and marker in _FRAMES:
            return _FRAME.unpack_from(data, at + _SEGMENT.size)
        if start != 0xFF or marker not in _OTHER_SEGMENTS or size < 2:
            break
        at += 2 + size
    return 0, 0, 0, 0
