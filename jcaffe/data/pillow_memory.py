"""Views a Pillow image's own memory as an array, through Arrow's C data interface. `np.asarray` would copy it twice."""

import ctypes
from typing import Any

import numpy as np


class _ArrowArray(ctypes.Structure):
    """The first fields of the struct of this name."""


_ArrowArray._fields_ = [
    *((name, ctypes.c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")),
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(_ArrowArray))),
]
_unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(_ArrowArray), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Memory:
    """Describes bytes to NumPy, and keeps their `owner` alive."""

    def __init__(self, address: int, shape: tuple[int, ...], owner: object) -> None:
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": shape, "data": (address, False)}
        self._owner = owner


def pixel_memory(pillow: Any, image: Any) -> np.ndarray:
    """Returns the (height, width, bands) uint8 pixels of an image in the mode "L" or "RGBX". `pillow` is `PIL.Image`.

    They are copied only if Pillow is older than 11.2, pads its rows, or holds a large image in several blocks.
    """
    (width, height), bands = image.size, len(image.mode)
    try:
        _, capsule = image.__arrow_c_array__()
    except (AttributeError, ValueError):
        pass
    else:
        array = _unwrap(capsule, b"arrow_array").contents
        values = array.children[0].contents if array.n_children else array
        is_dense = pillow.core.get_alignment() == 1
        if is_dense and (values.length, values.offset, values.n_buffers) == (height * width * bands, 0, 2):
            return np.asarray(_Memory(values.buffers[1], (height, width, bands), capsule))
    return np.ndarray((height, width, bands), np.uint8, image.tobytes())
