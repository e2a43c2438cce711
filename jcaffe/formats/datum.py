"""Reads and writes `Datum`, a database record: a label, and an image as bytes, as floats or as an encoded file."""

import functools
import math
import re
from collections.abc import Iterator
from operator import itemgetter
from typing import cast

import numpy as np
from google.protobuf.message import DecodeError

from jcaffe.errors import DataError
from jcaffe.formats import wire
from jcaffe.formats.schema import Datum
from jcaffe.limits import Shape

_FLOAT_TAG = Datum.FLOAT_DATA_FIELD_NUMBER << 3 | 5  # 5 is the wire type of four bytes
_DATA_TAG = bytes([Datum.DATA_FIELD_NUMBER << 3 | 2])  # and 2 that of a string
_SIZES = re.compile(rb"\x08%s\x10%s\x18%s" % ((rb"[\x80-\xff]{0,3}[\x00-\x7f]",) * 3))  # the first three fields
_LONGEST_TAIL = 14  # more than a label and `encoded` can take


def parse_datum(record: bytes) -> Datum:
    """Parses a record's value. Raises `DataError` if it is not a `Datum`."""
    try:
        return Datum.FromString(record)
    except DecodeError:
        raise DataError("the record is not a Datum. It is damaged, or was not written for Caffe.") from None


def raw_pixels(datum: Datum) -> np.ndarray:
    """Returns the (channels, height, width) uint8 or float32 pixels of a record that is not encoded.

    Raises `DataError` if their number does not match the record's shape.
    """
    shape, data = (datum.channels, datum.height, datum.width), datum.data
    values = np.frombuffer(data, np.uint8) if data else np.array(datum.float_data, np.float32)
    if min(shape) < 1 or values.size != math.prod(shape):
        raise DataError(f"the record claims the shape {shape}, but holds {values.size} values. It is damaged.")
    return values.reshape(shape)


def raw_batch(records: list[bytes]) -> tuple[np.ndarray, list[int]] | None:
    """Returns the pixels (N, C, H, W) and the labels of many records, without parsing each one.

    Returns None unless all the records have one shape and the layout that `byte_record` writes.
    """
    if not (sizes := _SIZES.match(records[0])) or not (shape := _shape(sizes[0])):
        return None
    head = _head(shape)
    start, end = len(head), len(head) + math.prod(shape)

    def parts(start: int, end: int) -> Iterator[bytes]:
        return map(itemgetter(slice(start, end)), records)

    if set(parts(0, start)) != {head} or min(map(len, records)) < end:
        return None
    if None in (labels := list(map(_label, parts(end, end + _LONGEST_TAIL)))):
        return None
    values = b"".join(parts(start, end)) if len(records) > 1 else memoryview(records[0])[start:end]
    return np.frombuffer(values, np.uint8).reshape(-1, *shape), cast(list[int], labels)


def byte_record(pixels: np.ndarray, label: int, encoded: bool | None = None) -> bytes:
    """Serializes (channels, height, width) uint8 pixels and a label as a `Datum`.

    With `encoded=None` that field is left out. Of Caffe's tools, only convert_imageset stores `encoded: false`.
    """
    return b"".join((_head(pixels.shape), np.ascontiguousarray(pixels).data, _tail(label, encoded)))


@functools.lru_cache(256)
def _shape(sizes: bytes) -> Shape | None:
    datum = Datum.FromString(sizes)
    return shape if min(shape := (datum.channels, datum.height, datum.width)) > 0 else None


@functools.lru_cache(256)
def _head(shape: Shape) -> bytes:
    """Returns the bytes that come before a record's pixels."""
    channels, height, width = shape
    sizes = Datum(channels=channels, height=height, width=width).SerializeToString()
    return sizes + _DATA_TAG + wire.varint(math.prod(shape))


@functools.lru_cache(2**15)
def _tail(label: int, encoded: bool | None) -> bytes:
    """Returns the bytes that come after a record's pixels."""
    return Datum(label=label, encoded=encoded).SerializeToString()


@functools.lru_cache(2**15)
def _label(tail: bytes) -> int | None:
    """Returns the label in the bytes after a record's pixels, or None if they hold anything else."""
    try:
        label = Datum.FromString(tail).label
    except DecodeError:
        return None
    return label if tail in (b"", _tail(label, None), _tail(label, False)) else None


def file_record(contents: bytes, label: int) -> bytes:
    """Serializes the contents of an image file and a label as an encoded `Datum`."""
    return Datum(data=contents, label=label, encoded=True).SerializeToString()


def float_record(values: np.ndarray) -> bytes:
    """Serializes one sample of a blob as floats. Missing axes get size 1, and any beyond the third join the width."""
    channels, height, *rest = *values.shape, 1, 1
    tagged = np.empty(values.size, [("tag", "u1"), ("value", "<f4")])
    tagged["tag"], tagged["value"] = _FLOAT_TAG, values.ravel()
    return Datum(channels=channels, height=height, width=math.prod(rest)).SerializeToString() + tagged.tobytes()
