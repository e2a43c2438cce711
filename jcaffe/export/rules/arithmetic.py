"""Exports the layers that add and multiply blobs, by each other or by a learned matrix."""

import functools
import math
import operator
from typing import Any

import numpy as np

from jcaffe.errors import DefinitionError
from jcaffe.export.registry import Blobs, rule
from jcaffe.export.tensor import Tensor, filled, integers, op
from jcaffe.layers.arithmetic import Bias, Eltwise, Reduction, Scale
from jcaffe.layers.checks import axis_index
from jcaffe.layers.forks.arithmetic import Axpy, ChannelScale
from jcaffe.layers.linear import Embed, InnerProduct, NormalizedInnerProduct, Parameter
from jcaffe.layers.sources import DummyData


def aligned(operand: Any, x: Tensor, axis: int = 1) -> Any:
    """Reshapes an array or a bottom to broadcast against `x`, with its first axis at `axis`."""
    missing = x.ndim - axis - operand.ndim
    return operand.reshape(*operand.shape, *(1,) * missing) if operand.ndim and missing > 0 else operand


@rule(Eltwise)
def eltwise(layer: Eltwise, blobs: Blobs, *bottoms: Tensor) -> Tensor:
    if layer.operation == "SUM":
        return functools.reduce(operator.add, map(operator.mul, bottoms, layer.coefficients))
    if layer.operation == "PROD":
        return functools.reduce(operator.mul, bottoms)
    return op(layer.operation.title(), *bottoms)


@rule(Scale, Bias)
def scale_or_bias(layer: Scale | Bias, blobs: Blobs, x: Tensor, *second: Tensor) -> Tensor:
    start = layer.span(*(each.declared for each in (x, *second))).start
    given = {"weight" if isinstance(layer, Scale) else "bias": each for each in second}
    operands = {name: aligned(operand, x, start) for name, operand in {**blobs, **given}.items()}
    return x * operands.get("weight", 1) + operands.get("bias", 0)


@rule(Reduction)
def reduction(layer: Reduction, blobs: Blobs, x: Tensor) -> Tensor:
    terms = {"ASUM": op("Abs", x), "SUMSQ": x * x}.get(layer.operation, x)
    if x.ndim:
        reduce = terms.mean if layer.operation == "MEAN" else terms.sum
        terms = reduce(range(axis_index(layer.axis, x.declared), x.ndim), keepdims=False)
    return terms * layer.coeff


@rule(Axpy)
def axpy(layer: Axpy, blobs: Blobs, a: Tensor, x: Tensor, b: Tensor) -> Tensor:
    return x * aligned(a, x, axis=0) + b


@rule(ChannelScale)
def channel_scale(layer: ChannelScale, blobs: Blobs, x: Tensor, scale: Tensor) -> Tensor:
    return x * scale.reshape(0, 1, *x.shape[2:]) if layer.scales_forward else op("Identity", x)


@rule(InnerProduct)
def inner_product(layer: InnerProduct, blobs: Blobs, x: Tensor) -> Tensor:
    axis = axis_index(layer.axis, x.declared)
    rows = x if (axis, x.ndim) == (1, 2) else x.reshape(-1, math.prod(x.declared[axis:]))
    y = op("Gemm", rows, *blobs.values(), transB=not layer.transpose)
    return y if axis == 1 else y.reshape(*x.shape[:axis], layer.filters.count)


@rule(NormalizedInnerProduct)
def normalized_inner_product(layer: NormalizedInnerProduct, blobs: Any, x: Tensor) -> Tensor:
    return inner_product(layer, {**blobs, "weight": np.asarray(layer.normalized(blobs["weight"]))}, x)


@rule(Embed)
def embed(layer: Embed, blobs: Blobs, x: Tensor) -> Tensor:
    return op("Gather", blobs["weight"], integers(x)) + blobs.get("bias", 0)


@rule(Parameter)
def parameter(layer: Parameter, blobs: Blobs) -> Tensor:
    return op("Identity", blobs["weight"])


@rule(DummyData)
def dummy_data(layer: DummyData, blobs: Blobs) -> list[Tensor]:
    if any(filler.is_random for filler in layer.fillers):
        raise DefinitionError("it draws random numbers, and cannot be exported. Make it an Input layer.")
    return [filled(shape, filler(shape)) for shape, filler in zip(layer.shapes, layer.fillers, strict=True)]
