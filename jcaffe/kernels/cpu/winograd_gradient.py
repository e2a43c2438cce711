"""Computes the weight gradient of Winograd's convolution: the same products, summed over tiles and not channels."""

import functools
from collections.abc import Callable

from jax import Array, lax

from jcaffe.kernels.cpu import tuning
from jcaffe.kernels.cpu.custom_call import Floats, Kernel, Number, Output, launch, round_up
from jcaffe.kernels.cpu.emitter import INT, Code, Pointer, Value
from jcaffe.kernels.cpu.outer import outer
from jcaffe.kernels.cpu.parts import Parts, tasks_for, threads_for
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.cpu.sources import Windows
from jcaffe.kernels.cpu.tile import ENTRY
from jcaffe.kernels.cpu.winograd_tiles import Tiles, Transform, transform_square
from jcaffe.kernels.pytrees import Static, pytree
from jcaffe.kernels.window import Window


def weight_sums(
    x: Array,
    dy: Array,
    window: Window,
    groups: int,
    transform: Transform,
    processor: Processor,
    directly: Callable[[], Array],
) -> Array:
    """Returns `(1, groups, taps * inputs, outputs)`, as `outer` does. If there are outliers, `directly` computes it."""
    inputs, totals, probes = _transformed(Tiles.of_inputs(x, window, transform), transform, True, processor)
    outputs, weights, _ = _transformed(
        Tiles.of_outputs(dy.shape, window, transform).at(dy), transform, False, processor
    )
    # Rounding grows with all that a tile mixes. Each window holds a probe, so the true terms are at least the probes'.
    is_safe = (weights * totals).sum() < tuning.WINOGRAD_GRADIENT_RANGE * (weights * probes).sum()

    def by_tiles() -> Array:
        rows = Windows.rows(lax.collapse(inputs, 0, 2))
        sums = outer(rows, outputs, processor, x.shape[-1] // groups, groups, splits=transform.points)
        _, _, depth, width = sums.shape
        pieces = Parts.of_size(depth * width, tuning.L1 // 4, processor.lanes)
        kernel = SumTransform(sums, Output((1, groups, transform.size**2 * depth, width)), transform, groups, pieces)
        return launch(kernel, processor, groups * pieces.count, threads_for(8 * sums.size, processor))[0]

    return lax.cond(is_safe, by_tiles, lambda: directly().sum(0, keepdims=True))


def _transformed(source: Tiles, transform: Transform, is_input: bool, processor: Processor) -> list[Array]:
    tiles, channels = int(source.phases[0, 0]), source.channels
    threads = threads_for(8 * tiles * transform.points * channels, processor)
    spans = Parts.of_count(tiles, tasks_for(threads), ENTRY)
    outputs = Output((transform.points, tiles, channels)), Output((tiles,)), Output((tiles,))
    kernel = TileTransform(source, *outputs, transform, is_input, spans, padding := round_up(channels, 16))
    return launch(kernel, processor, spans.count, threads, padding + 2 * ENTRY * transform.points)


@pytree
class TileTransform(Kernel):
    """Transforms a span of tiles, of the input or of the result's gradient."""

    source: Tiles
    out: Floats  # (points, tiles, channels)
    totals: Floats  # each tile's energy
    probes: Floats  # for the input, that of its weakest probe
    transform: Static[Transform]
    is_input: Static[bool]
    spans: Parts
    padding: Number

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        transform, channels, table = self.transform, self.source.channels, (scratch + self.padding).of(INT)
        side, (start, end) = transform.side if self.is_input else transform.outputs, self.spans[index]
        scratch.fill(self.padding, 0.0)

        def pixel(i: int | Value, j: int | Value) -> Pointer:
            return table[(i * side + j) * ENTRY + t].pointer()

        def store(i: Value, j: int, channel: Value, count: Value | None, value: Value) -> None:
            self.out.store(value, ((i * transform.side + j) * self.spans.total + first + t) * channels + channel, count)

        for first in code.range(start, end, ENTRY):
            self.source.list_addresses(code, first, tiles := (end - first).at_most(ENTRY), scratch, table, ENTRY)
            for t in code.range(tiles):
                if self.is_input:
                    energies = transform.transform_inputs(code, pixel, channels, store)
                    self.totals[first + t] = energies.total
                    self.probes[first + t] = functools.reduce(Value.at_most, energies.probes)
                    continue
                energy = code.variable(code.value(0.0, code.floats))
                for c, count in code.vectors(channels):

                    def load(i: int, j: Value) -> Value:
                        energy.value += (dy := pixel(i, j).load(c, count)) * dy
                        return dy

                    for i, row in transform_square(code, transform.of_output_gradients, side, load):
                        for j, value in enumerate(row):
                            store(i, j, c, count, value)
                self.totals[first + t] = energy.value.sum()


@pytree
class SumTransform(Kernel):
    """Turns `(points, groups, plane)` into `(groups, taps, plane)`. A task has a piece of one group's planes."""

    sums: Floats
    out: Floats
    transform: Static[Transform]
    groups: Number
    pieces: Parts

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        (group, piece), size, side = divmod(index, self.pieces.count), self.transform.size, self.transform.side
        (start, end), plane = self.pieces[piece], self.pieces.total
        for at, count in code.vectors(end - start):

            def load(i: int, j: Value) -> Value:
                return self.sums.load(((i * side + j) * self.groups + group) * plane + start + at, count)

            for i, row in transform_square(code, self.transform.of_weight_gradients, side, load):
                for j, value in enumerate(row):
                    self.out.store(value, ((group * size + i) * size + j) * plane + start + at, count)
