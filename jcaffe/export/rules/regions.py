"""Exports the layers of Faster R-CNN and R-FCN."""

import numpy as np

from jcaffe.export.registry import Blobs, rule
from jcaffe.export.rules.boxes import (
    apply_deltas,
    cell_coordinates,
    gather_rows,
    kept_rows,
    mask_scores,
    non_max_suppression,
    top_k,
)
from jcaffe.export.tensor import Size, Tensor, arange, concat, floats, op, sizes
from jcaffe.layers.forks.regions import Proposal, PSROIPooling, ROIPooling


@rule(Proposal)
def proposal(layer: Proposal, blobs: Blobs, scores: Tensor, offsets: Tensor, im_info: Tensor) -> list[Tensor]:
    anchors = (concat([cell_coordinates(scores)] * 2, -1) * layer.stride + layer.anchors).reshape(-1, 4)
    height, width, scale = im_info.reshape(0, 1, -1).cut(2, 0, 3).split(2, [1, 1, 1])
    boxes = apply_deltas(anchors, offsets.transpose(0, 2, 3, 1).reshape(0, -1, 4), pixel=1)
    boxes = op("Min", op("Relu", boxes), concat([width, height] * 2, 2) - 1)

    low, high = boxes.split(2, [2, 2])
    is_small = op("ReduceMin", high - low + 1, [2]) < scale * layer.min_size
    objects = scores.cut(1, len(layer.anchors)).transpose(0, 2, 3, 1).reshape(0, -1)
    objects, indices = top_k(mask_scores(op("Not", is_small).reshape(0, -1), objects), layer.candidates)
    boxes = gather_rows(boxes, indices)
    objects = non_max_suppression(layer.suppression, boxes, objects, layer.most)
    return kept_rows(objects, concat([boxes, objects.reshape(0, 0, 1)], 2)).split(1, [5, 1])


@rule(ROIPooling)
def roi_pooling(layer: ROIPooling, blobs: Blobs, x: Tensor, regions: Tensor) -> Tensor:
    return op("MaxRoiPool", x, regions.reshape(-1, 5), pooled_shape=layer.bins, spatial_scale=layer.spatial_scale)


@rule(PSROIPooling)
def psroi_pooling(layer: PSROIPooling, blobs: Blobs, x: Tensor, regions: Tensor) -> Tensor:
    """Writes each bin's mean as two weighted sums: down the rows of all images, and then across the columns."""
    (batch, _, height, width), side = x.shape, layer.bins[0]
    images, x1, y1, x2, y2 = regions.reshape(-1, 1, 5).split(2, [1] * 5)
    is_own = floats(op("Equal", op("Floor", images), arange(batch))).reshape(0, 1, -1, 1)
    down = (is_own * _weights(layer, y1, y2, height).reshape(0, 0, 1, -1)).reshape(0, 0, -1)
    maps = x.reshape(0, layer.output_dim, side, side, height, width).transpose(2, 0, 4, 1, 3, 5)
    strips = down.transpose(1, 0, 2) @ maps.reshape(side, batch * height, -1)
    across = _weights(layer, x1, x2, width).reshape(0, 1, side, -1)
    means = (strips.reshape(0, 0, layer.output_dim, side, -1) * across).sum([4], keepdims=False)
    return means.transpose(1, 2, 0, 3)


def _weights(layer: PSROIPooling, low: Tensor, high: Tensor, size: Size) -> Tensor:
    """Returns the weight of each cell along one axis in each bin's mean, as (regions, bins, cells)."""
    start, end = _rounded(low) * layer.spatial_scale, (_rounded(high) + 1) * layer.spatial_scale
    step = op("Max", end - start, 0.1) / floats(sizes(layer.bins[:1]))
    edges, indices = step * np.arange(layer.bins[0] + 1)[:, None] + start, arange(size)
    inside = floats(op("And", op("Floor", edges.cut(1, 0, -1)) < indices + 1, indices < op("Ceil", edges.cut(1, 1))))
    return inside / op("Max", inside.sum([2]), 1.0)


def _rounded(x: Tensor) -> Tensor:
    """Rounds halves away from zero. ONNX's Round would take them to the even number."""
    return op("Sign", x) * op("Floor", op("Abs", x) + 0.5)
