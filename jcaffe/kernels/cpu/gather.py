"""Gathers rows and multiplies them by weights: every convolution, and pooling too."""

from typing import NamedTuple

from jax import Array

from jcaffe.kernels.cpu import linker, tile, tuning
from jcaffe.kernels.cpu.custom_call import Floats, Kernel, Number, ceil_div, launch, round_up
from jcaffe.kernels.cpu.emitter import INT, Code, Pointer, Value
from jcaffe.kernels.cpu.parts import Parts, tasks_for, threads_for
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.cpu.results import Results
from jcaffe.kernels.cpu.sources import Locate, Source, row_addresses, row_vector
from jcaffe.kernels.cpu.tile import ENTRY, ROWS, Step, Strip
from jcaffe.kernels.pytrees import Static, pytree

Bounds = tuple[Value, Value]


def gather(
    source: Source, step: Step, weights: Array | None, results: Results, processor: Processor, length: int = 1
) -> Array:
    """Computes the results for each of the source's rows.

    `weights` are packed: `(groups, panels, taps * length, pitch)`. Group g reads `length` floats of each row that it
    gathers, from `g * length` on. A channelwise step has one group.
    """
    groups, panels, depth, pitch = (1, *_unweighted(results, processor)) if weights is None else weights.shape
    rows, taps = int(source.phases[:, 0].max()), max(int((source.phases[:, 2] - source.phases[:, 1]).max()), 1)
    phases, weight_count = len(source.phases), groups * panels * depth * pitch

    # A pass is as many taps and channels as keep one panel of weights in the cache.
    most = taps if step.is_channelwise else tuning.PASS_WEIGHTS // pitch
    pass_length, pass_taps = Parts.of_size(length, most).size, Parts.of_size(taps, most // length).size
    if step.is_channelwise or weight_count <= tuning.L1:  # then the rows are best finished soon
        block = tuning.BLOCK_ROWS[0]
    else:
        block = tuning.BLOCK_INPUTS // (pass_length * min(pass_taps, 2) + pitch)
        block = min(max(block, tuning.BLOCK_ROWS[0]), tuning.BLOCK_ROWS[1])

    # Each thread takes its share of whichever is larger, the weights or the input, and reads all of the other.
    threads = threads_for(phases * rows * (taps * length + 8) * groups * panels * pitch, processor)
    tasks = ceil_div(tasks_for(threads), phases)
    by_weights = min(groups * panels, tasks) if weight_count > source.x.size else 1
    spans = Parts.of_count(rows, max(ceil_div(tasks, by_weights), rows // tuning.SPAN_ROWS), ROWS)
    kernel = Gather(
        source,
        step,
        weights,
        results,
        outputs=results.columns // groups,
        panels=panels,
        pitch=pitch,
        panel_size=depth * pitch,
        length=length,
        pass_length=pass_length,
        pass_taps=pass_taps,
        phases=phases,
        spans=spans,
        shares=Parts.of_count(groups * panels, max(by_weights, ceil_div(tasks, spans.count))),
        block=Parts.of_size(spans.size, block, ROWS).size,
        padding=round_up(max(source.channels, groups * length), 16),
    )
    table = 2 * ENTRY * (pass_taps + 2) * (kernel.block // ROWS)
    return launch(kernel, processor, kernel.shares.count * spans.count * phases, threads, kernel.padding + table)[0]


def _unweighted(results: Results, processor: Processor) -> tuple[int, int, int]:
    panels, pitch = tile.panels(results.columns, processor)
    return panels, 0, pitch


class _Pass(NamedTuple):
    """Some taps and channels, which are added to a block's sums."""

    channel: Value  # the first
    length: Value  # of its channels
    depth: Value  # its rows in each panel of weights
    done: Value  # those of the passes before
    is_first: Value
    is_last: Value


@pytree
class Gather(Kernel):
    """A task has a span of one phase's rows, and a share of the panels of all groups."""

    source: Source
    step: Static[Step]
    weights: Floats
    results: Results

    outputs: Number  # of a group
    panels: Number  # of a group
    pitch: Number
    panel_size: Number
    length: Number
    pass_length: Number
    pass_taps: Number

    phases: Number
    spans: Parts
    shares: Parts
    block: Number  # rows that have their addresses in the table together
    padding: Number  # floats at the start of the scratch memory that stand for what lies outside. The table follows

    def libraries(self, processor: Processor) -> tuple[linker.Library, ...]:
        return (tile.library(self.step, processor),)

    def task(self, code: Code, index: Value, scratch: Pointer) -> None:
        rest, phase = divmod(index, self.phases)
        share, span = divmod(rest, self.spans.count)
        (start, end), (first_tap, end_tap) = self.spans[span], self.source.tap_range(phase)
        end, locate = end.at_most(self.source.row_count(code, phase)), self.source.locator(code, phase)
        scratch.fill(self.padding, tile.LOWEST if self.step is Step.MAX else 0.0)

        for first in code.range(start, end, self.block):
            rows = first, (first + self.block).at_most(end)
            for tap in code.range(first_tap, end_tap.at_least(first_tap + 1), self.pass_taps):  # none is still a pass
                last_tap = (tap + self.pass_taps).at_most(end_tap)
                self._list_addresses(code, scratch, locate, rows, (tap, last_tap))
                for channel in code.range(0, self.length, self.pass_length):
                    length = (self.length - channel).at_most(self.pass_length)
                    this = _Pass(
                        channel,
                        length,
                        depth=(last_tap - tap) * length,
                        done=(tap - first_tap) * self.length + channel,
                        is_first=tap.equals(first_tap) & channel.equals(0),
                        is_last=last_tap.equals(end_tap) & (channel + length).equals(self.length),
                    )
                    self._add(code, scratch, this, rows[1] - first, self.shares[share])

    def _table(self, scratch: Pointer) -> tuple[Pointer, Value]:
        """Returns the table for a `Strip`, and its step."""
        return (scratch + self.padding).of(INT), (self.pass_taps + 2) * ENTRY

    def _list_addresses(self, code: Code, scratch: Pointer, locate: Locate, rows: Bounds, taps: Bounds) -> None:
        """Fills the table. A tap that is outside for all the rows of a tile is left out."""
        source, (first, end), (start, step) = self.source, rows, self._table(scratch)
        for number in code.range(ceil_div(end - first, ROWS)):
            row, table, count = first + number * ROWS, start + number * step, code.variable(0)
            located = locate(row_vector(code, row, (row + ROWS).at_most(end)))
            table[0] = row_addresses(self.results.out, located.results, self.results.pitch)
            for tap, addresses, is_needed in source.each_tap(code, located, taps, scratch):
                entry = table + (count.value + 1) * ENTRY
                entry[0], entry[ROWS] = addresses, source.weight_index(tap) * (self.length * self.pitch)
                count.value += is_needed
            table[ROWS] = count.value

    def _add(self, code: Code, scratch: Pointer, this: _Pass, rows: Value, panels: Bounds) -> None:
        """Takes a block through one pass, a panel at a time."""
        ahead_step = tile.ahead_step(rows, self.pitch)
        group, panel = map(code.variable, divmod(panels[0], self.panels))
        for number in code.range(*panels):
            start = panel.value * self.pitch
            column, weights = group.value * self.outputs + start, self.weights + number * self.panel_size
            # Meanwhile the next panel comes from memory. After the last it is the first one again, for the next pass.
            wraps = (number + 1).equals(panels[1]) & ~this.is_last
            again = self.weights + (panels[0] * self.panel_size + this.depth * self.pitch)
            ahead = code.select(wraps, again, weights + self.panel_size) + this.done * self.pitch
            strip = Strip(
                rows,
                (self.outputs - start).at_most(self.pitch),
                *self._table(scratch),
                offset=column if self.step.is_channelwise else group.value * self.length + this.channel,
                weights=weights + this.channel * self.pitch,
                pitch=self.pitch,
                length=this.length,
                ahead=ahead,
                ahead_step=ahead_step,
                **self.results.arguments(code, column, this.is_first, this.is_last),
            )
            tile.compute(code, self.step, strip)
            ends_group = (panel.value + 1).equals(self.panels)
            group.value, panel.value = group.value + ends_group.to(INT), code.select(ends_group, 0, panel.value + 1)
