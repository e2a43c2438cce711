"""Holds the box operations that the detectors' rules share.

All work on the whole batch at once, and a score of `NO_BOX` marks an entry that holds no box.
"""

from typing import Any

import numpy as np

from jcaffe.errors import DefinitionError
from jcaffe.export.tensor import Size, Tensor, arange, concat, filled, floats, op, ops, size_of, sizes
from jcaffe.kernels.pooling import LOWEST
from jcaffe.kernels.suppression import Suppression

NO_BOX = LOWEST


def cell_coordinates(x: Tensor) -> Tensor:
    """Returns the x and y of each cell of a bottom, as (cells, 1, 2)."""
    height, width = x.shape[2:]
    return (arange(width).reshape(1, -1, 1) * [1, 0] + arange(height).reshape(-1, 1, 1) * [0, 1]).reshape(-1, 1, 2)


def plane_size(x: Tensor) -> Tensor:
    """Returns a bottom's width and height."""
    return floats(sizes(x.shape[:1:-1]))


def corners(centres: Tensor, lengths: Any) -> Tensor:
    """Converts centres (..., 2) and side lengths (..., 2) to corners (..., 4)."""
    halves = lengths * 0.5
    return concat([centres - halves, centres + halves], -1)


def apply_deltas(boxes: Tensor, deltas: Tensor, pixel: float) -> Tensor:
    """Moves and scales boxes (..., 4) by regression deltas (..., 4). `pixel` is added to each side's length."""
    (low, high), (moves, growths) = boxes.split(-1, [2, 2]), deltas.split(-1, [2, 2])
    lengths = high - low + pixel
    return corners(low + lengths * 0.5 + moves * lengths, op("Exp", growths) * lengths)


def mask_scores(mask: Tensor, scores: Tensor) -> Tensor:
    """Returns the scores where `mask` is true, and `NO_BOX` elsewhere."""
    return op("Where", mask, scores, NO_BOX)


def top_k(scores: Tensor, most: int) -> list[Tensor]:
    """Returns the `most` highest scores of each row of (groups, members), best first, and their indices.

    If `most` is negative, it returns them all.
    """
    members = size_of(scores, 1)
    return ops(2, "TopK", scores, members if most < 0 else op("Min", members, [most]), axis=1)


def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """Returns each group's rows at its indices, from (groups, members, ...) and (groups, k)."""
    return op("GatherND", rows, indices.reshape(0, 0, 1), batch_dims=1)


def non_max_suppression(suppression: Suppression, boxes: Tensor, scores: Tensor, most: int) -> Tensor:
    """Returns the scores, with `NO_BOX` for each box that is suppressed.

    `boxes` is (groups, members, 4) and `scores` is (groups, members), both best first.
    """
    if suppression.eta < 1:
        raise DefinitionError("its eta is below 1, and ONNX has no suppression whose threshold changes.")
    low, high = boxes.split(-1, [2, 2])
    boxes = concat([low, op("Max", low, high + suppression.pixel)], -1)  # ONNX would turn an inverted box round
    # Ranks leave a runtime no tie to break, and no negative threshold, which OpenCV refuses.
    ranks = floats(scores > NO_BOX) / (arange(size_of(scores, 1)) + 1)
    limits = [most if most > 0 else 2**31 - 1], [min(suppression.threshold, 1.0)], [0.0]
    kept = op("Gather", op("NonMaxSuppression", boxes, ranks.reshape(0, 1, -1), *limits), [0, 2], axis=1)
    return op("ScatterND", op("Expand", NO_BOX, op("Shape", scores)), kept, op("GatherND", scores, kept))


def kept_rows(scores: Tensor, rows: Tensor) -> Tensor:
    """Returns the rows of (images, boxes, width) whose boxes remain, each with its image's index in front."""
    indices = op("NonZero", scores > NO_BOX).transpose(1, 0)
    return concat([floats(indices.cut(1, 0, 1)), op("GatherND", rows, indices)], 1)


def detections(labels: Tensor, scores: Tensor, boxes: Tensor, batch: Size) -> Tensor:
    """Returns a detector's top (1, 1, rows, 7), from labels and scores (images, boxes) and boxes (images, boxes, 4)."""
    found = kept_rows(scores, concat([labels.reshape(0, 0, 1), scores.reshape(0, 0, 1), boxes], 2))
    nothing = concat([arange(batch).reshape(-1, 1), filled([batch, 6], -1.0)], 1)
    count = op("Where", size_of(found, 0) > 0, size_of(found, 0), sizes([batch]))
    return concat([found, nothing], 0).cut(0, 0, count).reshape(1, 1, -1, 7)


def constant(values: Any) -> Tensor:
    return op("Identity", np.float32(values))
