"""Defines the layers that pool windows of a (batch, channels, height, width) blob."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe.errors import DefinitionError
from jcaffe.formats import schema
from jcaffe.formats.schema import LayerParameter, PoolingParameter
from jcaffe.graph import Shape
from jcaffe.kernels.pooling import LOWEST, window_argmax, window_max, window_sum
from jcaffe.kernels.target import at_least_float32
from jcaffe.kernels.window import Window
from jcaffe.layers.base import Layer, Layout, Reach
from jcaffe.layers.call import Call
from jcaffe.layers.checks import needs_axes, one_or_each, positive
from jcaffe.layers.convolution import per_axis
from jcaffe.layers.functions import propagate_nan
from jcaffe.layers.registry import layer

_PLANES = ("batch", "channels", "height", "width")


class Planar(Layer):
    """A layer that takes a batch of images with their channels last, and treats each image alone."""

    def layout(self, *shapes: Shape) -> Layout:
        needs_axes(shapes[0], *_PLANES)
        return Layout.LAST

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis == 0


@layer("Pooling")
@layer("NdPooling")
@dataclass(frozen=True)
class Pooling(Planar):
    """Reduces each window to one value, by the method that `pool` names: MAX, AVE or STOCHASTIC.
    MAX may have a second top, the mask, which gives each maximum's position as row * width + column.

    A kernel that is given in a fork's way may have any number of spatial axes.
    """

    pool: str
    kernel: Shape | None  # None for the whole plane
    stride: Shape = (1, 1)
    pad: Shape = (0, 0)
    round_up: bool = True
    with_mask: bool = False
    training: bool = False
    counts_pad: bool = True  # in an average

    top_count = range(1, 3)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.pooling_param
        rank = len(param.kernel_shape.dim) or (3 if param.kernel_size_3d else 2)

        def setting(name: str, default: int) -> Shape:
            return one_or_each(per_axis(param, name, default), rank, name, "axes")

        pool, stride, pad = PoolingParameter.PoolMethod.Name(param.pool), setting("stride", 1), setting("pad", 0)
        kernel = None if param.global_pooling else setting("kernel_size", 0)
        has_kernel = any(param.HasField(name) for name in ("kernel_size", "kernel_h", "kernel_w"))
        if kernel is None and (has_kernel or max(stride) > 1 or any(pad)):
            raise DefinitionError("with global_pooling it can have no kernel size, stride or pad.")
        if kernel and not np.less(pad, kernel).all():
            raise DefinitionError(f"its pad, {pad}, must be smaller than its kernel, {kernel}.")
        if pool == "STOCHASTIC" and any(pad):
            raise DefinitionError("STOCHASTIC pooling can have no pad.")
        if len(spec.top) > 1 and pool != "MAX":
            raise DefinitionError(f"it has two tops, but {pool} pooling gives one. Only MAX gives a mask.")
        with_mask, training = len(spec.top) > 1, spec.phase == schema.TRAIN
        return cls(pool, kernel, stride, pad, _rounds_up(param), with_mask, training, param.avg_include_pad)

    def layout(self, *shapes: Shape) -> Layout:
        rank = len(self.kernel) if self.kernel else max(len(shapes[0]) - 2, 2)
        needs_axes(shapes[0], *_PLANES[:2], *(["depth"] * rank + list(_PLANES[2:]))[-rank:])
        return Layout.LAST

    def window(self, shape: Shape) -> Window:
        """Returns the window for a bottom of `shape`, padded at the far end to give Caffe's output size."""
        if self.kernel is None:
            ones = (1,) * (len(shape) - 2)
            return replace(self, kernel=shape[2:], stride=ones, pad=(0,) * len(ones)).window(shape)
        kernel, padding = self.kernel, []
        for size, extent, stride, pad in zip(shape[2:], kernel, self.stride, self.pad, strict=True):
            last = (size + 2 * pad - extent + (stride - 1) * self.round_up) // stride
            is_padded = any(self.pad) if len(kernel) == 2 else pad  # in a plane either pad counts for both axes
            if is_padded and last * stride >= size + pad:
                last -= 1
            if last < 0 or size < 1:
                raise DefinitionError(
                    f"its kernel is {kernel}, but its bottom has the shape {shape}. "
                    f"It needs a size of at least {max(extent - 2 * pad, 1)} where there is {size}."
                )
            padding.append((pad, last * stride + extent - size - pad))
        return Window(kernel, self.stride, tuple(padding), (1,) * len(kernel))

    def reach(self, *shapes: Shape) -> Reach | None:
        """Describes MAX pooling's behaviour at the edges.

        Returns None for global pooling, and for averages and masks, whose values depend on where the edge is.
        """
        if self.pool != "MAX" or self.with_mask or self.kernel is None:
            return None
        window = self.window(shapes[0])
        return Reach(window.positions(shapes[0][2:]), LOWEST, window)

    def forward(self, call: Call, x: Array) -> list[Array]:
        window = self.window(call.shape(x))
        if self.pool == "MAX":
            mask = [window_argmax(x, window).astype(call.target.dtype)] if self.with_mask else []
            return [window_max(x, window, call.target), *mask]
        return [self._averaged(call, at_least_float32(x), window).astype(x.dtype)]

    def _averaged(self, call: Call, x: Array, window: Window) -> Array:
        """Pools by AVE or STOCHASTIC."""
        if self.pool == "AVE":
            return window_sum(x, window, call.target) / self._areas(call, x, window)
        if self.training:
            return _sample(call.key, jnp.stack(window.taps(x)))
        total = window_sum(x, window, call.target)
        return window_sum(x * x, window, call.target) / jnp.where(total == 0, 1, total)

    def _areas(self, call: Call, x: Array, window: Window) -> Any:
        """Returns the divisors of AVE pooling. Declared padding counts, but a window's overhang beyond it does not."""
        spatial, lengths = [call.length(x, axis) for axis in range(1, x.ndim - 1)], []
        axes = zip(spatial, window.positions(x.shape[1:-1]), window.size, window.stride, window.padding, strict=True)
        xp: Any = jnp if call.lengths else np
        for size, count, extent, stride, (pad, _) in axes:
            starts, margin = stride * np.arange(count) - pad, pad * self.counts_pad
            lengths.append(xp.maximum(xp.minimum(starts + extent, size + margin) - np.maximum(starts, -margin), 1))
        return functools.reduce(xp.multiply.outer, lengths).astype(np.float32)[None, ..., None]


def _rounds_up(param: PoolingParameter) -> bool:
    spellings = {
        "round_mode": param.round_mode == param.CEIL,
        "ceil_mode": param.ceil_mode,
        "torch_pooling": not param.torch_pooling,
    }
    given = {field.name: spellings[field.name] for field, _ in param.ListFields() if field.name in spellings}
    if len(set(given.values())) > 1:
        raise DefinitionError(f"its {' and '.join(given)} disagree. Keep one.")
    return all(given.values())


def _sample(key: Array, taps: Array) -> Array:
    """Draws one value from each window of `taps` (window, ...), with probability in proportion to the value."""
    totals = jnp.cumsum(taps, axis=0)
    chosen = jnp.argmax(totals >= totals[-1:] * (1 - jax.random.uniform(key, totals[-1:].shape, jnp.float32)), axis=0)
    return propagate_nan(jnp.take_along_axis(taps, chosen[None], axis=0)[0], totals[-1])


@layer("SPP")
@dataclass(frozen=True)
class SPP(Planar):
    """Pools an image into a pyramid of 1x1, 2x2, 4x4 and more bins, and joins them in one vector.
    `pyramid_height` is the number of levels. A pyramid of height 1 is not flattened.
    """

    height: int
    pool: str
    training: bool

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.spp_param
        if positive(param.pyramid_height, "pyramid_height") > 12:
            raise DefinitionError(f"its pyramid_height is {param.pyramid_height}, but can be at most 12.")
        return cls(param.pyramid_height, param.PoolMethod.Name(param.pool), spec.phase == schema.TRAIN)

    def forward(self, call: Call, x: Array) -> Array:
        levels = [self._level(call, x, 2**level) for level in range(self.height)]
        if self.height == 1:
            return levels[0]
        return jnp.concatenate([jax.lax.collapse(jnp.moveaxis(level, -1, 1), 1) for level in levels], axis=1)

    def _level(self, call: Call, x: Array, bins: int) -> Array:
        kernel = tuple(-(-size // bins) for size in x.shape[1:-1])
        pad = tuple((k * bins - size + 1) // 2 for k, size in zip(kernel, x.shape[1:-1], strict=True))
        if not np.less(pad, kernel).all():
            # Caffe aborts, as its first bin would be all padding. Spread overlapping bins evenly over the plane.
            for axis, k in enumerate(kernel, start=1):
                starts = np.linspace(0, x.shape[axis] - k, bins).round().astype(int)
                x = jnp.take(x, np.add.outer(starts, np.arange(k)).ravel(), axis=axis)
            pad = (0, 0)
        return Pooling(self.pool, kernel, kernel, pad, training=self.training).forward(call, x)[0]
