"""Exports the convolution layers and Im2col."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jcaffe.export.registry import Blobs, rule
from jcaffe.export.tensor import Tensor, op, size_of
from jcaffe.kernels.window import Window
from jcaffe.layers.convolution import Convolution, Deconvolution, Im2col, Sliding
from jcaffe.layers.forks.convolution import ConvolutionDepthwise


def attributes(window: Window) -> dict[str, Any]:
    """Returns the ONNX attributes of a window that convolution and pooling share."""
    before, after = zip(*window.padding, strict=True)
    return {"kernel_shape": window.size, "strides": window.stride, "pads": (*before, *after)}


@rule(Convolution, ConvolutionDepthwise, Deconvolution)
def convolution(layer: Convolution, blobs: Blobs, *bottoms: Tensor) -> list[Tensor]:
    return [_slide(layer, x, blobs.values(), layer.group) for x in bottoms]


@rule(Im2col)
def im2col(layer: Im2col, blobs: Blobs, x: Tensor) -> Tensor:
    """Writes Im2col as a convolution with a one-hot filter for each tap of each channel."""
    window, channels = layer.geometry.window(x.declared), int(x.shape[layer.geometry.channel_axis(x.declared)])
    picks = np.tile(np.eye(window.tap_count), (channels, 1))
    return _slide(layer, x, [picks.reshape(-1, 1, *window.size)], channels)


def _slide(layer: Sliding, x: Tensor, blobs: Iterable[np.ndarray], group: int) -> Tensor:
    """Writes a Conv or a ConvTranspose, reshaping as needed: ONNX has one batch axis, and at least one spatial axis."""
    (weight, *bias), is_transposed = blobs, isinstance(layer, Deconvolution)
    axis, window = layer.geometry.channel_axis(x.declared), layer.geometry.window(x.declared)
    if not is_transposed and window != layer.geometry.sliding_window(x.declared):  # an overhang needs a fixed size
        window = layer.geometry.sliding_window((*x.declared[:axis], *map(int, x.shape[axis:])))
    rank, rows = len(window.size), x
    if not rank:
        window, weight = Window((1,), (1,), ((0, 0),), (1,)), weight[..., None]
    if axis != 1 or not rank:
        rows = x.reshape(-1, *x.shape[axis:], *(1,) * (not rank))
    operator = "ConvTranspose" if is_transposed else "Conv"
    y = op(operator, rows, weight, *bias, group=group, dilations=window.dilation, **attributes(window))
    return y if rows is x else y.reshape(*x.shape[:axis], *(size_of(y, 1 + each) for each in range(1 + rank)))
