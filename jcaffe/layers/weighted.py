"""Holds what layers with weights share, such as `num_output` filters and an optional bias for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from jcaffe.formats import schema
from jcaffe.formats.blobs import StoredBlob
from jcaffe.graph import Shape
from jcaffe.kernels.epilogue import Epilogue
from jcaffe.layers.base import Blob, Layer
from jcaffe.layers.call import Call
from jcaffe.layers.checks import positive
from jcaffe.layers.fillers import Filler
from jcaffe.layers.functions import with_gradient_of


@dataclass(frozen=True)
class Filters:
    """The number of a layer's filters, and the fillers of their weights and biases."""

    count: int
    weight_filler: Filler
    bias_filler: Filler | None  # None if there is no bias

    @classmethod
    def parse(cls, param: schema.ConvolutionParameter | schema.InnerProductParameter | schema.EmbedParameter) -> Self:
        bias_filler = Filler.parse(param.bias_filler) if param.bias_term else None
        return cls(positive(param.num_output, "num_output"), Filler.parse(param.weight_filler), bias_filler)

    def blobs(self, weight_shape: Shape) -> dict[str, Blob]:
        """Declares a weight of this shape, and a bias if the layer has one."""
        bias = {} if self.bias_filler is None else {"bias": Blob((self.count,), self.bias_filler)}
        return {"weight": Blob(weight_shape, self.weight_filler)} | bias


class ForkLayer(Layer):
    """A layer whose blobs the forks store in more than one way, such as (C), (1, C) and (1, C, 1, 1)."""

    def convert_blobs(self, stored: Mapping[int, StoredBlob], shapes: Sequence[Shape]) -> dict[int, StoredBlob]:
        """Converts a file's blobs, by index, to this layer's own order and `shapes`, as far as they fit."""
        return {index: blob.reshaped(shapes[index]) if index < len(shapes) else blob for index, blob in stored.items()}


class UnitRows(Layer):
    """A layer that scales each row of its weight to a length of 1, as those of face nets do.

    The forks overwrite the weight in the forward pass. So the gradient is that of the scaled weight, and a solver
    starts its update from the scaled weight.
    """

    eps: ClassVar[float] = 1e-30  # added to each squared length

    @classmethod
    def normalized(cls, weight: Array) -> Array:
        """Returns the weight as a forward pass of the fork leaves it."""
        return weight / jnp.sqrt(jnp.square(weight).sum(1, keepdims=True) + cls.eps)

    def prepare(self, blobs: Mapping[str, Array]) -> Mapping[str, Any]:
        return {**blobs, "weight": with_gradient_of(blobs["weight"], self.normalized(blobs["weight"]))}


def scale_filler(param: Any, name: str) -> Filler:
    """Returns the filler of a learned scale: the field `name` of `param` if it is set, or else a constant 1."""
    return Filler.parse(getattr(param, name)) if param.HasField(name) else Filler(value=1.0)


def epilogue_of(call: Call) -> Epilogue:
    """Returns what follows a layer's product: its bias, if it has one, and whatever the compiler has fused into it."""
    return replace(call.epilogue, bias=call.blobs.get("bias"))
