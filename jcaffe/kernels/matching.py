"""Matches a detector's boxes with the true ones, and picks its hardest examples, in arrays of fixed size.

A box is x1, y1, x2, y2, along the last axis. A batch's true boxes are rows, each with the index of its image.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.target import varying_as

_LEAST_OVERLAP = 1e-6  # at or below which two boxes are never matched


def overlaps(boxes: Array, others: Array, pixel: float = 0.0) -> Array:
    """Returns the intersection over union of boxes that broadcast. `pixel` is added to each side."""

    def area(low: Array, high: Array) -> Array:
        sides = jnp.maximum(high - low + pixel, 0)
        return sides[..., 0] * sides[..., 1]

    shared = area(jnp.maximum(boxes[..., :2], others[..., :2]), jnp.minimum(boxes[..., 2:], others[..., 2:]))
    union = area(boxes[..., :2], boxes[..., 2:]) + area(others[..., :2], others[..., 2:]) - shared
    return jnp.where(shared > 0, shared / union, 0)


class Matches(NamedTuple):
    """What each prior of each image is matched with, as (images, priors)."""

    rows: Array  # the true box, or -1
    best: Array  # its largest overlap with any true box


def match(overlap: Array, images: Array, count: int, threshold: float | None) -> Matches:
    """Matches true boxes with priors, given their `overlap` as (rows, priors) and each row's image, of `count`.

    First each true box takes a prior of its own, the pairs that overlap most going first. Then, if there is a
    `threshold`, each other prior takes its best true box if they overlap that much. Of equals the first wins.
    """
    overlap, numbers = jnp.where(overlap > _LEAST_OVERLAP, overlap, 0), jnp.arange(len(overlap), dtype=jnp.int32)
    shape = count, overlap.shape[1]
    best, rows = jnp.zeros(shape, overlap.dtype).at[images].max(overlap), _bipartite(overlap, images, shape)
    if threshold is None:
        return Matches(rows, best)
    holders = jnp.where(overlap == best[images], numbers[:, None], len(overlap))
    first = jnp.full(shape, len(overlap), jnp.int32).at[images].min(holders)
    return Matches(jnp.where((rows < 0) & (best >= threshold) & (best > 0), first, rows), best)


def _bipartite(overlap: Array, images: Array, shape: tuple[int, int]) -> Array:
    """Matches greedily, for all images at once.

    A true box and a prior that are each other's best would be paired by the greedy order too, so a turn pairs all such.
    """
    numbers = jnp.arange(len(overlap), dtype=jnp.int32)
    rivals, is_earlier = images[:, None] == images[None], numbers[:, None] < numbers[None]

    def turn(state: Any) -> Any:
        rows, is_waiting = state
        left = jnp.where(is_waiting[:, None] & (rows[images] < 0), overlap, 0)
        wanted, own = left.argmax(1), left.max(1)
        theirs = left[:, wanted]  # of each row, on axis 0, with the prior that each row wants
        loses = (rivals & ((theirs > own[None]) | ((theirs == own[None]) & is_earlier))).any(0)
        wins = (own > 0) & ~loses
        return rows.at[images, wanted].max(jnp.where(wins, numbers, -1)), (own > 0) & loses

    start = varying_as((jnp.full(shape, -1, jnp.int32), overlap.max(1) > 0), overlap, images)
    return lax.while_loop(lambda state: state[1].any(), turn, start)[0]


def largest(scores: Array, counts: Array) -> Array:
    """Marks the `counts[i]` largest of `scores[i]`, but never a -inf. Of equals the first wins."""
    places = jnp.clip(scores.shape[1] - counts, 0, scores.shape[1] - 1)[:, None]
    least = jnp.take_along_axis(jnp.sort(scores, 1), places, 1)
    above, equal = scores > least, scores == least
    spare = counts[:, None] - above.sum(1, keepdims=True)
    return (above | (equal & (equal.cumsum(1) <= spare))) & (scores > -jnp.inf)
