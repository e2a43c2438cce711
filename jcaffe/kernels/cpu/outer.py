"""Sums the outer products of gathered rows and the rows of a gradient: the weight gradient of every convolution."""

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
from jcaffe.kernels.cpu.sources import Source, row_addresses, row_vector
from jcaffe.kernels.cpu.tile import ENTRY, ROWS, Step, Tile


def outer(
    source: Source,
    dy: Array,
    processor: Processor,
    length: int,
    groups: int = 1,
    step: Step = Step.OUTER,
    split: int | None = None,
) -> Array:
    """Returns partial sums of shape `(splits, groups, taps * length, outputs)`, which the caller adds up.

    The source has one phase, and `dy` has `groups * outputs` columns for each row of its result. Group g reads `length`
    floats of each row that it gathers, from `g * length` on. A channelwise step has one group and a length of 1.
    If `split` is given, each sum is over exactly so many rows.
    """
    (rows, _, taps, *_), outputs = source.phases[0].tolist(), dy.shape[-1] // groups
    (panels, pitch), size = tile.panels(outputs, processor), taps * length * dy.shape[-1]
    block = min(round_up(rows, ENTRY), tuning.OUTER_BLOCK)
    # Threads had better split the rows, which are read once, if adding up their sums costs little.
    splits = min(tuning.MOST_SPLITS, max((source.x.size + dy.size) // (8 * size), 1))
    splits, split = (rows // split, split) if split else even_parts(rows, ceil_div(rows, splits), block)
    block = even_parts(split, block, ENTRY)[1]

    threads = threads_for(rows * size / processor.lanes, processor)
    wanted = ceil_div(threads * tuning.TASKS_FOR_A_THREAD, splits * groups) if threads > 1 else 1
    together = max(tuning.L1 // (block * pitch), 1)
    shares, share = even_parts(panels, panels if step.is_channelwise else max(together, 256 // pitch))
    most = min(tuning.OUTER_RESULTS // (taps * share * pitch), ceil_div(length, ceil_div(wanted, shares)))
    chunks, chunk = even_parts(length, max(most, 4 * ROWS), ROWS)

    padding = round_up(max(source.channels, groups * length), 16)
    kernel = Outer(
        *(source, dy, Output((splits, groups, taps * length, outputs)), step, groups, outputs, pitch, taps, length),
        *(split, block, shares, share * pitch, together * pitch, chunks, chunk, padding),
    )
    scratch = padding + block * share * pitch + 2 * block * (taps + 1)
    return launch(kernel, processor, splits * groups * shares * chunks, threads, scratch)[0]


@pytree
class Outer(Kernel):
    """A task has a split of the rows, a group, a share of its outputs and a chunk of its channels, for all taps."""

    source: Source
    dy: Floats
    out: Floats
    step: Step = static()
    groups: Number
    outputs: Number  # of a group
    pitch: Number
    taps: Number
    length: Number

    split: Number
    block: Number  # rows that are summed in registers
    shares: Number
    share: Number
    together: Number  # outputs whose part of a block of `dy` stays in the first-level cache
    chunks: Number
    chunk: Number
    padding: Number  # zeros at the start of the scratch memory. The block of `dy` and the table follow

    def libraries(self, processor: Processor) -> tuple[linker.Library, ...]:
        return (tile.library(self.step, processor),)

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        rest, chunk = divmod(index, self.chunks)
        matrix, share = divmod(rest, self.shares)
        split, group = divmod(matrix, self.groups)
        start, end = split * self.split, ((split + 1) * self.split).at_most(self.source.row_count(code, code.value(0)))
        first_column, width = share * self.share, (self.outputs - share * self.share).at_most(self.share)
        packed = scratch + self.padding
        table = (packed + self.block * self.share).of(INT)
        out = self.out + (matrix * self.taps * self.length * self.outputs + first_column)
        for i in code.range(0, self.padding, code.lanes):
            scratch[i] = code.value(0.0, code.floats)

        def sum_rows(number: Value, rows: Value, entries: Pointer, offset: Value) -> None:
            """Adds to some rows of the result, from `number` on."""
            outputs = code.stack(INT, ENTRY)
            outputs[0] = row_addresses(out, row_vector(code, number, number + rows.at_most(ROWS)), self.outputs)
            for column in code.range(near, (near + self.together).at_most(width), self.pitch):
                arguments = Tile(
                    rows=rows,
                    columns=(width - column).at_most(self.pitch),
                    entries=entries,
                    count=count,
                    offset=offset + column if self.step.is_channelwise else offset,
                    outputs=outputs,
                    column=column,
                    weights=packed + column * self.block,
                    pitch=self.pitch,
                    length=self.block,
                    adds=(first > start).to(INT),
                )
                tile.compute(code, self.step, arguments)

        for first in code.range(start, end.at_least(start + 1), self.block):  # no rows at all still write zeros
            count = (end - first).at_most(self.block)
            self._list_addresses(code, scratch, table, first, count, self.dy + (group * self.outputs + first_column))
            self._pack(code, table + self.taps * self.block, packed, count, width)
            for near in code.range(0, width, self.together):  # noqa: B007
                if self.step.is_channelwise:
                    for tap in code.range(0, self.taps, ROWS):
                        sum_rows(tap, self.taps - tap, table + tap * self.block, first_column)
                    continue
                end_channel = ((chunk + 1) * self.chunk).at_most(self.length)
                for tap in code.range(self.taps):
                    for channel in code.range(chunk * self.chunk, end_channel, ROWS):
                        entries, offset = table + tap * self.block, group * self.length + channel
                        sum_rows(tap * self.length + channel, end_channel - channel, entries, offset)

    def _list_addresses(
        self, code: Code, zeros: Pointer, table: Pointer, first: Value, count: Value, dy: Pointer
    ) -> None:
        """Lists what a block's rows read at each tap, and then their rows of `dy`."""
        for row in code.range(0, count, ENTRY):
            located = self.source.locate(code, code.value(0), row_vector(code, first + row, first + count))
            for tap in code.range(self.taps):
                table[tap * self.block + row] = self.source.addresses(code, located, tap, zeros)
            table[self.taps * self.block + row] = row_addresses(dy, located.results, self.groups * self.outputs)

    def _pack(self, code: Code, addresses: Pointer, packed: Pointer, count: Value, width: Value) -> None:
        """Copies a block of `dy` into panels."""
        for row in code.range(count):
            for column in code.range(0, width, self.pitch):
                source, target = addresses[row].pointer() + column, packed + (column * self.block + row * self.pitch)
                for i, lanes in code.vectors((width - column).at_most(self.pitch)):
                    target[i] = source.load(i, lanes)
