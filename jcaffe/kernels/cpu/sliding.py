"""Computes a 3x3 depthwise convolution or max pooling by sliding along a row, so that each column is loaded once.

`gather` takes any window, but loads each pixel for every window that holds it, and loads are what limits these two.
"""

import functools
from collections.abc import Callable

from jax import Array

from jcaffe.kernels.cpu.custom_call import Floats, Kernel, Number, launch, round_up
from jcaffe.kernels.cpu.emitter import Code, Pointer, Value
from jcaffe.kernels.cpu.parts import Parts, tasks_for, threads_for
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.cpu.results import Results
from jcaffe.kernels.cpu.tile import LOWEST, maximum
from jcaffe.kernels.pytrees import Static, pytree
from jcaffe.kernels.window import Window

Add = Callable[[Value, list[Value], int], Value]
"""Takes a window's result so far, the three pixels of one of its columns, and which column that is."""


def can_slide(window: Window, results: Results) -> bool:
    """Tells whether `slide` supports this window and epilogue."""
    is_simple = results.residual is None and results.slope is None
    return is_simple and (window.size, window.dilation) == ((3, 3), (1, 1)) and window.stride in ((1, 1), (2, 2))


def slide(x: Array, window: Window, weights: Array | None, results: Results, processor: Processor) -> Array:
    """Convolves `x` with weights packed as `(1, panels, 9, pitch)` or, with none, takes each window's maximum."""
    (batch, height, width, channels), (_, rows, columns, _) = x.shape, results.out.shape
    threads = threads_for(16 * batch * rows * columns * channels, processor)
    kernel = Sliding(
        x,
        weights,
        results,
        is_max=weights is None,
        stride=window.stride[0],
        pitch=1 if weights is None else weights.shape[-1],
        height=height,
        width=width,
        top=window.padding[0][0],
        left=window.padding[1][0],
        rows=rows,
        columns=columns,
        spans=Parts.of_count(batch * rows, tasks_for(threads)),
        padding=round_up(channels, 16),
    )
    return launch(kernel, processor, kernel.spans.count, threads, kernel.padding)[0]


@pytree
class Sliding(Kernel):
    """A task has a span of the rows of all samples' results."""

    x: Floats
    weights: Floats
    results: Results
    is_max: Static[bool]
    stride: Static[int]
    pitch: Number  # of the weights
    height: Number
    width: Number
    top: Number  # padding
    left: Number
    rows: Number  # of a sample's result
    columns: Number
    spans: Parts
    padding: Number  # floats of scratch memory that stand for what lies outside

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        channels, outside = self.results.columns, code.value(LOWEST if self.is_max else 0.0, code.floats)
        scratch.fill(self.padding, LOWEST if self.is_max else 0.0)
        for number in code.range(*self.spans[index]):
            sample, row = divmod(number, self.rows)
            lines, steps = [], []  # a line that is outside stays on the padding
            for y in (row * self.stride - self.top + i for i in range(3)):
                line = self.x + (sample * self.height + y) * self.width * channels
                lines.append(code.select(y.within(self.height), line, scratch))
                steps.append(code.select(y.within(self.height), channels, 0))
            out = self.results.out + (number * self.columns * self.results.pitch + self.results.start)
            for c, count in code.vectors(channels):

                def column(x: Value) -> list[Value]:
                    pixels = [code.variable(outside) for _ in lines]
                    with code.when(x.within(self.width)):
                        for pixel, line, step in zip(pixels, lines, steps, strict=True):
                            pixel.value = line.load(x * step + c, count)
                    return [pixel.value for pixel in pixels]

                start, add = self._maxima(outside) if self.is_max else self._products(code, c, count)
                low, high = code.broadcast(self.results.low), code.broadcast(self.results.high)
                # `near` is the next window so far and, at a stride of 1, `far` the one after it.
                near = code.variable(add(start, column(0 - self.left), 0))
                if self.stride == 1:
                    second = column(1 - self.left)
                    near.value, far = add(near.value, second, 1), code.variable(add(start, second, 0))
                for j in code.range(self.columns):
                    if self.stride == 2:
                        near.value = add(near.value, column(2 * j + 1 - self.left), 1)
                    last = column(j * self.stride + 2 - self.left)
                    y = add(near.value, last, 2)
                    out.store(y if self.is_max else y.at_least(low).at_most(high), j * self.results.pitch + c, count)
                    if self.stride == 1:
                        near.value, far.value = add(far.value, last, 1), add(start, last, 0)
                    else:
                        near.value = add(start, last, 0)

    def _products(self, code: Code, c: Value, count: Value | None) -> tuple[Value, Add]:
        """Returns what a sum starts as, and how it takes in a column."""
        panel, place = divmod(c, self.pitch)
        taps = [self.weights.load((panel * 9 + tap) * self.pitch + place) for tap in range(9)]
        bias = self.results.bias
        start = code.either(bias.exists, lambda: bias.load(c, count), lambda: code.value(0.0, code.floats))

        def add(total: Value, pixels: list[Value], j: int) -> Value:
            for pixel, weight in zip(pixels, taps[j::3], strict=True):
                total = pixel * weight + total
            return total

        return start, add

    def _maxima(self, lowest: Value) -> tuple[Value, Add]:
        """Returns what `_products` does, for a maximum. LLVM computes that of each column only once."""
        return lowest, lambda best, pixels, j: maximum(best, functools.reduce(maximum, pixels))
