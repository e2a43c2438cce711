"""Reads the rows of an HDF5Data layer's files."""

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from jcaffe import limits
from jcaffe.data.arrays import count_rows
from jcaffe.data.batches import Feed
from jcaffe.data.lists import find_listed, read_list
from jcaffe.data.order import Order, RandomSource
from jcaffe.errors import DataError, located, quoted
from jcaffe.formats import files, hdf5
from jcaffe.graph import Shape
from jcaffe.layers.data import HDF5Data


class HDF5Feed(Feed):
    """An HDF5Data layer's feed. As in Caffe, each file is read whole, so shuffling compressed rows costs nothing."""

    def __init__(
        self,
        layer: HDF5Data,
        tops: Sequence[str],
        batch_size: int,
        random_source: RandomSource,
        folder: files.StrPath | None,
    ) -> None:
        super().__init__(tops, batch_size)
        self._paths = _listed_files(layer.source, folder)
        sizes, shapes = zip(*(_inspect(path, tops) for path in self._paths), strict=True)
        self._shapes: Sequence[Shape] = shapes[0]
        self._order = Order(sizes, random_source, layer.shuffle)
        self._load = functools.lru_cache(2)(functools.partial(_load, tops))
        self._loading = threading.Lock()

    def __len__(self) -> int:
        return len(self._order)

    @property
    def shapes(self) -> Sequence[Shape]:
        return self._shapes

    @property
    def workers(self) -> int:
        """Returns 1 for several files, as more threads would need more than the two cached. One file is read once."""
        return 1 if self._paths[1:] else self._workers_by_size()

    def read(self, position: int) -> list[np.ndarray]:
        numbers, rows = self._locate(self._order.indices(position, self.batch_size))
        batch = [np.empty((self.batch_size, *shape), np.float32) for shape in self.shapes]
        for number in dict.fromkeys(numbers.tolist()):
            here = np.flatnonzero(numbers == number)
            with self._loading:
                arrays = self._load(self._paths[number])
            for top, part, array in zip(self.tops, batch, arrays, strict=True):
                if array.shape[1:] != part.shape[1:]:
                    raise DataError(
                        f'{self.record(position + int(here[0]))}: "{top}" has the shape {array.shape[1:]}, but in '
                        f"{self._paths[0]} it has {part.shape[1:]}. The rows of all the files need one shape."
                    )
                part[here] = array[rows[here]]
        return batch

    def record(self, position: int) -> str:
        (number,), (row,) = self._locate(self._order.indices(position, 1))
        return f"{self._paths[number]}, row {row}"

    def _locate(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the index of each record's file, and its row in that file."""
        numbers = np.searchsorted(self._order.starts, indices, side="right") - 1
        return numbers, indices - self._order.starts[numbers]


def _listed_files(source: str, folder: files.StrPath | None) -> list[str]:
    """Returns the paths in a list of HDF5 files.

    Caffe splits the list at every space. Here a whole line that names a file is taken as it is.
    """
    if hdf5.is_hdf5(source, DataError):
        raise DataError(f"{source}: this is an HDF5 file. The source is a text file that lists such files.")
    folders, paths = (folder, os.path.dirname(source)), []
    for number, line in read_list(source):
        for names in ([line], line.split()):
            if all(map(os.path.exists, found := [find_listed(name, folders) for name in names])):
                paths += found
                break
        else:
            raise DataError(f'{source}:{number}: there is no file "{line}".{files.windows_hint(line)}')
    return paths


@contextmanager
def _datasets(path: str, tops: Sequence[str]) -> Iterator[dict[str, Any]]:
    with hdf5.reading(path, DataError) as datasets, located(path):
        for top in tops:
            if top not in datasets:
                raise DataError(f'no dataset is named after the top "{top}". It has {quoted(datasets) or "none"}.')
        yield {top: datasets[top] for top in tops}


def _inspect(path: str, tops: Sequence[str]) -> tuple[int, list[Shape]]:
    """Returns a file's number of rows, and the shape of a row for each top, without reading the values."""
    with _datasets(path, tops) as datasets:
        return count_rows(datasets), [dataset.shape[1:] for dataset in datasets.values()]


def _load(tops: Sequence[str], path: str) -> list[np.ndarray]:
    with _datasets(path, tops) as datasets:
        limits.check_memory(sum(dataset.nbytes for dataset in datasets.values()), "reading it whole", DataError)
        return [hdf5.values(dataset) for dataset in datasets.values()]
