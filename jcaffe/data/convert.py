"""Turns pictures and arrays into the records of a database, and finds a database's mean."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from jcaffe.data.batches import WORKERS
from jcaffe.data.picture_feeds import decode_records, record_name
from jcaffe.data.pictures import decode_picture, encode_picture, resize
from jcaffe.errors import DataError, located
from jcaffe.formats import files
from jcaffe.formats.database import Record
from jcaffe.formats.datum import byte_record, file_record
from jcaffe.graph import Shape

T = TypeVar("T")
U = TypeVar("U")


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
            picture = decode_picture(contents, self.colour)
            picture = resize(picture, *self.size) if self.size else picture
            pixels = picture.transpose(2, 0, 1)
            if not (self.encoded or self.encode_type):
                return byte_record(pixels, label, encoded=False), pixels.shape
            if self.size or self.encode_type:
                contents = encode_picture(picture, self.encode_type or Path(path).suffix[1:])
            return file_record(contents, label), pixels.shape


def numbered_records(samples: Iterable[tuple[np.ndarray, int]], digits: int) -> Iterator[Record]:
    """Pixels and labels, under keys that count from 0."""
    return ((b"%0*d" % (digits, number), byte_record(*sample)) for number, sample in enumerate(samples))


def record_key(number: int, name: str) -> bytes:
    """LMDB takes 511 bytes. The number at the start keeps a shortened key unique."""
    return os.fsencode(f"{number:08d}_{name}")[:511]


def chunks(records: Iterable[Record]) -> Iterator[list[Record]]:
    """A few megabytes at a time."""
    chunk, size = [], 0
    for record in records:
        chunk.append(record)
        size += len(record[1]) + 256
        if size > 2**22:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def in_threads(function: Callable[[T], U], items: Iterable[T], group: int = 16) -> Iterator[U]:
    """`map`, with only a few results held at a time. Each thread takes a `group` of items at one go."""
    remaining = iter(items)
    ahead: deque[Future[list[U]]] = deque()
    with ThreadPoolExecutor(WORKERS) as pool:
        while some := list(islice(remaining, group)):
            ahead.append(pool.submit(list, map(function, some)))
            if len(ahead) > WORKERS:
                yield from ahead.popleft().result()
        yield from chain.from_iterable(future.result() for future in ahead)


def mean_image(source: files.StrPath, records: Iterable[Record]) -> tuple[np.ndarray, int]:
    """The mean of the records of the database `source`, and their count. Caffe's float32 sums drift; these do not."""
    total, count = None, 0
    for chunk, (pictures, _) in in_threads(lambda c: (c, decode_records(source, c, None)), chunks(records), group=1):
        total = np.zeros(pictures[0].shape) if total is None else total
        for (key, _), picture in zip(chunk, pictures, strict=True):
            if picture.shape != total.shape:
                raise DataError(
                    f"{record_name(source, key)}: it has the shape {picture.shape}, but the first record has "
                    f"{total.shape}. Convert the pictures again with -resize_height and -resize_width."
                )
        total += np.sum(pictures, axis=0, dtype=np.float64)
        count += len(chunk)
    if total is None:
        raise DataError(f"{source}: the database has no records.")
    return (total / count).astype(np.float32), count
