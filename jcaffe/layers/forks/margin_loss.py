"""Defines the layers that put a margin on the score of each row's true class, before a face net's softmax loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats import schema
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Role, Shape
from jcaffe.kernels.product import linear
from jcaffe.layers.base import Blob, Layer
from jcaffe.layers.call import Call
from jcaffe.layers.checks import axis_index, positive
from jcaffe.layers.fillers import Filler
from jcaffe.layers.functions import as_rows, indices, safe_sqrt, with_gradient_of
from jcaffe.layers.registry import layer
from jcaffe.layers.weighted import UnitRows

_PASSES = {"passes": Blob((1,), role=Role.CARRY)}
_LARGEST_COSINE = 1.01  # rounding takes a cosine a little beyond 1


class Schedule(NamedTuple):
    """The settings of a value that changes with (1 + gamma * iteration) ^ power, within `bounds`."""

    base: float
    gamma: float
    power: float
    bounds: tuple[float, float]
    start: int  # the iteration of the first pass

    def advance(self, call: Call) -> Array:
        """Counts this forward pass in the layer's state, and returns its (1 + gamma * iteration) ^ power, as (1,)."""
        passes = call.blobs["passes"]
        call.updates["passes"] = passes + 1
        return (1 + self.gamma * (self.start + passes[:1])) ** self.power


def _true_classes(call: Call, labels: Array, rows: int, classes: int, used: Array | bool = True) -> Array:
    """Checks that each row has one label in range, and returns them as a vector of integers."""
    if labels.size != rows:
        raise DefinitionError(f"its {rows} rows need one label each, but its labels have the shape {labels.shape}.")
    return indices(call, labels.ravel(), classes, "a label", used)


@layer("MarginInnerProduct")
@dataclass(frozen=True)
class MarginInnerProduct(UnitRows):
    """Computes SphereFace's class scores, |x| cos(angle), with a margin for the true class.
    The margin multiplies the true class's angle by 1 to 4, as `type` says.

    That class's score is blended with lambda times its plain score. Lambda, the second top, falls with each pass.
    The gradients are the fork's, and not the true ones: the weights get those of a plain product, and the margin's
    gradient for x is rescaled.
    """

    classes: int
    multiple: int
    axis: int
    filler: Filler
    schedule: Schedule

    bottom_count = 2
    top_count = range(1, 3)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.margin_inner_product_param
        schedule = Schedule(param.base, param.gamma, -param.power, (param.lambda_min, math.inf), param.iteration + 1)
        classes = positive(param.num_output, "num_output")
        return cls(classes, param.type + 1, param.axis, Filler.parse(param.weight_filler), schedule)

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        inputs = math.prod(shapes[0][axis_index(self.axis, shapes[0]) :])
        return {"weight": Blob((self.classes, inputs), self.filler)} | _PASSES

    def forward(self, call: Call, x: Array, labels: Array) -> tuple[Array, Array]:
        blend = (self.schedule.base * self.schedule.advance(call)).clip(*self.schedule.bounds)
        x, weight = lax.collapse(x, axis_index(self.axis, x.shape)), call.blobs["weight"]
        rows = x.reshape(-1, x.shape[-1])
        scores, classes = linear(rows, weight, call.target), _true_classes(call, labels, len(rows), self.classes)
        if self.multiple > 1:
            change = self._change(rows, lax.stop_gradient(weight)[classes]) / (1 + blend)
            scores += jnp.where(classes[:, None] == np.arange(self.classes)[None], change[:, None], 0)
        return scores.reshape(*x.shape[:-1], self.classes), blend

    def _change(self, x: Array, directions: Array) -> Array:
        """Returns |x| psi(angle) - |x| cos(angle), for the angle between each row and its unit direction.

        psi is cos(multiple * angle), with its pieces flipped and shifted so that it falls all the way to pi.
        """
        score, fixed = (x * directions).sum(1), lax.stop_gradient(x)
        length = jnp.linalg.norm(fixed, axis=1)
        divisor = jnp.where(length == 0, 1, length)
        cosine = lax.stop_gradient(score) / divisor
        piece = sum(cosine < math.cos(math.pi * each / self.multiple) for each in range(1, self.multiple))
        sign, polynomial = 1 - 2 * (piece % 2), np.polynomial.chebyshev.cheb2poly([0] * self.multiple + [1])[::-1]
        psi = sign * jnp.polyval(jnp.float32(polynomial), cosine) - 2 * piece
        slope = sign * jnp.polyval(jnp.float32(np.polyder(polynomial)), cosine)
        # The true gradient is slope * direction + radial * x. The fork gives the two factors a joint length of 1.
        radial = (psi - cosine * slope) / divisor
        rescaled = (slope * score + radial * (x * fixed).sum(1)) / jnp.hypot(slope, radial)
        return with_gradient_of(rescaled, length * psi) - score


def _with_margin(
    call: Call, x: Array, labels: Array, change: Callable[[Array], Array], used: Array | bool = True
) -> Array:
    """Applies `change` to the vector of the true classes' scores in `x`. A row that is not `used` stays as it is."""
    rows = as_rows(x)
    classes = jnp.where(used, _true_classes(call, labels, len(rows), rows.shape[1], used), -1)
    is_true = classes[:, None] == np.arange(rows.shape[1])[None]
    return jnp.where(is_true, change(jnp.where(is_true, rows, 0).sum(1))[:, None], rows).reshape(x.shape)


@layer("LabelSpecificAdd")
@dataclass(frozen=True)
class LabelSpecificAdd(Layer):
    """Adds AM-Softmax's margin, `bias`, to the score of each sample's true class.
    A score that does not exceed -bias stays as it is. In TEST the layer adds nothing.

    With `bias_base` the bias changes with each pass. A second top gives it.
    """

    bias: float
    schedule: Schedule | None
    gives_bias: bool

    bottom_count = 2
    top_count = range(1, 3)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, gives_bias = spec.label_specific_add_param, len(spec.top) == 2
        if spec.phase == schema.TEST:
            return cls(0.0, None, gives_bias)
        if not param.HasField("bias_base"):
            return cls(param.bias, None, gives_bias)
        bounds = min(param.bias_min, param.bias_max), param.bias_max
        return cls(
            0.0, Schedule(param.bias_base, param.bias_gamma, param.bias_power, bounds, param.iteration), gives_bias
        )

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        return dict(_PASSES) if self.schedule else {}

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis == 0 and not self.gives_bias

    def forward(self, call: Call, x: Array, labels: Array) -> tuple[Array, Array]:
        bias = jnp.float32([self.bias])
        if self.schedule:
            bias = (self.schedule.base + self.schedule.advance(call) - 1).clip(*self.schedule.bounds)
        elif not self.bias:
            return x, bias
        return _with_margin(call, x, labels, lambda score: jnp.where(score > -bias, score + bias, score)), bias


@layer("CosinAddm")
@dataclass(frozen=True)
class CosinAddm(Layer):
    """Adds ArcFace's margin `m` to the angle of each sample's true class, whose cosine becomes cos(angle + m).
    If angle + m exceeds pi, the result is cosine - m * sin(m) instead.
    """

    m: float

    bottom_count = 2

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(spec.cosin_add_m_param.m)

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis == 0

    def forward(self, call: Call, x: Array, labels: Array) -> Array:
        return _with_margin(call, x, labels, self._widened)

    def _widened(self, cosine: Array) -> Array:
        sine = safe_sqrt(jnp.maximum(1 - cosine**2, 0))
        widened = cosine * math.cos(self.m) - sine * math.sin(self.m)
        widened = jnp.where(cosine >= 1, with_gradient_of(cosine, jnp.float32(math.cos(self.m))), widened)
        return jnp.where(cosine <= -math.cos(self.m), cosine - self.m * math.sin(self.m), widened)


@layer("CombinedMargin")
@dataclass(frozen=True)
class CombinedMargin(Layer):
    """Adds a margin to the cosine of each sample's true class, which becomes cos(m1 * angle + m2) - m3.
    A sample whose label is negative stays as it is.
    """

    m1: float
    m2: float
    m3: float

    bottom_count = 2

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.combined_margin_param
        return cls(param.m1, param.m2, param.m3)

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis == 0

    def forward(self, call: Call, x: Array, labels: Array) -> Array:
        def widened(cosine: Array) -> Array:
            call.fault(abs(cosine) > _LARGEST_COSINE, "a score is not a cosine. Normalize the features and weights.")
            angle = jnp.arctan2(safe_sqrt(jnp.maximum(1 - cosine**2, 0)), cosine)  # arccos has no slope at 1
            return jnp.cos(self.m1 * angle + self.m2) - self.m3

        return _with_margin(call, x, labels, widened, used=~(labels.ravel() <= -1))
