"""Turns pictures and arrays into the records of a database, and finds a database's mean."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from jcaffe.data.images import decode_image, encode_image, resize
from jcaffe.data.records import decode_records, record_name
from jcaffe.data.threads import in_threads
from jcaffe.errors import DataError, located
from jcaffe.formats import files
from jcaffe.formats.database import Record
from jcaffe.formats.datum import byte_record, file_record
from jcaffe.limits import Shape


@dataclass(frozen=True)
class Packing:
    """How a picture's file becomes a record."""

    colour: bool
    size: tuple[int, int] | None
    encoded: bool
    encode_type: str  # if empty, each file's own

    def __call__(self, path: str, label: int) -> tuple[bytes, Shape]:
        """The record, and the (channels, height, width) of its picture."""
        contents = files.read_bytes(path, DataError)
        with located(path):
            picture = decode_image(contents, self.colour)
            picture = resize(picture, *self.size) if self.size else picture
            pixels = picture.transpose(2, 0, 1)
            if not (self.encoded or self.encode_type):
                return byte_record(pixels, label, encoded=False), pixels.shape
            if self.size or self.encode_type:
                contents = encode_image(picture, self.encode_type or Path(path).suffix[1:])
            return file_record(contents, label), pixels.shape


def numbered_records(samples: Iterable[tuple[np.ndarray, int]], digits: int) -> Iterator[Record]:
    """Pixels and labels, under keys that count from 0."""
    return ((b"%0*d" % (digits, number), byte_record(*sample)) for number, sample in enumerate(samples))


def record_key(number: int, name: str) -> bytes:
    """LMDB takes 511 bytes. The number at the start keeps a shortened key unique."""
    return os.fsencode(f"{number:08d}_{name}")[:511]


def chunks(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Two megabytes at a time."""
    chunk, size = [], 0
    for record in records:
        chunk.append(record)
        size += len(record[1]) + 256
        if size > 2**21:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def mean_image(source: files.StrPath, records: Iterable[Record]) -> tuple[np.ndarray, int]:
    """The mean of the records of the database `source`, and their count. Caffe's float32 sums drift; these do not."""

    def sum_of(chunk: list[Record]) -> tuple[np.ndarray, int]:
        total, count = np.zeros(shape, np.uint32), 0  # a record of floats turns it into float64
        for pixels, _ in decode_records(source, chunk, None):
            if pixels.shape[1:] != shape:
                raise DataError(
                    f"{record_name(source, chunk[count][0])}: it has the shape {pixels.shape[1:]}, but the first "
                    f"record has {shape}. Convert the pictures again with -resize_height and -resize_width."
                )
            total, count = total + (pixels.sum(0, np.uint32) if len(pixels) > 1 else pixels[0]), count + len(pixels)
        return total, count

    remaining = _named(source, records)
    if not (first := next(remaining, None)):
        raise DataError(f"{source}: the database has no records.")
    shape = next(decode_records(source, [first], None)).pixels.shape[1:]
    total, count = np.zeros(shape), 0
    for part, size in in_threads(sum_of, chunks(chain([first], remaining)), group=1):
        total += part
        count += size
    return (total / count).astype(np.float32), count


def _named(source: files.StrPath, records: Iterable[Record]) -> Iterator[Record]:
    with located(source):
        yield from records
