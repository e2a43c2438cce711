"""One record of a database, a `Datum`: a label, and a picture as bytes, as floats or as the contents of its file."""

import math

import numpy as np
from google.protobuf.message import DecodeError

from jcaffe.errors import DataError
from jcaffe.formats.schema import Datum


def parse_datum(record: bytes) -> Datum:
    try:
        return Datum.FromString(record)
    except DecodeError:
        raise DataError("the record is not a Datum. It is damaged, or was not written for Caffe.") from None


def raw_pixels(datum: Datum) -> np.ndarray:
    """The (channels, height, width) bytes or floats of a record that is not encoded."""
    shape, data = (datum.channels, datum.height, datum.width), datum.data
    values = np.frombuffer(data, np.uint8) if data else np.array(datum.float_data, np.float32)
    if min(shape) < 1 or values.size != math.prod(shape):
        raise DataError(f"the record claims the shape {shape}, but holds {values.size} values. It is damaged.")
    return values.reshape(shape)


def raw_batch(records: list[bytes]) -> tuple[np.ndarray, list[int]] | None:
    """The pixels (N, C, H, W) and the labels at one go, if all the records are sound bytes of one shape."""
    try:
        datums = list(map(Datum.FromString, records))
    except DecodeError:
        return None
    (encoded, *shape), *others = {(datum.encoded, datum.channels, datum.height, datum.width) for datum in datums}
    if others or encoded or min(shape) < 1:
        return None
    data = [datum.data for datum in datums]
    if set(map(len, data)) != {math.prod(shape)}:
        return None
    return np.frombuffer(b"".join(data), np.uint8).reshape(-1, *shape), [datum.label for datum in datums]
