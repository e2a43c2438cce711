"""Exports the forks' layers that change the height and width of a blob."""

from jcaffe.export.registry import Blobs, rule
from jcaffe.export.tensor import Tensor, filled, integers, op, sizes
from jcaffe.layers.forks.resampling import Interp, Reorg, Upsample


@rule(Interp)
def interp(layer: Interp, blobs: Blobs, x: Tensor, like: Tensor | None = None) -> Tensor:
    start, end = layer.cut
    inner = op("Slice", x, [start] * 2, sizes(n - end for n in x.shape[2:]), [2, 3]) if start or end else x
    zoomed = [(n - (start + end + 1)) // layer.shrink * layer.zoom + 1 for n in x.shape[2:]]
    shape = sizes([*x.shape[:2], *(layer.size or zoomed if like is None else like.shape[2:])])
    return op("Resize", inner, None, None, shape, mode="linear", coordinate_transformation_mode="align_corners")


@rule(Upsample)
def upsample(layer: Upsample, blobs: Blobs, x: Tensor, mask: Tensor | None = None) -> Tensor:
    axes = zip(x.shape[2:], layer.scale, layer.short, strict=True)
    height, width = layer.size or [n * k - short for n, k, short in axes]
    if mask is not None:
        values, places = (each.reshape(0, 0, -1) for each in (x, mask))
        zeros = filled([*x.shape[:2], height * width], 0.0)
        return op("ScatterElements", zeros, integers(places), values, axis=2).reshape(0, 0, height, width)
    scales = layer.scale
    if layer.size or any(layer.short):
        scales = (int(height) // int(x.shape[2]), int(width) // int(x.shape[3]))
    settings = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return op("Resize", x, None, [1.0, 1.0, *scales], **settings)


@rule(Reorg)
def reorg(layer: Reorg, blobs: Blobs, x: Tensor) -> Tensor:
    (_, channels, height, width), s = x.shape, layer.stride
    if layer.reverse:
        blocks = x.reshape(0, s, s, channels // s**2, height, width).transpose(0, 3, 4, 1, 5, 2)
        return blocks.reshape(0, channels // s**2, height * s, width * s)
    blocks = x.reshape(0, channels // s**2, height, s, width, s).transpose(0, 3, 5, 1, 2, 4)
    return blocks.reshape(0, channels * s**2, height // s, width // s)
