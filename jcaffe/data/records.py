"""Decodes the images in a database's records."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from jcaffe.data.images import decode_image
from jcaffe.errors import located
from jcaffe.formats.database import Record
from jcaffe.formats.datum import parse_datum, raw_batch, raw_pixels
from jcaffe.formats.files import StrPath
from jcaffe.formats.schema import Datum

if TYPE_CHECKING:  # a converter starts without the emitter
    from jcaffe.data.lmdb_kernel import Chunk

_SMALL_RECORD_BYTES = 2**15  # below this, a record costs more time in Python than in NumPy
_GROUP_BYTES = 2**19  # a group of this size stays in the CPU's cache


class ImageGroup(NamedTuple):
    """Consecutive images of one shape, which are `images[rows]`, and their labels."""

    images: np.ndarray  # (M, channels, height, width)
    rows: np.ndarray
    labels: np.ndarray | Sequence[int]

    @classmethod
    def of(cls, images: np.ndarray, labels: Sequence[int]) -> Self:
        """Makes a group of all these images."""
        return cls(images, np.arange(len(images)), labels)


def decode_chunk(source: StrPath, chunk: "Chunk", colour: bool | None) -> Iterator[ImageGroup]:
    """Yields a chunk's images, as `decode_records` does. Raw ones come in a view in which one starts at every byte."""
    for start, end in pairwise([*chunk.is_new_shape.nonzero()[0].tolist(), len(chunk.labels)]):
        _, height, width = shape = chunk.shapes[:, start].tolist()
        if width:
            count, strides = len(chunk.buffer) - math.prod(shape) + 1, (1, height * width, width, 1)
            images = np.ndarray((count, *shape), np.uint8, chunk.buffer, strides=strides)
            yield ImageGroup(images, chunk.starts[start:end], chunk.labels[start:end])
        else:
            yield from (_decoded(source, record, colour) for record in chunk.records(slice(start, end)))


def decode_records(source: StrPath, records: Iterable[Record], colour: bool | None) -> Iterator[ImageGroup]:
    """Yields the images of the database `source`'s records: small raw ones in groups, and others one at a time.

    Each group is the whole of its `images`. `colour` applies to encoded records, as in `decode_image`. Raises
    `DataError`, naming the key, for a bad record.
    """
    remaining = iter(records)
    for first in remaining:
        size = len(first[1]) + 256
        some = [first, *islice(remaining, _GROUP_BYTES // size if size < _SMALL_RECORD_BYTES else 0)]
        if batch := raw_batch([value for _, value in some]):
            yield ImageGroup.of(*batch)
        else:
            yield from (_decoded(source, record, colour) for record in some)


def _decoded(source: StrPath, record: Record, colour: bool | None) -> ImageGroup:
    with located(record_name(source, record[0])):
        datum = parse_datum(record[1])
        return ImageGroup.of(pixels_of(datum, colour)[None], [datum.label])


def pixels_of(datum: Datum, colour: bool | None) -> np.ndarray:
    """Returns a record's image as (channels, height, width). `colour` applies if it is encoded."""
    return decode_image(datum.data, colour).transpose(2, 0, 1) if datum.encoded else raw_pixels(datum)


def record_name(source: StrPath, key: bytes) -> str:
    """Describes a record for an error message, by its database and its key."""
    return f'{source}, key "{key.decode(errors="backslashreplace")}"'
