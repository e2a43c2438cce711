"""Computes the keys of octree nodes.

A key has its octree's index in the batch as its top byte. Below that is its cell, as a Morton code or as three bytes.
"""

from typing import Any

import numpy as np

from jcaffe.errors import DataError

DEEPEST = 8

CORNERS = np.array(list(np.ndindex(2, 2, 2)), np.int32)
"""The (x, y, z) of each of eight siblings."""

_CELL, _BATCH_INDEX = np.uint32(0xFFFFFF), np.uint32(0xFF000000)
_SPREAD = np.array([int(f"{cell:b}", 8) for cell in range(2**DEEPEST)], np.int32)  # two zeros before each bit
_CORNER_BYTES = (CORNERS @ [1, 2**8, 2**16]).astype(np.uint32)


def morton(positions: np.ndarray, depth: int) -> np.ndarray:
    """Returns the Morton keys of the cells in which (3, n) positions lie. One outside the cube gets the nearest."""
    x, y, z = (_SPREAD[: 2**depth].take(row.astype(np.intp), mode="clip") for row in positions)
    return x << 2 | y << 1 | z


def cells_of(keys: np.ndarray) -> np.ndarray:
    """Decodes Morton keys into (3, n) cell coordinates."""
    return np.array([sum((keys >> 3 * bit + shift & 1) << bit for bit in range(DEEPEST)) for shift in (2, 1, 0)])


def root_keys(batch_size: int) -> np.ndarray:
    """Returns the keys of a batch's roots. Raises `DataError` for more than 256 octrees."""
    if batch_size > 256:
        raise DataError(f"a key can number 256 octrees, but the batch has {batch_size}. Use smaller batches.")
    return np.arange(batch_size, dtype=np.uint32) << 24


def child_keys(keys: Any, as_bytes: bool) -> Any:
    """Returns the keys of the eight children of each node. `keys` is a NumPy or JAX array of uint32."""
    shift, corners = (1, _CORNER_BYTES) if as_bytes else (3, np.arange(8, dtype=np.uint32))
    return ((keys & _BATCH_INDEX | (keys & _CELL) << shift)[:, None] | corners[None]).ravel()
