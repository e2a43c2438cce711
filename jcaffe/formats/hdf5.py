"""Opening HDF5 files, through h5py."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jcaffe.errors import Error
from jcaffe.extras import require
from jcaffe.formats import files

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def is_hdf5(path: files.StrPath, kind: type[Error]) -> bool:
    return files.read_bytes(path, kind, size=512).startswith(_SIGNATURE)


@contextmanager
def reading(path: files.StrPath, kind: type[Error]) -> Iterator[dict[str, Any]]:
    """Yields the file's datasets by path. Only those held in the file itself: no link leads to another file."""
    h5py = require("h5py", "hdf5")
    datasets = {}

    def collect(key: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual):
            datasets[key] = item

    try:
        with h5py.File(path, "r") as file:
            file.visititems(collect)
            yield datasets
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise kind(f"{path}: cannot be read as HDF5 arrays of numbers. It may be truncated: {error}") from None


@contextmanager
def writing(path: files.StrPath, kind: type[Error]) -> Iterator[Any]:
    """Yields a new `h5py.File`, which replaces `path` once it is whole."""
    with files.replacing(path, kind) as draft, require("h5py", "hdf5").File(draft, "w") as file:
        yield file
