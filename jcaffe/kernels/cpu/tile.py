"""The one inner loop. It sums a tile of results, a few rows by a few vectors, in registers.

Each row of its input is reached through an address in a table, so it serves any window or neighbourhood, and needs no
im2col buffer and no padded copy. Weights come in panels: `(depth, pitch)`, where `pitch` is a whole number of vectors.
"""

import enum
import functools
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
    MAX = "x(e, r)[c], of which the greatest is kept"
    OUTER = "x(e)[r] * weights[e, c], where an entry is one address"
    OUTER_DEPTHWISE = "x(r, e)[c] * weights[e, c], where each row has `length` addresses"

    @property
    def is_channelwise(self) -> bool:
        """Whether a column of the tile reads only that channel of `x`."""
        return self not in (Step.PRODUCT, Step.OUTER)


class Tile(NamedTuple):
    """The arguments for one tile. Rows beyond `rows` repeat the last one's addresses."""

    rows: Any
    columns: Any
    entries: Any
    entry_count: Any
    offset: Any  # is added to every address in them
    outputs: Any  # a table with each row's address
    column: Any  # is added to those
    weights: Any = None
    pitch: Any = 0
    length: Any = 1
    ahead: Any = None  # weights that a later tile needs. They are prefetched, `ahead_step` floats for each k
    ahead_step: Any = 0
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


def compute(code: Code, step: Step, tile: Tile) -> None:
    """Emits a call that computes one tile."""
    arguments = code.stack(INT, len(tile))
    for index, value in enumerate(tile):
        arguments[index] = code.value(value)
    code.call(library(step, code.processor).name, VOID, arguments)


@functools.cache
def library(step: Step, processor: Processor) -> linker.Library:
    """Compiles the loop for each size of tile, and a function that chooses among them."""
    heights = [ROWS] if step in (Step.DEPTHWISE, Step.SUM, Step.MAX) else sorted(tuning.TILE_ROWS)
    widths = range(1, tuning.TILE_VECTORS[processor.registers] + 1)

    def define(code: Code, name: str) -> None:
        for rows in heights:
            for vectors in widths:
                with code.function(f"tile_{rows}x{vectors}", VOID, POINTER, exported=False) as (arguments,):
                    _sum_tile(code, step, functools.partial(_read, arguments.of(INT)), rows, vectors)
        with code.function(name, VOID, POINTER) as (arguments,):
            tile = _read(arguments.of(INT))

            def smallest(sizes: Sequence[int], needed: Value, option: Callable[[int], Pointer]) -> Any:
                first, *others = sizes
                return (
                    code.select(needed <= first, option(first), smallest(others, needed, option))
                    if others
                    else option(first)
                )

            def of_height(rows: int) -> Any:
                needed = ceil_div(tile.columns, code.lanes)
                return smallest(widths, needed, lambda vectors: code.declare(f"tile_{rows}x{vectors}", VOID, POINTER))

            code.call(smallest(heights, tile.rows, of_height), VOID, arguments)

    return linker.build(step.name.lower(), processor, define)


def _read(arguments: Pointer) -> Tile:
    def read(index: int, name: str) -> Value:
        if name in ("low", "high"):
            return (arguments + index).of(FLOAT)[0]
        if name in ("entries", "outputs"):
            return arguments[index].pointer(INT)
        return arguments[index].pointer() if name in ("weights", "ahead", "bias", "slope") else arguments[index]

    return Tile(*(read(index, name) for index, name in enumerate(Tile._fields)))


def _sum_tile(code: Code, step: Step, arguments: Callable[[], Tile], rows: int, vectors: int) -> None:
    tile, lanes = arguments(), code.lanes
    counts = [*[None] * (vectors - 1), tile.columns - (vectors - 1) * lanes]  # only the last vector can be ragged
    start = code.value(LOWEST if step is Step.MAX else 0.0, code.floats)
    sums = [[code.variable(start) for _ in range(vectors)] for _ in range(rows)]

    def add_products(x: Callable[[int], list[Value]], weights: Pointer) -> None:
        columns = [weights.load(v * lanes) for v in range(vectors)]
        for r, row in enumerate(sums):
            for total, left, right in zip(row, x(r), columns, strict=True):
                total.value = left * right + total.value

    def scalar(at: Pointer) -> list[Value]:
        return [code.broadcast(at[0])] * vectors

    def channels(address: Value) -> list[Value]:
        at = address.pointer() + tile.offset
        return [at.load(v * lanes, count) for v, count in enumerate(counts)]

    weights, ahead = code.variable(tile.weights.address), code.variable(tile.ahead.address)

    def next_weights() -> Pointer:
        current, weights.value = weights.value, weights.value + 4 * tile.pitch
        return current.pointer()

    row_numbers = [(tile.rows - 1).at_most(r) for r in range(rows)]
    for e in code.range(tile.entry_count):
        entry = tile.entries + e * ENTRY
        if step is Step.PRODUCT:
            x = [entry[r].pointer() + tile.offset for r in range(rows)]
            weights.value = (tile.weights + entry[ROWS]).address
            for k in code.range(tile.length):
                ahead.value.pointer().prefetch()
                ahead.value += 4 * tile.ahead_step
                add_products(lambda r: scalar(x[r] + k), next_weights())
        elif step is Step.OUTER:
            pixel = tile.entries[e].pointer() + tile.offset
            add_products(lambda r: scalar(pixel + row_numbers[r]), next_weights())
        elif step is Step.OUTER_DEPTHWISE:
            add_products(lambda r: channels(tile.entries[row_numbers[r] * tile.length + e]), next_weights())
        elif step is Step.DEPTHWISE:
            add_products(lambda r: channels(entry[r]), tile.weights + entry[ROWS])
        else:
            for r, row in enumerate(sums):
                for total, value in zip(row, channels(entry[r]), strict=True):
                    total.value = total.value + value if step is Step.SUM else maximum(total.value, value)

    tile = arguments()  # read again, so that nothing of it need stay in a register meanwhile
    outputs = [tile.outputs[r].pointer() + tile.column for r in range(rows)]
    if step in (Step.SUM, Step.MAX):
        store(sums, outputs, counts)
    else:
        finish(code, tile, sums, outputs, lambda output: (output.address + tile.addend).pointer(), counts)


def maximum(best: Value, value: Value) -> Value:
    """Returns the greater of two values, or NaN if either is."""
    return best.code.select(value.equals(value), best.at_least(value), value)


def finish(
    code: Code,
    tile: Any,
    sums: list[list[Variable]],
    outputs: list[Pointer],
    addend_of: Callable[[Pointer], Pointer],
    counts: Sequence[Value | None],
) -> None:
    """Applies the bias, the addend and the activation that `tile` names, and stores the results."""

    def vectors_at(at: Pointer) -> list[Value]:
        return [at.load(v * code.lanes, count) for v, count in enumerate(counts)]

    def update(function: Callable[[Value, Any], Value], operands: Sequence[Sequence[Any]]) -> None:
        for row, row_operands in zip(sums, operands, strict=True):
            for total, operand in zip(row, row_operands, strict=True):
                total.value = function(total.value, operand)

    with code.when(tile.bias.exists):
        update(Value.__add__, [vectors_at(tile.bias)] * len(sums))
    with code.when(tile.adds > 0):
        for row, output in zip(sums, outputs, strict=True):
            for total, addend in zip(row, vectors_at(addend_of(output)), strict=True):
                total.value += addend
    with code.when(tile.slope.exists):
        update(lambda y, slope: code.select(y > 0.0, y, y * slope), [vectors_at(tile.slope)] * len(sums))
    low, high = code.broadcast(tile.low), code.broadcast(tile.high)
    update(lambda y, _: y.at_least(low).at_most(high), sums)
    store(sums, outputs, counts)


def store(sums: list[list[Variable]], outputs: list[Pointer], counts: Sequence[Value | None]) -> None:
    for row, output in zip(sums, outputs, strict=True):
        for v, (total, count) in enumerate(zip(row, counts, strict=True)):
            output.store(total.value, v * output.code.lanes, count)
