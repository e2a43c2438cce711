"""Offers an octree's neighbours to the CPU's kernels as a source of rows."""

import functools
from typing import Self

import numpy as np
from jax import Array

from jcaffe.kernels.cpu.custom_call import Integers, Number
from jcaffe.kernels.cpu.emitter import INT, INT32, Code, Pointer, Value
from jcaffe.kernels.cpu.sources import Locate, Located, Source, row_addresses
from jcaffe.kernels.pytrees import pytree
from jcaffe.ocnn.kernels.stencils import Stencil, siblings
from jcaffe.octree.neighbours import located


@pytree
class Neighbours(Source):
    """Reads an octree's level, whose nodes come in groups of eight siblings.

    A tap has a byte for each sibling: the direction of the group that it reads, times 8, plus the place in that group.
    """

    around: Integers  # (groups, 27): the group in each direction, or -1
    groups: Number  # in x
    rows_in: Number  # for each group, 8 or 1
    rows_out: Number
    step: Number  # between the rows of a phase
    rows: Number  # of the result
    nodes: Integers  # if given, the only rows of the result that are computed
    count: Integers  # if given, how many rows of each phase are

    @classmethod
    def of(
        cls, x: Array, around: Array, stencil: Stencil, nodes: Array | None = None, count: Array | None = None
    ) -> Self:
        """Makes the source of a stencil over the rows `x`. With one row for each group, each sibling is a phase."""
        positions = siblings(8)[None] + np.array(stencil.offsets)[:, None]
        directions, places = located(positions)
        words = (np.int64(directions * 8 + places) << np.arange(0, 64, 8)).sum(1)
        taps, rows = np.stack([np.arange(len(words)), words], 1), len(around) * stencil.rows_out
        by_phase = [taps] if stencil.rows_in == 8 else [taps[places[:, sibling] == 0] for sibling in range(8)]
        ends, each = np.cumsum(list(map(len, by_phase))), rows // len(by_phase) if nodes is None else len(nodes)
        phases = np.array([(each, end - len(own), end) for own, end in zip(by_phase, ends, strict=True)])
        sizes = len(x) // stencil.rows_in, stencil.rows_in, stencil.rows_out, len(by_phase), rows
        return cls(x, x.shape[1], phases, np.concatenate(by_phase), around, *sizes, nodes, count)

    def locator(self, code: Code, phase: Value) -> Locate:
        return functools.partial(self._locate, code, phase)

    def _locate(self, code: Code, phase: Value, rows: Value) -> Located:
        nodes = code.variable(rows * self.step.to(INT32) + phase.to(INT32))
        with code.when(self.nodes.exists):
            nodes.value = self.nodes.of(INT32).gather(rows).at_least(0).at_most((self.rows - 1).to(INT32))
        last = (self.rows_out - 1).to(INT32)
        groups = nodes.value >> (last & 3)
        return Located(nodes.value, (groups.to(INT) * 27, (nodes.value & last).to(INT) * 8))

    def addresses(self, code: Code, located: Located, tap: Value, padding: Pointer) -> Value:
        starts, shifts = located.place
        reads = (self._tap(tap)[1] >> shifts) & 255
        groups = self.around.of(INT32).gather(starts + (reads >> 3))
        found = row_addresses(self.x, groups * self.rows_in.to(INT32) + (reads & 7).to(INT32), self.channels)
        return code.select(groups.within(self.groups.to(INT32)), found, padding.address)

    def row_count(self, code: Code, phase: Value) -> Value:
        most = super().row_count(code, phase)
        return code.either(self.count.exists, lambda: self.count.of(INT32)[0].to(INT).at_most(most), lambda: most)

    def _phase(self, phase: Value) -> Pointer:
        return self.phases + phase * 3

    def _tap(self, tap: Value) -> Pointer:
        return self.taps + tap * 2
