"""Defines the layers that slide a kernel over any number of spatial axes, which are those after the channel axis."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import ConvolutionParameter, LayerParameter, PoolingParameter
from jcaffe.graph import Shape
from jcaffe.kernels import convolution
from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Window
from jcaffe.layers.base import MANY, Affine, Blob, Layer, Layout, Reach
from jcaffe.layers.call import Call
from jcaffe.layers.checks import axis_index, one_or_each, positive, same_shapes
from jcaffe.layers.registry import layer
from jcaffe.layers.weighted import Filters, epilogue_of
from jcaffe.limits import dimensions


def per_axis(param: ConvolutionParameter | PoolingParameter, name: str, default: int) -> Shape:
    """Reads a setting such as `stride`, and returns one value for all spatial axes or one for each.

    It may also be given as `stride_h` and `stride_w`, or in a fork's spelling. Raises `DefinitionError` if it is given
    in two ways, or is out of range.
    """
    given = {field.name: value for field, value in param.ListFields()}
    height, width, shape = (f"{name.removesuffix('_size')}_{suffix}" for suffix in ("h", "w", "shape"))
    known = (name, "hole") if name == "dilation" else (name, shape, f"{name}_3d")
    spellings = [each for each in known if each in given]
    if len(spellings) > 1:
        raise DefinitionError(f"it has {spellings[0]} as well as {spellings[1]}. Give one or the other.")
    if height in given or width in given:
        if spellings:
            raise DefinitionError(f"it has {spellings[0]} as well as {height} or {width}. Give one or the other.")
        values = {height: given.get(height, 0), width: given.get(width, 0)}.items()
        return tuple(value if name == "pad" else positive(value, field) for field, value in values)
    value = given[spellings[0]] if spellings else default
    sizes = [value] if isinstance(value, int) else getattr(value, "dim", value)
    return dimensions(sizes) if name == "pad" else tuple(positive(size, name) for size in sizes)


@dataclass(frozen=True)
class Geometry:
    """A convolution's channel axis and window. A window setting has one value for all spatial axes, or one for each."""

    axis: int
    kernel_size: Shape
    stride: Shape
    pad: Shape
    dilation: Shape

    @classmethod
    def parse(cls, param: ConvolutionParameter) -> Self:
        defaults = {"kernel_size": 0, "stride": 1, "pad": 0, "dilation": 1}
        return cls(param.axis, *(per_axis(param, name, default) for name, default in defaults.items()))

    def channel_axis(self, shape: Shape) -> int:
        return axis_index(self.axis, shape)

    def rows_shape(self, shape: Shape) -> Shape:
        """Returns `shape` as the kernels take it: (batch, *spatial, channels)."""
        axis = self.channel_axis(shape)
        return (math.prod(shape[:axis]), *shape[axis + 1 :], shape[axis])

    def window(self, shape: Shape) -> Window:
        """Returns the window as it is declared, with a value for each spatial axis of a bottom of this shape."""
        rank = len(shape) - self.channel_axis(shape) - 1
        size, stride, pad, dilation = (
            one_or_each(getattr(self, name), rank, name, f"spatial axes in the shape {shape}")
            for name in ("kernel_size", "stride", "pad", "dilation")
        )
        return Window(size, stride, tuple(zip(pad, pad, strict=True)), dilation)

    def sliding_window(self, shape: Shape) -> Window:
        """Returns the window, with the extra padding at the far end that gives Caffe's output size.

        Caffe's division rounds toward zero, so a kernel that overhangs the bottom by less than a stride still fits
        once. Raises `DefinitionError` if it overhangs by more.
        """
        window, spatial = self.window(shape), self.rows_shape(shape)[1:-1]
        padding = []
        for size, extent, stride, (pad, _) in zip(spatial, window.extent, window.stride, window.padding, strict=True):
            overhang = extent - size - 2 * pad
            if overhang >= stride:
                raise DefinitionError(
                    f"its kernel spans {window.extent}, but its bottom has the shape {shape}. "
                    f"It needs a size of at least {extent - 2 * pad} where there is {size}."
                )
            padding.append((pad, pad + max(overhang, 0)))
        return replace(window, padding=tuple(padding))


@dataclass(frozen=True)
class Sliding(Layer):
    """The base of layers that slide a window over bottoms whose channel axis may be anywhere."""

    geometry: Geometry

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.LAST if self.geometry.channel_axis(shapes[0]) == 1 else Layout.CAFFE

    def keeps(self, axis: int, shape: Shape) -> bool:
        spatial = axis - self.geometry.channel_axis(shape) - 1
        if spatial < 0:
            return spatial < -1
        window = self.geometry.window(shape)
        return (window.size[spatial], window.stride[spatial], window.padding[spatial]) == (1, 1, (0, 0))

    def slide(self, call: Call, function: Callable[[Array], Array], x: Array) -> Array:
        """Applies a function of (batch, *spatial, channels) arrays to `x`, and returns the result in `x`'s layout."""
        if call.channels_last:
            return function(x)
        axis = self.geometry.channel_axis(x.shape)
        y = function(jnp.moveaxis(x, axis, -1).reshape(self.geometry.rows_shape(x.shape)))
        return jnp.moveaxis(y.reshape(x.shape[:axis] + y.shape[1:]), -1, axis)


@layer("Convolution")
@layer("DepthwiseConvolution")
@layer("NdConvolution")
@dataclass(frozen=True)
class Convolution(Sliding):
    """Slides `num_output` learned filters over each bottom, to give one top for each.
    The weights have the shape (num_output, channels / group, *kernel).
    As in other frameworks, the filters are not flipped.
    """

    filters: Filters
    group: int
    method: Any = None  # set by `select_kernel`

    bottom_count = top_count = range(1, MANY)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.convolution_param
        if len(spec.top) != len(spec.bottom):
            raise DefinitionError(f"it has {len(spec.bottom)} bottoms and {len(spec.top)} tops, but needs as many.")
        filters, group = Filters.parse(param), positive(param.group, "group")
        if filters.count % group:
            raise DefinitionError(f"its group, {group}, must divide its num_output, {filters.count}.")
        return cls(Geometry.parse(param), filters, group)

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        same_shapes(shapes)
        channels = self.geometry.rows_shape(shapes[0])[-1]
        if channels % self.group or not channels:
            raise DefinitionError(f"its group, {self.group}, must divide the {channels} channels of {shapes[0]}.")
        return self.filters.blobs((*self.weight_channels(channels), *self.geometry.window(shapes[0]).size))

    def weight_channels(self, channels: int) -> Shape:
        """Returns the sizes of the weight's first two axes, for a bottom with this many channels."""
        return self.filters.count, channels // self.group

    def operation(self, target: Target, shape: Shape) -> convolution.Convolution:
        """Returns the array operation, with the algorithm that suits a bottom of this shape."""
        window, rows = self.geometry.sliding_window(shape), self.geometry.rows_shape(shape)
        return convolution.Convolution.of(target, window, self.group, rows, self.filters.count)

    def select_kernel(self, target: Target, *shapes: Shape) -> Self:
        """Returns the layer with its algorithm fixed, so that `prepare` can pack the weights for it."""
        return replace(self, method=self.operation(target, shapes[0]))

    def reach(self, *shapes: Shape) -> Reach | None:
        """Describes its behaviour at the edges. Returns None unless the channels are on axis 1."""
        if self.geometry.channel_axis(shapes[0]) != 1:
            return None
        return Reach(self.top_plane(shapes[0]), 0.0, self.geometry.window(shapes[0]), isinstance(self, Deconvolution))

    def strided(self, every: Shape, *shapes: Shape) -> tuple[Self, Shape] | None:
        """Returns a way to compute only each `every`-th row and column of the top.

        In the result `(layer, step)`, `layer` reads each `step`-th row and column of the bottom. The result is
        None unless the channels are on axis 1.
        """
        if self.geometry.channel_axis(shapes[0]) != 1:
            return None
        window = self.geometry.sliding_window(shapes[0])
        stride = tuple(map(operator.mul, window.stride, every))
        own, taken = ((1, 1), stride) if replace(window, stride=(1, 1)).is_identity else (stride, (1, 1))
        return replace(self, geometry=replace(self.geometry, stride=own)), taken

    def top_plane(self, shape: Shape) -> Shape:
        """Returns the spatial shape of the top, for a bottom of this shape."""
        return self.geometry.sliding_window(shape).positions(shape[2:])

    def prepare(self, blobs: Mapping[str, Array]) -> Mapping[str, Any]:
        return {**blobs, "weight": self.method.prepare(blobs["weight"])} if self.method else blobs

    def forward(self, call: Call, *bottoms: Array) -> list[Array]:
        method = self.method or self.operation(replace(call.target, inference=False), call.shape(bottoms[0]))

        def convolve(x: Array) -> Array:
            return method(x, call.blobs["weight"], epilogue_of(call))

        return [self.slide(call, convolve, x) for x in bottoms]

    def is_single(self, *shapes: Shape) -> bool:
        """Tells whether it has one top, with channels on axis 1, so that later layers can be folded or fused."""
        return len(shapes) == 1 and self.geometry.channel_axis(shapes[0]) == 1

    def fold(self, blobs: Mapping[str, Any], affine: Affine) -> Mapping[str, Any]:
        """Returns blobs that also apply an affine map to the top's channels."""
        weight, scale = blobs["weight"] if isinstance(blobs["weight"], convolution.Scaled) else (blobs["weight"], 1)
        bias = blobs.get("bias", 0) * affine.scale + affine.shift
        return {"weight": convolution.Scaled(weight, scale * affine.scale), "bias": bias}

    def multiply_adds(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return sum(map(math.prod, tops)) * math.prod(self.blobs(*bottoms)["weight"].shape[1:])


@layer("Deconvolution")
class Deconvolution(Convolution):
    """Computes a transposed convolution, which enlarges its bottom by `stride`.
    The weights have the shape (channels, num_output / group, *kernel).
    """

    def weight_channels(self, channels: int) -> Shape:
        return channels, self.filters.count // self.group

    def operation(self, target: Target, shape: Shape) -> convolution.Convolution:
        window, rows = self.geometry.window(shape), self.geometry.rows_shape(shape)
        self.top_plane(shape)  # raises if the top would be empty
        return convolution.Convolution.of(target, window, self.group, rows, self.filters.count, transposed=True)

    def top_plane(self, shape: Shape) -> Shape:
        plane = self.geometry.window(shape).reached(self.geometry.rows_shape(shape)[1:-1])
        if min(plane, default=1) < 1:
            raise DefinitionError(f"its pad, {self.geometry.pad}, crops away all that it makes of the shape {shape}.")
        return plane

    def multiply_adds(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return super().multiply_adds(bottoms, bottoms)


@layer("Im2col")
class Im2col(Sliding):
    """Copies each window that a convolution would read into the channels of one pixel.
    If a window has k positions, position i of channel c becomes channel c * k + i.
    """

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(Geometry.parse(spec.convolution_param))

    def forward(self, call: Call, x: Array) -> Array:
        window = self.geometry.sliding_window(call.shape(x))

        def gather(x: Array) -> Array:
            taps = jnp.stack(window.taps(x), axis=-1)
            return taps.reshape(*taps.shape[:-2], x.shape[-1] * window.tap_count)

        return self.slide(call, gather, x)
