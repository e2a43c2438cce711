"""A node's key: its shape's number in the top byte, and below that its cell, in Morton's order or as three bytes."""

from typing import Any

import numpy as np

from jcaffe.errors import DataError

DEEPEST = 8

CORNERS = np.array(list(np.ndindex(2, 2, 2)), np.int32)
"""The (x, y, z) of each of eight siblings."""

_CELL, _SHAPE = np.uint32(0xFFFFFF), np.uint32(0xFF000000)
_SPREAD = np.array([int(f"{cell:b}", 8) for cell in range(2**DEEPEST)], np.int32)  # two zeros before each bit
_CORNER_BYTES = (CORNERS @ [1, 2**8, 2**16]).astype(np.uint32)


def morton(positions: np.ndarray, depth: int) -> np.ndarray:
    """The keys of the cells in which (3, n) positions lie. One outside the cube gets the nearest."""
    x, y, z = (_SPREAD[: 2**depth].take(row.astype(np.intp), mode="clip") for row in positions)
    return x << 2 | y << 1 | z


def cells_of(keys: np.ndarray) -> np.ndarray:
    """The (3, n) coordinates of Morton keys."""
    return np.array([sum((keys >> 3 * bit + shift & 1) << bit for bit in range(DEEPEST)) for shift in (2, 1, 0)])


def root_keys(shapes: int) -> np.ndarray:
    if shapes > 256:
        raise DataError(f"a key has room for 256 shapes, but the batch has {shapes}. Use smaller batches.")
    return np.arange(shapes, dtype=np.uint32) << 24


def child_keys(keys: Any, as_bytes: bool) -> Any:
    """The keys of the eight children of each node, for NumPy's or JAX's uint32."""
    shift, corners = (1, _CORNER_BYTES) if as_bytes else (3, np.arange(8, dtype=np.uint32))
    return ((keys & _SHAPE | (keys & _CELL) << shift)[:, None] | corners[None]).ravel()
