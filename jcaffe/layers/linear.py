"""Defines the layers that multiply by a learned matrix, or look up rows in one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.kernels.product import linear
from jcaffe.layers.base import Blob, Layer
from jcaffe.layers.call import Call
from jcaffe.layers.checks import axis_index, positive
from jcaffe.layers.functions import indices
from jcaffe.layers.registry import layer
from jcaffe.layers.weighted import Filters, UnitRows, epilogue_of
from jcaffe.limits import dimensions


@layer("InnerProduct")
@dataclass(frozen=True)
class InnerProduct(Layer):
    """Computes a dense layer, y = W x + b, after flattening the axes from `axis` on.
    W has the shape (num_output, inputs), or the reverse with `transpose`.
    """

    filters: Filters
    axis: int
    transpose: bool

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.inner_product_param
        if param.normalize and param.transpose:
            raise DefinitionError("Not supported: normalize together with transpose. Remove transpose.")
        if param.normalize and cls not in (InnerProduct, NormalizedInnerProduct):
            raise DefinitionError(f"Not supported: normalize in {cls.__name__}, a class derived from InnerProduct.")
        chosen: Any = NormalizedInnerProduct if param.normalize else cls
        return chosen(Filters.parse(param), param.axis, param.transpose)

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        shape = (self.filters.count, math.prod(shapes[0][axis_index(self.axis, shapes[0]) :]))
        return self.filters.blobs(shape[::-1] if self.transpose else shape)

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis < axis_index(self.axis, shape)

    def forward(self, call: Call, x: Array) -> Array:
        rows, weight = lax.collapse(x, axis_index(self.axis, x.shape)), call.blobs["weight"]
        return epilogue_of(call)(linear(rows, weight, call.target, self.transpose))

    def multiply_adds(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return math.prod(bottoms[0]) * self.filters.count


class NormalizedInnerProduct(InnerProduct, UnitRows):
    """An InnerProduct with AM-Softmax's `normalize`, which scales each output's weights to a length of 1."""

    eps = 1e-6


@layer("Embed")
@dataclass(frozen=True)
class Embed(Layer):
    """Looks up a learned vector for each index in its bottom: y = W[x] + b.
    The weights have the shape (input_dim, num_output). The top has the bottom's shape, with `num_output` appended.
    """

    filters: Filters
    input_dim: int

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(Filters.parse(spec.embed_param), positive(spec.embed_param.input_dim, "input_dim"))

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        return self.filters.blobs((self.input_dim, self.filters.count))

    def keeps(self, axis: int, shape: Shape) -> bool:
        return True

    def forward(self, call: Call, x: Array) -> Array:
        return epilogue_of(call)(call.blobs["weight"][indices(call, x, self.input_dim, "an index")])


@layer("Parameter")
@dataclass(frozen=True)
class Parameter(Layer):
    """Gives a learned blob as its top. The blob starts at zero."""

    shape: Shape

    bottom_count = 0

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(dimensions(spec.parameter_param.shape.dim))

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        return {"weight": Blob(self.shape)}

    def forward(self, call: Call) -> Array:
        return call.blobs["weight"]
