"""Gathers rows and multiplies them by weights: every convolution, and pooling too."""

from typing import Any

from jax import Array

from jcaffe.kernels.cpu import linker, tile, tuning
from jcaffe.kernels.cpu.custom_call import (
    Floats,
    Kernel,
    Number,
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
from jcaffe.kernels.cpu.sources import Source, row_addresses, row_vector
from jcaffe.kernels.cpu.tile import ENTRY, ROWS, Step, Tile


def gather(
    source: Source,
    step: Step,
    weights: Array | None,
    results: Results,
    outputs: int,
    processor: Processor,
    length: int = 1,
) -> Array:
    """Computes `outputs` columns for each of the source's rows.

    `weights` are packed: `(groups, panels, depth, pitch)`, with `length` rows of `depth` for each tap. Group g reads
    `length` floats of each row that it gathers, from `g * length` on. A channelwise step has one group.
    """
    groups, panels, depth, pitch = (1, *_layout(outputs, processor)) if weights is None else weights.shape
    rows, taps = int(source.phases[:, 0].max()), max(int((source.phases[:, 2] - source.phases[:, 1]).max()), 1)
    phases, columns = len(source.phases), groups * panels

    # A pass is as many taps and channels as keep one panel of weights in the cache.
    most = taps if step.is_channelwise else tuning.PASS_WEIGHTS // pitch
    pass_length, pass_taps = even_parts(length, most)[1], even_parts(taps, most // length)[1]

    threads = threads_for(phases * rows * (taps * length + 4) * columns * pitch / processor.lanes, processor)
    wanted = 1 if threads == 1 else ceil_div(threads * tuning.TASKS_FOR_A_THREAD, phases)
    weight_count = 0 if weights is None else weights.size
    if step.is_channelwise or weight_count <= tuning.L1:  # then whole rows are written, one after another
        block = ROWS
    else:
        block = min(tuning.MOST_BLOCK_ROWS, max(tuning.L2 // (pass_length * min(pass_taps, 2) + pitch) // 2, 8 * ROWS))
    # Each thread takes its share of whichever is larger, the weights or the input, and reads all of the other.
    shares = min(columns, wanted) if weight_count > source.x.size else 1
    spans, span = even_parts(rows, min(ceil_div(rows, ceil_div(wanted, shares)), 8 * tuning.MOST_BLOCK_ROWS), ROWS)
    shares, share = even_parts(columns, ceil_div(columns, max(shares, ceil_div(wanted, spans))))
    block = even_parts(span, block, ROWS)[1]

    padding = round_up(max(source.channels, groups * length), 16)
    kernel = Gather(
        *(source, weights, results, step),
        *(outputs // groups, panels, columns, pitch, depth * pitch, length, pass_length, pass_taps),
        *(phases, spans, span, block, share, padding),
    )
    table = 2 * ENTRY * (pass_taps + 2) * (block // ROWS)
    return launch(kernel, processor, shares * spans * phases, threads, padding + table)[0]


def _layout(outputs: int, processor: Processor) -> tuple[int, int, int]:
    panels, pitch = tile.panels(outputs, processor)
    return panels, 0, pitch


@pytree
class Gather(Kernel):
    """A task has a span of one phase's rows, and a share of the panels."""

    source: Source
    weights: Floats
    results: Results
    step: Step = static()

    outputs: Number  # of a group
    panels: Number  # of a group
    columns: Number  # the panels of all groups
    pitch: Number
    panel_size: Number
    length: Number
    pass_length: Number
    pass_taps: Number

    phases: Number
    spans: Number
    span: Number
    block: Number  # rows that have their addresses in the table together
    share: Number
    padding: Number  # floats at the start of the scratch memory that stand for what lies outside. The table follows

    def libraries(self, processor: Processor) -> tuple[linker.Library, ...]:
        return (tile.library(self.step, processor),)

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        rest, phase = divmod(index, self.phases)
        share, span = divmod(rest, self.spans)
        end = ((span + 1) * self.span).at_most(self.source.row_count(code, phase))
        columns = share * self.share, ((share + 1) * self.share).at_most(self.columns)
        first_tap, end_tap = self.source.tap_range(phase)
        for i in code.range(0, self.padding, code.lanes):
            scratch[i] = code.value(tile.LOWEST if self.step is Step.MAX else 0.0, code.floats)

        for first in code.range(span * self.span, end, self.block):
            rows = first, (first + self.block).at_most(end)
            for tap in code.range(first_tap, end_tap.at_least(first_tap + 1), self.pass_taps):  # none is still a pass
                taps = tap, (tap + self.pass_taps).at_most(end_tap)
                self._list_addresses(code, scratch, phase, rows, taps)
                for channel in code.range(0, self.length, self.pass_length):
                    is_first = tap.equals(first_tap) & channel.equals(0)
                    is_last = taps[1].equals(end_tap) & (channel + self.pass_length >= self.length)
                    done = (tap - first_tap) * self.length + channel
                    self._pass(code, scratch, rows, columns, channel, done, taps[1] - tap, is_first, is_last)

    def _table(self, scratch: Pointer, number: Value) -> Pointer:
        """A tile's part of the table: its outputs' addresses and the number of its entries, and then those."""
        return (scratch + self.padding).of(INT) + number * (self.pass_taps + 2) * ENTRY

    def _list_addresses(self, code: Code, scratch: Pointer, phase: Value, rows: Any, taps: Any) -> None:
        """Fills the table. A tap that is outside for all the rows of a tile is left out."""
        source, (first, end) = self.source, rows
        for number in code.range(ceil_div(end - first, ROWS)):
            row, table, count = first + number * ROWS, self._table(scratch, number), code.variable(0)
            located = source.locate(code, phase, row_vector(code, row, (row + ROWS).at_most(end)))
            table[0] = row_addresses(self.results.out, located.results, self.results.pitch)
            for tap in code.range(*taps):
                entry = table + (count.value + 1) * ENTRY
                entry[0] = addresses = source.addresses(code, located, tap, scratch)
                entry[ROWS] = source.weight_index(tap) * self.length * self.pitch
                count.value += (~addresses.equals(scratch.address)).any().to(INT)
            table[ROWS] = count.value

    def _pass(
        self,
        code: Code,
        scratch: Pointer,
        rows: Any,
        columns: Any,
        channel: Value,
        done: Value,
        taps: Value,
        is_first: Value,
        is_last: Value,
    ) -> None:
        """Adds some taps and channels to a block's sums. `done` rows of each panel of weights have been used."""
        (first, end), length = rows, (self.length - channel).at_most(self.pass_length)
        tiles, depth = ceil_div(end - first, ROWS), taps * length
        ahead_step = ceil_div(self.pitch, tiles).at_most(16)
        group, panel = map(code.variable, divmod(columns[0], self.panels))
        for number in code.range(*columns):
            start = panel.value * self.pitch
            column, weights = group.value * self.outputs + start, self.weights + number * self.panel_size
            # Meanwhile the next panel comes from memory. After the last it is the first one again, for the next pass.
            wraps = (number + 1).equals(columns[1]) & ~is_last
            again = self.weights + (columns[0] * self.panel_size + depth * self.pitch)
            ahead = code.select(wraps, again, weights + self.panel_size) + done * self.pitch
            finishing = self.results.arguments(code, column, is_first, is_last)
            for t in code.range(tiles):
                table = self._table(scratch, t)
                arguments = Tile(
                    rows=end - first - t * ROWS,
                    columns=(self.outputs - start).at_most(self.pitch),
                    entries=table + ENTRY,
                    count=table[ROWS],
                    offset=column if self.step.is_channelwise else group.value * self.length + channel,
                    outputs=table,
                    weights=weights + channel * self.pitch,
                    pitch=self.pitch,
                    length=length,
                    ahead=ahead + t * depth * ahead_step,
                    ahead_step=ahead_step,
                    **finishing,
                )
                tile.compute(code, self.step, arguments)
            ends_group = (panel.value + 1).equals(self.panels)
            group.value, panel.value = group.value + ends_group.to(INT), code.select(ends_group, 0, panel.value + 1)
