"""What Convolution, InnerProduct and Embed have in common: `num_output` filters, and perhaps a bias for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from jax import Array

from jcaffe.formats import schema
from jcaffe.graph import Shape
from jcaffe.layers.base import Affine, Blob
from jcaffe.layers.checks import positive
from jcaffe.layers.fillers import Filler


@dataclass(frozen=True)
class Filters:
    count: int
    weight_filler: Filler
    bias_filler: Filler | None  # None if there is no bias

    @classmethod
    def parse(cls, param: schema.ConvolutionParameter | schema.InnerProductParameter | schema.EmbedParameter) -> Self:
        bias_filler = Filler.parse(param.bias_filler) if param.bias_term else None
        return cls(positive(param.num_output, "num_output"), Filler.parse(param.weight_filler), bias_filler)

    def blobs(self, weight_shape: Shape) -> dict[str, Blob]:
        bias = {} if self.bias_filler is None else {"bias": Blob((self.count,), self.bias_filler)}
        return {"weight": Blob(weight_shape, self.weight_filler)} | bias


def add_bias(y: Array, blobs: Mapping[str, Array]) -> Array:
    """Adds the bias, if there is one, along the last axis."""
    return y + blobs["bias"].reshape(*(1,) * (y.ndim - 1), -1) if "bias" in blobs else y


def absorbed(blobs: Mapping[str, Array], affine: Affine) -> dict[str, Array]:
    """The blobs of filters, one along each row of the weights, whose outputs then go through `affine`."""
    weight = blobs["weight"]
    return {
        "weight": weight * affine.scale.reshape(-1, *(1,) * (weight.ndim - 1)),
        "bias": blobs.get("bias", 0) * affine.scale + affine.shift,
    }
