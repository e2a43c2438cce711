"""Defines the L2 normalisation of SSD and ParseNet."""

from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
from jax import Array

from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers.base import Blob, Layout
from jcaffe.layers.call import Call
from jcaffe.layers.fillers import Filler
from jcaffe.layers.registry import layer
from jcaffe.layers.weighted import ForkLayer, scale_filler


@layer("Normalize")
@layer("NormalizeBBox")
@dataclass(frozen=True)
class Normalize(ForkLayer):
    """y = weight * x / sqrt(sum(x^2) + eps), summed over the channels or, `across_spatial`, over the whole sample.

    This is SSD's. With no `norm_param` it is O-CNN's, which sums over the channels and has no weight.
    """

    across_spatial: bool = False
    channel_shared: bool = True
    eps: float = 1e-30
    filler: Filler | None = None

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        if spec.type == "Normalize" and not (
            spec.HasField("norm_param") or spec.HasField("normalize_bbox_param") or spec.param
        ):
            return cls()
        param = spec.normalize_bbox_param if spec.HasField("normalize_bbox_param") else spec.norm_param
        return cls(param.across_spatial, param.channel_shared, param.eps, scale_filler(param, "scale_filler"))

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        shape = () if self.channel_shared else shapes[0][1:2]
        return {} if self.filler is None else {"weight": Blob(shape, self.filler)}

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis == 0 if self.across_spatial else axis != 1

    def forward(self, call: Call, x: Array) -> Array:
        channels = call.axis(1, x)
        total = jnp.square(x).sum(channels, keepdims=True)
        total = total.sum(range(1, x.ndim), keepdims=True) if self.across_spatial else total
        # Where all is zero the slope of the root would overflow, and it is multiplied by zero.
        y = x / jnp.sqrt(jnp.where(total == 0, 0, total) + self.eps)
        return y if self.filler is None else y * call.align(call.blobs["weight"], x)
