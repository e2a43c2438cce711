"""Defines the L2 normalisation of SSD and ParseNet, and that of the face nets."""

from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers.base import Blob, Layer, Layout
from jcaffe.layers.call import Call
from jcaffe.layers.fillers import Filler
from jcaffe.layers.functions import absolute
from jcaffe.layers.registry import layer
from jcaffe.layers.weighted import ForkLayer, scale_filler


@layer("Normalize")
@layer("NormalizeBBox")
@dataclass(frozen=True)
class Normalize(ForkLayer):
    """Scales the channels of each pixel to an L2 norm of 1, and multiplies them by learned weights.
    It computes y = weight * x / sqrt(sum(x^2) + eps). With `across_spatial`, the sum is over the whole sample.

    This is SSD's. With no `norm_param` it is O-CNN's, which sums over the channels and has no weight. With a
    `normalize_param` or a second top it is `FaceNormalize`.
    """

    across_spatial: bool = False
    channel_shared: bool = True
    eps: float = 1e-30
    filler: Filler | None = None

    top_count = range(1, 3)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Any:
        if spec.HasField("normalize_param") or len(spec.top) == 2:
            return FaceNormalize.parse(spec)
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


@dataclass(frozen=True)
class FaceNormalize(Layer):
    """Divides by the L2 or L1 norm over the channels, as AM-Softmax's Normalize does. Both tops have four axes.

    The second top is the norm, which passes a gradient back only with `bp_norm`.
    """

    is_l1: bool
    bp_norm: bool

    eps = 1e-6

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.normalize_param
        if spec.HasField("norm_param") or spec.HasField("normalize_bbox_param"):
            raise DefinitionError("SSD's Normalize, which has a scale, takes no normalize_param and has one top.")
        if param.normalize_type not in ("L1", "L2"):
            raise DefinitionError(f'its normalize_type is "{param.normalize_type}", but must be "L1" or "L2".')
        if param.fix_gradient:
            raise DefinitionError("Not supported: fix_gradient, which the fork applies on a GPU only. Remove it.")
        return cls(param.normalize_type == "L1", param.bp_norm)

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis != 1

    def forward(self, call: Call, x: Array) -> tuple[Array, Array]:
        x = x.reshape(*x.shape, *(1,) * (4 - x.ndim))
        total = (absolute(x) if self.is_l1 else jnp.square(x)).sum(1, keepdims=True) + self.eps
        norm = total if self.is_l1 else jnp.sqrt(total)
        return x / norm, norm if self.bp_norm else lax.stop_gradient(norm)
