"""Exports the layers of SSD and YOLO."""

import numpy as np

from jcaffe.export.registry import Blobs, rule
from jcaffe.export.rules.boxes import (
    NO_BOX,
    apply_deltas,
    cell_coordinates,
    constant,
    corners,
    detections,
    gather_rows,
    mask_scores,
    non_max_suppression,
    plane_size,
    top_k,
)
from jcaffe.export.tensor import Tensor, concat, floats, op, size_of
from jcaffe.kernels.suppression import Suppression
from jcaffe.layers.forks.ssd import DetectionOutput, PriorBox
from jcaffe.layers.forks.yolo import Yolo, YoloDetectionOutput, Yolov3DetectionOutput


@rule(PriorBox)
def prior_box(layer: PriorBox, blobs: Blobs, *bottoms: Tensor) -> Tensor:
    image = constant(layer.image) if layer.image else plane_size(bottoms[-1])
    centres = (cell_coordinates(bottoms[0]) + layer.offsets) * (layer.step or image / plane_size(bottoms[0]))
    boxes = corners(centres.reshape(0, 1, -1, 2), np.array(layer.sizes)[:, None]) / concat([image, image], 0)
    boxes = op("Clip", boxes, 0.0, 1.0) if layer.clip else boxes
    variances = op("Expand", layer.variances, op("Shape", boxes))
    return concat([boxes.reshape(1, 1, -1), variances.reshape(1, 1, -1)], 1)


@rule(DetectionOutput)
def detection_output(
    layer: DetectionOutput, blobs: Blobs, offsets: Tensor, scores: Tensor, priors: Tensor, *others: Tensor
) -> Tensor:
    """Decodes and suppresses SSD's boxes, with one group for each class of each image.

    Candidates stay in the order of their scores, which is the order of the top.
    """
    batch, scores = offsets.shape[0], scores.reshape(0, -1, layer.classes)
    anchors, variances = (
        priors.cut(0, 0, 1).cut(1, row, row + 1).reshape(1, 1, -1, 4) for row in (0, priors.shape[1] - 1)
    )
    if layer.is_refined(*(x.shape for x in others)):
        scores = op("Where", others[0].reshape(0, -1, 2).cut(2, 1) < layer.min_objectness, 0.0, scores)
    if len(others) == 2:
        anchors = _decoded(layer, anchors, variances, others[1].reshape(0, 1, -1, 4))
    foreground = [label for label in range(layer.classes) if label != layer.background]
    if layer.shares_boxes:
        offsets = offsets.reshape(0, 1, -1, 4)
    else:
        offsets = op("Gather", offsets.reshape(0, -1, layer.classes, 4).transpose(0, 2, 1, 3), foreground, axis=1)
    boxes = _decoded(layer, anchors, variances, offsets)
    if layer.clip:
        corner = concat([plane_size(others[0]) - 1] * 2, 0) if layer.suppression.pixel else 1.0
        boxes = op("Min", op("Relu", boxes), corner)

    scores = op("Flatten", op("Gather", scores.transpose(0, 2, 1), foreground, axis=1), axis=2)
    scores, indices = top_k(mask_scores(scores > max(layer.min_score, NO_BOX), scores), layer.candidates)
    members = size_of(indices, 1)
    if layer.shares_boxes:
        boxes = gather_rows(boxes.reshape(0, -1, 4), indices.reshape(batch, -1)).reshape(-1, members, 4)
    else:
        boxes = gather_rows(boxes.reshape(-1, size_of(boxes, 2), 4), indices)
    scores = non_max_suppression(layer.suppression, boxes, scores, layer.most).reshape(batch, -1)
    shape = op("Shape", scores)
    labels = op("Expand", np.array(foreground, np.float32)[:, None], members).reshape(1, -1)
    labels, boxes = op("Expand", labels, shape), boxes.reshape(batch, -1, 4)
    if not layer.groups_by_class:
        scores, indices = top_k(scores, layer.most)
        labels, boxes = gather_rows(labels, indices), gather_rows(boxes, indices)
    elif layer.most > 0:
        values, indices = top_k(scores, layer.most)
        scores = op("ScatterElements", op("Expand", NO_BOX, shape), indices, values, axis=1)
    return detections(labels, scores, boxes, batch)


def _decoded(layer: DetectionOutput, anchors: Tensor, variances: Tensor, offsets: Tensor) -> Tensor:
    deltas = offsets * variances if layer.code.uses_variances else offsets
    if layer.code.kind == "CENTER_SIZE":
        return apply_deltas(anchors, deltas, layer.suppression.pixel)
    if layer.code.kind == "CORNER_SIZE":
        low, high = anchors.split(-1, [2, 2])
        deltas *= concat([high - low] * 2, -1)
    return anchors + deltas


@rule(YoloDetectionOutput, Yolov3DetectionOutput)
def yolo(layer: Yolo, blobs: Blobs, *grids: Tensor) -> Tensor:
    parts = []
    for grid, anchors in zip(grids, layer.anchors, strict=True):
        rows = grid.transpose(0, 2, 3, 1).reshape(0, -1, len(anchors), 5 + layer.classes)
        centres, lengths, rest = rows.split(-1, [2, 2, 1 + layer.classes])
        boxes = corners(
            (cell_coordinates(grid) + op("Sigmoid", centres)) / plane_size(grid),
            op("Exp", lengths) * anchors / plane_size(grid),
        )
        parts.append(concat([boxes, rest], -1).reshape(0, -1, 5 + layer.classes))
    boxes, objects, logits = concat(parts, 1).split(-1, [4, 1, layer.classes])
    classes = op("Softmax" if isinstance(layer, YoloDetectionOutput) else "Sigmoid", logits)
    scores = (op("Sigmoid", objects) * op("ReduceMax", classes, [2])).reshape(0, -1)
    scores, indices = top_k(mask_scores(scores > layer.min_score, scores), -1)
    boxes, labels = gather_rows(boxes, indices), gather_rows(floats(op("ArgMax", logits, axis=2)) + 1, indices)
    suppression = Suppression(float(np.nextafter(np.float32(layer.nms_threshold), np.float32(0))))
    return detections(labels, non_max_suppression(suppression, boxes, scores, -1), boxes, grids[0].shape[0])
