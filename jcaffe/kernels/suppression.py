"""Computes greedy non-maximum suppression, in arrays of fixed size."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.kernels.division import quotient_exceeds
from jcaffe.kernels.target import Target, varying_as

SWEEPS = 8  # in each turn of an accelerator's loop, after which the host waits to learn whether there is another
MOST_PAIRS = 2**28  # of boxes whose overlaps an accelerator stores for one image, at a bit each
_WORD = 32  # bits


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

    def __call__(self, boxes: Array, scores: Array, most: int, target: Target) -> Kept:
        """Returns the `most` best survivors. Only boxes of one group compete, and a score of -inf marks no box.

        `boxes` is (groups, 4, members), by x1, y1, x2, y2, and `scores` is (groups, members). Of boxes with equal
        scores, the first is the better.
        """
        boxes, scores = (lax.stop_gradient(x).astype(jnp.float32) for x in (boxes, scores))  # as `division` needs
        if target.platform == "cpu":
            return self._one_by_one(boxes, scores, most)
        survives, _ = self.fixed_point(boxes, scores)
        left = jnp.where(survives, jnp.where(scores == 0, 0, scores), -jnp.inf).ravel()  # top_k tells -0 from 0
        _, best = lax.top_k(left, min(most, left.size))
        total = jnp.minimum(survives.sum(dtype=jnp.int32), most)
        kept = jnp.where(jnp.arange(most) < total, jnp.pad(best, (0, most - len(best))), 0)
        return Kept(*jnp.divmod(kept, scores.shape[1]), total)

    def fixed_point(self, boxes: Array, scores: Array) -> tuple[Array, Array]:
        """Returns which boxes survive, as (groups, members), and the number of turns that its loop took.

        A sweep keeps each box that no better box overlaps, among those that the last sweep kept. Only the greedy result
        is unchanged by a sweep. It takes a sweep for each link of the longest chain of boxes that each drop the next.
        """
        is_box = scores > -jnp.inf
        stores_pairs = self.eta == 1 and scores.size * scores.shape[1] <= MOST_PAIRS
        drops = _packed(self._drops(boxes, scores, jnp.float32(self.threshold))) if stores_pairs else None

        def sweep(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            kept = state[1]
            if drops is not None:
                return kept, is_box & ((drops & _packed(kept)[:, None]) == 0).all(2)
            return kept, is_box & ~(self._drops(boxes, scores, self._thresholds(scores, kept)) & kept[:, None]).any(2)

        def turn(state: Any) -> Any:
            # Unrolled, the sweeps would share their overlaps, and so store them.
            return lax.fori_loop(0, SWEEPS, sweep, state[0], unroll=stores_pairs), state[1] + 1

        start = varying_as(((jnp.zeros_like(is_box), is_box), jnp.int32(0)), boxes)
        (_, kept), turns = lax.while_loop(lambda state: jnp.not_equal(*state[0]).any(), turn, start)
        return kept, turns

    def _drops(self, boxes: Array, scores: Array, thresholds: Array) -> Array:
        """Returns (groups, members, members): whether box j, on axis 1, is dropped if box i, on axis 2, is kept."""
        sides = boxes.swapaxes(0, 1)
        shared, union = self._areas(sides[..., None], sides[:, :, None])
        return _is_better(scores) & jnp.where(shared > 0, quotient_exceeds(shared, union, thresholds), thresholds < 0)

    def _thresholds(self, scores: Array, kept: Array) -> Array:
        """Returns each box's threshold, as (groups, members, 1) or a scalar. It falls with each better box kept."""
        table = [np.float32(self.threshold)]
        while self.eta < 1 and table[-1] > 0.5 and len(table) < scores.shape[1]:
            table.append(table[-1] * np.float32(self.eta))
        if len(table) == 1:
            return jnp.asarray(table[0])
        return (
            jnp.asarray(np.array(table)).at[(_is_better(scores) & kept[:, None]).sum(2, keepdims=True)].get(mode="clip")
        )

    def _one_by_one(self, boxes: Array, scores: Array, most: int) -> Kept:
        """Takes the best box of all and strikes out its neighbours, so the work grows with the boxes that are kept."""
        groups, members = scores.shape

        def keep_one(state: Any) -> Any:
            count, kept, left, best, closest, thresholds = state
            group = _first(best, best.max())
            own, row = boxes[group], left[group]
            member = _first(row, best[group])
            shared, union = self._areas(own, own[:, member])
            overlap, threshold = jnp.where(shared > 0, shared / union, 0), self.threshold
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

    def _areas(self, boxes: Array, others: Array) -> tuple[Array, Array]:
        """Returns the areas of the intersections and the unions. Axis 0 has the four sides, and the rest broadcast."""

        def area(x1: Array, y1: Array, x2: Array, y2: Array) -> Array:
            # The last maximum keeps the product from being fused into a later sum, which would not round it.
            return jnp.maximum(jnp.maximum(x2 - x1 + self.pixel, 0) * (y2 - y1 + self.pixel), 0)

        shared = area(
            *(pick(boxes[side], others[side]) for side, pick in enumerate([jnp.maximum] * 2 + [jnp.minimum] * 2))
        )
        return shared, area(*boxes) + area(*others) - shared


def best_of(scores: Array, most: int) -> tuple[Array, Array]:
    """Returns the `most` highest scores of each row, or all if that is negative, and their positions, in any order."""
    if 0 <= most < scores.shape[-1]:
        return tuple(lax.top_k(lax.stop_gradient(scores), most))  # type: ignore[return-value]
    return scores, lax.broadcasted_iota(jnp.int32, scores.shape, scores.ndim - 1)


def _is_better(scores: Array) -> Array:
    """Returns (groups, members, members): whether the box on axis 2 is better than the box on axis 1."""
    own, other, order = scores[:, :, None], scores[:, None], jnp.arange(scores.shape[1])
    return (other > own) | ((other == own) & (order[None, None] < order[None, :, None]))


def _packed(flags: Array) -> Array:
    """Packs the last axis, of n booleans, into ceil(n / 32) words."""
    padded = jnp.pad(flags, [(0, 0)] * (flags.ndim - 1) + [(0, -flags.shape[-1] % _WORD)])
    bits = padded.reshape(*flags.shape[:-1], -1, _WORD).astype(jnp.uint32)
    return (bits << lax.broadcasted_iota(jnp.uint32, bits.shape, flags.ndim)).sum(-1, dtype=jnp.uint32)


def _first(values: Array, wanted: Array) -> Array:
    """Returns where `wanted` first occurs. `argmax` is a reduction of pairs, which the CPU does not vectorise."""
    return jnp.where(values == wanted, jnp.arange(len(values), dtype=jnp.int32), len(values) - 1).min()


def _put(array: Array, index: Array, entry: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, entry, index, 0, allow_negative_indices=False)
