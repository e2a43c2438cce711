"""Exports FlowNet's layers."""

import numpy as np

from jcaffe.export.registry import Blobs, rule
from jcaffe.export.tensor import Tensor, arange, concat, floats, op, sizes
from jcaffe.layers.forks.flow import ChannelNorm, Correlation, FlowWarp, Resample


@rule(Correlation)
def correlation(layer: Correlation, blobs: Blobs, a: Tensor, b: Tensor) -> Tensor:
    """Writes a few nodes for each vertical displacement, and gathers the horizontal ones at once."""
    height, width = (int(size) + 2 * layer.margins[0] for size in a.shape[2:])
    a, b = (op("Pad", x, [0, 0, margin, margin] * 2) for x, margin in zip((a, b), layer.margins, strict=True))
    shifts = layer.step * np.arange(2 * layer.radius + 1)
    a, rows = op("Unsqueeze", a, [3]), []
    for start in shifts.tolist():
        shifted = op("Gather", b.cut(2, start, start + height), shifts[:, None] + np.arange(width), axis=3)
        terms = op("Abs", a - shifted) if layer.subtracts else a * shifted
        rows.append(terms.mean([1], keepdims=False).transpose(0, 2, 1, 3))
    return op("AveragePool", concat(rows, 1), kernel_shape=[layer.kernel_size] * 2, strides=[layer.stride] * 2)


@rule(FlowWarp)
def flow_warp(layer: FlowWarp, blobs: Blobs, image: Tensor, flow: Tensor) -> Tensor:
    height, width = image.shape[2:]
    extent = floats(sizes([width, height])).reshape(2, 1, 1)
    places = concat([flow.cut(1, 0, 1) + arange(width), flow.cut(1, 1) + arange(height).reshape(-1, 1)], 1)
    within = op("And", op("GreaterOrEqual", places, 0.0), places < extent)
    grid = ((op("Where", within, places, 0.0) * 2 + 1) / extent - 1).transpose(0, 2, 3, 1)
    warped = op("GridSample", image, grid, padding_mode="border")
    is_inside = op("And", within.cut(1, 0, 1), within.cut(1, 1))
    return op("Where", is_inside, warped, np.nan if layer.fills_with_nan else 0.0)


@rule(Resample)
def resample(layer: Resample, blobs: Blobs, x: Tensor, like: Tensor | None = None) -> Tensor:
    old, new = (tuple(map(int, each.shape[2:])) for each in (x, like or x))
    for axis, (cells, weights) in enumerate(layer.taps(old, layer.size or new), start=2):
        terms = op("Gather", x, cells, axis=axis) * (weights[..., None] if axis == 2 else weights)
        x = terms.sum([axis + 1], keepdims=False)
    return x


@rule(ChannelNorm)
def channel_norm(layer: ChannelNorm, blobs: Blobs, x: Tensor) -> Tensor:
    return op("ReduceL2", x, [1])
