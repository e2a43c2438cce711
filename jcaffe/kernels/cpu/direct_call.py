"""Calls a kernel on NumPy arrays, without XLA. The call releases the GIL, so threads run such kernels side by side."""

import ctypes
import functools
from collections.abc import Callable, Hashable

import numpy as np

from jcaffe.kernels.cpu import linker
from jcaffe.kernels.cpu.emitter import INT, Code, Value
from jcaffe.kernels.cpu.processor import Processor

Body = Callable[..., Value | None]
"""Emits a kernel from `(code, *variant, *arguments)`. Each argument is an integer, and so is the result, if any."""


def call(body: Body, processor: Processor, variant: tuple[Hashable, ...], *arguments: np.ndarray | int) -> int:
    """Runs a kernel, and compiles it first if this `variant` of it is new. An array is passed as its address."""
    numbers = [address(each) if isinstance(each, np.ndarray) else each for each in arguments]
    return _compiled(body, processor, variant, len(numbers))(*numbers)


def address(array: np.ndarray) -> int:
    """Returns `array.ctypes.data` in a fifth of the time. In NumPy's ABI it is the first field of the object."""
    return ctypes.c_int64.from_address(id(array) + object.__basicsize__).value


@functools.cache
def _compiled(body: Body, processor: Processor, variant: tuple[Hashable, ...], count: int) -> Callable[..., int]:
    def define(code: Code, name: str) -> None:
        with code.function(name, INT, *[INT] * count) as arguments:
            result = body(code, *variant, *arguments)
            code.give(code.value(0) if result is None else result.to(INT))

    address = linker.load(linker.build(body.__name__.strip("_"), processor, define))
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * count)(address)
