"""Cuts work into tasks."""

import math
from typing import Any, Self

from jcaffe.kernels.cpu import tuning
from jcaffe.kernels.cpu.custom_call import Number, ceil_div, round_up
from jcaffe.kernels.cpu.emitter import Value
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.pytrees import pytree


@pytree
class Parts:
    """`range(total)` as `count` runs of `size`, of which the last may be shorter."""

    total: Number
    size: Number
    count: Number

    @classmethod
    def of_size(cls, total: int, most: int, unit: int = 1) -> Self:
        """Makes even parts that are no larger than `most`, rounded up to a multiple of `unit`."""
        return cls.of_count(total, math.ceil(total / max(most, 1)), unit)

    @classmethod
    def of_count(cls, total: int, count: int, unit: int = 1) -> Self:
        """Makes at most `count` even parts, whose size is a multiple of `unit`."""
        size = round_up(ceil_div(total, count), unit)
        return cls(total, size, ceil_div(total, size))

    def __getitem__(self, index: Any) -> tuple[Value, Value]:
        """Returns the start and the end of a part, in a kernel."""
        return index * self.size, ((index + 1) * self.size).at_most(self.total)


def threads_for(work: float, processor: Processor) -> int:
    """Returns how many threads are worth waking for `work`, which counts operations on single floats."""
    return int(min(max(work / processor.lanes // tuning.WORK_FOR_A_THREAD, 1), processor.threads))


def tasks_for(threads: int) -> int:
    """Returns how many tasks keep so many threads evenly busy."""
    return 1 if threads == 1 else threads * tuning.TASKS_FOR_A_THREAD
