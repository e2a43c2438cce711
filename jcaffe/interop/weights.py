"""Offers JAX's immutable arrays as NumPy arrays that users may write in place at any time.

    weights = HostWeights(jcaffe.load(definition, path))
    kernel = weights.mirrors["conv1", "weight"].lend()
    kernel[0] = 0
    weights.model()(images)  # sees the change, and packs that one layer's weights again

Only memory that has been lent can change, so only that is compared, and only until the last array over it is gone. The
other blobs are not even looked at.
"""

import math
import weakref
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jcaffe.compiler import Tree
from jcaffe.runtime import Model, ParameterPath


class Mirror:
    """An immutable value, with a writable float32 copy on the host that is made when someone asks for one."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._memory: bytearray | None = None
        self._lent: weakref.ref[np.ndarray] | None = None  # the base of every view of the memory
        self._shape: tuple[int, ...] = ()
        self._known = memoryview(b"")  # the bytes of the value, while there is memory to compare with them
        # For each `HostWeights` that uses it: a set, and the path to add to that set whenever the value may change.
        self.readers: list[tuple[set[ParameterPath], ParameterPath]] = []

    def lend(self) -> np.ndarray:
        """Returns a writable array of the value. All such arrays that are alive at one time share their memory."""
        self._touch()
        if self._memory is None:
            self._fill(self._value)
        assert self._memory is not None
        if (flat := self._lent_array()) is None:
            flat = np.frombuffer(self._memory, np.float32)
            self._lent = weakref.ref(flat)
        return self._part(flat)

    @property
    def is_held(self) -> bool:
        """Whether anyone still has an array from `lend`."""
        return self._lent is not None and self._lent() is not None

    def read(self) -> Any:
        """Returns the current value. It is the same object for as long as nobody changes an entry."""
        if self._memory is not None:
            if not self._memory.startswith(self._known):  # by bits, so NaN equals itself
                self._value = jax.device_put(self._part(np.frombuffer(self._memory, np.float32)).copy())
                self._known = _bytes(_floats(self._value))
            if not self.is_held:
                self._forget_memory()
        return self._value

    def write(self, value: Any) -> None:
        """Replaces the value with one that nobody will change. Held arrays show it, unless it outgrows their memory."""
        self._touch()
        self._value = value
        if self.is_held:
            self._fill(value)
        else:
            self._forget_memory()

    def _touch(self) -> None:
        for touched, path in self.readers:
            touched.add(path)

    def _forget_memory(self) -> None:
        self._memory, self._known = None, memoryview(b"")

    def _lent_array(self) -> np.ndarray | None:
        return self._lent() if self._lent else None

    def _part(self, flat: np.ndarray) -> np.ndarray:
        return flat[: math.prod(self._shape)].reshape(self._shape)

    def _fill(self, value: Any) -> None:
        array = _floats(value)
        self._shape, self._known = array.shape, _bytes(array)
        if self._memory is not None and len(self._memory) >= array.nbytes:
            memoryview(self._memory)[: array.nbytes] = self._known
        else:
            self._memory, self._lent = bytearray(self._known), None


class HostWeights:
    """A model's params and state, each blob behind a `Mirror`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.mirrors: dict[ParameterPath, Mirror] = {}
        self._touched: set[ParameterPath] = set()
        self._values: dict[ParameterPath, Any] = {}  # those in the model
        for owner, blobs in (*model.params.items(), *model.state.items()):
            for name, array in blobs.items():
                self.attach((owner, name), Mirror(array))

    def attach(self, path: ParameterPath, mirror: Mirror) -> None:
        """Backs the blob at `path` with this mirror, which other nets may share."""
        self.mirrors[path] = mirror
        mirror.readers.append((self._touched, path))
        self._touched.add(path)

    def model(self) -> Model:
        """Returns the model with the current weights. Later writes do not change it."""
        changed = {}
        for path in list(self._touched):
            if not (mirror := self.mirrors[path]).is_held:
                self._touched.discard(path)
            if (value := mirror.read()) is not self._values.get(path):
                changed[path] = self._values[path] = value
        if changed:
            params, state = (_with(tree, changed) for tree in (self._model.params, self._model.state))
            self._model = replace(self._model, params=params, state=state)  # which keeps the packed weights
        return self._model

    def update(self, *trees: Tree) -> None:
        """Writes the blobs that these trees hold, such as the state that a pass leaves."""
        for tree in trees:
            for owner, blobs in tree.items():
                for name, array in blobs.items():
                    self.mirrors[owner, name].write(array)


def _with(tree: Tree, changed: dict[ParameterPath, Any]) -> Tree:
    return {owner: {name: changed.get((owner, name), x) for name, x in blobs.items()} for owner, blobs in tree.items()}


def _floats(value: Any) -> np.ndarray:
    return np.asarray(value, np.float32, order="C")


def _bytes(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
