"""Caffe's `Blob`: two arrays that are written in place, and computed only when someone looks."""

import math
import operator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from jax import Array

from jcaffe.errors import DataError
from jcaffe.graph import Edge, Shape
from jcaffe.interop.weights import Mirror


class Origin(Protocol):
    """A pass that can still give what it did not compute."""

    def value(self, edge: Edge) -> Any: ...
    def shape(self, edge: Edge) -> Shape: ...


@dataclass(frozen=True)
class _Shrunk:
    """The first values of what a pass gives."""

    origin: Origin
    kept: Shape

    def value(self, edge: Edge) -> Any:
        return _first(self.origin.value(edge), self.kept)

    def shape(self, edge: Edge) -> Shape:
        return self.kept


class Lazy(Mirror):
    """A mirror whose value may be left with the pass that it comes from."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self._owed: tuple[Origin, Edge] | None = None
        self._is_result = self._was_read = False

    @property
    def is_watched(self) -> bool:
        """Whether the next pass should compute it at once: the last one's was read, or an array is waiting for it."""
        return self._was_read or self.is_held

    @property
    def shape(self) -> Shape:
        return self._owed[0].shape(self._owed[1]) if self._owed else shape_of(self._value)

    def defer(self, origin: Origin, edge: Edge) -> None:
        self._owed, self._is_result, self._was_read = (origin, edge), True, False

    def shrink(self, shape: Shape) -> None:
        if self._owed:
            self._owed = _Shrunk(self._owed[0], shape), self._owed[1]
        else:
            self.write(_first(self.read(), shape))

    def settle(self) -> None:
        if self._owed:
            self.write(self._owed[0].value(self._owed[1]))

    def lend(self) -> np.ndarray:
        self.settle()
        self._was_read = self._is_result
        return super().lend()

    def read(self) -> Any:
        self.settle()
        return super().read()

    def write(self, value: Any) -> None:
        self._owed = None
        super().write(value)


class Blob:
    """`data` and `diff` are float32 arrays of one shape. Write in them with `blob.data[...] = x`."""

    def __init__(self, value: Any, loss_weight: float = 0.0) -> None:
        self._loss_weight = loss_weight  # which Caffe keeps in the diff of a loss's top
        self._blank = constant(shape_of(value), loss_weight)
        self.values, self.gradients = Lazy(value), Lazy(self._blank)

    @property
    def data(self) -> np.ndarray:
        return self.values.lend()

    @data.setter
    def data(self, value: Any) -> None:
        self.data[...] = value

    @property
    def diff(self) -> np.ndarray:
        if self.gradients.shape != self.shape:
            self.clear_diff()
        return self.gradients.lend()

    @diff.setter
    def diff(self, value: Any) -> None:
        self.diff[...] = value

    @property
    def shape(self) -> Shape:
        return self.values.shape

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    num = property(lambda self: self._legacy_size(0))
    channels = property(lambda self: self._legacy_size(1))
    height = property(lambda self: self._legacy_size(2))
    width = property(lambda self: self._legacy_size(3))

    def reshape(self, *sizes: int) -> None:
        """As in Caffe, the values stay unless the blob grows."""
        shape = checked_shape(sizes)
        if math.prod(shape) > self.count:
            self.values.write(constant(shape))
        elif shape != self.shape:
            self.values.shrink(shape)

    def clear_diff(self) -> None:
        self._blank = constant(self.shape, self._loss_weight)
        self.gradients.write(self._blank)

    def gradient(self) -> Any:
        """The diff as it is now. If nothing has been put there it is the loss weight, or None for zero."""
        value = self.gradients.read()
        if value is self._blank or shape_of(value) != self.shape:
            return np.float32(self._loss_weight) if self._loss_weight else None
        return value

    def add_to_diff(self, value: Any) -> None:
        held = self.gradient()
        self.gradients.write(value if held is None else np.add(held, value))

    def _legacy_size(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise DataError(f"A blob of shape {self.shape} has no num, channels, height or width. Use its shape.")
        return (*self.shape, 1, 1, 1, 1)[axis]

    def __repr__(self) -> str:
        return f"Blob(shape={self.shape})"


class Reshaped:
    """A shared blob, as a layer with `share_mode: PERMISSIVE` sees it."""

    def __init__(self, blob: Blob, shape: Shape) -> None:
        self._blob, self.shape, self.count = blob, shape, blob.count

    data = property(lambda self: self._blob.data.reshape(self.shape))
    diff = property(lambda self: self._blob.diff.reshape(self.shape))


class BlobVec(list[Any]):
    """A layer's own blobs."""

    def add_blob(self, *sizes: int) -> None:
        self.append(Blob(constant(checked_shape(sizes))))

    def share(self, index: int, blob: Blob) -> None:
        super().__setitem__(index, blob)

    def __setitem__(self, index: Any, blob: Any) -> None:
        """Copies another blob's values."""
        if not isinstance(blob, Blob | Reshaped):
            raise DataError(f"A layer's blob cannot be replaced by an array. Write in it: [{index}].data[...] = array.")
        if blob.shape != self[index].shape:
            raise DataError(f"The blob has the shape {self[index].shape}, but was given one of {blob.shape}.")
        self[index].data[...] = blob.data


def _first(value: Any, shape: Shape) -> np.ndarray:
    return np.ravel(value)[: math.prod(shape)].reshape(shape)


def constant(shape: Shape, value: float = 0.0) -> np.ndarray:
    """Takes no memory."""
    return np.broadcast_to(np.float32(value), shape)


def shape_of(value: Any) -> Shape:
    """As Caffe has it: with no padding, and for an octree that of its bytes."""
    return value.shape if isinstance(value, Array) else np.asarray(value).shape


def checked_shape(sizes: tuple[Any, ...]) -> Shape:
    try:
        shape = tuple(map(operator.index, sizes))
    except TypeError:
        shape = (-1,)
    if min(shape, default=0) < 0:
        raise DataError(f"A blob takes one whole number for each axis, as in reshape(1, 3, 224, 224), not {sizes}.")
    return shape
