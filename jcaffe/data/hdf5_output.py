"""Writes the files of a net's HDF5Output layers."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from jcaffe.errors import DataError, located
from jcaffe.formats import hdf5
from jcaffe.graph import Graph, Node
from jcaffe.layers.data import HDF5Output

_MARK = "written_by_HDF5Output"  # an attribute of each dataset
_ENDINGS = (".h5", ".hdf5", ".hdf")


def written_blobs(graph: Graph) -> tuple[str, ...]:
    """Returns the names of the blobs that the net's HDF5Output layers write."""
    return tuple(dict.fromkeys(edge.name for node in _writers(graph) for edge in node.bottoms))


class HDF5Outputs:
    """A context manager in which each `write` appends a batch to every HDF5Output layer's file.

    Caffe can write only one batch. The files appear when the context ends, unless it ends with an error or nothing was
    written. `names` lists the blobs to write. Raises `DataError` if two layers name one file.
    """

    def __init__(self, graph: Graph) -> None:
        self.names = written_blobs(graph)
        self._nodes = _writers(graph)
        self._files: dict[str, Any] = {}
        self._stack = ExitStack()
        paths = [node.layer.file_name for node in self._nodes]
        for index, node in enumerate(self._nodes):
            if paths[index] in paths[:index]:
                raise DataError(f"{node}: an earlier layer writes {paths[index]} too. Give each its own file_name.")

    def check(self) -> None:
        """Raises `DataError` for a `file_name` that the first `write` would refuse."""
        for node in self._nodes:
            with located(node):
                _check_path(node.layer.file_name)

    def write(self, blobs: Mapping[Any, Any]) -> None:
        """Appends one batch to each file. `blobs` holds arrays by name, at least for those in `names`.

        Raises `DataError` if a `file_name` is refused, or if the rows differ in shape from earlier ones.
        """
        if not self._files:
            self.check()
        for node in self._nodes:
            if (path := node.layer.file_name) not in self._files:
                self._files[path] = self._stack.enter_context(hdf5.writing(path, DataError))
            for name, edge in zip(("data", "label"), node.bottoms, strict=True):
                _append(node, self._files[path], name, np.asarray(blobs[edge.name], np.float32))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)


def _writers(graph: Graph) -> list[Node]:
    return [node for node in graph if isinstance(node.layer, HDF5Output)]


def _check_path(path: str) -> None:
    """Raises `DataError` if writing `path` could destroy a file, or plant one that another program would obey.

    The path comes from the definition, which may be untrusted.
    """
    target, here = Path(os.path.realpath(path)), Path.cwd().resolve()
    is_near = target.is_relative_to(here) and not any(part.startswith(".") for part in target.relative_to(here).parts)
    if not (is_near or target.suffix.lower() in _ENDINGS):
        raise DataError(f"{path} is hidden or outside the working directory, so its name must end in .h5 or .hdf5.")
    if target.exists():
        with suppress(DataError), hdf5.reading(path, DataError) as datasets:
            if datasets and all(_MARK in dataset.attrs for dataset in datasets.values()):
                return
        raise DataError(f"{path} already exists, and is not an earlier output. Remove it, or change file_name.")


def _append(node: Node, file: Any, name: str, blob: np.ndarray) -> None:
    rows = blob.reshape(blob.shape + (1,) * (4 - blob.ndim))  # Caffe stores four axes
    if name not in file:
        file.create_dataset(name, (0, *rows.shape[1:]), np.float32, maxshape=(None, *rows.shape[1:]))
        file[name].attrs[_MARK] = 1
    dataset = file[name]
    if (found := rows.shape[1:]) != dataset.shape[1:]:
        raise DataError(f'{node}: rows of shape {found} cannot follow those of {dataset.shape[1:]} in "{name}".')
    dataset.resize(len(dataset) + len(rows), axis=0)
    dataset[len(dataset) - len(rows) :] = rows
