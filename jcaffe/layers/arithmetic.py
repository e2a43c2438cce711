"""Defines the layers that add and multiply blobs."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
from jax import Array

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers.base import MANY, Affine, Axes, Blob, Flow, Layer, Layout, Mixing
from jcaffe.layers.call import Call
from jcaffe.layers.checks import axis_index, same_shapes
from jcaffe.layers.fillers import Filler
from jcaffe.layers.functions import absolute
from jcaffe.layers.registry import layer
from jcaffe.layers.weighted import scale_filler


@layer("Eltwise")
@dataclass(frozen=True)
class Eltwise(Layer):
    """Combines bottoms of one shape value by value, by the `operation` SUM, PROD, MAX or MIN.
    For SUM, `coeff` gives each bottom a factor.
    """

    operation: str
    coefficients: tuple[float, ...]

    bottom_count = range(2, MANY)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, count = spec.eltwise_param, len(spec.bottom)
        operation = param.EltwiseOp.Name(param.operation)
        if param.coeff and len(param.coeff) != count:
            raise DefinitionError(f"it has {count} bottoms but {len(param.coeff)} coeff. Give one for each.")
        if param.coeff and operation == "PROD":
            raise DefinitionError("coeff applies to SUM, not to PROD.")
        return cls(operation, tuple(param.coeff) or (1.0,) * count)

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER

    def keeps(self, axis: int, shape: Shape) -> bool:
        return True

    def forward(self, call: Call, *bottoms: Array) -> Array:
        same_shapes([call.shape(x) for x in bottoms])
        if self.operation == "SUM":
            terms = (x if weight == 1 else weight * x for weight, x in zip(self.coefficients, bottoms, strict=True))
            return functools.reduce(jnp.add, terms)
        if self.operation == "PROD":
            return functools.reduce(jnp.multiply, bottoms)
        # Of tied bottoms one takes the whole gradient, preferring 1, 0, 2, 3, ... (eltwise_layer.cpp).
        ordered = (bottoms[1], bottoms[0], *bottoms[2:])
        beats = jnp.greater if self.operation == "MAX" else jnp.less
        return functools.reduce(lambda best, x: jnp.where(beats(x, best) | jnp.isnan(x), x, best), ordered)


@dataclass(frozen=True)
class Broadcasting(Layer):
    """The base of Scale and Bias, which broadcast an operand against their first bottom.

    The operand is a learned blob or a second bottom. Its axes line up with those of the first bottom from `axis` on.
    """

    axis: int
    num_axes: int
    weight_filler: Filler | None
    bias_filler: Filler | None

    bottom_count = range(1, 3)

    def span(self, *shapes: Shape) -> range:
        """Returns the axes of the first bottom that the operand covers. Raises `DefinitionError` if it does not fit."""
        shape, count = shapes[0], len(shapes[1]) if len(shapes) > 1 else self.num_axes
        start = axis_index(self.axis, shape) if count else 0
        end = len(shape) if count == -1 else start + count
        if len(shapes) > 1 and shapes[1] != shape[start:end]:
            raise DefinitionError(
                f"its second bottom has the shape {shapes[1]}, but must match the first, {shape}, from axis {start} on."
            )
        if not start <= end <= len(shape):
            raise DefinitionError(f"its num_axes is {count}, but the shape {shape} ends {len(shape) - start} axes on.")
        return range(start, end)

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        shape = tuple(shapes[0][axis] for axis in self.span(*shapes))
        fillers = {"weight": self.weight_filler, "bias": self.bias_filler}
        return {name: Blob(shape, filler) for name, filler in fillers.items() if filler is not None}

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER if len(shapes) == 1 or len(shapes[1]) < 3 else Layout.CAFFE

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        axis, span = axes[0], self.span(*shapes)
        if axis in span:
            return Flow(axis) if axes[1:] == (span.index(axis),) and not self.blobs(*shapes) else None  # type: ignore[arg-type]
        return Flow(axis) if axis is not None and set(axes[1:]) <= {None} else None

    def is_affine(self, *shapes: Shape) -> bool:
        """Tells whether the layer is a fixed scale and shift of each channel, which can be folded."""
        return len(shapes) == 1 and self.span(*shapes) == range(1, 2)

    def affine(self, blobs: Mapping[str, Array]) -> Affine:
        """Returns that scale and shift, given the layer's blobs."""
        like = next(iter(blobs.values()))
        return Affine(blobs.get("weight", jnp.ones_like(like)), blobs.get("bias", jnp.zeros_like(like)))

    def transform(self, call: Call, bottoms: tuple[Array, ...], scale: Array | None, shift: Array | None) -> Array:
        """Returns `bottoms[0] * scale + shift`, with both broadcast over `span`. Either may be None."""
        x, start = bottoms[0], self.span(*map(call.shape, bottoms)).start
        x = x if scale is None else x * call.align(scale, x, start)
        return x if shift is None else x + call.align(shift, x, start)


@layer("Scale")
class Scale(Broadcasting):
    """Multiplies its bottom by learned factors, or by a second bottom.
    The factors' axes line up with the bottom's from `axis` on, so by default each channel has one factor.
    `bias_term` adds a learned bias of the same shape.
    """

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.scale_param
        filler = scale_filler(param, "filler") if len(spec.bottom) == 1 else None
        bias_filler = Filler.parse(param.bias_filler) if param.bias_term else None
        return cls(param.axis, param.num_axes, filler, bias_filler)

    def forward(self, call: Call, *bottoms: Array) -> Array:
        return self.transform(call, bottoms, call.blobs.get("weight", bottoms[-1]), call.blobs.get("bias"))


@layer("Bias")
class Bias(Broadcasting):
    """Adds a learned bias, or a second bottom, to its bottom.
    The bias's axes line up with the bottom's from `axis` on, so by default each channel has one value.
    """

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.bias_param
        return cls(param.axis, param.num_axes, None, Filler.parse(param.filler) if len(spec.bottom) == 1 else None)

    def forward(self, call: Call, *bottoms: Array) -> Array:
        return self.transform(call, bottoms, None, call.blobs.get("bias", bottoms[-1]))


@layer("Reduction")
@dataclass(frozen=True)
class Reduction(Layer):
    """Reduces all the axes from `axis` on, by the `operation` SUM, ASUM, SUMSQ or MEAN.
    ASUM sums the absolute values, and SUMSQ the squares. `coeff` multiplies the result.
    """

    operation: str
    axis: int
    coeff: float

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.reduction_param
        return cls(param.ReductionOp.Name(param.operation), param.axis, param.coeff)

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        return Flow(None, Mixing.SUM) if axes[0] in self._axes(shapes[0]) else Flow(axes[0])

    def forward(self, call: Call, x: Array) -> Array:
        axes = self._axes(x.shape)
        terms = absolute(x) if self.operation == "ASUM" else x * x if self.operation == "SUMSQ" else x
        total = self.coeff * terms.sum(axes)
        return total / jnp.maximum(call.count(x, axes), 1) if self.operation == "MEAN" else total

    def _axes(self, shape: Shape) -> tuple[int, ...]:
        return tuple(range(axis_index(self.axis, shape), len(shape))) if shape else ()
