"""Chooses the capacity of a batch's levels. Each new capacity costs a compilation, and each unused row some work."""

import itertools
import math
import threading
from collections.abc import Iterable, Sequence

import numpy as np

LevelSizes = tuple[int, ...]
"""A capacity: the rows of each level, padding included."""

Counts = Sequence[int] | np.ndarray

_FEW_ROWS = 64  # so few are not worth a program of their own
_TOLERATED_WASTE = 0.1


def rows_for(counts: Iterable[float]) -> LevelSizes:
    """Returns the rows that hold each of these node counts, in whole groups of eight siblings.

    A level ends with at least one group of padding, which stands for missing neighbours.
    """
    return tuple(8 * math.ceil(count / 8) + 8 for count in counts)


def default_capacity(counts: Counts, full_depth: int) -> LevelSizes:
    """Returns the capacity for a batch with these node counts, when nothing is known of other batches.

    The largest level is rounded up to a bucket size, and the others to coarse fractions of that. A surface has about a
    quarter as many nodes in each level as in the next, so the fractions seldom change.
    """
    sparse = np.maximum(counts[full_depth + 1 :], _FEW_ROWS)
    largest = 2 ** (math.ceil(4 * math.log2(sparse.max(initial=1))) / 4)
    shares = 1.06 * 2 ** (np.ceil(2 * np.log2(sparse / (1.06 * largest))) / 2)
    return (*counts[: full_depth + 1], *rows_for(largest * np.minimum(shares, 1)))


def planned_capacities(counts: np.ndarray, margin: float) -> list[LevelSizes]:
    """Returns up to three capacities for batches with these (batches, levels) node counts.

    The last holds `margin` times the largest counts, to allow for batches that are not among these.
    """
    counts = counts[counts.sum(1).argsort()]
    holding = np.maximum.accumulate(counts)  # row i holds the i + 1 smallest batches
    holding = np.concatenate([holding[:-1], holding[-1:] * margin])
    ends = sorted({len(counts) * step // 20 for step in range(1, 20)}.union([len(counts) - 1]) - {0})
    for cuts in range(min(3, len(ends) + 1)):
        choices = (np.array([*some, len(counts)]) for some in itertools.combinations(ends, cuts))
        rows, best = min((holding[each - 1].sum(1) @ np.diff(each, prepend=0), tuple(each)) for each in choices)
        if counts.sum() >= (1 - _TOLERATED_WASTE) * rows:
            break
    return [rows_for(holding[end - 1]) for end in best]


def smallest_fitting(capacities: Iterable[LevelSizes], counts: Counts) -> LevelSizes | None:
    """Returns the smallest of the capacities that holds these node counts, or None if none does."""
    fitting = (capacity for capacity in capacities if len(capacity) == len(counts) and all(np.less(counts, capacity)))
    return min(fitting, key=sum, default=None)


class CapacityBuckets:
    """Chooses capacities for batches as they come, and reuses an earlier one where it fits without much waste."""

    def __init__(self) -> None:
        self._used: dict[tuple[int, int], list[LevelSizes]] = {}  # by the number of octrees and of levels
        self._lock = threading.Lock()

    def __call__(self, counts: Counts) -> LevelSizes:
        """Returns a capacity that holds these node counts."""
        with self._lock:
            return self._choose(counts)

    def _choose(self, counts: Counts) -> LevelSizes:
        used = self._used.setdefault((counts[0], len(counts)), [])
        capacity = smallest_fitting(used, counts)
        if capacity is None or sum(capacity) > 4 * sum(counts) + _FEW_ROWS * len(counts):
            # The fewer octrees, the more batches differ. Each time that the capacity runs out, the next has more slack.
            slack = 1 + (0.05 + 0.3 / math.sqrt(counts[0])) * (1, 1.25, 2.5)[min(len(used), 2)]
            outgrown = [each for each in used if capacity is None and sum(each) < 2 * sum(counts)]
            capacity = rows_for(np.vstack([np.multiply(counts, slack), *outgrown]).max(axis=0))
            used.append(capacity)
        return capacity
