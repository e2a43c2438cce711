"""Winograd's convolution, which takes fewer products by working on whole tiles of outputs.

Along one axis, `m` outputs of a kernel of size `r` are `A' ((G w) * (B' x))` for `m + r - 1` inputs `x`: that many
products in place of `m * r`. The three matrices evaluate and interpolate polynomials at fixed points.

The transforms mix a tile's pixels, so one huge value or NaN would spoil outputs whose windows do not hold it. Such a tile
is computed directly.
"""

import functools
import itertools
import math
from types import SimpleNamespace
from typing import Any, NamedTuple

from jax import Array

from jcaffe.kernels.cpu import linker, tile, tuning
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
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.cpu.results import Results
from jcaffe.kernels.cpu.sources import row_addresses, row_vector
from jcaffe.kernels.cpu.tile import ENTRY, ROWS, Step, Tile
from jcaffe.kernels.cpu.winograd_tiles import Tiles, Transform, is_safe, transform_square
from jcaffe.kernels.window import Window
from jcaffe.limits import Shape


def best_transform(
    window: Window, shape: Shape, inputs: int, outputs: int, processor: Processor, is_prepared: bool
) -> Transform | None:
    """Returns the transform that costs least for an input of `shape`, or None if the direct method does.

    `inputs` and `outputs` are those of one group. `is_prepared` says that the weights are transformed once for all calls.
    """
    size, positions = window.size[0], window.positions(shape[1:-1])
    if window.size != (size, size) or window.stride != (1, 1) or inputs < tuning.WINOGRAD_CHANNELS:
        return None
    vectors_in, vectors_out = (ceil_div(count, processor.lanes) for count in (inputs, outputs))
    weight_cost = tuning.WINOGRAD_WEIGHT if is_prepared else tuning.WINOGRAD_PREPARATION

    def cost(transform: Transform | None) -> float:
        if transform is None:
            return (
                window.tap_count * inputs * vectors_out * (shape[0] * math.prod(positions) + tuning.WINOGRAD_WEIGHT / 2)
            )
        tiles = shape[0] * math.prod(Tiles.counts(window, positions, transform))
        products = inputs * vectors_out * (round_up(tiles, 2) + weight_cost)
        return transform.points * (products + tiles * (vectors_in + vectors_out + 1) * tuning.WINOGRAD_TRANSFORM)

    return min([None, *Transform.choices(size)], key=cost)


def transform_weights(packed: Array, transform: Transform, processor: Processor) -> Array:
    """Turns `(groups, panels, taps * inputs, pitch)` into `(groups, panels, points * inputs, pitch)`."""
    groups, panels, depth, pitch = packed.shape
    inputs = depth // transform.size**2
    kernel = WeightTransform(
        packed, Output((groups, panels, transform.points * inputs, pitch)), transform, inputs * pitch
    )
    return launch(kernel, processor, groups * panels, threads_for(16 * packed.size / processor.lanes, processor))[0]


@pytree
class WeightTransform(Kernel):
    """A task has one panel."""

    packed: Floats
    out: Floats
    transform: Transform = static()
    plane: Number  # the floats of one tap or point

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        size, side = self.transform.size, self.transform.side
        taps, points = self.packed + index * self.plane * size**2, self.out + index * self.plane * side**2
        for at in code.range(0, self.plane, code.lanes):
            load = lambda i, j: taps.load((i * size + j) * self.plane + at)  # noqa: B023, E731
            for i, row in transform_square(code, self.transform.of_weights, size, load):
                for j, value in enumerate(row):
                    points[(i * side + j) * self.plane + at] = value


def convolve(
    x: Array,
    window: Window,
    packed: Array,
    transformed: Array,
    transform: Transform,
    results: Results,
    outputs: int,
    processor: Processor,
) -> Array:
    """Convolves `x`, which is `(batch, height, width, channels)`. `packed` serves the tiles that are computed directly."""
    (groups, panels, _, pitch), points = packed.shape, transform.points
    source, inputs = Tiles.of_inputs(x, window, transform), x.shape[-1] // groups
    tiles, width = int(source.phases[0, 0]), round_up(inputs, processor.lanes)
    threads = threads_for(tiles * points * (inputs + 16) * groups * panels * pitch / processor.lanes, processor)

    # Weights that stay in the cache suit small blocks, which stay there too. Others are best read for many tiles.
    is_cached = transformed.size <= groups * tuning.L2 * 3 // 2
    most = (
        max(tuning.L2 // 2 // (points * (width + pitch)), 2 * ROWS)
        if is_cached
        else 6 * ROWS
        if inputs < 256
        else 10 * ROWS
    )
    blocks = ceil_div(tiles, most)
    if threads > 1 and (blocks > 1 or panels == 1 or is_cached):
        blocks = round_up(blocks * groups, threads) // groups or 1
    blocks, block = even_parts(tiles, ceil_div(tiles, blocks), ROWS if tiles > 2 * ROWS * blocks else 2)
    shares, share = even_parts(panels, ceil_div(panels, ceil_div(threads, blocks * groups)))

    sizes = {
        "padding": round_up(x.shape[-1], 16),
        "sink": round_up(results.pitch, 16),
        "inputs": points * (block * width + 16),  # a line more for each point, or all would share a set of the cache
        "products": points * (block * pitch + 16),
        "tables": 2 * round_up(block, ENTRY) * (points + transform.outputs**2 + 1),
    }
    starts = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False))
    kernel = Winograd(
        *(source, Tiles.of_outputs(results.out.shape, window, transform), packed, transformed, results, transform),
        *(inputs, width, outputs // groups, panels, pitch, blocks, block, shares, share, starts),
    )
    return launch(kernel, processor, groups * shares * blocks, threads, sum(sizes.values()))[0]


class _Block(NamedTuple):
    """The tiles of one task, and its parts of the scratch memory."""

    group: Value
    count: Value
    zeros: Pointer
    sink: Pointer  # takes the outputs that lie beyond an edge
    inputs: Pointer  # (points, tiles, width), transformed
    products: Pointer  # (points, tiles, pitch)
    reads: Pointer  # (points, tiles) addresses
    writes: Pointer  # (outputs, tiles) addresses
    is_direct: Pointer  # (tiles,)
    stride: Value  # of those three tables


@pytree
class Winograd(Kernel):
    """A task has a group, a share of its panels and a block of tiles."""

    source: Tiles
    targets: Tiles
    packed: Floats
    transformed: Floats
    results: Results
    transform: Transform = static()

    inputs: Number  # of a group
    width: Number  # those, in whole vectors
    outputs: Number  # of a group
    panels: Number
    pitch: Number
    blocks: Number
    block: Number
    shares: Number
    share: Number
    starts: dict[str, Number]  # of the parts of the scratch memory

    def libraries(self, processor: Processor) -> tuple[linker.Library, ...]:
        return (tile.library(Step.PRODUCT, processor),)

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        rest, number = divmod(index, self.blocks)
        group, share = divmod(rest, self.shares)
        block = self._list_addresses(code, scratch, group, number * self.block)
        for t in code.range(block.count):
            self._transform_inputs(code, block, t)
        for panel in code.range(share * self.share, ((share + 1) * self.share).at_most(self.panels)):
            columns = (self.outputs - panel * self.pitch).at_most(self.pitch)
            self._multiply(code, block, panel, columns)
            for t in code.range(block.count):
                code.either(
                    block.is_direct[t] > 0,
                    functools.partial(self._convolve_directly, code, block, t, panel, columns),
                    functools.partial(self._transform_outputs, code, block, t, panel, columns),
                )

    def _list_addresses(self, code: Code, scratch: Pointer, group: Value, first: Value) -> _Block:
        phase, points, outputs = code.value(0), self.transform.points, self.transform.outputs**2
        count = (self.source.row_count(code, phase) - first).at_most(self.block)
        reads, stride = (scratch + self.starts["tables"]).of(INT), ceil_div(self.block, ENTRY) * ENTRY
        parts = (scratch + self.starts[name] for name in ("padding", "sink", "inputs", "products"))
        block = _Block(
            group, count, *parts, reads, reads + points * stride, reads + (points + outputs) * stride, stride
        )
        for i in code.range(0, self.starts["sink"], code.lanes):
            block.zeros[i] = code.value(0.0, code.floats)
        self.source.list_addresses(code, first, count, block.zeros, block.reads, stride)
        self.targets.at(self.results.out).list_addresses(code, first, count, block.sink, block.writes, stride)
        return block

    def _transform_inputs(self, code: Code, block: _Block, t: Value) -> None:
        side, plane = self.transform.side, self.block * self.width + 16

        def pixel(i: Any, j: Any) -> Pointer:
            return block.reads[(i * side + j) * block.stride + t].pointer() + block.group * self.inputs

        def exists(i: Value, j: Value) -> Value:
            return ~block.writes[(i * self.transform.outputs + j) * block.stride + t].equals(block.sink.address)

        def store(i: Value, j: int, channel: Value, count: Value | None, value: Value) -> None:
            block.inputs[(i * side + j) * plane + t * self.width + channel] = value

        energies = self.transform.transform_inputs(code, pixel, self.inputs, store)
        block.is_direct[t] = (~is_safe(code, self.transform, energies, pixel, exists, self.inputs)).to(INT)

    def _multiply(self, code: Code, block: _Block, panel: Value, columns: Value) -> None:
        """Takes one matrix product for each point."""
        size, entry, outputs = self.inputs * self.pitch, code.stack(INT, ENTRY), code.stack(INT, ENTRY)
        tiles = ceil_div(block.count, ROWS)
        ahead_step = ceil_div(self.pitch, tiles).at_most(16)
        for point in code.range(self.transform.points):
            weights = self.transformed + ((block.group * self.panels + panel) * self.transform.points + point) * size
            inputs = block.inputs + point * (self.block * self.width + 16)
            products = block.products + point * (self.block * self.pitch + 16)
            for number in code.range(tiles):
                rows = row_vector(code, number * ROWS, block.count)
                entry[0], entry[ROWS] = row_addresses(inputs, rows, self.width), 0
                outputs[0] = row_addresses(products, rows, self.pitch)
                arguments = Tile(
                    *(block.count - number * ROWS, ceil_div(columns, code.lanes) * code.lanes, entry, 1, 0, outputs, 0),
                    *(
                        weights,
                        self.pitch,
                        self.inputs,
                        weights + (size + number * self.inputs * ahead_step),
                        ahead_step,
                    ),
                )
                tile.compute(code, Step.PRODUCT, arguments)

    def _transform_outputs(self, code: Code, block: _Block, t: Value, panel: Value, columns: Value) -> None:
        side, outputs, plane = self.transform.side, self.transform.outputs, self.block * self.pitch + 16
        for c in code.range(0, columns, code.lanes):
            finishing = SimpleNamespace(
                **self.results.arguments(code, block.group * self.outputs + panel * self.pitch + c)
            )

            def load(i: Any, j: Any) -> Value:
                return block.products.load((i * side + j) * plane + t * self.pitch + c)  # noqa: B023

            def addend_of(output: Pointer) -> Pointer:
                is_outside = (output.address - 4 * finishing.column).equals(block.sink.address)  # noqa: B023
                return (output.address + code.select(is_outside, 0, finishing.addend)).pointer()  # noqa: B023

            for i, row in transform_square(code, self.transform.of_outputs, side, load):
                targets = [
                    block.writes[(i * outputs + j) * block.stride + t].pointer() + finishing.column
                    for j in range(outputs)
                ]
                tile.finish(code, finishing, [[code.variable(y)] for y in row], targets, addend_of, [columns - c])

    def _convolve_directly(self, code: Code, block: _Block, t: Value, panel: Value, columns: Value) -> None:
        """Computes the tile one row of outputs at a time, from the pixels that the table lists."""
        size, side, count = self.transform.size, self.transform.side, self.transform.outputs
        entries, outputs = code.stack(INT, size * size * ENTRY), code.stack(INT, ENTRY)
        for i in code.range(count):
            rows = code.variable(0)
            for j in code.range(count):
                rows.value += (~block.writes[(i * count + j) * block.stride + t].equals(block.sink.address)).to(INT)
            with code.when(rows.value > 0):
                for r in code.range(ROWS):
                    j = r.at_most(rows.value - 1)
                    outputs[r] = block.writes[(i * count + j) * block.stride + t]
                    for tap in code.range(size * size):
                        entries[tap * ENTRY + r] = block.reads[
                            ((i + tap // size) * side + j + tap % size) * block.stride + t
                        ]
                        entries[tap * ENTRY + ROWS] = tap * self.inputs * self.pitch
                weights = self.packed + (block.group * self.panels + panel) * size * size * self.inputs * self.pitch
                arguments = Tile(
                    *(rows.value, columns, entries, size * size, block.group * self.inputs, outputs),
                    weights=weights,
                    pitch=self.pitch,
                    length=self.inputs,
                    ahead=weights,
                    **self.results.arguments(code, block.group * self.outputs + panel * self.pitch),
                )
                tile.compute(code, Step.PRODUCT, arguments)
