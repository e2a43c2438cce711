"""Makes batches from arrays in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jcaffe import plugins
from jcaffe.data.batches import Batches, Feed
from jcaffe.data.order import Order, RandomSource
from jcaffe.errors import DataError
from jcaffe.graph import Shape


def array_batches(
    arrays: Mapping[str, Any],
    batch_size: int,
    *,
    seed: int = 0,
    shuffle: bool = False,
    start: int = 0,
    replicas: int = 1,
    share: Sequence[int] | None = None,
) -> Batches:
    """Returns an endless iterator of batches, like `Net.batches`, from arrays with one row for each sample.

    `arrays` maps blob names to arrays, or to lists of octrees. They are not copied, and become float32 a batch at a
    time. A batch wraps around from the last row to the first. `shuffle` draws a new order for each epoch, from `seed`.
    For `start`, `replicas` and `share`, see `Batches`.

    Raises `DataError` if the arrays are not numeric or differ in length, or if an option is invalid.
    """
    feeds = array_feeds(arrays, batch_size, shuffle, seed)
    return Batches(lambda: feeds, start, replicas, share)


def array_feeds(arrays: Mapping[str, Any], batch_size: int, shuffle: bool, seed: int) -> list[Feed]:
    """Returns the feeds behind `array_batches`."""
    if not (isinstance(batch_size, int | np.integer) and batch_size > 0):
        raise DataError(f"batch_size must be a whole number of at least 1, not {batch_size!r}.")
    lists = {name: column for name, column in arrays.items() if is_sample_list(column)}
    columns = {name: _as_array(name, array) for name, array in arrays.items() if name not in lists}
    rows = count_rows(columns | {name: np.empty(len(column)) for name, column in lists.items()})
    order = Order([rows], RandomSource(seed, "arrays"), shuffle)
    feeds: list[Feed] = [ArrayFeed(tuple(columns), batch_size, tuple(columns.values()), order)]
    return feeds + [plugins.owner(column).list_feed(name, batch_size, column, order) for name, column in lists.items()]


def is_sample_list(column: object) -> bool:
    """Tells whether a column is a list of samples that are not arrays, such as octrees."""
    return isinstance(column, Sequence) and plugins.owner(column) is not None


def count_rows(arrays: Mapping[str, np.ndarray]) -> int:
    """Returns the number of samples in these arrays or HDF5 datasets.

    Raises `DataError` unless all hold real numbers and have the same number of rows, at least one.
    """
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf" and not np.can_cast(array.dtype, np.float32):
            raise DataError(f'"{name}" must hold real numbers, not {array.dtype}.')
    counts = {array.shape[0] if array.shape else 0 for array in arrays.values()}
    if len(counts) != 1 or 0 in counts:
        found = ", ".join(f'"{name}" {array.shape}' for name, array in arrays.items()) or "none"
        raise DataError(f"the arrays need the same number of rows, and at least one. Their shapes are {found}.")
    return counts.pop()


@dataclass(eq=False)
class ArrayFeed(Feed):
    """A feed of rows from arrays in memory, with one array for each top."""

    arrays: Sequence[np.ndarray]
    order: Order

    def __len__(self) -> int:
        return len(self.order)

    @property
    def shapes(self) -> list[Shape]:
        return [array.shape[1:] for array in self.arrays]

    @property
    def workers(self) -> int:
        return self._workers_by_size()

    def read(self, position: int) -> list[np.ndarray]:
        rows = self.order.indices(position, self.batch_size)
        parts = (array[rows] for array in self.arrays)
        return [x if self.as_bytes and x.dtype == np.uint8 else x.astype(np.float32, copy=False) for x in parts]

    def record(self, position: int) -> str:
        return f"the arrays, row {self.order.index(position)}"


def _as_array(name: str, array: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(array)
    except ValueError:
        raise DataError(f'the rows of "{name}" differ in shape. Give them one shape.') from None
