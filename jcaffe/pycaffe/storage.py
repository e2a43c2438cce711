"""Holds the memory behind a blob's `data` or `diff`, which is written in place and computed only when it is read."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from jcaffe.graph import Shape
from jcaffe.interop.weights import Mirror


class Deferred(NamedTuple):
    """A value that a pass computes on demand. Its shape is usually known without computing it."""

    value: Callable[[], Any]
    shape: Callable[[], Shape]


class Lazy(Mirror):
    """A `Mirror` whose value may be deferred: the pass that it comes from computes it when it is first read."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self._deferred: Deferred | None = None
        self._is_result = self._was_read = False
        self._stamp, self._blank_stamp = object(), object()
        self._tails: list[tuple[int, Callable[[], Any]]] = []  # the count and the values at each larger size it had

    @property
    def storage(self) -> Self:
        return self

    @property
    def is_watched(self) -> bool:
        """Whether the next pass should compute it eagerly, because its last value was read or a user holds an array."""
        return self._was_read or self.is_held

    @property
    def is_blank(self) -> bool:
        """Whether nothing has been put in it since `clear`."""
        return self.stamp is self._blank_stamp

    @property
    def stamp(self) -> object:
        """A version token: an object that is replaced whenever a pass or the user changes the value."""
        if not self._deferred:
            self.read()
        return self._stamp

    @stamp.setter
    def stamp(self, stamp: object) -> None:
        if not self._deferred:
            self.read()
        self._stamp = stamp

    @property
    def shape(self) -> Shape:
        return self._deferred.shape() if self._deferred else shape_of(self._value)

    def defer(self, deferred: Deferred) -> None:
        """Replaces the value with one that is computed when it is read."""
        self._deferred, self._is_result, self._was_read, self._stamp = deferred, True, False, object()

    def resize(self, shape: Shape) -> None:
        """Resizes as `Blob::Reshape` does: the values stay, unless the blob outgrows its largest size so far."""
        if shape == self.shape:
            return
        count, new_count = math.prod(self.shape), math.prod(shape)
        value = None if self._deferred else self.read()
        current = self._deferred.value if self._deferred else lambda: value
        parts = [(count, current), *(tail for tail in self._tails if tail[0] > count)]
        self._tails = [part for part in parts if part[0] > new_count]
        if new_count > parts[-1][0]:
            self.write(constant(shape))
        elif self._is_result and not self.is_held:
            self._deferred, self._stamp = Deferred(lambda: _overlaid(parts, shape), lambda: shape), object()
        else:
            self.write(_overlaid(parts, shape))

    def materialize(self) -> None:
        """Computes the value now, if it is deferred."""
        if self._deferred:
            super().write(self._deferred.value())
            self._deferred = None

    def lend(self) -> np.ndarray:
        self.materialize()
        self._was_read = self._is_result
        return super().lend()

    def read(self) -> Any:
        self.materialize()
        before = self._value
        if (value := super().read()) is not before:
            self._stamp = object()
        return value

    def write(self, value: Any) -> None:
        self._deferred, self._is_result, self._stamp = None, False, object()
        super().write(value)

    def clear(self, value: Any) -> None:
        """Writes a value, and marks the storage as blank."""
        self.write(value)
        self._blank_stamp = self._stamp


class View:
    """Storage that several blobs share, each in its own shape, as the bottom and the top of a Reshape layer do."""

    def __init__(self, storage: Lazy, shape: Shape) -> None:
        self.storage = storage
        self.find_shape: Callable[[], Shape] = lambda: shape

    @property
    def shape(self) -> Shape:
        return self.find_shape()

    def defer(self, deferred: Deferred) -> None:
        self.find_shape = deferred.shape
        self.storage.defer(deferred)

    def resize(self, shape: Shape) -> None:
        self.find_shape = lambda: shape
        if math.prod(shape) != math.prod(self.storage.shape):
            self.storage.resize(shape)

    def lend(self) -> np.ndarray:
        return self._shaped(self.storage.lend())

    def read(self) -> Any:
        value = self.storage.read()
        if shape_of(value) == self.shape:
            return value
        return self._shaped(value if isinstance(value, Array) else np.asarray(value))

    def write(self, value: Any) -> None:
        self.find_shape = lambda: shape_of(value)
        self.storage.write(value)

    def clear(self, value: Any) -> None:
        self.find_shape = lambda: shape_of(value)
        self.storage.clear(value)

    def _shaped(self, array: Any) -> Any:
        """Returns the array in this view's shape. The sizes disagree only between a blob's `reshape` and the net's."""
        count = math.prod(shape := self.shape)
        if array.size == count:
            return array.reshape(shape)
        return np.ravel(array)[:count].reshape(shape) if array.size > count else np.zeros(shape, np.float32)


def _overlaid(parts: Sequence[tuple[int, Callable[[], Any]]], shape: Shape) -> np.ndarray:
    """Takes each entry from the first of the ever longer `parts` that reaches it."""
    flat, filled = np.empty(math.prod(shape), np.float32), 0
    for count, value in parts:
        if filled < (end := min(count, flat.size)):
            flat[filled:end], filled = np.ravel(value())[filled:end], end
    return flat.reshape(shape)


def constant(shape: Shape, value: float = 0.0) -> np.ndarray:
    """Returns a read-only array that is full of one value and takes no memory."""
    return np.broadcast_to(np.float32(value), shape)


def shape_of(value: Any) -> Shape:
    """Returns the shape as Caffe has it: with no padding, and for an octree that of its bytes."""
    return value.shape if isinstance(value, Array) else np.asarray(value).shape
