"""Defines the forks' layers that change the height and width of a blob."""

from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
from jax import Array

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.kernels.resampling import bilinear, unpool
from jcaffe.layers.base import Layout
from jcaffe.layers.call import Call
from jcaffe.layers.checks import positive, same_shapes
from jcaffe.layers.functions import indices
from jcaffe.layers.pooling import Planar
from jcaffe.layers.registry import layer
from jcaffe.limits import check_memory


@layer("Interp")
@dataclass(frozen=True)
class Interp(Planar):
    """Resizes an image by bilinear interpolation, with aligned corners.
    The new size is given by `height` and `width`, by a second bottom, or by `shrink_factor` and then `zoom_factor`.

    The factors apply to the gaps between cells, so a size n becomes (n - 1) // shrink_factor * zoom_factor + 1.
    """

    size: Shape | None
    shrink: int
    zoom: int
    cut: tuple[int, int]  # cells left out at the start and the end of each axis

    bottom_count = range(1, 3)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.interp_param
        if max(param.pad_beg, param.pad_end) > 0:
            raise DefinitionError("its pad_beg and pad_end can only crop, so they cannot be above 0.")
        factors = param.HasField("shrink_factor") + param.HasField("zoom_factor")
        size = None
        if len(spec.bottom) == 2:
            if not param.use_blob_size and (factors or param.height or param.width):
                raise DefinitionError("it has a size of its own as well as a second bottom. Keep one.")
        elif not factors or (factors == 2 and param.height and param.width):  # one factor alone comes first in PSPNet
            size = (positive(param.height, "height"), positive(param.width, "width"))
        shrink, zoom = positive(param.shrink_factor, "shrink_factor"), positive(param.zoom_factor, "zoom_factor")
        return cls(size, shrink, zoom, (-param.pad_beg, -param.pad_end))

    def forward(self, call: Call, x: Array, like: Array | None = None) -> Array:
        start, end = self.cut
        if min(x.shape[1:3]) <= start + end:
            raise DefinitionError(f"its pad_beg and pad_end crop away all of the shape {call.shape(x)}.")
        x = x[:, start : x.shape[1] - end, start : x.shape[2] - end]
        size = self.size or tuple((n - 1) // self.shrink * self.zoom + 1 for n in x.shape[1:3])
        if like is not None:
            self.layout(like.shape)
            size = like.shape[1:3]
        check_memory(32 * max(size), f"the table of places for a plane of {size}", DefinitionError)
        return bilinear(x, size, call.target)


@layer("Upsample")
@dataclass(frozen=True)
class Upsample(Planar):
    """Enlarges an image by repeating each pixel, as in YOLO.
    Given a MAX Pooling's mask as a second bottom, it unpools instead, as in SegNet.
    """

    size: Shape | None
    scale: Shape
    short: Shape  # by how much the top falls short of `scale` times the bottom

    bottom_count = range(1, 3)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, size = spec.upsample_param, None
        both = param.scale if param.HasField("scale") else float(len(spec.bottom))
        if not both.is_integer():
            raise DefinitionError(f"its scale is {both:g}, but must be a whole number.")
        scale = (positive(int(both), "scale"),) * 2
        if param.HasField("scale_h") or param.HasField("scale_w"):
            scale = (positive(param.scale_h, "scale_h"), positive(param.scale_w, "scale_w"))
        if param.HasField("upsample_h") or param.HasField("upsample_w"):
            size = (positive(param.upsample_h, "upsample_h"), positive(param.upsample_w, "upsample_w"))
        return cls(size, scale, (param.pad_out_h, param.pad_out_w))

    def forward(self, call: Call, x: Array, mask: Array | None = None) -> Array:
        old = x.shape[1:3]
        size = self.size or tuple(n * k - short for n, k, short in zip(old, self.scale, self.short, strict=True))
        if mask is not None:
            same_shapes([call.shape(x), call.shape(mask)])
            return unpool(x, indices(call, mask, size[0] * size[1], "a place in its mask"), size)
        if size[0] % old[0] or size[1] % old[1]:
            raise DefinitionError(f"with no mask it repeats whole cells, so it cannot make {size} of {old}.")
        return jnp.repeat(jnp.repeat(x, size[1] // old[1], axis=2), size[0] // old[0], axis=1)


@layer("Reorg")
@dataclass(frozen=True)
class Reorg(Planar):
    """Moves the pixels of an image into its channels, as YOLOv2 does.
    With a `stride` of s, the shape (C, H, W) becomes (C * s^2, H / s, W / s), and `reverse` undoes that.
    The values come in Darknet's order, which is not that of space-to-depth.
    """

    stride: int
    reverse: bool

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(positive(spec.reorg_param.stride, "stride"), spec.reorg_param.reverse)

    def layout(self, *shapes: Shape) -> Layout:
        super().layout(*shapes)
        return Layout.CAFFE

    def forward(self, call: Call, x: Array) -> Array:
        (batch, channels, height, width), s = x.shape, self.stride
        if channels % s**2 or (not self.reverse and (height % s or width % s)):
            raise DefinitionError(
                f"its stride, {s}, must divide the height and width of the shape {x.shape}, and {s**2} its channels."
            )
        if self.reverse:
            blocks = x.reshape(batch, s, s, channels // s**2, height, width).transpose(0, 3, 4, 1, 5, 2)
            return blocks.reshape(batch, channels // s**2, height * s, width * s)
        blocks = x.reshape(batch, channels // s**2, height, s, width, s).transpose(0, 3, 5, 1, 2, 4)
        return blocks.reshape(batch, channels * s**2, height // s, width // s)
