"""The gradient of max pooling. The pooling itself is a `gather`."""

import math

import numpy as np
from jax import Array

from jcaffe.kernels.cpu import tuning
from jcaffe.kernels.cpu.custom_call import (
    Floats,
    Kernel,
    Number,
    Output,
    ceil_div,
    even_parts,
    launch,
    pytree,
    round_up,
    threads_for,
)
from jcaffe.kernels.cpu.emitter import INT, Code, Pointer, Value
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.cpu.sources import Windows, row_vector
from jcaffe.kernels.cpu.tile import ENTRY
from jcaffe.kernels.window import Window


def max_gradient(x: Array, y: Array, dy: Array, window: Window, processor: Processor) -> Array:
    """Adds each of `dy` to the first pixel of its window that holds the maximum `y`."""
    batch, channels = len(x), x.shape[-1]
    threads = threads_for(4 * window.tap_count * y.size / processor.lanes, processor)
    spans, span = even_parts(batch, ceil_div(batch, threads * tuning.TASKS_FOR_A_THREAD))
    shares, share = even_parts(channels, ceil_div(channels, ceil_div(threads, spans)), 16)
    sizes = (math.prod(each.shape[1:-1]) for each in (x, y))
    padding = round_up(channels, 16)
    kernel = MaxGradient(
        Windows.sliding(x, window), y, dy, Output(x.shape), batch, span, shares, share, *sizes, padding
    )
    return launch(kernel, processor, spans * shares, threads, padding + 2 * ENTRY * window.tap_count)[0]


@pytree
class MaxGradient(Kernel):
    """A task has a span of samples and a share of the channels, as overlapping windows add to the same pixels."""

    source: Windows
    y: Floats
    dy: Floats
    dx: Floats
    batch: Number
    span: Number
    shares: Number
    share: Number
    pixels: Number  # of a sample
    positions: Number
    padding: Number  # floats at the start of the scratch memory that never win. The table follows

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        span, share = divmod(index, self.shares)
        channels, start, phase = self.source.channels, share * self.share, code.value(0)
        width, table, taps = (
            (channels - start).at_most(self.share),
            (scratch + self.padding).of(INT),
            self.source.tap_range(phase)[1],
        )
        for i in code.range(0, self.padding, code.lanes):
            scratch[i] = code.value(-np.inf, code.floats)
        first_sample, end_sample = span * self.span, ((span + 1) * self.span).at_most(self.batch)
        cleared, end = code.variable(first_sample), end_sample * self.positions

        for first in code.range(first_sample * self.positions, end, ENTRY):
            count = (end - first).at_most(ENTRY)
            with code.loop(lambda: cleared.value * self.positions < first + count):  # noqa: B023
                for pixel in code.range(cleared.value * self.pixels, (cleared.value + 1) * self.pixels):
                    for c, lanes in code.vectors(width):
                        self.dx.store(code.value(0.0, code.floats), pixel * channels + start + c, lanes)
                cleared.value += 1
            located = self.source.locate(code, phase, row_vector(code, first, end))
            for tap in code.range(taps):
                table[tap * ENTRY] = self.source.addresses(code, located, tap, scratch)
            for row in code.range(count):
                for c, lanes in code.vectors(width):
                    at = (first + row) * channels + start + c
                    best, left = self.y.load(at, lanes), code.variable(self.dy.load(at, lanes))
                    for tap in code.range(taps):
                        address = table[tap * ENTRY + row]
                        x = address.pointer().load(start + c, lanes)
                        wins = (x >= best) | ~x.equals(x)
                        distance = code.select(
                            address.equals(scratch.address), 0, self.dx.address - self.source.x.address
                        )
                        dx = (address + distance).pointer() + (start + c)
                        dx.store(dx.load(0, lanes) + code.select(wins, left.value, 0.0), 0, lanes)
                        left.value = code.select(wins, 0.0, left.value)
