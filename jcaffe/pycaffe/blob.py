"""Defines pycaffe's `Blob`, and `BlobVec`, the list of blobs that a layer owns."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jcaffe.errors import DataError
from jcaffe.graph import Shape
from jcaffe.pycaffe.storage import Lazy, View, constant


class Blob:
    """A Caffe blob, whose `data` and `diff` are float32 arrays of one shape. Write with `blob.data[...] = x`."""

    def __init__(self, value: Any, loss_weight: float = 0.0) -> None:
        self._loss_weight = loss_weight  # which Caffe keeps in the diff of a loss's top
        self.values: Lazy | View = Lazy(value)
        self.gradients: Lazy | View = Lazy(value)
        self.clear_diff()

    @property
    def data(self) -> np.ndarray:
        """The values, as a writable array that stays tied to the blob. Reading it may compute them."""
        return self.values.lend()

    @data.setter
    def data(self, value: Any) -> None:
        self.data[...] = value

    @property
    def diff(self) -> np.ndarray:
        """The gradient, as a writable array that stays tied to the blob. Reading it may compute it."""
        self._fit_diff()
        return self.gradients.lend()

    @diff.setter
    def diff(self, value: Any) -> None:
        self.diff[...] = value

    @property
    def shape(self) -> Shape:
        return self.values.shape

    @property
    def count(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    num = property(lambda self: self._legacy_size(0))
    channels = property(lambda self: self._legacy_size(1))
    height = property(lambda self: self._legacy_size(2))
    width = property(lambda self: self._legacy_size(3))

    def reshape(self, *sizes: int) -> None:
        """Changes the shape. As in Caffe, the values stay unless the blob outgrows the largest size that it has had."""
        if (shape := checked_shape(sizes)) != self.shape:
            self.values.resize(shape)
            self._fit_diff()

    def reshaped(self, shape: Shape) -> "Blob":
        """Returns a blob over the same data and diff, as a layer with `share_mode: PERMISSIVE` sees this one."""
        blob = Blob(constant(shape))
        blob.values, blob.gradients = View(self.values.storage, shape), View(self.gradients.storage, shape)
        return blob

    def clear_diff(self) -> None:
        """Resets the diff to zero or, for the top of a loss, to its loss weight."""
        self.gradients.clear(constant(self.shape, self._loss_weight))

    def gradient(self) -> Any:
        """Returns the diff as it is now. If nothing has been put there, that is the loss weight, or None for zero."""
        self._fit_diff()
        if self.gradients.storage.is_blank:
            return np.float32(self._loss_weight) if self._loss_weight else None
        return self.gradients.read()

    def _fit_diff(self) -> None:
        """Gives the diff the data's shape, which a forward pass may have changed."""
        if (shape := self.shape) != self.gradients.shape:
            if self.gradients.storage.is_blank or self._loss_weight:
                self.clear_diff()
            else:
                self.gradients.resize(shape)

    def _legacy_size(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise DataError(f"A blob of shape {self.shape} has no num, channels, height or width. Use its shape.")
        return (*self.shape, 1, 1, 1, 1)[axis]

    def __repr__(self) -> str:
        return f"Blob(shape={self.shape})"


class BlobVec(list[Blob]):
    """The list of a layer's own blobs. After `blobs[i] = blob` the layer uses that same object, as in Caffe."""

    on_assign: Callable[[int, Blob], None] | None = None  # set by the net that has the layer

    def add_blob(self, *sizes: int) -> None:
        """Appends a blob of zeros with these axis sizes."""
        self.append(Blob(constant(checked_shape(sizes))))

    def put(self, index: int, blob: Blob) -> None:
        """Replaces a blob without telling the net."""
        super().__setitem__(index, blob)

    def __setitem__(self, index: Any, blob: Any) -> None:
        if isinstance(index, slice):
            places, blobs = range(len(self))[index], list(blob)
            if len(blobs) != len(places):
                raise DataError(f"{len(places)} blobs of a layer cannot be replaced by {len(blobs)}.")
            for place, each in zip(places, blobs, strict=True):
                self[place] = each
        elif not isinstance(blob, Blob):
            raise DataError(f"A layer's blob cannot be replaced by an array. Write in it: [{index}].data[...] = array.")
        else:
            self.put(index, blob)
            if self.on_assign:
                self.on_assign(index % len(self), blob)


def checked_shape(sizes: tuple[Any, ...]) -> Shape:
    """Returns the sizes as a shape. Raises `DataError` unless each is an integer of at least 0."""
    try:
        shape = tuple(map(operator.index, sizes))
    except TypeError:
        shape = (-1,)
    if min(shape, default=0) < 0:
        raise DataError(f"A blob takes one whole number for each axis, as in reshape(1, 3, 224, 224), not {sizes}.")
    return shape
