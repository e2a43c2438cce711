"""Multiplies by a large matrix of weights as it lies in memory, so that none need be packed or kept twice."""

from jax import Array

from jcaffe.kernels.cpu import packing, tuning
from jcaffe.kernels.cpu.custom_call import Floats, Kernel, Number, Output, launch
from jcaffe.kernels.cpu.emitter import Code, Pointer, Value
from jcaffe.kernels.cpu.gather import gather
from jcaffe.kernels.cpu.outer import added, outer
from jcaffe.kernels.cpu.parts import Parts, tasks_for, threads_for
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.cpu.results import Results
from jcaffe.kernels.cpu.sources import Windows
from jcaffe.kernels.cpu.tile import Step
from jcaffe.kernels.epilogue import NOTHING
from jcaffe.kernels.pytrees import Static, pytree

_STREAMS = 4  # rows of weights that are read side by side


def times_transposed(left: Array, right: Array, processor: Processor) -> Array:
    """Returns `left @ right.T`. Whichever has fewer rows is packed."""
    (rows, depth), columns = left.shape, len(right)
    if rows <= tuning.FEW_ROWS:
        threads = threads_for(8 * right.size, processor)
        spans = Parts.of_count(columns, tasks_for(threads), _STREAMS)
        return launch(Dots(left, right, Output((rows, columns)), rows, depth, spans), processor, spans.count, threads)[
            0
        ]
    if rows < columns:
        return _transposed(times_transposed(right, left, processor), processor)
    return _times_packed(left, packing.pack(right, 1, processor), columns, processor)


def transposed_times(left: Array, right: Array, processor: Processor, after: Array | None = None) -> Array:
    """Returns `left.T @ right`."""
    return added(outer(Windows.rows(left), right, processor, left.shape[1], after=after), processor)


def times(left: Array, right: Array, processor: Processor) -> Array:
    """Returns `left @ right`."""
    if len(left) < right.shape[1]:
        return transposed_times(_transposed(left, processor), right, processor)
    return _times_packed(left, packing.pack_transposed(right, 1, processor), right.shape[1], processor)


def _times_packed(left: Array, packed: Array, columns: int, processor: Processor) -> Array:
    results = Results.of((len(left), columns), NOTHING)
    return gather(Windows.rows(left), Step.PRODUCT, packed, results, processor, left.shape[1])


def _transposed(x: Array, processor: Processor) -> Array:
    return x.T if 1 in x.shape else packing.transpose(x, processor)


@pytree
class Dots(Kernel):
    """Takes the dot products of a few rows with each row of weights. A task has a span of those."""

    x: Floats
    weights: Floats
    out: Floats
    rows: Static[int]
    depth: Number
    spans: Parts

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        start, end = self.spans[index]
        for first in code.range(start, end, _STREAMS):
            columns = [(first + c).at_most(end - 1) for c in range(_STREAMS)]
            streams = [self.weights + column * self.depth for column in columns]
            sums = [[code.variable(code.value(0.0, code.floats)) for _ in columns] for _ in range(self.rows)]
            for k, lanes in code.vectors(self.depth):
                weights = [stream.load(k, lanes) for stream in streams]
                for r, row in enumerate(sums):
                    x = self.x.load(r * self.depth + k, lanes)
                    for total, weight in zip(row, weights, strict=True):
                        total.value = x * weight + total.value
            for r, row in enumerate(sums):
                for total, column in zip(row, columns, strict=True):
                    self.out[r * self.spans.total + column] = total.value.sum()
