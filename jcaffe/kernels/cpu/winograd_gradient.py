"""The weight gradient of Winograd's convolution: the same products, summed over the tiles instead of the channels."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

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
    static,
    threads_for,
)
from jcaffe.kernels.cpu.emitter import INT, Code, Pointer, Value
from jcaffe.kernels.cpu.outer import outer
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.cpu.sources import Windows
from jcaffe.kernels.cpu.tile import ENTRY
from jcaffe.kernels.cpu.winograd_tiles import Tiles, Transform, transform_square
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
    """Returns `(1, groups, taps * inputs, outputs)`, as `outer` does. If `x` has outliers, `directly` computes it."""
    inputs, totals, probes = _transformed(Tiles.of_inputs(x, window, transform), transform, True, processor)
    is_safe = totals.max() < tuning.WINOGRAD_GRADIENT_RANGE * jnp.where(probes > 0, probes, jnp.inf).min()

    def by_tiles() -> Array:
        (outputs, *_) = _transformed(Tiles.of_outputs(dy.shape, window, transform).at(dy), transform, False, processor)
        rows = Windows.rows(lax.collapse(inputs, 0, 2))
        sums = outer(rows, outputs, processor, x.shape[-1] // groups, groups, split=inputs.shape[1])
        _, _, depth, width = sums.shape
        pieces, piece = even_parts(depth * width, tuning.L1 // 4, processor.lanes)
        out = Output((1, groups, transform.size**2 * depth, width))
        kernel = SumTransform(sums, out, transform, groups, depth * width, pieces, piece)
        return launch(kernel, processor, groups * pieces, threads_for(8 * sums.size / processor.lanes, processor))[0]

    return lax.cond(is_safe, by_tiles, lambda: directly().sum(0, keepdims=True))


def _transformed(source: Tiles, transform: Transform, is_input: bool, processor: Processor) -> list[Array]:
    tiles, channels = int(source.phases[0, 0]), source.channels
    threads = threads_for(8 * tiles * transform.points * channels / processor.lanes, processor)
    tasks, span = even_parts(tiles, ceil_div(tiles, threads * tuning.TASKS_FOR_A_THREAD), ENTRY)
    outputs = Output((transform.points, tiles, channels)), Output((tiles,)), Output((tiles,))
    kernel = TileTransform(source, *outputs, transform, is_input, tiles, span, padding := round_up(channels, 16))
    return launch(kernel, processor, tasks, threads, padding + 2 * ENTRY * transform.points)


@pytree
class TileTransform(Kernel):
    """Transforms a span of tiles, of the input or of the result's gradient."""

    source: Tiles
    out: Floats  # (points, tiles, channels)
    totals: Floats  # for the input, each tile's energy, and that of its probes
    probes: Floats
    transform: Transform = static()
    is_input: bool = static()
    tiles: Number
    span: Number
    padding: Number

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        transform, channels, table = self.transform, self.source.channels, (scratch + self.padding).of(INT)
        side, end = (
            transform.side if self.is_input else transform.outputs,
            ((index + 1) * self.span).at_most(self.tiles),
        )
        for i in code.range(0, self.padding, code.lanes):
            scratch[i] = code.value(0.0, code.floats)

        def pixel(i: int | Value, j: int | Value) -> Pointer:
            return table[(i * side + j) * ENTRY + t].pointer()

        def store(i: Value, j: int, channel: Value, count: Value | None, value: Value) -> None:
            self.out.store(value, ((i * transform.side + j) * self.tiles + first + t) * channels + channel, count)

        for first in code.range(index * self.span, end, ENTRY):
            self.source.list_addresses(code, first, tiles := (end - first).at_most(ENTRY), scratch, table, ENTRY)
            for t in code.range(tiles):
                if self.is_input:
                    energies = transform.transform_inputs(code, pixel, channels, store)
                    self.totals[first + t], self.probes[first + t] = energies.total, sum(energies.probes)
                    continue
                for c, count in code.vectors(channels):
                    load = lambda i, j: pixel(i, j).load(c, count)  # noqa: B023, E731
                    for i, row in transform_square(code, transform.of_output_gradients, side, load):
                        for j, value in enumerate(row):
                            store(i, j, c, count, value)


@pytree
class SumTransform(Kernel):
    """Turns `(points, groups, plane)` into `(groups, taps, plane)`. A task has a piece of one group's planes."""

    sums: Floats
    out: Floats
    transform: Transform = static()
    groups: Number
    plane: Number
    pieces: Number
    piece: Number

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        (group, piece), size, side = divmod(index, self.pieces), self.transform.size, self.transform.side
        start = piece * self.piece
        for at, count in code.vectors((self.plane - start).at_most(self.piece)):

            def load(i: int, j: Value) -> Value:
                return self.sums.load(((i * side + j) * self.groups + group) * self.plane + start + at, count)  # noqa: B023

            for i, row in transform_square(code, self.transform.of_weight_gradients, side, load):
                for j, value in enumerate(row):
                    self.out.store(value, ((group * size + i) * size + j) * self.plane + start + at, count)
