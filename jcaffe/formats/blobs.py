"""Reads and writes `BlobProto`, Caffe's form of one array: within a weights file, or alone as a mean file."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from jcaffe import limits
from jcaffe.errors import DataError, Error, WeightsError, located
from jcaffe.formats import files, wire
from jcaffe.formats.schema import BlobProto, BlobShape, LayerParameter
from jcaffe.limits import Shape

_DATA, _DIFF = BlobProto.DATA_FIELD_NUMBER, BlobProto.DIFF_FIELD_NUMBER
_RAW_TYPES = dict(enumerate(("<f8", "<f4", "<f2", "<i4", "<u4")))  # by NVCaffe's Type


@dataclass(frozen=True, eq=False)
class StoredBlob:
    """A blob as read from a file: its flat float32 values, and the shape that the file declares for them."""

    shape: Shape
    values: np.ndarray
    legacy: bool = False  # given as num, channels, height and width
    raw: bool = False  # as only NVCaffe stores it

    def fits(self, shape: Shape) -> bool:
        """Tells whether this can fill a blob of `shape`. A legacy blob is padded to four axes with leading 1s."""
        return self.shape == ((1,) * (4 - len(shape)) + shape if self.legacy else shape)

    def reshaped(self, shape: Shape) -> "StoredBlob":
        """Returns this blob with `shape` if the shapes differ only in axes of length 1, and otherwise unchanged."""
        same = [size for size in self.shape if size != 1] == [size for size in shape if size != 1]
        return StoredBlob(shape, self.values) if same else self

    def array(self) -> np.ndarray:
        """Returns the values in the declared shape. Raises `WeightsError` if it is invalid or does not match them."""
        if self.values.size != math.prod(limits.dimensions(self.shape, WeightsError)):
            raise WeightsError(f"a blob of shape {self.shape} holds {self.values.size} values. The file is damaged.")
        return self.values.reshape(self.shape)


def decode_blob(message: memoryview) -> StoredBlob:
    """Decodes a serialized `BlobProto`. Raises `DecodeError` if it is malformed.

    Values that are stored as Caffe stores them, in one packed run of floats, are a view of `message`, not a copy.
    """
    runs: list[wire.Field] = []
    rest: list[memoryview] = []
    for field in wire.fields(message):
        if field.number == _DATA and field.payload is None:  # floats tagged one by one are left to protobuf
            runs, rest = [], [message]
            break
        if field.number == _DATA:
            runs.append(field)
        elif field.number != _DIFF:
            rest.append(field.encoded)
    if len(runs) == 1 and (run := runs[0].payload) is not None and len(run) % 4 == 0:
        blob, values = BlobProto.FromString(b"".join(rest)), np.frombuffer(run, "<f4")
    else:
        blob = BlobProto.FromString(b"".join(rest + [field.encoded for field in runs]))
        values = as_float32(_raw_values(blob) if blob.HasField("raw_data") else blob.double_data or blob.data)
    if any(blob.HasField(name) for name in ("num", "channels", "height", "width")):
        return StoredBlob((blob.num, blob.channels, blob.height, blob.width), values, True, blob.HasField("raw_data"))
    return StoredBlob(tuple(blob.shape.dim), values, False, blob.HasField("raw_data"))


def inline_blobs(spec: LayerParameter) -> dict[int, StoredBlob]:
    """Returns the weights that are written in a layer's definition, by index."""
    try:
        return {index: decode_blob(memoryview(blob.SerializeToString())) for index, blob in enumerate(spec.blobs)}
    except DecodeError:
        raise WeightsError("the raw_data of one of its blobs is no whole number of values.") from None


def _raw_values(blob: BlobProto) -> np.ndarray:
    raw, kind = blob.raw_data, np.dtype(_RAW_TYPES[blob.raw_data_type])
    if len(raw) % kind.itemsize:
        raise DecodeError
    return np.frombuffer(raw, kind)


def as_float32(values: Any) -> np.ndarray:
    """Converts stored numbers of any width to float32. As in Caffe, a double that is too large becomes infinity."""
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(np.float32, casting="same_kind", copy=False)


def encode_blob(array: ArrayLike) -> list[wire.Piece]:
    """Serializes an array as a float32 `BlobProto`, in pieces that the caller joins or writes in order."""
    values = np.asarray(array, "<f4")
    header = BlobProto(shape=BlobShape(dim=values.shape)).SerializeToString()
    return [*wire.delimited(_DATA, [values.ravel().view(np.uint8).data]), header]


def read_blob(path: files.StrPath, kind: type[Error] = DataError) -> np.ndarray:
    """Returns the array in a `.binaryproto` file. Raises `kind` if the file is unreadable or holds no array."""
    data = files.read_bytes(path, kind)
    with located(path, kind):
        try:
            blob = decode_blob(memoryview(data))
        except DecodeError:
            blob = None
        if blob is None or not blob.values.size:
            raise kind("this is not a binaryproto file that holds one array, or it is truncated.")
        return blob.array()


def write_blob(path: files.StrPath, array: ArrayLike) -> None:
    """Writes an array to a `.binaryproto` file, atomically. Raises `DataError` if it cannot be written."""
    with files.replacing(path, DataError) as draft:
        draft.write_bytes(b"".join(encode_blob(array)))


def read_mean(path: files.StrPath) -> np.ndarray:
    """Returns the (channels, height, width) mean image in a `.binaryproto` or `.npy` file.

    Raises `DataError` if the file is unreadable or does not hold one image.
    """
    mean = _read_npy(path) if files.read_bytes(path, DataError, size=6) == b"\x93NUMPY" else read_blob(path)
    if mean.ndim < 2 or not mean.size or math.prod(mean.shape[:-3]) != 1:
        raise DataError(f"{path}: a mean image has the shape (channels, height, width), not {mean.shape}.")
    return mean.reshape(-1, *mean.shape[-2:])


def _read_npy(path: files.StrPath) -> np.ndarray:
    """Reads a `.npy` file through a memory map, so that an oversized header causes an error, not an allocation."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of a header that Python 2 wrote, as most mean files have
            return as_float32(np.load(path, mmap_mode="r")).copy()
    except Exception as error:  # NumPy evaluates the header, and lets through whatever that raises
        raise DataError(f"{path}: this is not a NumPy file of numbers, or it is truncated: {error}") from None
