"""Decodes the images in a database's records."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from jcaffe.data.images import decode_image
from jcaffe.errors import located
from jcaffe.formats.database import Record
from jcaffe.formats.datum import parse_datum, raw_batch, raw_pixels
from jcaffe.formats.files import StrPath

SMALL_RECORD_BYTES = 2**15  # below this, a record costs more time in Python than in NumPy
_GROUP_BYTES = 2**19  # a group of this size stays in the CPU's cache


class ImageGroup(NamedTuple):
    """Consecutive images of one shape, and their labels."""

    pixels: np.ndarray  # (N, channels, height, width)
    labels: list[int]


def decode_records(source: StrPath, records: Iterable[Record], colour: bool | None) -> Iterator[ImageGroup]:
    """Yields the images of the database `source`'s records: small raw ones in groups, and others one at a time.

    `colour` applies to encoded records, as in `decode_image`. Raises `DataError`, naming the key, for a bad record.
    """
    remaining = iter(records)
    for first in remaining:
        size = len(first[1]) + 256
        some = [first, *islice(remaining, _GROUP_BYTES // size if size < SMALL_RECORD_BYTES else 0)]
        if batch := raw_batch([value for _, value in some]):
            yield ImageGroup(*batch)
        else:
            yield from (_decoded(source, record, colour) for record in some)


def _decoded(source: StrPath, record: Record, colour: bool | None) -> ImageGroup:
    with located(record_name(source, record[0])):
        datum = parse_datum(record[1])
        pixels = decode_image(datum.data, colour).transpose(2, 0, 1) if datum.encoded else raw_pixels(datum)
    return ImageGroup(pixels[None], [datum.label])


def record_name(source: StrPath, key: bytes) -> str:
    """Describes a record for an error message, by its database and its key."""
    return f'{source}, key "{key.decode(errors="backslashreplace")}"'
