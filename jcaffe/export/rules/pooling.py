"""Exports the pooling layers."""

import math
from dataclasses import replace

import numpy as np

from jcaffe.errors import DefinitionError
from jcaffe.export.registry import Blobs, rule
from jcaffe.export.rules.convolution import attributes
from jcaffe.export.tensor import Tensor, concat, floats, op, ops, size_of, sizes
from jcaffe.kernels.pooling import LOWEST
from jcaffe.kernels.window import Window
from jcaffe.layers.pooling import SPP, Pooling


@rule(Pooling)
def pooling(layer: Pooling, blobs: Blobs, x: Tensor) -> list[Tensor]:
    if layer.pool == "STOCHASTIC":
        if layer.training:
            raise DefinitionError("it draws random numbers in TRAIN, and cannot be exported.")
        squares = x * x
        squares.shape = x.shape
        (total,), (squared,) = (pooling(replace(layer, pool="AVE"), blobs, each) for each in (x, squares))
        return [squared / op("Where", op("Equal", total, 0.0), 1.0, total)]
    if layer.kernel is None:
        if not layer.with_mask:
            return [op("GlobalMaxPool" if layer.pool == "MAX" else "GlobalAveragePool", x)]
        layer = replace(layer, kernel=tuple(map(int, x.shape[2:])))
    window = _window(layer)
    if layer.pool == "AVE":
        return [_with_empty_windows(layer, x, _average(x, window, layer.counts_pad), 0.0)]
    y, *places = ops(1 + layer.with_mask, "MaxPool", x, **attributes(window))
    masks = [floats(op("Mod", each, sizes([math.prod(x.shape[2:])]))) for each in places]  # ONNX counts over all planes
    return [_with_empty_windows(layer, x, top, fill) for top, fill in zip([y, *masks], (LOWEST, -1.0), strict=False)]


def _window(layer: Pooling) -> Window:
    """Returns a window whose padding gives all of Caffe's windows that touch the blob, at any size, by rounding down.

    Runtimes disagree about `ceil_mode`, but not about this.
    """
    kernel = layer.kernel or ()
    axes = zip(kernel, layer.stride, layer.pad, strict=True)
    padding = tuple((pad, min(pad + (stride - 1) * layer.round_up, size - 1)) for size, stride, pad in axes)
    return Window(kernel, layer.stride, padding, (1,) * len(kernel))


def _average(x: Tensor, window: Window, counts_pad: bool) -> Tensor:
    """Writes average pooling. Caffe's divisor counts the declared padding, but not what overhangs it."""
    before, after = np.transpose(window.padding)
    if counts_pad and before.any() and (after > before).any():
        x = op("Pad", x, [0, 0, *before] * 2)
        window = replace(window, padding=tuple((0, high - low) for low, high in window.padding))
    return op("AveragePool", x, count_include_pad=counts_pad and bool((after == before).all()), **attributes(window))


def _with_empty_windows(layer: Pooling, x: Tensor, y: Tensor, fill: float) -> Tensor:
    """Pads `y` with `fill` for the windows that lie wholly outside `x`.

    Caffe may end on such a window if there is no padding and the stride is above the kernel's size.
    """
    kernel = layer.kernel or ()
    extra = []
    for axis, (size, stride, pad) in enumerate(zip(kernel, layer.stride, layer.pad, strict=True), start=2):
        may_leave = layer.round_up and stride > size and not (any(layer.pad) if len(kernel) == 2 else pad)
        extra.append((x.shape[axis] - size + stride - 1) // stride + 1 - size_of(y, axis) if may_leave else 0)
    if not any(isinstance(each, Tensor) for each in extra):
        return y
    return op("Pad", y, sizes([0] * (len(kernel) + 4) + extra), fill)


@rule(SPP)
def spp(layer: SPP, blobs: Blobs, x: Tensor) -> Tensor:
    levels, plane = [], tuple(map(int, x.shape[2:]))
    for bins in (2**level for level in range(layer.height)):
        kernel = tuple(-(-size // bins) for size in plane)
        pad = tuple((k * bins - size + 1) // 2 for k, size in zip(kernel, plane, strict=True))
        if not np.less(pad, kernel).all():
            raise DefinitionError(f"its {bins} bins a side cannot be exported for a plane as small as {plane}.")
        levels += pooling(Pooling(layer.pool, kernel, kernel, pad, training=layer.training), blobs, x)
    return levels[0] if layer.height == 1 else concat([op("Flatten", level) for level in levels], 1)
