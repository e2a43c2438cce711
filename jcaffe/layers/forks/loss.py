"""Defines the most common losses of the forks."""

import math
from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers.base import Axes, Blob, Flow, Mixing
from jcaffe.layers.call import Call
from jcaffe.layers.checks import axis_index, positive
from jcaffe.layers.fillers import Filler
from jcaffe.layers.functions import absolute, as_rows, indices, propagate_nan
from jcaffe.layers.loss import Loss, Pairwise, mean_of_rows, shaped_like
from jcaffe.layers.registry import layer


@layer("L1Loss")
@dataclass(frozen=True)
class L1Loss(Loss):
    """Computes the absolute distance between its bottoms, averaged over the batch: sum(|a - b|) / N."""

    def forward(self, call: Call, a: Array, b: Array) -> Array:
        return mean_of_rows(call, absolute(a - shaped_like(a, b)))


@layer("SmoothL1Loss")
@dataclass(frozen=True)
class SmoothL1Loss(Loss):
    """Computes Fast R-CNN's loss for boxes, which is quadratic for small errors and linear for large ones.
    The loss is sum(outer * f(inner * (x - target))) / N. The weights inner and outer are optional further bottoms.
    The function f(d) is (sigma * d)^2 / 2 where |d| < 1 / sigma^2, and |d| - 0.5 / sigma^2 elsewhere.
    """

    sigma: float

    bottom_count = range(2, 5)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        if not (sigma := spec.smooth_l1_loss_param.sigma) > 0:
            raise DefinitionError(f"its sigma is {sigma:g}, but must be above 0.")
        return cls(sigma)

    def forward(self, call: Call, x: Array, target: Array, *weights: Array) -> Array:
        inner, outer, *_ = [lax.stop_gradient(shaped_like(x, each)) for each in weights] + [jnp.float32(1)] * 2
        return mean_of_rows(call, outer * smooth_l1(inner * (x - shaped_like(x, target)), 1 / self.sigma**2))


def smooth_l1(d: Array, knee: float = 1.0) -> Array:
    """Returns the Huber loss of each difference: a parabola up to `knee`, and from there a slope of 1."""
    return jnp.where(jnp.abs(d) < knee, d * d / (2 * knee), jnp.abs(d) - knee / 2)


@layer("CenterLoss")
@dataclass(frozen=True)
class CenterLoss(Loss):
    """Pulls each sample's features towards a learned centre of its class: sum((x - centre[label])^2) / 2N.

    As in the fork, a centre does not get its true gradient. It gets sum(centre - x) / (1 + n) over its n rows, whatever
    the loss weight.
    """

    classes: int
    axis: int
    filler: Filler
    loss_weight: float

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, weight = spec.center_loss_param, (*spec.loss_weight, 1.0)[0]
        return cls(positive(param.num_output, "num_output"), param.axis, Filler.parse(param.center_filler), weight)

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        if axis_index(self.axis, shapes[0]) != 1:
            raise DefinitionError(f"its axis is {self.axis}, but must be 1: each row has one centre.")
        return {"centers": Blob((self.classes, math.prod(shapes[0][1:])), self.filler)}

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        return Flow(None, Mixing.ANY) if set(axes) == {0} else None

    def forward(self, call: Call, x: Array, labels: Array) -> Array:
        x = as_rows(x)
        if labels.size != len(x):
            raise DefinitionError(f"its {len(x)} rows need as many labels, not the shape {labels.shape}.")
        real = call.real(x[:, :1])[:, 0]
        classes = indices(call, labels.ravel(), self.classes, "a label", real)
        centres = call.blobs["centers"][classes]
        loss = mean_of_rows(call, jnp.square(x - lax.stop_gradient(centres))) / 2
        shares = real / (1 + ((classes[:, None] == classes[None]) & real[None]).sum(1, dtype=x.dtype))
        pull = (shares[:, None] * jnp.square(centres - lax.stop_gradient(x))).sum() / (2 * (self.loss_weight or 1))
        return loss + (pull - lax.stop_gradient(pull))


@layer("AccuracyBinary")
class AccuracyBinary(Pairwise):
    """Computes the accuracy for labels of 0 or 1, where a score above 0 predicts 1.
    The top has the shape (1,).

    A second top holds the confusion matrix, as the fraction of each outcome at index 2 * label + prediction.
    """

    top_count = range(1, 3)
    is_loss = False

    def forward(self, call: Call, x: Array, label: Array) -> tuple[Array, Array]:
        if x.size != label.size:
            raise DefinitionError(f"its bottoms need as many values, but have the shapes {x.shape}, {label.shape}.")
        real = call.real(x)
        outcomes = 2 * indices(call, label.reshape(x.shape), 2, "a label", real) + (x > 0)
        counts = jnp.stack([(real & (outcomes == each)).sum() for each in range(4)]).astype(x.dtype)
        table = propagate_nan(counts / jnp.maximum(real.sum(), 1), x.max(initial=0))
        return table[:1] + table[3:], table
