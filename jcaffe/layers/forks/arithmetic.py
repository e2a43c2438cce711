"""Defines the forks' layers that add and multiply blobs."""

from dataclasses import dataclass
from typing import Self

from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers.base import Layer, Layout
from jcaffe.layers.call import Call
from jcaffe.layers.checks import same_shapes
from jcaffe.layers.functions import with_gradient_of
from jcaffe.layers.registry import layer


@layer("Axpy")
@dataclass(frozen=True)
class Axpy(Layer):
    """Scales the channels of one blob and adds another, as SENet does: y = a * x + b.
    Its bottoms are a, x and b, where a has one value for each channel of each sample.
    """

    bottom_count = 3

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis == 0

    def forward(self, call: Call, a: Array, x: Array, b: Array) -> Array:
        gates, shape = call.shape(a), call.shape(x)
        same_shapes([shape, call.shape(b)])
        if gates[:2] != shape[:2] or set(gates[2:]) - {1}:
            raise DefinitionError(f"its first bottom must have the shape {(*shape[:2], 1, 1)}, but has {gates}.")
        return call.align(a.reshape(shape[:2]), x, axis=0) * x + b


@layer("ChannelScale")
@dataclass(frozen=True)
class ChannelScale(Layer):
    """Multiplies all the channels of each pixel by that pixel's value in a second bottom, such as Normalize's norm.

    The scale can be left out of the forward pass or of the first bottom's gradient, and can be given no gradient.
    """

    scales_forward: bool
    scales_backward: bool
    trains_scale: bool

    bottom_count = 2

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.channel_scale_param
        if param.global_scale:
            raise DefinitionError("Not supported: global_scale. Use a Scale layer with num_axes: 0.")
        return cls(param.do_forward, param.do_backward_feature, param.do_backward_scale)

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis == 0

    def forward(self, call: Call, x: Array, scale: Array) -> Array:
        if scale.shape[:1] != x.shape[:1] or scale.size != x[:, :1].size:
            raise DefinitionError(f"its second bottom needs the shape {x[:, :1].shape}, but has {scale.shape}.")
        scale = scale.reshape(x[:, :1].shape)
        surrogate = x * (lax.stop_gradient(scale) if self.scales_backward else 1)
        if self.trains_scale:
            surrogate += lax.stop_gradient(x) * scale
        return with_gradient_of(surrogate, x * scale if self.scales_forward else x)
