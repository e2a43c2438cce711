"""How much room the levels that a decoder grows get. Their node counts are known only once the net has run."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

_LEAST_ROWS, _MOST_ROWS = 2**15, 2**18  # of a level about which nothing is known
_FIRST_SURVEY = 16  # runs
_DEVIATIONS = 3  # of room above the mean. A batch that needs more runs again, with ample room
_WORTHWHILE = 0.85


@dataclass(frozen=True)
class Growth:
    """Ample room, or what has been seen to suffice."""

    factor: int = 1  # multiplies the ample room
    seen: tuple[tuple[int, float], ...] = ()  # levels, and the rows that a shape takes in each

    def __rmul__(self, factor: int) -> Self:
        return replace(self, factor=factor * self.factor)

    def rows(self, depth: int, shapes: int) -> int:
        """A sphere takes about 8 * 4^depth nodes."""
        if (share := dict(self.seen).get(depth)) is not None:
            return 8 * math.ceil(share * shapes / 8)
        return self.factor * min(max(shapes * 8 * 4**depth, _LEAST_ROWS), _MOST_ROWS)


class Survey:
    """Learns from the runs of a net how many rows its grown levels need.

    Each survey is twice as long as the last, so that a decoder that is still learning seldom causes a compilation.
    """

    def __init__(self) -> None:
        self.seen: tuple[tuple[int, float], ...] = ()
        self._length, self._spent = _FIRST_SURVEY, 0.0
        self._runs: list[dict[int, float]] = []

    def note(self, needed: dict[int, float], spent: float) -> None:
        """A run needed so many rows at each level, and went through `spent` in all its tries. Both are per shape."""
        self._runs.append(needed)
        self._spent += spent
        if len(self._runs) < self._length:
            return
        depths = sorted(set().union(*self._runs))
        runs = np.array([[run.get(depth, 0) for depth in depths] for run in self._runs])
        shares = np.maximum(runs.max(0), runs.mean(0) + _DEVIATIONS * runs.std(0))
        if shares.sum() * len(self._runs) < _WORTHWHILE * self._spent:
            self.seen = tuple(zip(depths, shares.tolist(), strict=True))
        self._length, self._spent, self._runs = 2 * self._length, 0.0, []
