"""Reuses the memory of batches. Getting fresh memory from the operating system takes a third of a raw batch's time."""

import math
import weakref
from collections import deque

import numpy as np
from numpy.typing import DTypeLike

from jcaffe.limits import Shape

_ALIGNMENT = 64  # bytes; on the CPU, JAX then takes an array without copying it


class BufferPool:
    """A thread-safe pool of buffers for arrays."""

    def __init__(self) -> None:
        self._spare: deque[np.ndarray] = deque(maxlen=4)
        # Once glibc has seen so large a block freed, it keeps smaller ones, such as those of a resize, for next time.
        np.empty(2**24, np.uint8)

    def empty(self, shape: Shape, dtype: DTypeLike = np.float32) -> np.ndarray:
        """Returns an uninitialized array. Its memory rejoins the pool once it and all its views are gone."""
        size = np.dtype(dtype).itemsize * math.prod(shape) + _ALIGNMENT
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = np.empty(0, np.uint8)
        if memory.size != size:
            memory = np.empty(size, np.uint8)
        # Made through a buffer, `values` is the base of all its views, where otherwise `memory` would be.
        values = np.frombuffer(memory.data, dtype, math.prod(shape), -memory.ctypes.data % _ALIGNMENT)
        weakref.finalize(values, self._spare.append, memory)
        return values.reshape(shape)
