"""Defines `Points`, a point cloud, and parses and writes the `.points` format."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from jcaffe.errors import DataError

MAGIC = b"_POINTS_1.0_"
_HEADER = struct.Struct("<16s2i8i8i")
_CHANNELS = {"points": 3, "normals": 3, "features": None, "labels": 1}


@dataclass(frozen=True, eq=False)
class Points:
    """A point cloud: `points` (n, 3), and optionally outward `normals` (n, 3), `features` (n, c) and `labels` (n,).

    The arrays become float32. A wrong shape, a NaN or an infinity raises `DataError`.
    """

    points: Any
    normals: Any = None
    features: Any = None
    labels: Any = None

    def __post_init__(self) -> None:
        for name, channels in _CHANNELS.items():
            if name == "points" or getattr(self, name) is not None:
                array = _checked(name, getattr(self, name), channels)
                object.__setattr__(self, name, array[:, 0] if name == "labels" else array)
                if len(array) != len(self.points):
                    raise DataError(f"there are {len(self.points)} points, but {len(array)} {name}.")

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        return f"Points({len(self)}, with {[name for name in _CHANNELS if getattr(self, name) is not None]})"


def _checked(name: str, given: Any, channels: int | None) -> np.ndarray:
    try:
        array = np.asarray(given, np.float32)
    except (TypeError, ValueError):
        raise DataError(f"the {name} must be an array of numbers, not this {type(given).__name__}.") from None
    array = array[:, None] if array.ndim == 1 and channels != 3 else array
    if array.ndim != 2 or not array.size or channels not in (None, array.shape[1]):
        raise DataError(f"the {name} have the shape {array.shape}, but need (n, {channels or 'channels'}) with n > 0.")
    if not (finite := np.isfinite(array)).all():
        raise DataError(f"the {name} hold NaN or infinity, first in row {finite.all(1).argmin()}. Remove such points.")
    return array


def parse_points(data: bytes) -> Points:
    """Parses a `.points` file, of the current form or the older one with no header. Damage raises `DataError`."""
    if not data.startswith(MAGIC):
        return _parse_legacy(data)
    if len(data) < _HEADER.size:
        raise DataError(f"it is truncated: it has {len(data)} bytes, but the header alone takes {_HEADER.size}.")
    _, count, flags, *numbers = _HEADER.unpack_from(data)
    arrays: list[np.ndarray | None] = [None] * len(_CHANNELS)
    for index, (name, channels, offset) in enumerate(zip(_CHANNELS, numbers, numbers[8:], strict=False)):
        if flags >> index & 1:
            if count < 1 or channels < 1 or not _HEADER.size <= offset <= len(data) - 4 * count * channels:
                raise DataError(
                    f"it is truncated or damaged: {count} {name} of {channels} channels at byte {offset} do not fit "
                    f"its {len(data)} bytes."
                )
            arrays[index] = np.frombuffer(data, "<f4", count * channels, offset).reshape(count, channels)
    if arrays[0] is None:
        raise DataError("it holds no points.")
    return Points(*arrays)


def _parse_legacy(data: bytes) -> Points:
    count = int.from_bytes(data[:4], "little")
    if len(data) not in (4 + 24 * count, 4 + 28 * count):
        raise DataError(f"it does not start with {MAGIC.decode()}, nor is it a whole .points file of the older form.")
    points, normals = np.frombuffer(data, "<f4", 6 * count, 4).reshape(2, count, 3)
    labels = np.frombuffer(data[4 + 24 * count :], "<i4")
    return Points(points, normals, labels=labels if len(labels) else None)


def points_bytes(points: Points) -> bytes:
    """Serialises points in the current `.points` format."""
    arrays = [getattr(points, name) for name in _CHANNELS]
    channels = [0 if array is None else array.size // len(points) for array in arrays]
    offsets = np.cumsum([_HEADER.size, *(4 * len(points) * count for count in channels)])
    flags = sum(1 << index for index, count in enumerate(channels) if count)
    header = _HEADER.pack(MAGIC, len(points), flags, *channels, 0, 0, 0, 0, *offsets, 0, 0, 0)
    return header + b"".join(array.astype("<f4").tobytes() for array in arrays if array is not None)
