"""Computes greedy non-maximum suppression, in arrays of fixed size."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.target import varying_as


class Kept(NamedTuple):
    """The boxes that survive, best first. Entries from `total` on are 0."""

    groups: Array
    members: Array
    total: Array


@dataclass(frozen=True)
class Suppression:
    """A box is dropped if its intersection over union with a better one that was kept is above `threshold`."""

    threshold: float
    eta: float = 1.0  # each box that is kept multiplies its group's threshold by this, while that is above 0.5
    pixel: float = 0.0  # added to each side: 1 where the corners are themselves pixels of the box

    def __call__(self, boxes: Array, scores: Array, most: int) -> Kept:
        """Returns the `most` best survivors. Only boxes of one group compete, and a score of -inf marks no box.

        `boxes` is (groups, 4, members), by x1, y1, x2, y2, and `scores` is (groups, members). One step takes the best
        box of all and strikes out its neighbours, so the work grows with the boxes that are kept and nothing is sorted.
        """
        boxes, scores = lax.stop_gradient((boxes, scores))
        groups, members = scores.shape

        def keep_one(state: Any) -> Any:
            count, kept, left, best, closest, thresholds = state
            group = _first(best, best.max())
            own, row = boxes[group], left[group]
            member = _first(row, best[group])
            overlap, threshold = self._overlaps(own, own[:, member]), self.threshold
            if self.eta < 1:  # a lower threshold applies to the overlaps with boxes kept before, too
                overlap = jnp.maximum(overlap, closest[group])
                threshold = thresholds[group] * jnp.where(thresholds[group] > 0.5, self.eta, 1)
                closest, thresholds = closest.at[group].set(overlap), thresholds.at[group].set(threshold)
            row = jnp.where((overlap > threshold) | (jnp.arange(members) == member), -jnp.inf, row)
            kept = _put(kept, count, group * members + member)
            return count + 1, kept, _put(left, group, row), _put(best, group, row.max()), closest, thresholds

        start = (jnp.int32(0), jnp.zeros(most, jnp.int32), scores, scores.max(1), jnp.zeros_like(scores))
        state = varying_as((*start, jnp.full(groups, self.threshold, scores.dtype)), boxes)
        count, kept, *_ = lax.while_loop(lambda s: (s[0] < most) & (s[3].max() > -jnp.inf), keep_one, state)
        return Kept(*jnp.divmod(kept, members), count)

    def _overlaps(self, boxes: Array, box: Array) -> Array:
        def area(x1: Array, y1: Array, x2: Array, y2: Array) -> Array:
            return jnp.maximum(x2 - x1 + self.pixel, 0) * jnp.maximum(y2 - y1 + self.pixel, 0)

        shared = area(
            *(pick(boxes[side], box[side]) for side, pick in enumerate([jnp.maximum] * 2 + [jnp.minimum] * 2))
        )
        return jnp.where(shared > 0, shared / (area(*boxes) + area(*box) - shared), 0)


def best_of(scores: Array, most: int) -> tuple[Array, Array]:
    """Returns the `most` highest scores of each row, or all if that is negative, and their positions, in any order."""
    if 0 <= most < scores.shape[-1]:
        return tuple(lax.top_k(lax.stop_gradient(scores), most))  # type: ignore[return-value]
    return scores, lax.broadcasted_iota(jnp.int32, scores.shape, scores.ndim - 1)


def _first(values: Array, wanted: Array) -> Array:
    """Returns where `wanted` first occurs. `argmax` is a reduction of pairs, which the CPU does not vectorise."""
    return jnp.where(values == wanted, jnp.arange(len(values), dtype=jnp.int32), len(values) - 1).min()


def _put(array: Array, index: Array, entry: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, entry, index, 0, allow_negative_indices=False)
