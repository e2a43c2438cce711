"""Transposes: from Caffe's order of weights to the panels that a tile reads, and back."""

import math

from jax import Array

from jcaffe.kernels.cpu import tile, tuning
from jcaffe.kernels.cpu.custom_call import (
    Floats,
    Kernel,
    Number,
    Output,
    ceil_div,
    even_parts,
    launch,
    pytree,
    threads_for,
)
from jcaffe.kernels.cpu.emitter import Code, Pointer, Value
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.limits import Shape


@pytree
class Axis:
    """Index i lies at `i // period * major + i % period * minor`."""

    major: Number
    period: Number = 1
    minor: Number = 0

    def offset(self, index: Value) -> Value:
        quotient, remainder = divmod(index, self.period)
        return quotient * self.major + remainder * self.minor


class _Cursor:
    """Goes along an axis with no division."""

    def __init__(self, code: Code, axis: Axis, index: Value) -> None:
        self._code, self._axis = code, axis
        self._offset, self._left = code.variable(axis.offset(index)), code.variable(axis.period - index % axis.period)

    def next(self) -> Value:
        axis, offset, wraps = self._axis, self._offset.value, self._left.value.equals(1)
        self._offset.value += self._code.select(wraps, axis.major - (axis.period - 1) * axis.minor, axis.minor)
        self._left.value = self._code.select(wraps, axis.period, self._left.value - 1)
        return offset


def pack(weight: Array, groups: int, processor: Processor, after: Array | None = None) -> Array:
    """Packs `(groups * outputs, inputs, *taps)` as `(groups, panels, taps * inputs, pitch)`."""
    outputs, inputs, taps = len(weight) // groups, weight.shape[1], math.prod(weight.shape[2:])
    (panels, pitch), depth = tile.panels(outputs, processor), taps * inputs
    kernel = Transpose(
        *(weight, Output((groups, panels, depth, pitch)), outputs, panels * pitch, depth),
        x_matrices=Axis(outputs * depth),
        x_rows=Axis(depth),
        out_matrices=Axis(panels * depth * pitch),
        out_rows=Axis(pitch, taps, inputs * pitch),
        out_columns=Axis(depth * pitch, pitch, 1),
    )
    return _run(kernel, groups, processor, after)


def pack_transposed(weight: Array, groups: int, processor: Processor, after: Array | None = None) -> Array:
    """Packs `(groups * inputs, outputs, *taps)` as `(groups, panels, taps * inputs, pitch)`, with the taps reversed."""
    inputs, outputs, taps = len(weight) // groups, weight.shape[1], math.prod(weight.shape[2:])
    (panels, pitch), depth = tile.panels(outputs, processor), taps * inputs
    kernel = Transpose(
        *(weight, Output((groups, panels, depth, pitch)), outputs, panels * pitch, taps),
        x_matrices=Axis(outputs * taps),
        x_rows=Axis(taps),
        out_matrices=Axis(panels * depth * pitch, inputs, pitch),
        out_rows=Axis(-inputs * pitch),
        out_columns=Axis(depth * pitch, pitch, 1),
        out_start=(taps - 1) * inputs * pitch,
    )
    return _run(kernel, len(weight), processor, after)


def unpack_sums(sums: Array, shape: Shape, processor: Processor) -> Array:
    """Adds up what `outer` gives, as weights of `shape`, which is `(groups * outputs, inputs, *taps)`."""
    (splits, groups, depth, outputs), taps = sums.shape, math.prod(shape[2:])
    kernel = Transpose(
        *(sums, Output(shape), depth, depth, outputs),
        x_matrices=Axis(depth * outputs),
        x_rows=Axis(outputs, taps, depth // taps * outputs),
        out_matrices=Axis(depth * outputs),
        out_rows=Axis(depth),
        out_columns=Axis(1),
        terms=splits,
        term_size=groups * depth * outputs,
    )
    return _run(kernel, groups, processor)


def transpose(x: Array, processor: Processor) -> Array:
    """Swaps the last two axes of `(matrices, rows, columns)`."""
    matrices, rows, columns = x.shape
    each = Axis(rows * columns)
    kernel = Transpose(
        x, Output((matrices, columns, rows)), rows, rows, columns, each, Axis(columns), each, Axis(rows), Axis(1)
    )
    return _run(kernel, matrices, processor)


def _run(kernel: "Transpose", matrices: int, processor: Processor, after: Array | None = None) -> Array:
    pieces, piece = even_parts(kernel.columns, tuning.L2 // 16 // processor.lanes, processor.lanes)
    bands = ceil_div(kernel.filled, processor.lanes)
    threads = threads_for(8 * kernel.x.size / processor.lanes, processor)
    tasks, span = even_parts(
        matrices * pieces * bands, ceil_div(matrices * pieces * bands, threads * tuning.TASKS_FOR_A_THREAD)
    )
    return launch(
        _Tasks(kernel, matrices * pieces * bands, span, bands, pieces, piece), processor, tasks, threads, after=after
    )[0]


@pytree
class Transpose:
    """Row r and column c of each matrix in `x` go to row c and column r in `out`. The columns of `x` are contiguous."""

    x: Floats
    out: Floats
    rows: Number  # of x
    filled: Number  # columns of out. Those beyond `rows` get zeros
    columns: Number
    x_matrices: Axis
    x_rows: Axis
    out_matrices: Axis
    out_rows: Axis
    out_columns: Axis  # which is contiguous within a vector
    out_start: Number = 0
    terms: Number = 1  # `x` is so many arrays, which are added
    term_size: Number = 0

    def band(self, code: Code, matrix: Value, row: Value, start: Value, end: Value) -> None:
        """Moves the columns from `start` to `end` of a vector's worth of rows."""
        lanes, zero = code.lanes, code.value(0.0, code.floats)
        x, rows, written = self.x + self.x_matrices.offset(matrix), (self.rows - row).at_most(lanes), self.filled - row
        out = self.out + (self.out_start + self.out_matrices.offset(matrix) + self.out_columns.offset(row))
        is_copy = (
            self.columns.equals(1) & self.x_rows.major.equals(1) & self.x_rows.period.equals(1) & self.terms.equals(1)
        )
        with code.when(is_copy):
            out.store(x.load(row, rows), 0, written)
        with code.when(~is_copy):
            square, starts, reading = (
                code.stack(code.floats, lanes),
                code.stack(row.type, lanes),
                _Cursor(code, self.x_rows, row),
            )
            for r in code.range(rows):
                starts[r] = reading.next()
            writing = _Cursor(code, self.out_rows, start)
            for column in code.range(start, end, lanes):
                count = (end - column).at_most(lanes)
                for r in code.range(rows):
                    square[r] = x.load(starts[r] + column, count)
                for term in code.range(1, self.terms):
                    for r in code.range(rows):
                        square[r] += x.load(term * self.term_size + starts[r] + column, count)
                vectors = _transposed([code.select(rows > r, square[r], zero) for r in range(lanes)])
                for c, vector in enumerate(vectors):
                    square[c] = vector
                for c in code.range(count):
                    out.store(square[c], writing.next(), written)


@pytree
class _Tasks(Kernel):
    """A task has a span of bands."""

    transpose: Transpose
    total: Number
    span: Number
    bands: Number  # in a matrix
    pieces: Number  # of its columns
    piece: Number

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        for number in code.range(index * self.span, ((index + 1) * self.span).at_most(self.total)):
            rest, band = divmod(number, self.bands)
            matrix, piece = divmod(rest, self.pieces)
            end = ((piece + 1) * self.piece).at_most(self.transpose.columns)
            self.transpose.band(code, matrix, band * code.lanes, piece * self.piece, end)


def _transposed(rows: list[Value]) -> list[Value]:
    """Transposes a square by swapping its off-diagonal blocks, of each size in turn."""
    lanes, rows = len(rows), list(rows)
    for size in (2**power for power in range(lanes.bit_length() - 1)):
        for upper in (r for r in range(lanes) if not r & size):
            first, second = rows[upper], rows[upper + size]
            rows[upper] = first.shuffled(second, [lanes + c - size if c & size else c for c in range(lanes)])
            rows[upper + size] = first.shuffled(second, [lanes + c if c & size else c + size for c in range(lanes)])
    return rows
