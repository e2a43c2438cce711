"""Goes through the rows of some arrays, computes new ones from them, and sums over them: BatchNorm and its kin."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jcaffe.kernels.cpu import tuning
from jcaffe.kernels.cpu.custom_call import Floats, Integers, Kernel, Number, Output, ceil_div, launch, round_up
from jcaffe.kernels.cpu.emitter import INT, INT32, Code, Pointer, Value
from jcaffe.kernels.cpu.parts import Parts, threads_for
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.epilogue import UNBOUNDED, Epilogue
from jcaffe.kernels.pytrees import Static, pytree

Formula = Callable[..., tuple[Sequence[Value], Sequence[Value]]]
"""Takes a vector of each operand by name. Returns a vector of each result, and one term of each sum."""


def rowwise(
    formula: Formula,
    processor: Processor,
    operands: Mapping[str, Any],
    results: int = 0,
    sums: int = 0,
    count: Array | None = None,
    segments: int = 1,
    overwrites: str | None = None,
) -> list[Array]:
    """Returns the results, and then the sums over all rows, or `(segments, channels)` for so many equal runs of rows.

    An operand is an array `(..., channels)` like the first, one value for each channel, a float, or None to leave it
    out. Only the first `count` rows are real, if that is given, and results are zero in the others. The one result
    takes over the memory of the operand that it `overwrites`.
    """
    shape = next(iter(operands.values())).shape
    rows, channels = math.prod(shape[:-1]) // segments, shape[-1]
    blocks = Parts.of_size(rows, max(tuning.ROWWISE_BLOCK // channels, 64))
    by_rank: dict[int, dict[str, Any]] = {0: {}, 1: {}, 2: {}}
    for name, operand in operands.items():
        if operand is not None:
            by_rank[min(jnp.ndim(operand), 2)][name] = operand
    initial = by_rank[2].pop(overwrites) if overwrites else None
    outputs = (
        [Output(shape, initial) for _ in range(results)],
        [Output((segments, blocks.count, channels)) for _ in range(sums)],
    )
    kernel = Rowwise(formula, overwrites, by_rank[2], by_rank[1], by_rank[0], *outputs, count, channels, blocks)
    threads = threads_for(4 * (len(by_rank[2]) + results) * math.prod(shape), processor)
    arrays = launch(kernel, processor, segments * blocks.count, threads, sums * round_up(channels, 16))
    totals = [each.sum(1) if blocks.count > 1 else each[:, 0] for each in arrays[results:]]
    return [*arrays[:results], *(each if segments > 1 else each[0] for each in totals)]


@pytree
class Rowwise(Kernel):
    """A task has a block of one segment's rows, and gives its own sums."""

    formula: Static[Formula]
    overwrites: Static[str | None]
    arrays: dict[str, Floats]
    vectors: dict[str, Floats]
    scalars: dict[str, Number]
    results: list[Floats]
    sums: list[Floats]
    count: Integers
    channels: Number
    blocks: Parts  # of a segment's rows

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        segment, block = divmod(index, self.blocks.count)
        start, end = (segment * self.blocks.total + row for row in self.blocks[block])
        real = code.either(
            self.count.exists, lambda: self.count.of(INT32)[0].to(INT).at_least(start).at_most(end), lambda: end
        )
        sums, zero = [each + index * self.channels for each in self.sums], code.value(0.0, code.floats)
        sources = self.arrays | ({self.overwrites: self.results[0]} if self.overwrites else {})
        scalars = {name: code.broadcast(value) for name, value in self.scalars.items()}
        subtotals = [scratch + number * ceil_div(self.channels, 16) * 16 for number in range(len(sums))]
        for c, lanes in code.vectors(self.channels):
            for total, subtotal in zip(sums, subtotals, strict=True):
                total.store(zero, c, lanes)
                subtotal[c] = zero
        for first in code.range(start, real, tuning.ROWWISE_RUN):
            for row in code.range(first, (first + tuning.ROWWISE_RUN).at_most(real)):
                for c, lanes in code.vectors(self.channels):
                    at = row * self.channels + c
                    arrays = {name: array.load(at, lanes) for name, array in sources.items()}
                    vectors = {name: vector.load(c, lanes) for name, vector in self.vectors.items()}
                    values, terms = self.formula(**arrays, **vectors, **scalars)
                    for result, value in zip(self.results, values, strict=False):
                        result.store(value, at, lanes)
                    for subtotal, term in zip(subtotals, terms, strict=False):
                        subtotal[c] = subtotal.load(c) + term
            for c, lanes in code.vectors(self.channels):
                for total, subtotal in zip(sums, subtotals, strict=True):
                    total.store(total.load(c, lanes) + subtotal.load(c), c, lanes)
                    subtotal[c] = zero
        for at, lanes in code.vectors((end - real) * self.channels):
            for result in self.results:
                result.store(zero, real * self.channels + at, lanes)


def within_bounds(dy: Value, y: Value, low: Value, high: Value) -> Value:
    """Passes a gradient back through a clip whose result, or input, is `y`."""
    return dy.code.select((y <= low) | (y >= high), 0.0, dy)


def _epilogue_gradient(dy: Value, y: Value, low: Value, high: Value) -> tuple[list[Value], list[Value]]:
    return [dx := within_bounds(dy, y, low, high)], [dx]


def totalled(x: Value) -> tuple[list[Value], list[Value]]:
    """Sums the rows of `x`, as a `Formula`."""
    return [], [x]


def epilogue_gradients(epilogue: Epilogue, y: Array, dy: Array, processor: Processor) -> tuple[Array, Epilogue]:
    """Returns the gradient of what an epilogue is applied to, and those of its own arrays."""
    if epilogue.bounds == UNBOUNDED:
        dx, (d_bias,) = dy, rowwise(totalled, processor, {"x": dy}, sums=1)
    else:
        operands = {"dy": dy, "y": y, "low": float(epilogue.bounds[0]), "high": float(epilogue.bounds[1])}
        dx, d_bias = rowwise(_epilogue_gradient, processor, operands, results=1, sums=1, overwrites="dy")
    gradients = (None if epilogue.bias is None else d_bias), (None if epilogue.residual is None else dx)
    return dx, Epilogue(*gradients, bounds=epilogue.bounds)
