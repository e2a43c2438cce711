"""Runs a kernel as an XLA custom call.

A kernel is a pytree of arrays and sizes, with a method that does one task. As under `jit`, that method is traced once
for each structure: arrays become pointers and numbers become values that are read at run time.
"""

import ctypes
import dataclasses
import functools
import re
import struct
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jcaffe.kernels.cpu import dispatch, linker, tuning
from jcaffe.kernels.cpu.emitter import FLOAT, INT, POINTER, VOID, Code, Pointer
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.limits import Shape

# The types of a kernel's fields. Each is one thing when the kernel is launched, and another in its `task`.
Floats = Any  # an array of float32, an `Output` or None; a pointer, which is null for None
Integers = Any  # likewise, for int32. The kernel casts the pointer
Table = Any  # a NumPy array of integers; a pointer to its entries, row after row
Number = Any  # an int, a bool or a float; a value

_registered: set[str] = set()
_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class Output:
    """An array of float32 that a kernel writes. With `initial`, it takes over that array's memory and values."""

    shape: Shape
    initial: Array | None = None


class Kernel:
    """The base of all kernels. No two tasks write one element, and no result depends on which thread has a task."""

    def task(self, code: Code, index: Any, scratch: Pointer) -> None:
        """Emits the work of one task. `scratch` is the thread's own memory."""
        raise NotImplementedError

    def libraries(self, processor: Processor) -> tuple[linker.Library, ...]:
        """Returns the libraries whose functions `task` calls."""
        return ()


def launch(
    kernel: Kernel, processor: Processor, tasks: int, threads: int, scratch: int = 0, after: Array | None = None
) -> list[Array]:
    """Runs `tasks` tasks, and returns the kernel's outputs in the order of its fields.

    Each thread gets `scratch` floats. XLA starts the kernel only once it has computed `after`.
    """
    threads, scratch = min(threads, tasks, tuning.MOST_THREADS), round_up(scratch, tuning.SCRATCH_ALIGNMENT)
    workspace = Output((threads, scratch)) if scratch else None
    leaves, structure = jax.tree.flatten((kernel, workspace, scratch), is_leaf=lambda leaf: leaf is None)
    outputs = [leaf for leaf in leaves if isinstance(leaf, Output)]
    initial = [output.initial for output in outputs]
    operands = [leaf for leaf in (*leaves, *initial, after) if isinstance(leaf, Array)]
    places = {id(buffer): place for place, buffer in enumerate([*operands, *outputs])}

    words: list[Any] = [tasks, threads]
    tables: list[np.ndarray] = []
    for leaf in leaves:
        if isinstance(leaf, np.ndarray):
            words.append(dispatch.HEADER + len(leaves) + sum(table.size for table in tables))
            tables.append(leaf.ravel())
        elif isinstance(leaf, float):
            words += struct.unpack("i", struct.pack("f", leaf))
        else:
            words.append(-1 if leaf is None else places[id(leaf)] if isinstance(leaf, Array | Output) else leaf)
    results = call(
        library(structure, tuple(map(_kind, leaves)), dataclasses.replace(processor, threads=1)),
        np.concatenate([words, *tables]).astype(np.int64),
        operands,
        [output.shape for output in outputs],
        {places[id(array)]: place for place, array in enumerate(initial) if array is not None},
    )
    return results[: len(results) - bool(scratch)]


def call(
    library: linker.Library,
    settings: np.ndarray,
    operands: Sequence[Array],
    shapes: list[Shape],
    aliases: dict[int, int],
) -> list[Array]:
    """Makes the custom call. `aliases` maps an operand to the result that takes over its memory."""
    register(library)
    results = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return list(jax.ffi.ffi_call(library.name, results, input_output_aliases=aliases)(*operands, settings=settings))


def register(library: linker.Library) -> None:
    """Tells XLA of a kernel, which it must know before it compiles or loads a program that calls it."""
    with _lock:
        if library.name not in _registered:
            handler = ctypes.CFUNCTYPE(None)(linker.load(library))
            jax.ffi.register_ffi_target(library.name, jax.ffi.pycapsule(handler), "cpu")
            _registered.add(library.name)


def libraries_of(program: str) -> list[linker.Library]:
    """Returns the kernels that the text of a compiled program calls."""
    return [linker.loaded[name] for name in sorted(_registered.intersection(re.findall(r"jcaffe_\w+", program)))]


@functools.cache
def library(structure: Any, kinds: tuple[str, ...], processor: Processor) -> linker.Library:
    """Compiles a kernel, given the structure that `launch` flattens and the kinds of its leaves."""
    kernel = jax.tree.unflatten(structure, kinds)[0]
    dispatcher = dispatch.library(processor)

    def define(code: Code, name: str) -> None:
        with code.function("task", VOID, *dispatch.TASK, exported=False) as (index, thread, settings, buffers):
            leaves = [_read(code, kind, settings.of(INT), i, buffers.of(INT)) for i, kind in enumerate(kinds)]
            traced, workspace, scratch = jax.tree.unflatten(structure, leaves)
            traced.task(code, index, workspace + thread * scratch)
        with code.function(name, POINTER, POINTER) as (frame,):
            code.give(code.call(dispatcher.name, POINTER, frame, code.declare("task", VOID, *dispatch.TASK)))

    return linker.build(type(kernel).__name__, processor, define, dispatcher, *kernel.libraries(processor))


def _kind(leaf: Any) -> str:
    if leaf is None or isinstance(leaf, Array | Output):
        return "buffer"
    return "table" if isinstance(leaf, np.ndarray) else "float" if isinstance(leaf, float) else "integer"


def _read(code: Code, kind: str, settings: Pointer, index: int, buffers: Pointer) -> Any:
    word = settings + (dispatch.HEADER + index)
    if kind == "buffer":
        return code.select(word[0] < 0, 0, buffers[word[0].at_least(0)]).pointer()
    return settings + word[0] if kind == "table" else word.of(FLOAT)[0] if kind == "float" else word[0]


def round_up(size: int, unit: int) -> int:
    """Rounds a size up to a multiple of `unit`."""
    return ceil_div(size, unit) * unit


def ceil_div(size: Any, unit: Any) -> Any:
    """Divides and rounds up, for Python's integers and for a kernel's."""
    return (size + unit - 1) // unit
