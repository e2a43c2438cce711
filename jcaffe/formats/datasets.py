"""Reads the files in which MNIST and CIFAR-10 are published."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

from jcaffe.errors import DataError
from jcaffe.formats import files

_CIFAR_SHAPE = (3, 32, 32)


def read_mnist(images_path: files.StrPath, labels_path: files.StrPath) -> tuple[np.ndarray, np.ndarray]:
    """Returns uint8 images (N, 1, H, W) and labels (N,) from two idx files, which may be gzipped.

    Raises `DataError` if a file is unreadable or of the wrong kind, or if their counts differ.
    """
    images, labels = _read_idx(images_path, 3, "images"), _read_idx(labels_path, 1, "labels")
    if len(images) != len(labels):
        raise DataError(f"{images_path} has {len(images)} images, but {labels_path} has {len(labels)} labels.")
    return images[:, None], labels


def read_cifar(path: files.StrPath) -> tuple[np.ndarray, np.ndarray]:
    """Returns uint8 RGB images (N, 3, 32, 32) and labels (N,) from one file of CIFAR-10's binary version.

    Raises `DataError` if the file is unreadable or does not hold a whole number of records.
    """
    data, size = files.read_bytes(path, DataError), 1 + math.prod(_CIFAR_SHAPE)
    if len(data) % size:
        raise DataError(
            f"{path}: it has {len(data)} bytes, but each CIFAR-10 record has {size}. It is truncated, or is not from "
            "the binary version."
        )
    rows = np.frombuffer(data, np.uint8).reshape(-1, size)
    return rows[:, 1:].reshape(-1, *_CIFAR_SHAPE), rows[:, 0]


def _read_idx(path: files.StrPath, axes: int, what: str) -> np.ndarray:
    try:
        data = Path(path).read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    start = 4 + 4 * axes
    if not data.startswith(bytes([0, 0, 8, axes])) or len(data) < start:
        raise DataError(f"{path}: this is not an idx file of {what}. Give the images first, and then the labels.")
    shape = tuple(np.frombuffer(data, ">u4", axes, offset=4).tolist())
    if not 0 < math.prod(shape) <= len(data) - start:
        raise DataError(f"{path}: it claims the shape {shape}, but holds {len(data) - start} values.")
    return np.frombuffer(data, np.uint8, math.prod(shape), start).reshape(shape)
