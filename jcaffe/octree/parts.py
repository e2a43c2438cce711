"""Turns a segmentation net's node scores into labels for points, and scores those labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jcaffe.errors import DataError
from jcaffe.octree.tree import Octree


def point_labels(scores: Any, octrees: Octree | Sequence[Octree]) -> Any:
    """Returns the best part for each point that an octree was built from, or a list of arrays for a list of octrees.

    `scores` is a net's (1, parts, nodes, 1) blob at the finest level. Raises `DataError` if it does not fit the
    octrees, or if one is adaptive or did not come from `build`.
    """
    if isinstance(octrees, Octree):
        return point_labels(scores, [octrees])[0]
    if not (isinstance(octrees, Sequence) and octrees and all(isinstance(each, Octree) for each in octrees)):
        raise DataError("after the scores, point_labels takes the octree that octree.build gave, or a list of them.")
    if any(octree.point_keys is None for octree in octrees):
        raise DataError("only an octree from octree.build knows where its points fell, and no adaptive one does.")
    scores, ends = _numbers(scores, "scores"), np.cumsum([octree.counts[-1] for octree in octrees])
    if scores.shape[:1] + scores.shape[2:] != (1, ends[-1], 1) or not scores.size:
        raise DataError(f"the scores have the shape {scores.shape}, but these octrees need (1, parts, {ends[-1]}, 1).")
    labels = np.split(scores[0, :, :, 0].argmax(0), ends[:-1])
    return [each[octree.point_nodes] for each, octree in zip(labels, octrees, strict=True)]


def part_iou(predicted: Any, labels: Any, parts: int) -> float:
    """Returns the mean intersection over union of `parts` parts, from predicted and true labels of one object's points.

    As in the ShapeNet benchmark, a part that neither has counts as 1. Points with a negative label are left out.

    Raises `DataError` if the arrays differ in shape, hold an unknown part, or have no labelled point.
    """
    if not isinstance(parts, int | np.integer) or parts < 1:
        raise DataError(f"parts must be how many there are, a whole number above 0, not {parts!r}.")
    predicted, labels = _numbers(predicted, "predictions"), _numbers(labels, "labels")
    if predicted.shape != labels.shape:
        raise DataError(f"the predictions have the shape {predicted.shape}, but the labels have {labels.shape}.")
    if not (is_labelled := labels >= 0).any():
        raise DataError("no point has a label of 0 or more, so there is nothing to score.")
    for name, values in (("predictions", predicted), ("labels", labels)):
        if len(strays := np.setdiff1d(values[is_labelled], np.arange(parts))):
            raise DataError(f"the {name} hold {strays[-1]:g}, but the {parts} parts are numbered 0 to {parts - 1}.")
    found, true = (x[is_labelled][:, None] == np.arange(parts) for x in (predicted, labels))
    unions = (found | true).sum(0)
    return float(np.where(unions, (found & true).sum(0) / np.maximum(unions, 1), 1).mean())


def _numbers(given: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        array = None
    if array is None or given is None:
        raise DataError(f"the {name} must be one array of numbers, not this {type(given).__name__}.")
    if np.isnan(array).any():
        raise DataError(f"the {name} hold NaN.")
    return array
