"""Computes the gradient of max pooling. The pooling itself is a `gather`."""

import math

import numpy as np
from jax import Array

from jcaffe.kernels.cpu.custom_call import Floats, Kernel, Number, Output, ceil_div, launch, round_up
from jcaffe.kernels.cpu.emitter import INT, Code, Pointer, Value
from jcaffe.kernels.cpu.parts import Parts, tasks_for, threads_for
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.cpu.sources import Windows, row_vector
from jcaffe.kernels.cpu.tile import ENTRY
from jcaffe.kernels.pytrees import pytree
from jcaffe.kernels.window import Window


def max_gradient(x: Array, y: Array, dy: Array, window: Window, processor: Processor) -> Array:
    """Adds each of `dy` to the first pixel of its window that holds the maximum `y`."""
    threads = threads_for(4 * window.tap_count * y.size, processor)
    spans = Parts.of_count(len(x), tasks_for(threads))
    kernel = MaxGradient(
        Windows.sliding(x, window),
        y,
        dy,
        Output(x.shape),
        spans=spans,
        shares=Parts.of_count(x.shape[-1], ceil_div(threads, spans.count), 16),
        pixels=math.prod(x.shape[1:-1]),
        positions=math.prod(y.shape[1:-1]),
        padding=round_up(x.shape[-1], 16),
    )
    scratch = kernel.padding + 2 * ENTRY * window.tap_count
    return launch(kernel, processor, spans.count * kernel.shares.count, threads, scratch)[0]


@pytree
class MaxGradient(Kernel):
    """A task has a span of samples and a share of the channels, as overlapping windows add to the same pixels."""

    source: Windows
    y: Floats
    dy: Floats
    dx: Floats
    spans: Parts
    shares: Parts
    pixels: Number  # of a sample
    positions: Number
    padding: Number  # floats at the start of the scratch memory that never win. The table follows

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        span, share = divmod(index, self.shares.count)
        (first_sample, end_sample), (start, stop), phase = self.spans[span], self.shares[share], code.value(0)
        table, taps = (scratch + self.padding).of(INT), self.source.tap_range(phase)[1]
        cleared, end, channels = code.variable(first_sample), end_sample * self.positions, self.source.channels
        locate = self.source.locator(code, phase)
        scratch.fill(self.padding, -np.inf)

        for first in code.range(first_sample * self.positions, end, ENTRY):
            rows = (end - first).at_most(ENTRY)
            with code.loop(lambda: cleared.value * self.positions < first + rows):
                for pixel in code.range(cleared.value * self.pixels, (cleared.value + 1) * self.pixels):
                    for c, count in code.vectors(stop - start):
                        self.dx.store(code.value(0.0, code.floats), pixel * channels + start + c, count)
                cleared.value += 1
            for tap, addresses, _ in self.source.each_tap(code, locate(row_vector(code, first, end)), [taps], scratch):
                table[tap * ENTRY] = addresses
            for row in code.range(rows):
                for c, count in code.vectors(stop - start):
                    at = (first + row) * channels + start + c
                    best, left = self.y.load(at, count), code.variable(self.dy.load(at, count))
                    for tap in code.range(taps):
                        address = table[tap * ENTRY + row]
                        x = address.pointer().load(start + c, count)
                        wins = (x >= best) | ~x.equals(x)
                        to_dx = code.select(address.equals(scratch.address), 0, self.dx.address - self.source.x.address)
                        dx = (address + to_dx).pointer() + (start + c)
                        dx.store(dx.load(0, count) + code.select(wins, left.value, 0.0), 0, count)
                        left.value = code.select(wins, 0.0, left.value)
