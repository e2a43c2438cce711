"""Segmentation: from the scores of nodes to the labels of points, and how good those are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jcaffe.errors import DataError
from jcaffe.octree.tree import Octree


def point_labels(scores: Any, octrees: Octree | Sequence[Octree]) -> Any:
    """The best part for each point that an octree was built from, or a list of such arrays for a list of octrees.

    `scores` is a net's (1, parts, nodes, 1) blob at the finest level.
    """
    if isinstance(octrees, Octree):
        return point_labels(scores, [octrees])[0]
    return [each.argmax(0) for each in point_scores(scores, octrees)]


def point_scores(scores: Any, octrees: Sequence[Octree]) -> list[np.ndarray]:
    """For each octree, the (parts, points) scores of the nodes that its points fell in."""
    if not all(isinstance(octree, Octree) and octree.point_keys is not None for octree in octrees):
        raise DataError("only an octree from octree.build knows where its points fell, and no adaptive one does.")
    scores, ends = np.asarray(scores), np.cumsum([octree.counts[-1] for octree in octrees])
    if scores.shape[:1] + scores.shape[2:] != (1, ends[-1], 1):
        raise DataError(f"the scores have the shape {scores.shape}, but these octrees need (1, parts, {ends[-1]}, 1).")
    parts = np.split(scores[0, :, :, 0], ends[:-1], axis=1)
    return [part[:, octree.point_nodes] for part, octree in zip(parts, octrees, strict=True)]


def part_iou(predicted: Any, labels: Any, parts: int) -> float:
    """The mean over `parts` of intersection over union, for one shape's points.

    As in the ShapeNet benchmark, a part that neither has counts as 1. Points with a negative label are left out.
    """
    predicted, labels = np.asarray(predicted), np.asarray(labels)
    if predicted.shape != labels.shape or labels.max(initial=0) >= parts:
        raise DataError(
            f"{predicted.size} predictions of {parts} parts do not fit {labels.size} labels that reach "
            f"{labels.max(initial=0):g}."
        )
    found, true = (x[labels >= 0][:, None] == np.arange(parts) for x in (predicted, labels))
    unions = (found | true).sum(0)
    return float(np.where(unions, (found & true).sum(0) / np.maximum(unions, 1), 1).mean())
