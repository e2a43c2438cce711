"""Opening HDF5 files, through h5py. Every reader and writer in the package comes here."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jcaffe import limits
from jcaffe.errors import Error, located
from jcaffe.extras import require
from jcaffe.formats import files

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_ELSEWHERE = "keeps its values in another file, which is never opened. Copy them into this one."


def is_hdf5(path: files.StrPath, kind: type[Error]) -> bool:
    """A pipe never is, and a look at its start would use that up."""
    is_pipe = os.path.exists(path) and not os.path.isfile(path)
    return not is_pipe and files.read_bytes(path, kind, size=512).startswith(_SIGNATURE)


@contextmanager
def reading(path: files.StrPath, kind: type[Error]) -> Iterator[dict[str, Any]]:
    """Yields the file's datasets by path. It is refused if it leads to another file, or declares more than it holds."""
    h5py = require("h5py", "hdf5")
    try:
        with h5py.File(path, "r") as file:
            with located(path, kind):
                datasets = _datasets(h5py, file)
                _check_sizes(datasets, os.path.getsize(path))
            yield datasets
    except (OSError, RuntimeError, TypeError, ValueError, KeyError) as error:
        raise kind(f"{path}: cannot be read as HDF5 arrays of numbers. It may be truncated: {error}") from None


def _datasets(h5py: Any, file: Any) -> dict[str, Any]:
    """No link is followed until all are known to stay inside: a soft link may lead through an external one."""
    names: list[bytes] = []

    def stops_at(name: bytes, link: Any) -> str | None:
        names.append(name)
        if name.count(b"/") > limits.NESTING:
            return f"its groups are nested more than {limits.NESTING} deep."
        is_inside = link.type in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT)
        return None if is_inside else f'"{os.fsdecode(name)}" {_ELSEWHERE}'

    if fault := file.id.links.visit(stops_at, info=True):
        raise Error(fault)
    datasets = {os.fsdecode(name): item for name in names if isinstance(item := file.get(name), h5py.Dataset)}
    for name, dataset in datasets.items():
        if dataset.is_virtual or dataset.external:
            raise Error(f'"{name}" {_ELSEWHERE}')
    return datasets


def _check_sizes(datasets: dict[str, Any], held: int) -> None:
    """Values that were never written take no room in a file, and reading any value unpacks its whole chunk."""
    sizes = {
        name: max(math.prod(each.shape or ()), math.prod(each.chunks or ())) * each.dtype.itemsize
        for name, each in datasets.items()
    }
    if (total := sum(sizes.values())) > max(limits.HDF5_BYTES, limits.HDF5_EXPANSION * held):
        name = max(sizes, key=sizes.__getitem__)
        raise Error(
            f'it has {held} bytes, but declares {total}, most of all in "{name}" of shape {datasets[name].shape}. '
            "It is damaged, or its values were never written."
        )


@contextmanager
def writing(path: files.StrPath, kind: type[Error]) -> Iterator[Any]:
    """Yields a new `h5py.File`, which replaces `path` once it is whole."""
    h5py = require("h5py", "hdf5")
    with files.replacing(path, kind) as draft, _Unfailing(draft, "w+") as sink:
        try:
            with h5py.File(sink, "w") as file:
                yield file
        finally:
            if sink.failure:
                raise sink.failure


class _Unfailing(io.FileIO):
    """Keeps the failure of a write for later. HDF5 crashes the process if it meets one, as on a full disk."""

    failure: BaseException | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except BaseException as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0
