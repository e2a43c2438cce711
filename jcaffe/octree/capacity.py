"""How much room a batch's levels get. Each new choice costs a compilation, and each unused row some work."""

import itertools
import math
import threading
from collections.abc import Iterable, Sequence

import numpy as np

LevelSizes = tuple[int, ...]
"""The rows of each level."""

Counts = Sequence[int] | np.ndarray

_FEW_ROWS = 64  # so few are not worth a program of their own
_TOLERATED_WASTE = 0.1


def rows_for(counts: Iterable[float]) -> LevelSizes:
    """Whole groups of siblings. A level ends with at least one of padding, which stands for missing neighbours."""
    return tuple(8 * math.ceil(count / 8) + 8 for count in counts)


def default_capacity(counts: Counts, full_depth: int) -> LevelSizes:
    """For a batch that comes alone: the largest level on a ladder of sizes, and the others as shares of that.

    A surface has about a quarter as many nodes in each level as in the next, so the shares seldom change.
    """
    sparse = np.maximum(counts[full_depth + 1 :], _FEW_ROWS)
    largest = 2 ** (math.ceil(4 * math.log2(sparse.max(initial=1))) / 4)
    shares = 1.06 * 2 ** (np.ceil(2 * np.log2(sparse / (1.06 * largest))) / 2)
    return (*counts[: full_depth + 1], *rows_for(largest * np.minimum(shares, 1)))


def planned_capacities(counts: np.ndarray, margin: float) -> list[LevelSizes]:
    """For batches with these (batches, levels) node counts, up to three rooms, of which the last holds them all.

    It holds `margin` times as much, for batches that are not among these.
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


def tightest(rooms: Iterable[LevelSizes], counts: Counts) -> LevelSizes | None:
    """The smallest of the rooms that holds these counts."""
    fitting = (room for room in rooms if len(room) == len(counts) and all(np.less(counts, room)))
    return min(fitting, key=sum, default=None)


class CapacityBuckets:
    """Chooses rooms for batches as they come, with nothing known of those to follow."""

    def __init__(self) -> None:
        self._used: dict[tuple[int, int], list[LevelSizes]] = {}  # by the number of shapes and of levels
        self._lock = threading.Lock()

    def __call__(self, counts: Counts) -> LevelSizes:
        with self._lock:
            return self._choose(counts)

    def _choose(self, counts: Counts) -> LevelSizes:
        used = self._used.setdefault((counts[0], len(counts)), [])
        room = tightest(used, counts)
        if room is None or sum(room) > 4 * sum(counts) + _FEW_ROWS * len(counts):
            # The fewer shapes, the more batches differ. Each time that the room runs out, the next is a bolder guess.
            slack = 1 + (0.05 + 0.3 / math.sqrt(counts[0])) * (1, 1.25, 2.5)[min(len(used), 2)]
            outgrown = [each for each in used if room is None and sum(each) < 2 * sum(counts)]
            room = rows_for(np.vstack([np.multiply(counts, slack), *outgrown]).max(axis=0))
            used.append(room)
        return room
