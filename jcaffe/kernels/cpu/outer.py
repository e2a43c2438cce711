"""Sums the outer products of gathered rows and the rows of a gradient: the weight gradient of every convolution."""

from typing import Any, NamedTuple

from jax import Array, lax

from jcaffe.kernels.cpu import linker, tile, tuning
from jcaffe.kernels.cpu.custom_call import Floats, Kernel, Number, Output, ceil_div, launch, round_up
from jcaffe.kernels.cpu.emitter import INT, Code, Pointer, Value
from jcaffe.kernels.cpu.parts import Parts, tasks_for, threads_for
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.cpu.rowwise import rowwise, totalled
from jcaffe.kernels.cpu.sources import Source, row_addresses, row_vector
from jcaffe.kernels.cpu.tile import ENTRY, ROWS, Step, Strip
from jcaffe.kernels.pytrees import Static, pytree


def outer(
    source: Source,
    dy: Array,
    processor: Processor,
    length: int,
    groups: int = 1,
    step: Step = Step.OUTER,
    splits: int | None = None,
    after: Array | None = None,
) -> Array:
    """Returns sums over equal runs of the rows, `(splits, groups, taps * length, outputs)`, for the caller to add up.

    The source has one phase, and `dy` has `groups * outputs` columns for each row of its result. Group g reads `length`
    floats of each row that it gathers, from `g * length` on. A channelwise step has one group and a length of 1.
    """
    (rows, _, taps, *_), outputs = source.phases[0].tolist(), dy.shape[-1] // groups
    pitch, size = tile.panels(outputs, processor)[1], taps * length * dy.shape[-1]
    # Threads had better split the rows, which are then read once, if there are few results to share and to add up.
    most = min(tuning.MOST_SPLITS * tuning.OUTER_COLUMNS // outputs, (source.x.size + dy.size) // (8 * size))
    runs = Parts.of_count(rows, splits or min(max(most, 1), tuning.MOST_SPLITS))
    block = Parts.of_size(runs.size, tuning.OUTER_BLOCK, ENTRY).size

    threads, together = threads_for(rows * size, processor), max(tuning.L1 // (block * pitch), 1) * pitch
    shares = Parts.of_size(outputs, outputs if step.is_channelwise else max(together, tuning.OUTER_COLUMNS), pitch)
    for_threads = ceil_div(length, ceil_div(tasks_for(threads), runs.count * groups * shares.count))
    chunk = max(min(tuning.OUTER_RESULTS // (taps * shares.size), for_threads), 4 * ROWS)
    chunks = Parts.of_size(length, chunk, ROWS)
    is_aliased = not step.is_channelwise and source.channels % tuning.ALIASED_CHANNELS == 0 and shares.size > 2 * pitch
    kernel = Outer(
        source,
        step,
        dy,
        Output((runs.count, groups, taps * length, outputs)),
        groups=groups,
        taps=taps,
        pitch=pitch,
        runs=runs,
        shares=shares,
        chunks=chunks,
        copy_pitch=round_up(chunks.size, 32) + 16 if is_aliased else 0,
        block=block,
        together=together,
        strip=ROWS if min(together, shares.size) > pitch and runs.size == block else length,
        padding=round_up(max(source.channels, groups * length), 16),
    )
    scratch = kernel.padding + block * (shares.size + taps * kernel.copy_pitch + 2 * (taps + 1))
    tasks = runs.count * groups * shares.count * chunks.count
    return launch(kernel, processor, tasks, threads, scratch, after)[0]


def added(sums: Array, processor: Processor) -> Array:
    """Adds up what `outer` gives for one group."""
    if len(sums) > 1:
        (total,) = rowwise(totalled, processor, {"x": lax.collapse(sums, 1)}, sums=1)
        return total.reshape(sums.shape[2:])
    return sums[0, 0]


class _Block(NamedTuple):
    """Some rows, whose products are summed in registers."""

    rows: Value
    adds: Value  # whether earlier blocks have left their sums
    table: Pointer  # for each tap, the address that each row reads
    packed: Pointer  # the rows' share of `dy`, in panels
    out: Pointer  # at the first column of that share


def _rows(block: _Block, start: Value, row: Value) -> tuple[Pointer, Pointer]:
    """Returns a row that the table lists from `start` on, and a later one to prefetch while that is copied."""
    later = (row + tuning.OUTER_PREFETCH).at_most(block.rows - 1)
    return block.table[start + row].pointer(), block.table[start + later].pointer()


@pytree
class Outer(Kernel):
    """A task has a run of the rows, a group, a share of its outputs and a chunk of its channels, for all taps."""

    source: Source
    step: Static[Step]
    dy: Floats
    out: Floats
    groups: Number
    taps: Number
    pitch: Number

    runs: Parts
    shares: Parts
    chunks: Parts
    copy_pitch: Number  # if given, a block's chunk of each gathered row is first copied to rows so far apart
    block: Number
    together: Number  # outputs whose part of a block of `dy` stays in the first-level cache
    strip: Number  # rows of the result that go through all those outputs together
    padding: Number  # zeros at the start of the scratch memory. The block of `dy`, the copies and the table follow

    def libraries(self, processor: Processor) -> tuple[linker.Library, ...]:
        return (tile.library(self.step, processor),)

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        rest, chunk = divmod(index, self.chunks.count)
        matrix, share = divmod(rest, self.shares.count)
        run, group = divmod(matrix, self.groups)
        (start, end), (first_column, end_column), channels = self.runs[run], self.shares[share], self.chunks[chunk]
        end, width = end.at_most(self.source.row_count(code, code.value(0))), end_column - first_column
        length, outputs, packed = self.chunks.total, self.shares.total, scratch + self.padding
        copies = packed + self.block * self.shares.size
        table = (copies + self.block * self.taps * self.copy_pitch).of(INT)
        out = self.out + (matrix * self.taps * length * outputs + first_column)
        scratch.fill(self.padding, 0.0)

        for first in code.range(start, end.at_least(start + 1), self.block):  # no rows at all still write zeros
            block = _Block((end - first).at_most(self.block), (first > start).to(INT), table, packed, out)
            self._list_addresses(code, block, first, scratch, self.dy + (group * outputs + first_column))
            self._pack(code, block, width)
            with code.when(self.copy_pitch > 0):
                self._copy(code, block, copies, group * length + channels[0], channels[1] - channels[0])
            for near in code.range(0, width, self.together):
                columns = near, (near + self.together).at_most(width)
                if self.step.is_channelwise:
                    self._add(code, block, 0, self.taps, columns, 0, first_column)
                    continue
                for tap in code.range(self.taps):
                    for channel in code.range(*channels, self.strip):
                        row, offset = tap * length + channel, group * length + channel
                        self._add(code, block, row, (channels[1] - channel).at_most(self.strip), columns, tap, offset)

    def _list_addresses(self, code: Code, block: _Block, first: Value, zeros: Pointer, dy: Pointer) -> None:
        """Lists what a block's rows read at each tap, and then their rows of `dy`."""
        locate = self.source.locator(code, code.value(0))
        for row in code.range(0, block.rows, ENTRY):
            located = locate(row_vector(code, first + row, first + block.rows))
            for tap, addresses, _ in self.source.each_tap(code, located, [self.taps], zeros):
                block.table[tap * self.block + row] = addresses
            block.table[self.taps * self.block + row] = row_addresses(
                dy, located.results, self.groups * self.shares.total
            )

    def _pack(self, code: Code, block: _Block, width: Value) -> None:
        """Copies a block of `dy` into panels."""
        for row in code.range(block.rows):
            dy, ahead = _rows(block, self.taps * self.block, row)
            for column in code.range(0, width, self.pitch):
                (ahead + column).prefetch()
                for i, count in code.vectors((width - column).at_most(self.pitch)):
                    block.packed[column * self.block + row * self.pitch + i] = dy.load(column + i, count)

    def _copy(self, code: Code, block: _Block, copies: Pointer, first: Value, count: Value) -> None:
        """Copies `count` channels of the gathered rows, and points the table at the copies.

        Rows that lie a large power of two apart compete for a few sets of the cache.
        """
        for tap in code.range(self.taps):
            for row in code.range(block.rows):
                (x, ahead), entry = _rows(block, tap * self.block, row), tap * self.block + row
                copy = copies + entry * self.copy_pitch
                for i, lanes in code.vectors(count):
                    (ahead + (first + i)).prefetch()
                    copy[i] = x.load(first + i, lanes)
                block.table[entry] = copy.address - 4 * first

    def _add(
        self, code: Code, block: _Block, row: Any, rows: Value, columns: tuple[Value, Value], tap: Any, offset: Value
    ) -> None:
        """Adds a block's products to some rows of the result, from `row` on."""
        for column in code.range(*columns, self.pitch):
            strip = Strip(
                rows,
                (columns[1] - column).at_most(self.pitch),
                table=block.table + tap * self.block,
                table_step=self.block,
                offset=offset + column if self.step.is_channelwise else offset,
                column=column,
                weights=block.packed + column * self.block,
                pitch=self.pitch,
                length=block.rows,
                out=block.out + row * self.shares.total,
                out_pitch=self.shares.total,
                adds=block.adds,
            )
            tile.compute(code, self.step, strip)
