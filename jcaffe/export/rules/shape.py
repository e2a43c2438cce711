"""Exports the layers that move or pick values and change none."""

import math
from itertools import pairwise

from jcaffe.export.registry import Blobs, rule
from jcaffe.export.tensor import Size, Tensor, concat, floats, integers, op, ops, sizes
from jcaffe.layers import shape as layers
from jcaffe.layers.checks import axis_index, one_or_each
from jcaffe.layers.forks.shape import Flip, Permute, ShuffleChannel
from jcaffe.layers.selection import ArgMax, BatchReindex, Filter


@rule(layers.Concat)
def concatenation(layer: layers.Concat, blobs: Blobs, *bottoms: Tensor) -> Tensor:
    return concat(bottoms, layer.axis)


@rule(layers.Slice)
def slices(layer: layers.Slice, blobs: Blobs, x: Tensor) -> list[Tensor]:
    size = x.shape[layer.axis]
    ends: list[Size] = [0, *layer.points, size]
    lengths = [high - low for low, high in pairwise(ends)] if layer.points else [size // layer.parts] * layer.parts
    return x.split(layer.axis, lengths)


@rule(layers.Tile)
def tile(layer: layers.Tile, blobs: Blobs, x: Tensor) -> Tensor:
    return op("Tile", x, [layer.tiles if axis == axis_index(layer.axis, x.declared) else 1 for axis in range(x.ndim)])


@rule(layers.Split)
def split(layer: layers.Split, blobs: Blobs, x: Tensor) -> list[Tensor]:
    return [x] * layer.copies


@rule(Permute)
def permute(layer: Permute, blobs: Blobs, x: Tensor) -> Tensor:
    return x.transpose(*layer.full_order(x.declared))


@rule(layers.Flatten)
def flatten(layer: layers.Flatten, blobs: Blobs, x: Tensor) -> Tensor:
    start, end = axis_index(layer.axis, x.declared), axis_index(layer.end_axis, x.declared) + 1
    size = math.prod(x.shape[start:end])
    return x.reshape(*x.shape[:start], -1 if isinstance(size, Tensor) else size, *x.shape[end:])


@rule(layers.Reshape)
def reshape(layer: layers.Reshape, blobs: Blobs, x: Tensor) -> Tensor:
    start = layer.axis % (x.ndim + 1)
    rest = () if layer.num_axes == -1 else x.shape[start + layer.num_axes :]
    return x.reshape(*x.shape[:start], *(size or x.shape[start + i] for i, size in enumerate(layer.dims)), *rest)


@rule(layers.Crop)
def crop(layer: layers.Crop, blobs: Blobs, x: Tensor, like: Tensor) -> Tensor:
    axes = list(range(axis_index(layer.axis, x.declared), x.ndim))
    starts = one_or_each(layer.offsets, len(axes), "offset", "cropped axes")
    return op("Slice", x, starts, sizes(like.shape[a] + start for a, start in zip(axes, starts, strict=True)), axes)


@rule(ShuffleChannel)
def shuffle_channel(layer: ShuffleChannel, blobs: Blobs, x: Tensor) -> Tensor:
    runs = x.reshape(x.shape[0], layer.group, x.shape[1] // layer.group, -1)
    return runs.transpose(0, 2, 1, 3).reshape(0, *x.shape[1:])


@rule(ArgMax)
def argmax(layer: ArgMax, blobs: Blobs, x: Tensor) -> Tensor:
    if layer.axis is not None:
        return _best(x, layer.axis, x.shape[layer.axis], layer.top_k)[layer.out_max_val]
    best = _best(x.reshape(x.shape[0], 1, -1), 2, math.prod(x.shape[1:]), layer.top_k)
    return concat(best[: 1 + layer.out_max_val], 1).reshape(0, 0, 0, *(1,) * (x.ndim - 3))


def _best(x: Tensor, axis: int, size: Size, count: int) -> tuple[Tensor, Tensor]:
    """Returns the indices and the values of the `count` largest.

    Of equal values Caffe prefers the last, TopK the first.
    """
    if count == 1:
        return floats(op("ArgMax", x, axis=axis, select_last_index=1)), op("ReduceMax", x, [axis])
    values, places = ops(2, "TopK", op("Slice", x, [-1], [-(2**62)], [axis], [-1]), [count], axis=axis)
    return floats(op("Sub", sizes([size - 1]), places)), values


@rule(BatchReindex)
def batch_reindex(layer: BatchReindex, blobs: Blobs, x: Tensor, index: Tensor) -> Tensor:
    return op("Gather", x, integers(index))


@rule(Filter)
def filter_rows(layer: Filter, blobs: Blobs, *bottoms: Tensor) -> list[Tensor]:
    kept = op("NonZero", bottoms[-1].reshape(-1)).reshape(-1)
    return [op("Gather", x, kept) for x in bottoms[:-1]]


@rule(Flip)
def flip(layer: Flip, blobs: Blobs, x: Tensor) -> Tensor:
    count = len(layer.axes)
    return op("Slice", x, [-1] * count, [-(2**62)] * count, layer.axes, [-1] * count) if count else op("Identity", x)
