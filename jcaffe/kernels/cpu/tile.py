"""Emits the one inner loop, which sums a tile of results, a few rows by a few vectors, in registers.

Each row of its input is reached through an address in a table, so it serves any window or neighbourhood, and needs no
im2col buffer and no padded copy. Weights come in panels: `(depth, pitch)`, where `pitch` is a whole number of vectors.
"""

import enum
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jcaffe.kernels.cpu import linker, tuning
from jcaffe.kernels.cpu.custom_call import ceil_div
from jcaffe.kernels.cpu.emitter import FLOAT, INT, POINTER, VOID, Code, Pointer, Value, Variable
from jcaffe.kernels.cpu.processor import Processor

ROWS = max(tuning.TILE_ROWS)
ENTRY = 8
"""The words in an entry of a table: an address for each of `ROWS` rows, and then the offset of their weights."""

LOWEST = float(np.finfo(np.float32).min)


class Step(enum.Enum):
    """What each entry `e` adds to row `r` and column `c` of the tile. `x(e, r)` is the address in the table."""

    PRODUCT = "the sum over k of x(e, r)[k] * weights[offset(e) + k, c]"
    DEPTHWISE = "x(e, r)[c] * weights[offset(e), c]"
    SUM = "x(e, r)[c]"
    COPY = "x(e, r)[c], bit for bit, for a single entry"
    MAX = "x(e, r)[c], of which the greatest is kept"
    OUTER = "x(e)[r] * weights[e, c], where an entry is one address"
    OUTER_DEPTHWISE = "x(r, e)[c] * weights[e, c], where each row is a tap"

    @property
    def is_channelwise(self) -> bool:
        """Tells whether a column of the tile reads only that channel of `x`."""
        return self not in (Step.PRODUCT, Step.OUTER)


class Strip(NamedTuple):
    """The arguments for a column of tiles.

    Each tile has a part of the table, `table_step` words apart: a first entry with its rows' output addresses and the
    number of entries that follow, and then those. A ragged tile repeats its last row's addresses. For the outer steps
    the table is the same for all tiles, and has `length` addresses for each tap.
    """

    rows: Any
    columns: Any
    table: Any
    table_step: Any
    offset: Any  # is added to every address that is read
    column: Any  # and this to every address that is written
    weights: Any = None
    pitch: Any = 0
    length: Any = 1
    ahead: Any = None  # weights that a later strip needs. They are prefetched, `ahead_step` floats for each k
    ahead_step: Any = 0
    out: Any = None  # the outer steps write rows of `out_pitch` floats from here on
    out_pitch: Any = 0
    # The results are `clip(leaky(sum + bias + addend, slope), low, high)`.
    bias: Any = None
    adds: Any = 0
    addend: Any = 0  # its distance from the outputs, in bytes
    slope: Any = None
    low: Any = -np.inf
    high: Any = np.inf


def panels(columns: int, processor: Processor) -> tuple[int, int]:
    """Returns the number of panels that hold so many columns, and their pitch."""
    vectors = ceil_div(columns, processor.lanes)
    count = ceil_div(vectors, tuning.TILE_VECTORS[processor.registers])
    return count, ceil_div(vectors, count) * processor.lanes


def ahead_step(rows: Value, pitch: Value) -> Value:
    """Returns the step at which a strip prefetches as many weights as it reads itself, or a cache line for each k."""
    return ceil_div(pitch, (rows // ROWS).at_least(1)).at_most(16)


def compute(code: Code, step: Step, strip: Strip) -> None:
    """Emits a call that computes a strip."""
    arguments = code.stack(INT, len(strip))
    for index, value in enumerate(strip):
        arguments[index] = code.value(value)
    code.call(library(step, code.processor).name, VOID, arguments)


@functools.cache
def library(step: Step, processor: Processor) -> linker.Library:
    """Compiles the loop for each size of tile, and a function that chooses among them."""
    heights = [ROWS] if step in (Step.DEPTHWISE, *_UNWEIGHTED) else sorted(tuning.TILE_ROWS)
    widths = range(1, tuning.TILE_VECTORS[processor.registers] + 1)
    types = POINTER, INT, INT

    def define(code: Code, name: str) -> None:
        for rows, vectors in itertools.product(heights, widths):
            with code.function(f"tile_{rows}x{vectors}", VOID, *types, exported=False) as (arguments, start, end):
                ahead = code.variable(_read(arguments).ahead.address)
                for first in code.range(start, end, ROWS):
                    _sum_tile(code, step, arguments, first, ahead, rows, vectors)

        def smallest(sizes: Sequence[int], needed: Any, option: Callable[[int], Pointer]) -> Any:
            first, *others = sizes
            return (
                code.select(needed <= first, option(first), smallest(others, needed, option))
                if others
                else option(first)
            )

        with code.function(name, VOID, POINTER) as (arguments,):
            strip = _read(arguments)

            def of_height(rows: int) -> Any:
                needed = ceil_div(strip.columns, code.lanes)
                return smallest(widths, needed, lambda vectors: code.declare(f"tile_{rows}x{vectors}", VOID, *types))

            left = strip.rows % ROWS
            code.call(of_height(ROWS), VOID, arguments, 0, strip.rows - left)
            with code.when(left > 0):
                code.call(smallest(heights, left, of_height), VOID, arguments, strip.rows - left, strip.rows)

    return linker.build(step.name.lower(), processor, define)


def _read(arguments: Pointer) -> Strip:
    def read(name: str, word: Pointer) -> Value:
        if name in ("low", "high"):
            return word.of(FLOAT)[0]
        if name in ("table", "weights", "ahead", "out", "bias", "slope"):
            return word[0].pointer(INT if name == "table" else FLOAT)
        return word[0]

    return Strip(*(read(name, arguments.of(INT) + index) for index, name in enumerate(Strip._fields)))


def _sum_tile(
    code: Code, step: Step, arguments: Pointer, first: Value, ahead: Variable, rows: int, vectors: int
) -> None:
    """Computes the tile whose first row is `first`."""
    strip, lanes = _read(arguments), code.lanes
    counts = [*[None] * (vectors - 1), strip.columns - (vectors - 1) * lanes]  # only the last vector can be ragged
    start = code.value(LOWEST if step is Step.MAX else 0.0, code.floats)
    sums = [[code.variable(start) for _ in range(vectors)] for _ in range(rows)]
    numbers = [(first + r).at_most(strip.rows - 1) for r in range(rows)]
    table, weights = strip.table + first // ROWS * strip.table_step, code.variable(strip.weights.address)

    def add_products(x: Callable[[int], list[Value]]) -> None:
        """Multiplies by the next row of weights."""
        columns = [weights.value.pointer().load(v * lanes) for v in range(vectors)]
        weights.value += 4 * strip.pitch
        for r, row in enumerate(sums):
            for total, left, right in zip(row, x(r), columns, strict=True):
                total.value = left * right + total.value

    def scalar(at: Pointer) -> list[Value]:
        return [code.broadcast(at[0])] * vectors

    def channels(address: Value) -> list[Value]:
        return [(address.pointer() + strip.offset).load(v * lanes, count) for v, count in enumerate(counts)]

    if step is Step.OUTER:
        offsets = [strip.offset + number for number in numbers]
        for e in code.range(strip.length):
            pixel = strip.table[e].pointer()
            add_products(lambda r: scalar(pixel + offsets[r]))
    elif step is Step.OUTER_DEPTHWISE:
        for e in code.range(strip.length):
            add_products(lambda r: channels(strip.table[numbers[r] * strip.table_step + e]))
    else:
        for e in code.range(table[ROWS]):
            entry = table + (e + 1) * ENTRY
            weights.value = (strip.weights + entry[ROWS]).address
            if step is Step.PRODUCT:
                x = [entry[r].pointer() + strip.offset for r in range(rows)]
                for k in code.range(strip.length):
                    ahead.value.pointer().prefetch()
                    ahead.value += 4 * strip.ahead_step
                    add_products(lambda r: scalar(x[r] + k))
            elif step is Step.DEPTHWISE:
                add_products(lambda r: channels(entry[r]))
            else:
                for r, row in enumerate(sums):
                    for total, value in zip(row, channels(entry[r]), strict=True):
                        total.value = _UNWEIGHTED[step](total.value, value)

    strip = _read(arguments)  # again, so that nothing of it need stay in a register meanwhile
    if step in (Step.OUTER, Step.OUTER_DEPTHWISE):
        outputs = [strip.out + (number * strip.out_pitch + strip.column) for number in numbers]
    else:
        outputs = [table[r].pointer() + strip.column for r in range(rows)]
    if step in _UNWEIGHTED:
        store(sums, outputs, counts)
    else:
        finish(code, strip, sums, outputs, lambda output: (output.address + strip.addend).pointer(), counts)


def maximum(best: Value, value: Value) -> Value:
    """Returns the greater of two values, or NaN if either is."""
    return best.code.select(best.equals(best), value.at_least(best), best)


_UNWEIGHTED = {Step.SUM: Value.__add__, Step.COPY: lambda _, value: value, Step.MAX: maximum}


def finish(
    code: Code,
    strip: Any,
    sums: list[list[Variable]],
    outputs: list[Pointer],
    addend_of: Callable[[Pointer], Pointer],
    counts: Sequence[Value | None],
) -> None:
    """Applies the bias, the addend and the activation that `strip` names, and stores the results."""

    def vectors_at(at: Pointer) -> list[Value]:
        return [at.load(v * code.lanes, count) for v, count in enumerate(counts)]

    def update(function: Callable[[Value, Any], Value], operands: Sequence[Sequence[Any]]) -> None:
        for row, row_operands in zip(sums, operands, strict=True):
            for total, operand in zip(row, row_operands, strict=True):
                total.value = function(total.value, operand)

    with code.when(strip.bias.exists):
        update(Value.__add__, [vectors_at(strip.bias)] * len(sums))
    with code.when(strip.adds > 0):
        for row, output in zip(sums, outputs, strict=True):
            for total, addend in zip(row, vectors_at(addend_of(output)), strict=True):
                total.value += addend
    with code.when(strip.slope.exists):
        update(lambda y, slope: code.select(y > 0.0, y, y * slope), [vectors_at(strip.slope)] * len(sums))
    with code.when(strip.low > -np.inf):
        update(Value.at_least, [[code.broadcast(strip.low)] * len(counts)] * len(sums))
    with code.when(strip.high < np.inf):
        update(Value.at_most, [[code.broadcast(strip.high)] * len(counts)] * len(sums))
    store(sums, outputs, counts)


def store(sums: list[list[Variable]], outputs: list[Pointer], counts: Sequence[Value | None]) -> None:
    """Stores each row of a tile. The last of `counts` gives the real lanes of the last vector, or None for all."""
    code, last = outputs[0].code, len(counts) - 1

    def store_vectors(v: int, count: Value | None = None) -> None:
        for row, output in zip(sums, outputs, strict=True):
            output.store(row[v].value, v * code.lanes, count)

    def store_ragged(count: Value) -> None:  # in a loop, which keeps the code short
        vectors, addresses = code.spill([row[last].value for row in sums]), code.spill([o.address for o in outputs])
        for r in code.range(len(sums)):
            (addresses[r].pointer() + last * code.lanes).copy_part(vectors + r * code.lanes, count)

    for v in range(last):
        store_vectors(v)
    if (count := counts[last]) is None or code.processor.stores_masked:
        store_vectors(last, count)
    else:
        code.either(count < code.lanes, lambda: store_ragged(count), lambda: store_vectors(last))
