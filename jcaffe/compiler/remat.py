"""Cuts a plan into segments for rematerialisation (gradient checkpointing).

The backward pass keeps only the blobs between segments, and computes each segment's own blobs again when it gets there.
"""

import itertools
import math
from collections.abc import Sequence

from jcaffe.compiler.plan import Plan
from jcaffe.compiler.steps import Step

_TRIALS = 32  # of the limit on a segment's size


def segments(plan: Plan) -> list[Sequence[Step]]:
    """Returns consecutive runs of the plan's steps, which make the estimated peak of memory as low as it can find."""
    sizes = {edge: math.prod(spec.shape) for edge, spec in plan.specs.items() if edge not in plan.feeds}
    alive = set(plan.fetches)
    crossing: list[int] = []  # for each step, the values that a cut before it would keep
    for step in reversed(plan.steps):
        alive = alive.difference(step.tops).union(step.bottoms)
        crossing.insert(0, sum(sizes.get(edge, 0) for edge in alive))
    made = [0, *itertools.accumulate(sum(sizes.get(top, 0) for top in step.tops) for step in plan.steps)]

    def peak(cuts: list[int]) -> int:
        kept = itertools.accumulate(crossing[start] for start in cuts[:-1])
        return max(
            held + made[end] - made[start] for held, (start, end) in zip(kept, itertools.pairwise(cuts), strict=True)
        )

    if not plan.steps:
        return []
    cuts = min((_cuts(crossing, made, made[-1] / parts) for parts in range(1, _TRIALS + 1)), key=peak)
    return [plan.steps[start:end] for start, end in itertools.pairwise(cuts)]


def _cuts(crossing: list[int], made: list[int], limit: float) -> list[int]:
    """Returns where segments of at most `limit` values start, and where the last ends.

    Each ends in the second half of its reach, at the last place where the fewest values cross.
    """
    cuts, count = [0], len(crossing)
    while made[count] - made[start := cuts[-1]] > limit and start + 1 < count:
        ends = [end for end in range(start + 1, count) if made[end] - made[start] <= limit] or [start + 1]
        cuts.append(min(reversed(ends[len(ends) // 2 :]), key=crossing.__getitem__))
    return [*cuts, count]
