"""Opens HDF5 files through h5py, with safety checks. Every HDF5 reader and writer in jcaffe uses this module."""

import io
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from jcaffe import limits
from jcaffe.errors import Error, located
from jcaffe.extras import require
from jcaffe.formats import files

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_ELSEWHERE = "keeps its values in another file, which is never opened. Copy them into this one."
_DEFLATE, _SHUFFLE, _CHECKSUM = 1, 2, 3  # the numbers of filters


def is_hdf5(path: files.StrPath, kind: type[Error]) -> bool:
    """Tells whether a file has HDF5's signature. A pipe counts as not HDF5, as peeking would consume its start."""
    is_pipe = os.path.exists(path) and not os.path.isfile(path)
    return not is_pipe and files.read_bytes(path, kind, size=512).startswith(_SIGNATURE)


@contextmanager
def reading(path: files.StrPath, kind: type[Error]) -> Iterator[dict[str, Any]]:
    """Opens an HDF5 file and yields its datasets by path, for `values` to read.

    Raises `kind` if the file is damaged, links to another file, or declares more data than it holds.
    """
    h5py = require("h5py", "hdf5")
    try:
        with h5py.File(path, "r") as file:
            with located(path, kind):
                datasets = _datasets(h5py, file)
                _check_sizes(datasets, os.path.getsize(path))
            yield datasets
    except (OSError, RuntimeError, TypeError, ValueError, KeyError, zlib.error) as error:
        raise kind(
            f"{path}: cannot be read as HDF5 arrays of numbers. It may be truncated or damaged: {error}"
        ) from None


def values(dataset: Any) -> np.ndarray:
    """Reads a whole dataset, after checking the metadata that HDF5's library trusts and would crash or hang on.

    Call it inside `reading`, which reports its `ValueError` as a damaged file.
    """
    if dataset.dtype.kind not in "biufS":
        raise ValueError(f'"{dataset.name}" holds values of the type {dataset.dtype}.')
    if dataset.chunks and not _has_whole_chunks(dataset):
        raise ValueError(f'the chunks of "{dataset.name}" do not fit its shape {dataset.shape}.')
    return np.asarray(dataset)


def _has_whole_chunks(dataset: Any) -> bool:
    """Tells whether the chunks have the dataset's axes, and unpack to their declared size."""
    if len(dataset.chunks) != dataset.ndim:
        return False
    settings, size = dataset.id.get_create_plist(), math.prod(dataset.chunks) * dataset.id.get_type().get_size()
    filters = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
    held = dataset.file.id.get_filesize()
    unpacked: set[int] = set()  # filter masks. Compressed chunks have checksums, so one of each is enough

    def is_damaged(chunk: Any) -> bool | None:
        used = [each for index, each in enumerate(filters) if not chunk.filter_mask >> index & 1]
        resizing = [each for each in used if each not in (_SHUFFLE, _CHECKSUM)]
        if not resizing:
            return chunk.size != size + 4 * used.count(_CHECKSUM) or None
        if not 4 * used.count(_CHECKSUM) < chunk.size < held:
            return True
        if resizing != [_DEFLATE] or chunk.filter_mask in unpacked or _SHUFFLE in used[used.index(_DEFLATE) :]:
            return None
        unpacked.add(chunk.filter_mask)
        expected = size + 4 * used[: used.index(_DEFLATE)].count(_CHECKSUM)
        packed = dataset.id.read_direct_chunk(chunk.chunk_offset)[1]
        return len(zlib.decompressobj().decompress(packed, expected + 1)) != expected or None

    return not dataset.id.chunk_iter(is_damaged)


def _datasets(h5py: Any, file: Any) -> dict[str, Any]:
    """Returns every dataset by path, or raises `Error` if one leads to another file.

    No link is followed until all are known to stay inside, because a soft link may lead through an external one.
    """
    names: list[bytes] = []

    def stops_at(name: bytes, link: Any) -> str | None:
        names.append(name)
        if name.count(b"/") > limits.NESTING:
            return f"its groups are nested more than {limits.NESTING} deep."
        is_inside = link.type in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT)
        return None if is_inside else f'"{os.fsdecode(name)}" {_ELSEWHERE}'

    if problem := file.id.links.visit(stops_at, info=True):
        raise Error(problem)
    datasets = {os.fsdecode(name): item for name in names if isinstance(item := file.get(name), h5py.Dataset)}
    for name, dataset in datasets.items():
        if dataset.is_virtual or dataset.external:
            raise Error(f'"{name}" {_ELSEWHERE}')
    return datasets


def _check_sizes(datasets: dict[str, Any], held: int) -> None:
    """Raises `Error` if the datasets declare far more bytes than the `held` bytes of the file.

    Values that were never written take no space in a file, and reading any value decompresses its whole chunk.
    """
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
    """Yields a new `h5py.File`, which replaces `path` once it is complete. Raises `kind` if writing fails."""
    h5py = require("h5py", "hdf5")
    with files.replacing(path, kind) as draft, _DeferredErrorFile(draft, "w+") as sink:
        try:
            with h5py.File(sink, "w") as file:
                yield file
        finally:
            if sink.failure:
                raise sink.failure


class _DeferredErrorFile(io.FileIO):
    """A file that records a failed write instead of raising. HDF5 crashes the process on one, as on a full disk."""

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
