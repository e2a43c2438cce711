"""One record of a database, a `Datum`: a label, and a picture as bytes, as floats or as the contents of its file."""

import math

import numpy as np
from google.protobuf.message import DecodeError

from jcaffe.errors import DataError
from jcaffe.formats.schema import Datum

_FLOAT_TAG = Datum.FLOAT_DATA_FIELD_NUMBER << 3 | 5  # 5 is the wire type of four bytes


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


def byte_record(pixels: np.ndarray, label: int, encoded: bool | None = None) -> bytes:
    """From (channels, height, width) bytes. Of Caffe's tools, only convert_imageset stores `encoded: false`."""
    channels, height, width = pixels.shape
    datum = Datum(channels=channels, height=height, width=width, data=pixels.tobytes(), label=label, encoded=encoded)
    return datum.SerializeToString()


def file_record(contents: bytes, label: int) -> bytes:
    return Datum(data=contents, label=label, encoded=True).SerializeToString()


def float_record(values: np.ndarray) -> bytes:
    """From one sample of a blob. Missing axes have size 1, and any beyond the third join the width."""
    channels, height, *rest = *values.shape, 1, 1
    tagged = np.empty(values.size, [("tag", "u1"), ("value", "<f4")])
    tagged["tag"], tagged["value"] = _FLOAT_TAG, values.ravel()
    return Datum(channels=channels, height=height, width=math.prod(rest)).SerializeToString() + tagged.tobytes()
