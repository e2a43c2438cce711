"""Defines FlowNet's layers, which compare, warp and resize images to estimate optical flow."""

import math
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.kernels.correlation import distances, products
from jcaffe.layers.base import Layer, Layout
from jcaffe.layers.call import Call
from jcaffe.layers.checks import positive, same_shapes
from jcaffe.layers.functions import safe_sqrt
from jcaffe.layers.pooling import Planar
from jcaffe.layers.registry import layer
from jcaffe.limits import check_memory

Taps = tuple[np.ndarray, np.ndarray]
"""The old cells that each new cell reads along an axis, and their weights, both as (new, taps)."""


@layer("Correlation")
@dataclass(frozen=True)
class Correlation(Planar):
    """Compares each patch of one image with the nearby patches of another, and gives a channel for each displacement.

    A value is the mean, over a patch and its channels, of the products or, with SUBTRACT, the absolute differences.
    """

    pad: int
    kernel_size: int
    max_displacement: int
    stride: int  # between the first image's patches
    step: int  # between displacements
    subtracts: bool

    bottom_count = 2

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.correlation_param
        if positive(param.kernel_size, "kernel_size") % 2 == 0:
            raise DefinitionError(f"its kernel_size is {param.kernel_size}, but must be odd.")
        if not param.HasField("max_displacement"):
            raise DefinitionError("it has no max_displacement. Give one in correlation_param.")
        strides = positive(param.stride_1, "stride_1"), positive(param.stride_2, "stride_2")
        subtracts = param.correlation_type == param.SUBTRACT
        return cls(param.pad, param.kernel_size, param.max_displacement, *strides, subtracts)

    @property
    def radius(self) -> int:
        """Gives the number of displacements on each side."""
        return self.max_displacement // self.step

    @property
    def margins(self) -> tuple[int, int]:
        """Gives the pixels that each bottom needs on every side. A negative number crops it."""
        return self.pad - self.max_displacement, self.pad - self.max_displacement + self.radius * self.step

    def forward(self, call: Call, a: Array, b: Array) -> Array:
        same_shapes([call.shape(a), call.shape(b)])
        if min(a.shape[1:3]) + 2 * self.margins[0] < self.kernel_size:
            raise DefinitionError(
                f"its max_displacement and kernel_size do not fit in the shape {call.shape(a)}. Raise its pad to "
                f"{self.max_displacement + self.kernel_size // 2}."
            )
        a, b = (
            lax.pad(x, x.dtype.type(0), [(0, 0, 0), (margin, margin, 0), (margin, margin, 0), (0, 0, 0)])
            for x, margin in zip((a, b), self.margins, strict=True)
        )
        pairs = a, b, self.radius, self.step
        y = distances(*pairs) if self.subtracts else products(*pairs, call.target)
        size, stride = (1, self.kernel_size, self.kernel_size, 1), (1, self.stride, self.stride, 1)
        return lax.reduce_window(y, 0.0, lax.add, size, stride, "VALID") / (self.kernel_size**2 * a.shape[3])


@layer("FlowWarp")
@dataclass(frozen=True)
class FlowWarp(Planar):
    """Warps an image by an optical flow, with bilinear sampling.
    The flow has the shape (N, 2, H, W), and holds each pixel's displacement in x and then in y.

    A place outside the image gives `fill_value`, and so does a flow of NaN, which marks an unknown one.
    """

    fills_with_nan: bool

    bottom_count = 2

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(spec.flow_warp_param.fill_value == spec.flow_warp_param.NOT_A_NUMBER)

    def forward(self, call: Call, image: Array, flow: Array) -> Array:
        batch, height, width, _ = image.shape
        if call.shape(flow) != (needed := (batch, 2, height, width)):
            raise DefinitionError(f"its flow has the shape {call.shape(flow)}, but its image needs {needed}.")
        x, y = (flow[..., i] + lax.broadcasted_iota(flow.dtype, flow.shape[:3], 2 - i) for i in range(2))
        is_inside = (x >= 0) & (y >= 0) & (x < width) & (y < height)
        pixels = jax.vmap(lambda own, rows, columns: own.at[rows, columns].get(mode="clip"))
        across, down = (_neighbours(jnp.where(is_inside, place, 0)) for place in (x, y))
        warped = sum(pixels(image, row, column) * (u * v)[..., None] for row, v in down for column, u in across)
        return jnp.where(is_inside[..., None], warped, jnp.nan if self.fills_with_nan else 0)


def _neighbours(places: Array) -> list[tuple[Array, Array]]:
    """Returns the cell before each place and the cell after it, each with its weight."""
    before = places.astype(jnp.int32)
    return [(before, 1 - (places - before)), (before + 1, places - before)]


@layer("Resample")
@dataclass(frozen=True)
class Resample(Planar):
    """Resizes to `height` and `width`, or to a second bottom's size, by NEAREST, LINEAR or CUBIC interpolation.

    With `antialias`, the filter widens as the image shrinks. The fork has no gradient, and this has the true one.
    """

    size: Shape | None
    method: str
    antialias: bool

    bottom_count = range(1, 3)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.resample_param
        if param.type == param.AREA:
            raise DefinitionError("Not supported: the type AREA, which the fork lacks too. Use LINEAR.")
        size = None if len(spec.bottom) == 2 else (positive(param.height, "height"), positive(param.width, "width"))
        return cls(size, param.ResampleType.Name(param.type), param.antialias)

    def forward(self, call: Call, x: Array, like: Array | None = None) -> Array:
        if like is not None:
            self.layout(like.shape)
        size = self.size if like is None else like.shape[1:3]
        for axis, (cells, weights) in enumerate(self.taps(x.shape[1:3], size or ()), start=1):
            terms = jnp.take(x, cells, axis, mode="clip") * np.expand_dims(weights, (0, 3 if axis == 1 else 1, 4))
            x = terms.sum(axis + 1)
        return x

    def taps(self, old: Shape, new: Shape) -> list[Taps]:
        """Returns the filters along the height and along the width, from one size to another."""
        check_memory(512 * max(*old, *new), f"the table of places for a plane of {new}", DefinitionError)
        steps = np.divide(old, new, dtype=np.float32)
        smooths = self.antialias and bool((steps > 1).any())
        # Each axis starts half of the other axis's step in: the fork swaps the two (resample_layer.cu).
        return [
            self._taps(np.arange(count, dtype=np.float32) * step + other / 2 - 0.5, size, step, step if smooths else 1)
            for size, count, step, other in zip(old, new, steps, steps[::-1], strict=True)
        ]

    def _taps(self, places: np.ndarray, size: int, step: float, width: float) -> Taps:
        nearest = np.trunc(places + np.copysign(0.5, places.astype(float))).astype(np.int32)[:, None]
        if self.method == "NEAREST":
            return nearest.clip(0, size - 1), np.ones(nearest.shape, np.float32)
        reach = 2 if step < 1 else math.ceil(width * (4 if self.method == "CUBIC" else 2))
        cells = nearest + np.arange(-reach, reach + 1)
        distance = np.abs(places[:, None] - cells) / width
        weights = np.where((cells >= 0) & (cells < size), _FILTERS[self.method](distance), 0)
        totals, is_used = weights.sum(1, keepdims=True), weights.any(0)
        weights = weights / np.where(totals == 0, np.inf, totals)
        return cells[:, is_used].clip(0, size - 1), weights[:, is_used].astype(np.float32)


def _cubic(distance: np.ndarray) -> np.ndarray:
    """Returns the weights of Keys's filter, with a = -0.5."""
    near, far = np.polyval([1.5, -2.5, 0, 1], distance), np.polyval([-0.5, 2.5, -4, 2], distance)
    return np.select([distance <= 1, distance < 2], [near, far])


_FILTERS = {"LINEAR": lambda distance: np.maximum(1 - distance, 0), "CUBIC": _cubic}


@layer("ChannelNorm")
class ChannelNorm(Layer):
    """Gives the L2 norm over the channels at each pixel, as one channel."""

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis != 1

    def forward(self, call: Call, x: Array) -> Array:
        return safe_sqrt(jnp.square(x).sum(call.axis(1, x), keepdims=True))
