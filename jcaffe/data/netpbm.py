"""Gives the samples of a PGM or PPM file the values that OpenCV reads, where Pillow would stretch them."""

import re

import numpy as np

_GAP = rb"(?:\s|#[^\r\n]*+)++"
_HEADER = re.compile(rb"P([2356])" + (_GAP + rb"(\d{1,9})") * 3 + rb"\s")


def with_byte_samples(data: bytes) -> bytes:
    """Returns a PGM or PPM file as a binary one whose maximum is 255. Any other file is returned as it is.

    OpenCV takes the high byte of a 16-bit sample. It stretches samples to the full range only in an 8-bit text file.
    """
    if not (header := _HEADER.match(data)):
        return data
    kind, width, height, maximum = map(int, header.groups())
    if maximum == 255 or not 0 < maximum < 2**16:
        return data
    if kind in (2, 3):
        words = re.sub(rb"#[^\r\n]*", b"", data[header.end() :]).split()
        samples = np.array([min(int(word), maximum) for word in words], np.int32)
        samples = samples >> 8 if maximum > 255 else samples * 255 // maximum
        kind, body = kind + 3, samples.astype(np.uint8).tobytes()
    else:
        body = data[header.end() :: 2 if maximum > 255 else 1]
    return b"P%d %d %d 255\n" % (kind, width, height) + body
