"""Orders and batches the samples of a user's `DataLayer`."""

import os
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from jcaffe.data.batches import Feed
from jcaffe.data.order import Order, RandomSource
from jcaffe.errors import DataError, Error, described, located
from jcaffe.graph import Shape
from jcaffe.layers.custom_data import DataLayer
from jcaffe.limits import CORES


class CustomFeed(Feed):
    """A feed whose samples a `DataLayer` reads. Each has a generator of its own, by the seed and its position."""

    def __init__(
        self, layer: DataLayer, tops: Sequence[str], batch_size: int, random_source: RandomSource, **_: Any
    ) -> None:
        super().__init__(tops, batch_size)
        self._layer, self._random_source = layer, random_source
        with _users_errors(f"{type(layer).__name__}.records"):
            self._records = layer.records()
            if not (hasattr(self._records, "__len__") and hasattr(self._records, "__getitem__")):
                raise DataError(f"it must return a list or the like, not a {type(self._records).__name__}.")
            if not len(self._records):
                raise DataError("there are none.")
        self._order = Order([len(self._records)], random_source, layer.shuffle)

    def __len__(self) -> int:
        return len(self._order)

    @cached_property
    def shapes(self) -> list[Shape]:
        return [array.shape for array in self._sample(0)]

    @property
    def workers(self) -> int:
        return self._workers_by_size(CORES)

    def record(self, position: int) -> str:
        index = self._order.index(position)
        name = f"{type(self._layer).__name__}, record {index}"
        if not isinstance(self._records, list | tuple):  # whose entries may take long to get, or fail again
            return name
        entry = self._records[index]
        return f"{name} ({entry if isinstance(entry, str | os.PathLike) else reprlib.repr(entry)})"

    def read(self, position: int) -> list[np.ndarray]:
        samples = [self._sample(at) for at in range(position, position + self.batch_size)]
        for at, sample in enumerate(samples if self.batch_size > 1 else (), start=position):
            if (shapes := [array.shape for array in sample]) != self.shapes:
                raise DataError(
                    f"{self.record(at)}: its tops have the shapes {shapes}, but those of {self.record(0)} have "
                    f"{self.shapes}. Resize or pad them, or use a batch_size of 1."
                )
        return [np.stack(column, dtype=np.float32) for column in zip(*samples, strict=True)]

    def _sample(self, position: int) -> list[np.ndarray]:
        random = self._random_source.generator("sample", position)
        with _users_errors(self.record(position)):
            sample = self._layer.read(self._records[self._order.index(position)], random)
            # Copies, as the layer may fill the same buffer again.
            arrays = [np.array(top) for top in (sample if isinstance(sample, tuple) else [sample])]
            if len(arrays) != len(self.tops) or any(array.dtype.kind not in "fiub" for array in arrays):
                found = ", ".join(f"{array.dtype} {array.shape}" for array in arrays)
                raise DataError(f"read must return a tuple of {len(self.tops)} arrays of numbers, not: {found}.")
        return arrays


@contextmanager
def _users_errors(where: str) -> Iterator[None]:
    """Raises any exception of the user's code as an `Error` that starts with `where`, and has it as its cause."""
    with located(where):
        try:
            yield
        except Error:
            raise
        except Exception as error:
            raise DataError(described(error)) from error
