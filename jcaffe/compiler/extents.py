"""Runs a plan on images that are padded to a bucket, with the results and gradients of the images as they were.

Each blob's real values lie at the start of each axis, and its real lengths are arguments of the program. After every
step the rest is set to zero, so that no gradient passes through it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler import tables
from jcaffe.compiler.plan import Plan
from jcaffe.compiler.steps import Step
from jcaffe.compiler.values import Value
from jcaffe.graph import Edge, Shape
from jcaffe.layers import Mixing
from jcaffe.layers.call import Lengths, axis_order, real_indices, real_mask
from jcaffe.layers.checks import axis_index
from jcaffe.layers.loss import Classifying

PaddedAxes = tuple[tuple[int, ...], ...]
"""For each of a graph's edges, the axes that are padded."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Extents:
    """The real lengths of a graph's blobs."""

    lengths: Array  # (1, all the padded axes in order), so that several devices' join along axis 0
    axes: PaddedAxes = field(metadata={"static": True})

    def by_edge(self, edges: Sequence[Edge]) -> dict[Edge, Lengths]:
        """Returns the lengths of each of the graph's `edges` that is padded."""
        lengths = iter(self.lengths[0])
        return {edge: {axis: next(lengths) for axis in own} for edge, own in zip(edges, self.axes, strict=True) if own}


def takes_padding(plan: Plan, axes: Mapping[Edge, tuple[int, ...]]) -> bool:
    """Tells whether no step's results would change if its bottoms were padded along these axes."""
    return all(spec.is_dense for spec in plan.specs.values()) and all(
        _takes_padding(step, plan.shapes(step.node), [axes[edge] for edge in step.node.bottoms])
        for step in plan.steps
        if any(axes[edge] for edge in step.node.bottoms)
    )


def _takes_padding(step: Step, shapes: Sequence[Shape], axes: Sequence[tuple[int, ...]]) -> bool:
    layer = step.node.layer
    if type(layer) in tables.RESHAPES:
        return True
    channels = axis_index(layer.axis, shapes[0]) if isinstance(layer, Classifying) else 1
    if tables.holds(tables.HEEDS_LENGTHS, layer, *shapes):
        return channels not in axes[0]
    if step.draws or step.checks or step.updates:
        return False
    if tables.reach(layer, *shapes):
        return channels not in axes[0]
    each_axis = (tuple(axis if axis in own else None for own in axes) for axis in set().union(*axes))
    return all((flow := layer.flow(each, *shapes)) and flow.mixing is Mixing.NONE for each in each_axis)


def filled(value: Value, lengths: Lengths, fill: float = 0.0) -> Value:
    """Writes `fill` into a value's padding."""
    if not lengths:
        return value
    mask = real_mask(value.array.shape, axis_order(value.array.ndim, value.channels_last), lengths)
    return replace(value, array=jnp.where(mask, value.array, fill))


def reshaped(top: Value, bottom_shape: Shape, bottom_lengths: Lengths, top_lengths: Lengths) -> Value:
    """Corrects a `top` that was reshaped with its padding, by moving each real value to where it belongs."""
    array = top.arranged(channels_last=False)
    left, source = real_indices(array.shape, top_lengths), jnp.int32(0)
    for axis in reversed(range(len(bottom_shape))):
        left, place = jnp.divmod(left, bottom_lengths.get(axis, bottom_shape[axis]))
        source += place * math.prod(bottom_shape[axis + 1 :])
    return Value(array.ravel()[source])
