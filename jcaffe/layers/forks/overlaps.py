"""Measures how boxes overlap as MobileNet-YOLO does, by IOU, GIOU, DIOU or CIOU.

A box is its centre's x and y, its width and its height, along the last axis.
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax


class _Geometry(NamedTuple):
    """What the measures are made of, for pairs of boxes."""

    meet: Array
    iou: Array
    filled: Array  # the part of the enclosing box that the two cover
    distance: Array  # between the centres, squared
    diagonal: Array  # of the enclosing box, squared
    turn: Array  # from the first box's diagonal to the second's, in right angles

    @classmethod
    def of(cls, a: Array, b: Array, signed: bool = False) -> Self:
        """Compares boxes. If `signed`, the intersection of two that do not meet is the product of their gaps."""
        (shared_x, hull_x), (shared_y, hull_y) = (_spans(a[..., axis::2], b[..., axis::2]) for axis in range(2))
        meet = (shared_x > 0) & (shared_y > 0)
        intersection = jnp.where(meet | signed, shared_x * shared_y, 0)
        union = a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - intersection
        distance = (a[..., 0] - b[..., 0]) ** 2 + (a[..., 1] - b[..., 1]) ** 2
        turn = (jnp.arctan(b[..., 2] / b[..., 3]) - jnp.arctan(a[..., 2] / a[..., 3])) * (2 / math.pi)
        iou = intersection / union
        iou = jnp.where(union > 0, iou, lax.stop_gradient(iou))
        return cls(meet, iou, union / (hull_x * hull_y), distance, hull_x**2 + hull_y**2, turn)

    @property
    def turn_weight(self) -> Array:
        """Gives the weight of CIOU's penalty on a difference in shape."""
        return self.turn**2 / (1 - self.iou + self.turn**2 + 1e-6)


def _spans(a: Array, b: Array) -> tuple[Array, Array]:
    """Returns the length that two intervals share, and the length that encloses both. Each is a centre and a size."""
    starts, ends = ([x[..., 0] + sign * x[..., 1] / 2 for x in (a, b)] for sign in (-1, 1))
    return jnp.minimum(*ends) - jnp.maximum(*starts), jnp.maximum(*ends) - jnp.minimum(*starts)


def overlap(a: Array, b: Array, measure: str) -> Array:
    """Returns the overlap of each pair of boxes. Any `measure` but GIOU, DIOU and CIOU is intersection over union."""
    pair = _Geometry.of(a, b)
    match measure:
        case "GIOU":
            return pair.iou - (1 - pair.filled)
        case "DIOU":
            return pair.iou - (pair.distance / pair.diagonal) ** 0.6
        case "CIOU":
            return pair.iou - pair.distance / pair.diagonal - pair.turn_weight * pair.turn**2
    return pair.iou


def slopes(predicted: Array, true: Array, measure: str) -> Array:
    """Returns the direction, (boxes, 4), in which the fork moves each predicted box to raise its overlap.

    It differs from the gradient: the areas' slopes for the size are doubled, the diagonal's for the centre has the
    wrong sign, and CIOU's for the shape lacks a divisor.
    """

    def gradient(name: str) -> Array:
        return jax.grad(lambda boxes: getattr(_Geometry.of(boxes, true, signed=True), name).sum())(predicted)

    pair, doubled = _Geometry.of(predicted, true, signed=True), jnp.float32([[1, 1, 2, 2]])
    total = jnp.where(pair.meet[:, None] | (measure == "IOU"), gradient("iou") * doubled, 0)
    if measure == "GIOU":
        total += gradient("filled") * doubled
    if measure in ("DIOU", "CIOU"):
        widening = gradient("diagonal") * (pair.distance / pair.diagonal)[:, None] * jnp.float32([[-1, -1, 1, 1]])
        total += (widening - gradient("distance")) / pair.diagonal[:, None]
    if measure == "CIOU":
        pull = 4 / math.pi * pair.turn_weight * pair.turn
        total = total.at[:, 2].add(pull * predicted[:, 3]).at[:, 3].add(-pull * predicted[:, 2])
    return total
