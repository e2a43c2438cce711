"""Calls kernels as XLA would, but on buffers that lie between guard pages, so that a stray access ends the process."""

import ctypes
import math
import mmap
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import jax
import numpy as np

from jcaffe.kernels.cpu import custom_call, ffi, linker

_GUARD = 2**24  # bytes, as a row that is out of range may lie many pages away
_POISON = 0xFF  # as floats these bytes are NaN, and as an address they are invalid
_NO_ACCESS, _NO_RESERVE = 0, 0x4000 if hasattr(mmap, "MAP_POPULATE") else 0  # Linux's flag, which mmap may not name
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
_mprotect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("mprotect", ctypes.CDLL(None))
)


class Guarded:
    """An array with guard pages on both sides. It ends where the second begins, or else begins where the first ends.

    It is poisoned, as is the rest of its pages. A sparse one holds zeros instead, and takes memory only where touched.
    """

    def __init__(
        self, shape: Sequence[int], dtype: Any = np.float32, at_end: bool = True, sparse: bool = False
    ) -> None:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        whole = custom_call.round_up(size, mmap.PAGESIZE)
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
        memory = np.frombuffer(mmap.mmap(-1, whole + 2 * _GUARD, flags), np.uint8)
        _protect(memory[:_GUARD], _NO_ACCESS)
        _protect(memory[-_GUARD:], _NO_ACCESS)
        self._pages = pages = memory[_GUARD:-_GUARD]
        own, self._rest = (pages[whole - size :], pages[: whole - size]) if at_end else (pages[:size], pages[size:])
        (self._rest if sparse else pages)[:] = _POISON
        self.array = own.view(dtype).reshape(shape)

    @classmethod
    def copy_of(cls, values: Any, at_end: bool = True) -> "Guarded":
        """Returns a copy that can only be read."""
        copy = cls(values.shape, values.dtype, at_end)
        copy.array[...] = values
        _protect(copy._pages, mmap.PROT_READ)
        return copy

    def check(self) -> None:
        assert (self._rest == _POISON).all(), f"A kernel wrote beside its buffer of shape {self.array.shape}."


def _protect(pages: np.ndarray, access: int) -> None:
    if _mprotect(pages.ctypes.data, pages.size, access):
        raise OSError("mprotect failed.")


class Frame:
    """One call, in XLA's structures. Its thread pool is Python's threads."""

    def __init__(self, settings: np.ndarray, operands: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
        self._alive: list[Any] = [settings, operands, results]
        self._threads: list[threading.Thread] = []
        self.errors: list[tuple[int, str]] = []
        self.api = sized(
            ffi.Api,
            version=sized(ffi.Version, major=ffi.MAJOR_VERSION, minor=ffi.MINOR_VERSION),
            create_error=self._function(self._create_error),
            schedule=self._function(self._schedule),
        )
        self.results = [self._buffer(each) for each in results]
        attribute = ffi.ArrayAttribute(size=settings.size, data=settings.ctypes.data)
        self.frame = sized(
            ffi.CallFrame,
            api=ctypes.addressof(self.api),
            operands=self._list(ffi.Buffers, [self._buffer(each) for each in operands]),
            results=self._list(ffi.Buffers, self.results),
            attributes=self._list(ffi.Attributes, [attribute]),
        )

    def run(self, library: linker.Library) -> int | None:
        """Calls the kernel once, and returns the address of its error, if it gives one."""
        error = _CALLBACK(linker.load(library))(ctypes.addressof(self.frame))
        for thread in self._threads:
            thread.join()
        self._alive.clear()  # the callbacks refer back to this frame, which would keep the buffers mapped
        return error

    def schedule(self, work: Callable[[], None]) -> int | None:
        """Hands work to the pool, or returns the address of an error."""
        self._threads.append(threading.Thread(target=work))
        self._threads[-1].start()
        return None

    def _schedule(self, address: int) -> int | None:
        request = ffi.ScheduleRequest.from_address(address)
        function, argument = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(request.function), request.argument
        return self.schedule(lambda: function(argument))

    def _create_error(self, address: int) -> int:
        request = ffi.ErrorRequest.from_address(address)
        self.errors.append((request.code, ctypes.string_at(request.message).decode()))
        return address

    def _function(self, function: Callable[[int], int | None]) -> int | None:
        self._alive.append(callback := _CALLBACK(function))
        return ctypes.cast(callback, ctypes.c_void_p).value

    def _words(self, values: Sequence[int]) -> int:
        self._alive.append(words := np.array(values, np.int64))
        return words.ctypes.data

    def _buffer(self, array: np.ndarray) -> Any:
        return sized(ffi.Buffer, data=array.ctypes.data, rank=array.ndim, dimensions=self._words(array.shape))

    def _list(self, layout: Any, items: list[Any]) -> Any:
        self._alive.append(items)
        return sized(layout, count=len(items), items=self._words(list(map(ctypes.addressof, items))))


def sized(layout: Any, **fields: Any) -> Any:
    return layout(struct_size=ffi.size(layout), **fields)


def run(library: linker.Library, settings: np.ndarray, operands: list[Guarded], results: list[Guarded]) -> None:
    """Runs a kernel, and checks that it wrote nothing beside its results."""
    arrays = ([each.array for each in buffers] for buffers in (operands, results))
    frame = Frame(Guarded.copy_of(settings).array, *arrays)
    assert frame.run(library) is None, frame.errors
    for result in results:
        result.check()


@contextmanager
def guarding(at_end: bool) -> Iterator[list[str]]:
    """Has kernels run at once, on guarded copies of their operands. Yields the names of those that have run."""
    names: list[str] = []

    def call(library: linker.Library, settings: np.ndarray, operands: Any, shapes: Any, aliases: Any) -> list[Any]:
        names.append(library.name)
        inputs = [Guarded.copy_of(np.asarray(each), at_end) for each in operands]
        results = [Guarded(shape, at_end=at_end) for shape in shapes]
        for operand, result in aliases.items():
            results[result].array[...] = inputs[operand].array
            inputs[operand] = results[result]
        run(library, settings, inputs, results)
        return [jax.device_put(each.array.copy()) for each in results]

    # Without jit, `lax.cond` runs its branch on concrete arrays.
    with mock.patch.object(custom_call, "call", call), jax.disable_jit():
        yield names
