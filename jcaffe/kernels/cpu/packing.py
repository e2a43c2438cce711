"""Transposes: from Caffe's order of weights to the panels that a tile reads, and back."""

import math

from jax import Array

from jcaffe.kernels.cpu import tile, tuning
from jcaffe.kernels.cpu.custom_call import Floats, Kernel, Number, Output, launch, round_up
from jcaffe.kernels.cpu.emitter import INT, Code, Pointer, Value
from jcaffe.kernels.cpu.parts import Parts, tasks_for, threads_for
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.pytrees import pytree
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


@pytree
class Matrices:
    """Matrices within an array."""

    array: Floats
    each: Axis
    rows: Axis
    columns: Axis = Axis(1)  # contiguous within each vector. Those of a source are contiguous throughout
    start: Number = 0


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


def pack(
    weight: Array, groups: int, processor: Processor, after: Array | None = None, scale: Array | None = None
) -> Array:
    """Packs `(groups * outputs, inputs, *taps)` as `(groups, panels, taps * inputs, pitch)`, times `scale`."""
    outputs, inputs, taps = len(weight) // groups, weight.shape[1], math.prod(weight.shape[2:])
    (panels, pitch), depth = tile.panels(outputs, processor), taps * inputs
    source = Matrices(weight, each=Axis(outputs * depth), rows=Axis(depth))
    out = Output((groups, panels, depth, pitch))
    target = Matrices(
        out, Axis(panels * depth * pitch), Axis(pitch, taps, inputs * pitch), Axis(depth * pitch, pitch, 1)
    )
    return _move(source, target, (groups, outputs, depth), processor, filled=panels * pitch, after=after, scale=scale)


def pack_transposed(weight: Array, groups: int, processor: Processor, after: Array | None = None) -> Array:
    """Packs `(groups * inputs, outputs, *taps)` as `(groups, panels, taps * inputs, pitch)`, with the taps reversed."""
    inputs, outputs, taps = len(weight) // groups, weight.shape[1], math.prod(weight.shape[2:])
    (panels, pitch), depth = tile.panels(outputs, processor), taps * inputs
    source = Matrices(weight, each=Axis(outputs * taps), rows=Axis(taps))
    target = Matrices(
        Output((groups, panels, depth, pitch)),
        each=Axis(panels * depth * pitch, inputs, pitch),
        rows=Axis(-inputs * pitch),
        columns=Axis(depth * pitch, pitch, 1),
        start=(taps - 1) * inputs * pitch,
    )
    return _move(source, target, (len(weight), outputs, taps), processor, filled=panels * pitch, after=after)


def unpack_sums(sums: Array, shape: Shape, processor: Processor, after: Array | None = None) -> Array:
    """Adds up what `outer` gives, as weights of `shape`, which is `(groups * outputs, inputs, *taps)`."""
    (splits, groups, depth, outputs), taps = sums.shape, math.prod(shape[2:])
    source = Matrices(sums, each=Axis(depth * outputs), rows=Axis(outputs, taps, depth // taps * outputs))
    target = Matrices(Output(shape), each=Axis(depth * outputs), rows=Axis(depth))
    return _move(source, target, (groups, depth, outputs), processor, terms=splits, after=after)


def transpose(x: Array, processor: Processor) -> Array:
    """Transposes a matrix."""
    rows, columns = x.shape
    source, target = Matrices(x, Axis(0), Axis(columns)), Matrices(Output((columns, rows)), Axis(0), Axis(rows))
    return _move(source, target, (1, rows, columns), processor)


def _move(
    source: Matrices,
    target: Matrices,
    shape: Shape,
    processor: Processor,
    filled: int = 0,
    terms: int = 1,
    after: Array | None = None,
    scale: Array | None = None,
) -> Array:
    """Transposes a source of `shape`, which is `(matrices, rows, columns)`."""
    (matrices, rows, columns), threads = shape, threads_for(8 * source.array.size, processor)
    bands = Parts.of_size(round_up(filled or rows, processor.lanes), processor.lanes)
    pieces = Parts.of_size(columns, tuning.L1 // processor.lanes, processor.lanes)
    spans = Parts.of_count(matrices * pieces.count * bands.count, tasks_for(threads))
    kernel = Transpose(
        source, target, scale, rows, filled or rows, terms, source.array.size // terms, bands, pieces, spans
    )
    return launch(kernel, processor, spans.count, threads, after=after)[0]


@pytree
class Transpose(Kernel):
    """Row r and column c of each source matrix go to row c and column r. A task has a span of bands of rows."""

    source: Matrices
    target: Matrices
    scale: Floats  # if given, a factor for each row of each source matrix
    rows: Number  # of the source
    filled: Number  # columns of the target. Those beyond `rows` get zeros
    terms: Number  # the source is so many arrays, which are added
    term_size: Number
    bands: Parts  # of a vector's worth of rows
    pieces: Parts  # of the source's columns
    spans: Parts

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        source, target = self.source, self.target
        is_copy = self.pieces.total.equals(1) & source.rows.major.equals(1) & source.rows.period.equals(1)
        is_copy &= self.terms.equals(1)
        for number in code.range(*self.spans[index]):
            rest, band = divmod(number, self.bands.count)
            (matrix, piece), row = divmod(rest, self.pieces.count), band * code.lanes
            x = source.array + source.each.offset(matrix)
            out = target.array + (target.start + target.each.offset(matrix) + target.columns.offset(row))
            rows, written = (self.rows - row).at_most(code.lanes), self.filled - row
            one = code.value(1.0, code.floats)
            scale = code.either(self.scale.exists, lambda: self.scale.load(matrix * self.rows + row, rows), lambda: one)
            with code.when(is_copy):
                out.store(x.load(row, rows) * scale, 0, written)
            with code.when(~is_copy):
                self._transpose_band(code, x, out, row, rows, written, scale, *self.pieces[piece])

    def _transpose_band(
        self,
        code: Code,
        x: Pointer,
        out: Pointer,
        row: Value,
        rows: Value,
        written: Value,
        scale: Value,
        start: Value,
        end: Value,
    ) -> None:
        lanes, zero = code.lanes, code.value(0.0, code.floats)
        square, starts = code.stack(code.floats, lanes), code.stack(INT, lanes)
        reading, writing = _Cursor(code, self.source.rows, row), _Cursor(code, self.target.rows, start)
        for r in code.range(rows):
            starts[r] = reading.next()
        for column in code.range(start, end, lanes):
            count = (end - column).at_most(lanes)
            for r in code.range(rows):
                square[r] = x.load(starts[r] + column, count)
            for term in code.range(1, self.terms):
                for r in code.range(rows):
                    square[r] += x.load(term * self.term_size + starts[r] + column, count)
            for i, vector in enumerate(_transposed([code.select(rows > r, square[r], zero) for r in range(lanes)])):
                square[i] = vector
            for c in code.range(count):
                out.store(square[c] * scale, writing.next(), written)


def _transposed(rows: list[Value]) -> list[Value]:
    """Transposes a square by swapping its off-diagonal blocks, of each size in turn."""
    lanes, rows = len(rows), list(rows)
    for size in (2**power for power in range(lanes.bit_length() - 1)):
        for upper in (r for r in range(lanes) if not r & size):
            first, second = rows[upper], rows[upper + size]
            rows[upper] = first.shuffled(second, [lanes + c - size if c & size else c for c in range(lanes)])
            rows[upper + size] = first.shuffled(second, [lanes + c if c & size else c + size for c in range(lanes)])
    return rows
