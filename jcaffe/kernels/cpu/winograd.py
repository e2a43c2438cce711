"""Computes Winograd's convolution, which takes fewer products by working on whole tiles of outputs.

Along one axis, `m` outputs of a kernel of size `r` are `A' ((G w) * (B' x))` for `m + r - 1` inputs `x`: that many
products in place of `m * r`. The three matrices evaluate and interpolate polynomials at fixed points.

The transforms mix a tile's pixels, so one huge value or NaN would spoil outputs whose windows do not hold it. Such a
tile is computed directly.
"""

import itertools
import math
from types import SimpleNamespace
from typing import Any, NamedTuple

from jax import Array

from jcaffe.kernels.cpu import linker, tile, tuning
from jcaffe.kernels.cpu.custom_call import Floats, Kernel, Number, Output, ceil_div, launch, round_up
from jcaffe.kernels.cpu.emitter import INT, Code, Pointer, Value
from jcaffe.kernels.cpu.parts import Parts, threads_for
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.cpu.results import Results
from jcaffe.kernels.cpu.sources import row_addresses, row_vector
from jcaffe.kernels.cpu.tile import ENTRY, ROWS, Step, Strip
from jcaffe.kernels.cpu.winograd_tiles import Tiles, Transform, is_safe, transform_square, transform_unrolled
from jcaffe.kernels.pytrees import Static, pytree
from jcaffe.kernels.window import Window
from jcaffe.limits import Shape


def best_transform(
    window: Window, shape: Shape, inputs: int, outputs: int, processor: Processor, is_prepared: bool
) -> Transform | None:
    """Returns the transform that costs least for an input of `shape`, or None if the direct method does.

    `inputs` and `outputs` are those of one group. If `is_prepared`, the weights are transformed once for all calls.
    """
    size, positions = window.size[0], window.positions(shape[1:-1])
    if window.size != (size, size) or inputs < tuning.WINOGRAD_CHANNELS:
        return None
    vectors_in, vectors_out = (ceil_div(count, processor.lanes) for count in (inputs, outputs))
    weight_cost = processor.lanes * (tuning.WEIGHT_WORK if is_prepared else tuning.WEIGHT_TRANSFORM_WORK)

    def cost(transform: Transform | None) -> float:
        if transform is None:
            # Where the padding makes more outputs than there are inputs, the taps that lie in it are often skipped.
            rows = shape[0] * math.sqrt(math.prod(positions) * min(math.prod(positions), math.prod(shape[1:-1])))
            return window.tap_count * inputs * vectors_out * (rows + processor.lanes * tuning.WEIGHT_WORK / 2)
        tiles = shape[0] * math.prod(Tiles.counts(window, positions, transform))
        products = inputs * vectors_out * (round_up(tiles, 2) + weight_cost)
        return transform.points * (products + tiles * (vectors_in + vectors_out + 1) * tuning.TRANSFORM_WORK)

    return min([None, *Transform.choices(size)], key=cost)


def transform_weights(packed: Array, transform: Transform, processor: Processor) -> Array:
    """Turns `(groups, panels, taps * inputs, pitch)` into `(groups, panels, points * inputs, pitch)`."""
    groups, panels, depth, pitch = packed.shape
    inputs = depth // transform.size**2
    out = Output((groups, panels, transform.points * inputs, pitch))
    kernel = WeightTransform(packed, out, transform, inputs * pitch)
    return launch(kernel, processor, groups * panels, threads_for(16 * packed.size, processor))[0]


@pytree
class WeightTransform(Kernel):
    """A task has one panel."""

    packed: Floats
    out: Floats
    transform: Static[Transform]
    plane: Number  # the floats of one tap or point

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        size, side = self.transform.size, self.transform.side
        taps, points = self.packed + index * self.plane * size**2, self.out + index * self.plane * side**2
        for at in code.range(0, self.plane, code.lanes):

            def load(i: int, j: Value) -> Value:
                return taps.load((i * size + j) * self.plane + at)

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
    processor: Processor,
) -> Array:
    """Convolves `x`, which is `(batch, height, width, channels)`. `packed` serves tiles that are computed directly."""
    (groups, panels, _, pitch), points = packed.shape, transform.points
    source, inputs = Tiles.of_inputs(x, window, transform), x.shape[-1] // groups
    tiles, width = int(source.phases[0, 0]), round_up(inputs, processor.lanes)
    threads = threads_for(tiles * points * (inputs + 16) * groups * panels * pitch, processor)

    # Weights that stay in the cache suit small blocks, which stay there too. Others are best read for many tiles.
    is_cached = transformed.size <= groups * tuning.WINOGRAD_CACHED_WEIGHTS
    most = max(tuning.WINOGRAD_BLOCK // (points * (width + pitch)), tuning.WINOGRAD_TILES[not is_cached])
    count = ceil_div(tiles, most)
    if count > 1 or panels == 1 or is_cached:  # then threads share out the tiles, and otherwise the panels
        count = max(round_up(count * groups, threads) // groups, 1)
    blocks = Parts.of_count(tiles, count, ROWS if tiles > 2 * ROWS * count else 2)

    sizes = {
        "zeros": round_up(x.shape[-1], 16),
        "sink": round_up(results.pitch, 16),
        "inputs": points * (blocks.size * width + 16),  # a line more for each point, or all would share a cache set
        "products": points * (blocks.size * pitch + 16),
        "tables": 2 * round_up(blocks.size, ENTRY) * (points + transform.outputs**2 + 1),
        "strip": 4 * ENTRY * ceil_div(blocks.size, ROWS),
    }
    kernel = Winograd(
        source,
        Tiles.of_outputs(results.out.shape, window, transform),
        packed,
        transformed,
        results,
        transform,
        inputs=inputs,
        width=width,
        outputs=results.columns // groups,
        pitch=pitch,
        blocks=blocks,
        shares=Parts.of_count(panels, ceil_div(threads, blocks.count * groups)),
        starts=dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False)),
    )
    return launch(kernel, processor, groups * kernel.shares.count * blocks.count, threads, sum(sizes.values()))[0]


class _Block(NamedTuple):
    """The tiles of one task, and its parts of the scratch memory."""

    group: Value
    tiles: Value
    zeros: Pointer
    sink: Pointer  # takes the outputs that lie beyond an edge
    inputs: Pointer  # (points, tiles, width), transformed
    products: Pointer  # (points, tiles, pitch)
    reads: Pointer  # (points, tiles) addresses
    writes: Pointer  # (outputs, tiles) addresses
    is_direct: Pointer  # (tiles,)
    stride: Value  # of those three tables
    strip: Pointer  # the table for the products of the first point


@pytree
class Winograd(Kernel):
    """A task has a group, a share of its panels and a block of tiles."""

    source: Tiles
    targets: Tiles
    packed: Floats
    transformed: Floats
    results: Results
    transform: Static[Transform]

    inputs: Number  # of a group
    width: Number  # those, in whole vectors
    outputs: Number  # of a group
    pitch: Number
    blocks: Parts
    shares: Parts
    starts: dict[str, Number]  # of the parts of the scratch memory

    def libraries(self, processor: Processor) -> tuple[linker.Library, ...]:
        return (tile.library(Step.PRODUCT, processor),)

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        rest, number = divmod(index, self.blocks.count)
        group, share = divmod(rest, self.shares.count)
        block = self._list_addresses(code, scratch, group, *self.blocks[number])
        for t in code.range(block.tiles):
            self._transform_inputs(code, block, t)
        for panel in code.range(*self.shares[share]):
            columns = (self.outputs - panel * self.pitch).at_most(self.pitch)
            self._multiply(code, block, panel, columns)
            for t in code.range(block.tiles):
                with code.when(block.is_direct[t].equals(0)):
                    self._transform_outputs(code, block, t, panel, columns)
                with code.when(block.is_direct[t] > 0):
                    self._convolve_directly(code, block, t, panel, columns)

    def _list_addresses(self, code: Code, scratch: Pointer, group: Value, first: Value, end: Value) -> _Block:
        zeros, sink, inputs, products, tables = (
            scratch + self.starts[name] for name in ("zeros", "sink", "inputs", "products", "tables")
        )
        reads, stride = tables.of(INT), ceil_div(self.blocks.size, ENTRY) * ENTRY
        writes = reads + self.transform.points * stride
        zeros.fill(self.starts["sink"], 0.0)
        self.source.list_addresses(code, first, end - first, zeros, reads, stride)
        self.targets.at(self.results.out).list_addresses(code, first, end - first, sink, writes, stride)
        is_direct = writes + self.transform.outputs**2 * stride
        strip = (scratch + self.starts["strip"]).of(INT)
        for number in code.range(ceil_div(end - first, ROWS)):
            rows, table = row_vector(code, number * ROWS, end - first), strip + number * 2 * ENTRY
            table[0], table[ROWS] = row_addresses(products, rows, self.pitch), 1
            table[ENTRY], table[ENTRY + ROWS] = row_addresses(inputs, rows, self.width), 0
        return _Block(group, end - first, zeros, sink, inputs, products, reads, writes, is_direct, stride, strip)

    def _read(self, block: _Block, t: Value, i: Any, j: Any) -> Value:
        """Returns the address of a tile's input pixel."""
        return block.reads[(i * self.transform.side + j) * block.stride + t]

    def _write(self, block: _Block, t: Value, i: Any, j: Any) -> Value:
        """Returns the address of a tile's output pixel."""
        return block.writes[(i * self.transform.outputs + j) * block.stride + t]

    def _transform_inputs(self, code: Code, block: _Block, t: Value) -> None:
        side, plane = self.transform.side, self.blocks.size * self.width + 16

        def pixel(i: Any, j: Any) -> Pointer:
            return self._read(block, t, i, j).pointer() + block.group * self.inputs

        def exists(i: Value, j: Value) -> Value:
            return ~self._write(block, t, i, j).equals(block.sink.address)

        def store(i: Value, j: int, channel: Value, count: Value | None, value: Value) -> None:
            block.inputs[(i * side + j) * plane + t * self.width + channel] = value

        energies = self.transform.transform_inputs(code, pixel, self.inputs, store)
        block.is_direct[t] = (~is_safe(code, self.transform, energies, pixel, exists, self.inputs)).to(INT)

    def _multiply(self, code: Code, block: _Block, panel: Value, columns: Value) -> None:
        """Takes one matrix product for each point."""
        size, points = self.inputs * self.pitch, self.transform.points
        first = self.transformed + (block.group * self.shares.total + panel) * points * size
        ahead_step = tile.ahead_step(block.tiles, self.pitch)
        for point in code.range(points):
            strip = Strip(
                block.tiles,
                ceil_div(columns, code.lanes) * code.lanes,
                table=block.strip,
                table_step=2 * ENTRY,
                offset=point * (self.blocks.size * self.width + 16),
                column=point * (self.blocks.size * self.pitch + 16),
                weights=first + point * size,
                pitch=self.pitch,
                length=self.inputs,
                ahead=first + (point + 1) * size,
                ahead_step=ahead_step,
            )
            tile.compute(code, Step.PRODUCT, strip)

    def _transform_outputs(self, code: Code, block: _Block, t: Value, panel: Value, columns: Value) -> None:
        side, plane = self.transform.side, self.blocks.size * self.pitch + 16
        for c in code.range(0, columns, code.lanes):
            finishing = SimpleNamespace(
                **self.results.arguments(code, block.group * self.outputs + panel * self.pitch + c)
            )

            def load(i: Any, j: Any) -> Value:
                return block.products.load((i * side + j) * plane + t * self.pitch + c)

            def addend_of(output: Pointer) -> Pointer:
                is_outside = (output.address - 4 * finishing.column).equals(block.sink.address)
                return (output.address + code.select(is_outside, 0, finishing.addend)).pointer()

            rows = dict(transform_unrolled(self.transform.of_outputs, side, load))
            places = list(itertools.product(rows, repeat=2))
            targets = [self._write(block, t, i, j).pointer() + finishing.column for i, j in places]
            sums = [[code.variable(rows[i][j])] for i, j in places]
            tile.finish(code, finishing, sums, targets, addend_of, [columns - c])

    def _convolve_directly(self, code: Code, block: _Block, t: Value, panel: Value, columns: Value) -> None:
        """Computes the tile one row of outputs at a time, from the pixels that the table lists."""
        size, taps = self.transform.size, self.transform.size**2
        table = code.stack(INT, (taps + 1) * ENTRY)
        entries, table[ROWS] = table + ENTRY, taps
        weights = self.packed + (block.group * self.shares.total + panel) * taps * self.inputs * self.pitch
        for i in code.range(self.transform.outputs):
            rows = code.variable(0)
            for j in code.range(self.transform.outputs):
                rows.value += (~self._write(block, t, i, j).equals(block.sink.address)).to(INT)
            with code.when(rows.value > 0):
                for r in code.range(ROWS):
                    j = r.at_most(rows.value - 1)
                    table[r] = self._write(block, t, i, j)
                    for tap in code.range(taps):
                        entries[tap * ENTRY + r] = self._read(block, t, i + tap // size, j + tap % size)
                        entries[tap * ENTRY + ROWS] = tap * self.inputs * self.pitch
                strip = Strip(
                    rows=rows.value,
                    columns=columns,
                    table=table,
                    table_step=0,
                    offset=block.group * self.inputs,
                    weights=weights,
                    pitch=self.pitch,
                    length=self.inputs,
                    ahead=weights,
                    **self.results.arguments(code, block.group * self.outputs + panel * self.pitch),
                )
                tile.compute(code, Step.PRODUCT, strip)
