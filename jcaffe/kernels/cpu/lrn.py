"""Computes local response normalisation across channels, and its gradient."""

import math
from collections.abc import Callable, Iterator

from jax import Array

from jcaffe.kernels.cpu import tuning
from jcaffe.kernels.cpu.custom_call import Floats, Kernel, Number, Output, launch, round_up
from jcaffe.kernels.cpu.emitter import Code, Pointer, Value
from jcaffe.kernels.cpu.parts import Parts, threads_for
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.pytrees import Static, pytree

POWERS: dict[float, Callable[[Value], Value]] = {
    0.5: Value.sqrt,
    0.75: lambda x: (root := x.sqrt()) * root.sqrt(),
    1.0: lambda x: x,
}
"""The exponents that need no logarithm."""

_ROWS = 8  # that go through each stage together, so that no load waits for the stores that it overlaps


def lrn(x: Array, dy: Array | None, size: int, alpha: float, beta: float, k: float, processor: Processor) -> Array:
    """Returns `x / (k + alpha * the mean of size squares) ** beta` or, given `dy`, the gradient of `x`."""
    rows, channels = math.prod(x.shape[:-1]), x.shape[-1]
    margin = round_up(size // 2, processor.lanes)
    kernel = LRN(
        x,
        dy,
        Output(x.shape),
        size=size,
        beta=beta,
        is_gradient=dy is not None,
        weight=alpha / size,
        k=float(k),
        spans=Parts.of_size(rows, tuning.ROWWISE_BLOCK // 4 // channels, _ROWS),
        channels=channels,
        margin=margin,
        pitch=round_up(channels, processor.lanes) + margin,
    )
    scratch = margin + 3 * _ROWS * kernel.pitch
    return launch(kernel, processor, kernel.spans.count, threads_for(40 * x.size, processor), scratch)[0]


@pytree
class LRN(Kernel):
    """A task has a span of rows. In the scratch memory, zeros lie between one row's channels and the next one's."""

    x: Floats
    dy: Floats
    out: Floats
    size: Static[int]
    beta: Static[float]
    is_gradient: Static[bool]
    weight: Number  # of each square
    k: Number
    spans: Parts
    channels: Number
    margin: Number
    pitch: Number

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        squares, ratios, direct = (scratch + (self.margin + part * _ROWS * self.pitch) for part in range(3))
        scratch.fill(self.margin + 2 * _ROWS * self.pitch, 0.0)

        def window_sum(line: Pointer, at: Value) -> Value:
            first, *others = (line.load(at + offset - self.size // 2) for offset in range(self.size))
            return sum(others, first)

        def each_vector(first: Value) -> Iterator[tuple[Value, Value, Value | None]]:
            """Yields its place in the arrays, its place in the scratch memory, and its count."""
            for row in code.range((end - first).at_most(_ROWS)):
                for c, lanes in code.vectors(self.channels):
                    yield (first + row) * self.channels + c, row * self.pitch + c, lanes

        start, end = self.spans[index]
        for first in code.range(start, end, _ROWS):
            for at, near, lanes in each_vector(first):
                squares[near] = (x := self.x.load(at, lanes)) * x
            for at, near, lanes in each_vector(first):
                x, base = self.x.load(at, lanes), window_sum(squares, near) * self.weight + self.k
                if self.is_gradient:
                    direct[near] = scaled = self.dy.load(at, lanes) / POWERS[self.beta](base)
                    ratios.store(scaled * x / base, near, lanes)
                else:
                    self.out.store(x / POWERS[self.beta](base), at, lanes)
            if self.is_gradient:
                for at, near, lanes in each_vector(first):
                    through_squares = (
                        self.x.load(at, lanes) * window_sum(ratios, near) * (self.weight * (2 * self.beta))
                    )
                    self.out.store(direct.load(near) - through_squares, at, lanes)
