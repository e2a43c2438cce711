"""Converts images and arrays to the records of a database, and computes a database's mean image."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from jcaffe.data.images import decode_image, encode_image, resize
from jcaffe.data.records import decode_records, record_name
from jcaffe.data.threads import thread_map
from jcaffe.errors import DataError, located
from jcaffe.formats import files
from jcaffe.formats.database import Record
from jcaffe.formats.datum import byte_record, file_record
from jcaffe.limits import Shape


@dataclass(frozen=True)
class ImageConverter:
    """A converter from image files to `Datum` records, with the options of convert_imageset."""

    colour: bool
    size: tuple[int, int] | None
    encoded: bool
    encode_type: str  # if empty, each file's own
    by_kernel: bool = False  # as for `resize`

    def __call__(self, path: str, label: int) -> tuple[bytes, Shape]:
        """Returns a file's record, and its image's (channels, height, width). Raises `DataError` for a bad file."""
        contents = files.read_bytes(path, DataError)
        with located(path):
            return self.pack(decode_image(contents, self.colour), contents, path, label)

    def pack(self, image: np.ndarray, contents: bytes, path: str, label: int) -> tuple[bytes, Shape]:
        """Returns what a call does, for a file whose `contents` have been decoded to `image`."""
        image = resize(image, *self.size, by_kernel=self.by_kernel) if self.size else image
        pixels = image.transpose(2, 0, 1)
        if not (self.encoded or self.encode_type):
            return byte_record(pixels, label, encoded=False), pixels.shape
        if self.size or self.encode_type:
            contents = encode_image(image, self.encode_type or Path(path).suffix[1:])
        return file_record(contents, label), pixels.shape


def numbered_records(samples: Iterable[tuple[np.ndarray, int]], digits: int) -> Iterator[Record]:
    """Yields a record for each pair of uint8 pixels and label, with keys of `digits` digits that count from 0."""
    return ((b"%0*d" % (digits, number), byte_record(*sample)) for number, sample in enumerate(samples))


def record_key(number: int, name: str) -> bytes:
    """Returns the key for a named record, cut to LMDB's limit of 511 bytes. The leading number keeps it unique."""
    return os.fsencode(f"{number:08d}_{name}")[:511]


def chunks(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Groups records into lists of about two megabytes."""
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
    """Returns the float32 (channels, height, width) mean of the records of the database `source`, and their count.

    The sums are float64, so they do not drift as Caffe's float32 sums do. Raises `DataError` if there are no records,
    or if one is damaged or differs in shape.
    """

    def sum_of(chunk: list[Record]) -> tuple[np.ndarray, int]:
        total, count = np.zeros(shape, np.uint32), 0  # a record of floats turns it into float64
        for pixels, *_ in decode_records(source, chunk, None):
            if pixels.shape[1:] != shape:
                raise DataError(
                    f"{record_name(source, chunk[count][0])}: it has the shape {pixels.shape[1:]}, but the first "
                    f"record has {shape}. Convert the images again with -resize_height and -resize_width."
                )
            total, count = total + (pixels.sum(0, np.uint32) if len(pixels) > 1 else pixels[0]), count + len(pixels)
        return total, count

    remaining = _named(source, records)
    if not (first := next(remaining, None)):
        raise DataError(f"{source}: the database has no records.")
    shape = next(decode_records(source, [first], None)).images.shape[1:]
    total, count = np.zeros(shape), 0
    for part, size in thread_map(sum_of, chunks(chain([first], remaining)), group=1):
        total += part
        count += size
    return (total / count).astype(np.float32), count


def _named(source: files.StrPath, records: Iterable[Record]) -> Iterator[Record]:
    with located(source):
        yield from records
