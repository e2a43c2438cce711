"""NumPy arrays that users may write in place at any time, over JAX's immutable ones.

    weights = HostWeights(jcaffe.load(definition, path))
    kernel = weights.mirrors["conv1", "weight"].lend()
    kernel[0] = 0
    weights.model()(images)  # sees the change, and prepares that one layer again

Only memory that has been lent can change, so only that is compared, and only until the last array over it is gone.
"""

import math
import weakref
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jcaffe.compiler.model import Model
from jcaffe.compiler.plan import Tree


class Mirror:
    """An immutable value, and a float32 copy of it that is made when someone asks for an array to write in."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._memory: bytearray | None = None
        self._lent: weakref.ref[np.ndarray] | None = None  # the base of every view of the memory
        self._shape: tuple[int, ...] = ()

    def lend(self) -> np.ndarray:
        """A writable array. All that are alive at one time share their memory."""
        if self._memory is None:
            self._fill(self._value)
        assert self._memory is not None
        if (flat := self._borrowed()) is None:
            flat = np.frombuffer(self._memory, np.float32)
            self._lent = weakref.ref(flat)
        return self._part(flat)

    @property
    def is_held(self) -> bool:
        """Whether anyone still has an array from `lend`."""
        return self._borrowed() is not None

    def read(self) -> Any:
        """The value now. It is the very same object for as long as nobody changes an entry."""
        if self._memory is not None:
            if not self._memory.startswith(_bytes(_floats(self._value))):  # by bits, so NaN equals itself
                self._value = jax.device_put(self._part(np.frombuffer(self._memory, np.float32)).copy())
            if not self.is_held:
                self._memory = None
        return self._value

    def write(self, value: Any) -> None:
        """Takes a value that nobody will change. Arrays that are held show it, unless it outgrows their memory."""
        self._value, self._memory = value, self._memory if self.is_held else None
        if self._memory is not None:
            self._fill(value)

    def _borrowed(self) -> np.ndarray | None:
        return self._lent() if self._lent else None

    def _part(self, flat: np.ndarray) -> np.ndarray:
        return flat[: math.prod(self._shape)].reshape(self._shape)

    def _fill(self, value: Any) -> None:
        array = _floats(value)
        self._shape = array.shape
        if self._memory is not None and len(self._memory) >= array.nbytes:
            memoryview(self._memory)[: array.nbytes] = _bytes(array)
        else:
            self._memory, self._lent = bytearray(_bytes(array)), None


class HostWeights:
    """A model's params and state, each blob behind a `Mirror`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        trees = model.params, model.state
        self.mirrors = {(owner, name): Mirror(x) for tree in trees for owner in tree for name, x in tree[owner].items()}

    def model(self) -> Model:
        """The model as the weights are now. Later writes do not change it."""
        model = self._model
        params, state = self._read(model.params), self._read(model.state)
        self._model = replace(model, params=params, state=state)  # which keeps the prepared weights
        return self._model

    def update(self, *trees: Tree) -> None:
        """Writes the blobs that these trees hold, such as the state that a pass leaves."""
        for tree in trees:
            for owner, blobs in tree.items():
                for name, array in blobs.items():
                    self.mirrors[owner, name].write(array)

    def _read(self, tree: Tree) -> Tree:
        return {owner: {name: self.mirrors[owner, name].read() for name in blobs} for owner, blobs in tree.items()}


def _floats(value: Any) -> np.ndarray:
    return np.asarray(value, np.float32, order="C")


def _bytes(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
