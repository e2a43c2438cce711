"""Implements `caffe.io`, which converts between images, protobuf messages and arrays."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from jcaffe.errors import DataError, DefinitionError, quoted
from jcaffe.extras import require
from jcaffe.formats import files
from jcaffe.formats.datum import raw_pixels
from jcaffe.pycaffe.proto import caffe_pb2
from jcaffe.pycaffe.resizing import resize_image

_LEGACY_AXES = "num", "channels", "height", "width"
_LUMINANCE = np.array([0.2125, 0.7154, 0.0721])  # scikit-image's, which are not OpenCV's
_LIBRARY_NAMES = {"skimage": "skimage", "resize": "skimage.transform.resize", "zoom": "scipy.ndimage.zoom"}


def __getattr__(name: str) -> NoReturn:
    if name in _LIBRARY_NAMES:
        raise DefinitionError(f"Not supported: caffe.io.{name}. It is {_LIBRARY_NAMES[name]}: import that instead.")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class ShapeError(DataError, ValueError):
    """Raised for an array of the wrong shape. It is a `ValueError`, as in pycaffe, because scripts catch that."""


def blobproto_to_array(blob: Any, return_diff: bool = False) -> np.ndarray:
    """Returns the data of a `BlobProto`, or its diff, as float64. Raises `ShapeError` if its shape does not fit."""
    values = np.array(blob.diff if return_diff else blob.data, float)
    is_legacy = any(map(blob.HasField, _LEGACY_AXES))
    shape = tuple(getattr(blob, axis) for axis in _LEGACY_AXES) if is_legacy else tuple(blob.shape.dim)
    if values.size != math.prod(shape):
        raise ShapeError(f"The blob has the shape {shape}, but holds {values.size} values.")
    return values.reshape(shape)


def array_to_blobproto(arr: Any, diff: Any = None) -> caffe_pb2.BlobProto:
    """Returns a `BlobProto` with this data and, if one is given, this diff."""
    shape, diffs = caffe_pb2.BlobShape(dim=np.shape(arr)), [] if diff is None else _floats(diff)
    return caffe_pb2.BlobProto(shape=shape, data=_floats(arr), diff=diffs)


def arraylist_to_blobprotovector_str(arraylist: Iterable[Any]) -> bytes:
    """Serializes arrays as a `BlobProtoVector`."""
    return caffe_pb2.BlobProtoVector(blobs=map(array_to_blobproto, arraylist)).SerializeToString()


def blobprotovector_str_to_arraylist(serialized: bytes) -> list[np.ndarray]:
    """Parses a serialized `BlobProtoVector` into a list of arrays."""
    return [blobproto_to_array(blob) for blob in caffe_pb2.BlobProtoVector.FromString(serialized).blobs]


def array_to_datum(arr: np.ndarray, label: int | None = None) -> caffe_pb2.Datum:
    """Converts a (channels, height, width) array to a `Datum`. uint8 is stored as bytes, and the rest as floats."""
    if arr.ndim != 3:
        raise ShapeError(f"A Datum holds an array of shape (channels, height, width), not {arr.shape}.")
    values: dict[str, Any] = {"data": arr.tobytes()} if arr.dtype == np.uint8 else {"float_data": _floats(arr)}
    channels, height, width = arr.shape
    number = None if label is None else int(label)
    return caffe_pb2.Datum(channels=channels, height=height, width=width, label=number, **values)


def datum_to_array(datum: Any) -> np.ndarray:
    """Converts a `Datum` to a (channels, height, width) array: uint8 if it holds bytes, and otherwise float64."""
    return raw_pixels(datum).astype(np.uint8 if datum.data else float)


def load_image(filename: files.StrPath, color: bool = True) -> np.ndarray:
    """Reads an image file as float32 from 0 to 1.

    The result is (height, width, 3) in RGB order, or (height, width, 1) if not `color`. Raises `DataError` if the file
    cannot be read.
    """
    pillow = require("PIL.Image", "pictures")
    try:
        image = pillow.open(io.BytesIO(files.read_bytes(filename, DataError)))
        if image.mode.startswith("I"):
            pixels = np.atleast_3d(image) / 65535
        else:
            pixels = np.atleast_3d(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")) / 255
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError):
        raise DataError(f"{filename}: cannot be read as an image.") from None
    if pixels.shape[2] == 1:
        return np.repeat(pixels, 3 if color else 1, 2).astype(np.float32)
    return (pixels if color else pixels @ _LUMINANCE[:, None]).astype(np.float32)


def oversample(images: Sequence[np.ndarray], crop_dims: Any) -> np.ndarray:
    """Returns ten crops of each (height, width, channels) image: the four corners, the centre, and their mirrors.

    Raises `ShapeError` if an image is smaller than `crop_dims`, which is a height and a width.
    """
    height, width = crop_dims
    crops = []
    for image in images:
        down, across = image.shape[0] - height, image.shape[1] - width
        if min(down, across) < 0:
            raise ShapeError(f"An image of shape {image.shape} is too small for crops of {height} by {width}.")
        corners = (0, 0), (0, across), (down, 0), (down, across), (down // 2, across // 2)
        plain = [image[top : top + height, left : left + width] for top, left in corners]
        crops += plain + [crop[:, ::-1] for crop in plain]
    return np.array(crops, np.float32)


class Transformer:
    """A preprocessor of images for a net's inputs. `inputs` gives each input's shape, by name.

    The steps are: resize, `transpose`, `channel_swap`, times `raw_scale`, minus `mean`, times `input_scale`.
    """

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, np.ndarray] = {}
        self.input_scale: dict[str, float] = {}

    def preprocess(self, in_: str, data: np.ndarray) -> np.ndarray:
        """Converts a (height, width, channels) image to one sample of the input `in_`."""
        size, x = self._shape(in_)[2:], np.array(data, np.float32)
        if x.shape[:2] != size:
            x = resize_image(x, size)
        if in_ in self.transpose:
            x = x.transpose(self.transpose[in_])
        if in_ in self.channel_swap:
            x = x[list(self.channel_swap[in_])]
        x *= self.raw_scale.get(in_, 1)
        try:
            x -= self.mean.get(in_, 0)
        except ValueError:
            raise ShapeError(
                f"The mean has the shape {self.mean[in_].shape}, but the image has {x.shape}. To put its channels "
                f'first, call set_transpose("{in_}", (2, 0, 1)).'
            ) from None
        x *= self.input_scale.get(in_, 1)
        return x

    def deprocess(self, in_: str, data: np.ndarray) -> np.ndarray:
        """Undoes all the steps of `preprocess` but the resizing."""
        self._shape(in_)
        x = np.array(data, np.float32).squeeze()
        x = x[None] if x.ndim == 2 and in_ in self.transpose else x
        x /= self.input_scale.get(in_, 1)
        x += self.mean.get(in_, 0)
        x /= self.raw_scale.get(in_, 1)
        if in_ in self.channel_swap:
            x = x[np.argsort(self.channel_swap[in_])]
        return x.transpose(np.argsort(self.transpose[in_])) if in_ in self.transpose else x

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """Sets the order of the axes. (2, 0, 1) puts an image's channels first."""
        self.transpose[in_] = _of_length(order, len(self._shape(in_)) - 1, f'axis of a sample of "{in_}"')

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """Sets the order of the channels. (2, 1, 0) turns RGB into BGR."""
        self.channel_swap[in_] = _of_length(order, self._shape(in_)[1], f'channel of "{in_}"')

    def set_raw_scale(self, in_: str, scale: float) -> None:
        """Sets the factor that is applied before the mean is subtracted."""
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_input_scale(self, in_: str, scale: float) -> None:
        """Sets the factor that is applied after the mean is subtracted."""
        self._shape(in_)
        self.input_scale[in_] = scale

    def set_mean(self, in_: str, mean: Any) -> None:
        """Sets the mean: one value for each channel, or a (channels, height, width) image, resized if need be."""
        _, channels, *size = self._shape(in_)
        mean = np.asarray(mean)
        if mean.ndim == 1:
            mean = _of_length(mean, channels, f'channel of "{in_}"')[:, None, None]
        elif mean.ndim not in (2, 3):
            raise ShapeError(f"A mean has the shape (channels,) or (channels, height, width), not {mean.shape}.")
        elif list(mean.shape[-2:]) != size:
            mean = resize_image(mean.reshape(-1, *mean.shape[-2:]).transpose(1, 2, 0), size).transpose(2, 0, 1)
        self.mean[in_] = mean

    def _shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise DataError(f'"{name}" is not one of the inputs {quoted(self.inputs)} that the Transformer was given.')
        return tuple(self.inputs[name])


def _of_length(values: Any, length: int, what: str) -> Any:
    if len(values) != length:
        raise ShapeError(f"One value is needed for each {what}, so {length}, but {len(values)} are given.")
    return values


def _floats(array: Any) -> list[float]:
    return np.asarray(array, float).ravel().tolist()
