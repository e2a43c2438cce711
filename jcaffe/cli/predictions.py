"""Turns the output blobs for one image into the predictions that `jcaffe run` shows: classes, boxes or a label map."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jcaffe.data.preprocessing import Frame
from jcaffe.errors import DataError
from jcaffe.graph import Edge, Graph
from jcaffe.kernels.suppression import Suppression
from jcaffe.kernels.target import Target
from jcaffe.layers.forks.boxes import Detector, shifted
from jcaffe.layers.forks.regions import Proposal, RegionPooling
from jcaffe.layers.forks.yolo import Yolo
from jcaffe.view.results import Box

_BACKGROUND = re.compile(r"(?i)[\W\d_]*(back[ _-]?ground|bg|none(.of.the.above)?|unlabell?ed|void)[\W\d_]*")
_REGION_OVERLAP = 0.3  # py-faster-rcnn's TEST.NMS
_GRID_STRIDE = 8  # YOLO's finest. DeepLab's and PSPNet's raw scores are a little finer than this.


def regions_of(graph: Graph) -> Edge | None:
    """Returns the proposals of a two-stage detector, for which its outputs are scores and offsets, or else None."""
    pooled = (node.bottoms[1] for node in graph if isinstance(node.layer, RegionPooling))
    return next((edge for edge in pooled if edge.producer and isinstance(edge.producer.node.layer, Proposal)), None)


@dataclass
class Predictions:
    """The predictions for one image. `read` fills in the lines to print, and the boxes or labels to draw."""

    graph: Graph
    frame: Frame
    names: Sequence[str]  # the lines of the label file
    top: int
    threshold: float
    maps_are_scores: bool  # nothing in a net tells scores for each pixel from other maps
    lines: list[str] = field(default_factory=list)
    boxes: list[Box] | None = None  # None unless the net is a detector
    labels: np.ndarray | None = None  # of the last blob that labels each pixel
    box_names: Sequence[str] = ()  # by label
    _mismatches: list[str] = field(default_factory=list)  # the blobs that the names do not fit
    _has_fitted: bool = False

    def read(self, blobs: Mapping[str, np.ndarray], regions: np.ndarray | None) -> None:
        """Interprets the output blobs. `regions` are the proposals of a two-stage detector, or else None.

        Raises `DataError` if the class names fit none of the blobs that have classes.
        """
        for name, blob in blobs.items():
            self.lines.append(f"  {name} {blob.shape}")
            producer = self.graph.edge(name).producer
            if producer and isinstance(layer := producer.node.layer, Detector):
                boxes = [Box(int(row[1]), row[2], self.frame.to_image(row[3:])) for row in blob[0, 0]]
                self._add_boxes(boxes, self._names_for(name, *_detected_classes(layer)))
            elif regions is None and is_scores(blob):
                self.lines += class_lines(blob.ravel(), self._names_for(name, blob.size), self.top)
            elif blob.ndim == 4 and blob.shape[1] == 1 and producer and producer.node.type == "ArgMax":
                self._add_labels(blob[0, 0].astype(int), self._names_for(name, producer.node.bottoms[0].shape[1]))
            elif blob.ndim == 4 and blob.shape[1] > 1 and self.maps_are_scores and self._has_pixels(blob):
                self._add_labels(blob[0].argmax(0), self._names_for(name, blob.shape[1]))
        if regions is not None and {"cls_prob", "bbox_pred"} <= blobs.keys():
            names = self._names_for("cls_prob", blobs["cls_prob"].shape[1], background=0)
            self._add_boxes(self._region_boxes(regions[:, 1:], blobs["cls_prob"], blobs["bbox_pred"]), names)
        if self._mismatches and not self._has_fitted:
            raise _mismatch(self.names, ", ".join(self._mismatches))

    def _names_for(self, blob: str, count: int, background: int | None = None) -> Sequence[str]:
        """Returns the name of each class of this blob, or no names if the label file does not fit it."""
        if (names := _fitted(self.names, count, background)) is None:
            self._mismatches.append(f'"{blob}" has {count}' + ", with the background" * (background is not None))
        self._has_fitted |= names is not None
        return names or ()

    def _has_pixels(self, blob: np.ndarray) -> bool:
        """Tells whether a map is fine enough to hold scores for pixels, and not for a detector's grid."""
        return bool(np.all(self.frame.fed < _GRID_STRIDE * np.array([blob.shape[3], blob.shape[2]])))

    def _add_boxes(self, boxes: list[Box], names: Sequence[str]) -> None:
        found = sorted((b for b in boxes if b.label >= 0 and b.score >= self.threshold), key=lambda b: -b.score)
        self.boxes, self.box_names = [*(self.boxes or ()), *found], names
        for label, score, (x1, y1, x2, y2) in found:
            corners = f"({x1:.0f}, {y1:.0f}) to ({x2:.0f}, {y2:.0f})"
            self.lines.append(f"    {label}  {score:.4f}  {corners}  {_name(names, label)}".rstrip())
        self.lines += [] if found else [f"    Nothing scores {self.threshold:g} or more."]

    def _region_boxes(self, regions: np.ndarray, scores: np.ndarray, offsets: np.ndarray) -> list[Box]:
        """Returns a two-stage detector's boxes: the proposals, moved by their offsets, after non-maximum suppression.

        Each class but the background has its own offsets, or all share the last four.
        """
        if not len(regions):
            return []
        scores, offsets = scores.reshape(len(regions), -1).T[1:], offsets.reshape(len(regions), -1, 4).swapaxes(0, 1)
        offsets = np.broadcast_to(offsets[-len(scores) :] if len(offsets) > 2 else offsets[-1], (*scores.shape, 4))
        limits = np.tile(self.frame.fed, 2)
        boxes = np.clip(np.asarray(shifted(jnp.asarray(regions[None]), jnp.asarray(offsets), pixel=1)), 0, limits - 1)
        passing = jnp.where(scores >= self.threshold, scores, -jnp.inf)
        suppress = jax.jit(Suppression(_REGION_OVERLAP, pixel=1), static_argnums=(2, 3))
        groups, members, total = suppress(boxes.swapaxes(1, 2), passing, scores.size, Target(jax.default_backend()))
        kept = zip(groups[:total].tolist(), members[:total].tolist(), strict=True)
        return [Box(g + 1, scores[g, m], self.frame.to_image(boxes[g, m] / limits)) for g, m in kept]

    def _add_labels(self, labels: np.ndarray, names: Sequence[str]) -> None:
        self.labels = labels
        present, counts = np.unique(labels, return_counts=True)
        for index in np.argsort(-counts, kind="stable")[: self.top]:
            share = f"{counts[index] / labels.size:6.1%} of the pixels"
            self.lines.append(f"    {present[index]:>3}  {share}  {_name(names, present[index])}".rstrip())


def _name(names: Sequence[str], label: int) -> str:
    return names[label] if 0 <= label < len(names) else ""


def _detected_classes(layer: Any) -> tuple[int, int | None]:
    """Returns how many labels a detector has, and which is the background. YOLO's start from 1."""
    if isinstance(layer, Yolo):
        return layer.classes + 1, 0
    return layer.classes, layer.background if 0 <= layer.background < layer.classes else None


def fitted_names(lines: Sequence[str], count: int) -> Sequence[str]:
    """Returns the name of each of `count` classes from the lines of a label file, or raises if they do not fit."""
    if (names := _fitted(lines, count, None)) is None:
        raise _mismatch(lines, f"the net has {count}")
    return names


def _fitted(lines: Sequence[str], count: int, background: int | None) -> Sequence[str] | None:
    """Returns a name for each of `count` classes from the lines of a label file, or None if they do not fit.

    The number of classes tells whether a blank line stands for a class, and whether the background is left out.
    """
    names = [line for line in lines if line]
    if len(names) in (0, count):
        return names
    if background is None or any(map(_BACKGROUND.fullmatch, names)):
        return lines if len(lines) == count else None
    # With one blank line elsewhere, either it or the background could be the class that has no name.
    if len(names) != count - 1 or (len(lines) == count and lines[background]):
        return None
    return [*names[:background], "", *names[background:]]


def _mismatch(lines: Sequence[str], counts: str) -> DataError:
    blank = f" and {lines.count('')} blank lines" if "" in lines else ""
    return DataError(
        f"it has {len(lines) - lines.count('')} names{blank}, but needs one for each class: {counts}. Write one name "
        "on each line, from class 0 on."
    )


def is_scores(blob: np.ndarray) -> bool:
    """Tells whether a blob holds one sample's class scores: all its values lie along axis 1."""
    return blob.ndim > 1 and blob.size == blob.shape[1]


def class_lines(scores: np.ndarray, names: Sequence[str], top: int) -> list[str]:
    """Returns a line for each of the `top` best classes, with its number, score and name."""
    best, digits = np.argsort(-scores, kind="stable")[:top], len(str(len(scores)))
    return [f"    {index:>{digits}}  {scores[index]:.4f}  {names[index] if names else ''}".rstrip() for index in best]
