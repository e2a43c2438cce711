"""The pictures in a database's records."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from jcaffe.data.images import decode_image
from jcaffe.errors import located
from jcaffe.formats.database import Record
from jcaffe.formats.datum import parse_datum, raw_batch, raw_pixels
from jcaffe.formats.files import StrPath

SMALL = 2**15  # bytes of a record that costs the interpreter more than it costs NumPy
_GROUP = 2**19  # bytes that stay in the cache


class Group(NamedTuple):
    """Consecutive pictures of one shape."""

    pixels: np.ndarray  # (N, channels, height, width)
    labels: list[int]


def decode_records(source: StrPath, records: Iterable[Record], colour: bool | None) -> Iterator[Group]:
    """Small raw records come many at a time, and any others alone. `colour` applies to encoded ones."""
    remaining = iter(records)
    for first in remaining:
        size = len(first[1]) + 256
        some = [first, *islice(remaining, _GROUP // size if size < SMALL else 0)]
        if batch := raw_batch([value for _, value in some]):
            yield Group(*batch)
        else:
            yield from (_decoded(source, record, colour) for record in some)


def _decoded(source: StrPath, record: Record, colour: bool | None) -> Group:
    with located(record_name(source, record[0])):
        datum = parse_datum(record[1])
        pixels = decode_image(datum.data, colour).transpose(2, 0, 1) if datum.encoded else raw_pixels(datum)
    return Group(pixels[None], [datum.label])


def record_name(source: StrPath, key: bytes) -> str:
    return f'{source}, key "{key.decode(errors="backslashreplace")}"'
