"""What the detectors' rules share. All work on the whole batch at once, and a score of `GONE` marks no box."""

from typing import Any

import numpy as np

from jcaffe.errors import DefinitionError
from jcaffe.export.tensor import Size, Tensor, arange, concat, filled, floats, op, ops, size_of, sizes
from jcaffe.kernels.pooling import LOWEST
from jcaffe.kernels.suppression import Suppression

GONE = LOWEST


def cells(x: Tensor) -> Tensor:
    """The x and y of each cell of a bottom, as (cells, 1, 2)."""
    height, width = x.shape[2:]
    return (arange(width).reshape(1, -1, 1) * [1, 0] + arange(height).reshape(-1, 1, 1) * [0, 1]).reshape(-1, 1, 2)


def extent(x: Tensor) -> Tensor:
    """A bottom's width and height."""
    return floats(sizes(x.shape[:1:-1]))


def corners(centres: Tensor, lengths: Any) -> Tensor:
    halves = lengths * 0.5
    return concat([centres - halves, centres + halves], -1)


def shifted(boxes: Tensor, deltas: Tensor, pixel: float) -> Tensor:
    (low, high), (moves, growths) = boxes.split(-1, [2, 2]), deltas.split(-1, [2, 2])
    lengths = high - low + pixel
    return corners(low + lengths * 0.5 + moves * lengths, op("Exp", growths) * lengths)


def only(wanted: Tensor, scores: Tensor) -> Tensor:
    return op("Where", wanted, scores, GONE)


def best(scores: Tensor, most: int) -> list[Tensor]:
    """The `most` highest of each row of (groups, members), or all if it is negative, best first; and their places."""
    members = size_of(scores, 1)
    return ops(2, "TopK", scores, members if most < 0 else op("Min", members, [most]), axis=1)


def picked(rows: Tensor, places: Tensor) -> Tensor:
    """For each group, its rows at its places."""
    return op("GatherND", rows, places.reshape(0, 0, 1), batch_dims=1)


def suppressed(suppression: Suppression, boxes: Tensor, scores: Tensor, most: int) -> Tensor:
    """The scores of the boxes that survive, from (groups, members, 4) and (groups, members), both best first."""
    if suppression.eta < 1:
        raise DefinitionError("its eta is below 1, and ONNX has no suppression whose threshold changes.")
    low, high = boxes.split(-1, [2, 2])
    boxes = concat([low, op("Max", low, high + suppression.pixel)], -1)  # ONNX would turn an inverted box round
    # Ranks leave a runtime no tie to break, and no negative threshold, which OpenCV refuses.
    ranks = floats(scores > GONE) / (arange(size_of(scores, 1)) + 1)
    limits = [most if most > 0 else 2**31 - 1], [min(suppression.threshold, 1.0)], [0.0]
    kept = op("Gather", op("NonMaxSuppression", boxes, ranks.reshape(0, 1, -1), *limits), [0, 2], axis=1)
    return op("ScatterND", op("Expand", GONE, op("Shape", scores)), kept, op("GatherND", scores, kept))


def listed(scores: Tensor, rows: Tensor) -> Tensor:
    """The rows of the boxes that are left, from (images, boxes, width), each with its image's index in front."""
    places = op("NonZero", scores > GONE).transpose(1, 0)
    return concat([floats(places.cut(1, 0, 1)), op("GatherND", rows, places)], 1)


def detections(labels: Tensor, scores: Tensor, boxes: Tensor, batch: Size) -> Tensor:
    """A detector's top, from (images, boxes) twice and (images, boxes, 4)."""
    found = listed(scores, concat([labels.reshape(0, 0, 1), scores.reshape(0, 0, 1), boxes], 2))
    nothing = concat([arange(batch).reshape(-1, 1), filled([batch, 6], -1.0)], 1)
    count = op("Where", size_of(found, 0) > 0, size_of(found, 0), sizes([batch]))
    return concat([found, nothing], 0).cut(0, 0, count).reshape(1, 1, -1, 7)


def constant(values: Any) -> Tensor:
    return op("Identity", np.float32(values))
