"""What `run` makes of the blobs for one picture: classes, boxes or a map of labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jcaffe.errors import DataError
from jcaffe.graph import Edge, Graph
from jcaffe.kernels.suppression import Suppression
from jcaffe.layers.boxes import Detector, shifted
from jcaffe.layers.regions import Proposal, RegionPooling
from jcaffe.view.results import Box

_REGION_OVERLAP = 0.3  # py-faster-rcnn's TEST.NMS
_GRID_STRIDE = 8  # YOLO's finest. DeepLab's and PSPNet's raw scores are a little finer than this.


class Frame(NamedTuple):
    """Where what the net was fed lies in the picture. Each is across, then down, in pixels."""

    fed: np.ndarray
    origin: np.ndarray
    extent: np.ndarray

    def placed(self, fractions: np.ndarray) -> tuple[float, ...]:
        return tuple((self.origin + fractions.reshape(2, 2) * self.extent).ravel().tolist())


def regions_of(graph: Graph) -> Edge | None:
    """The proposals of a two-stage detector, which its outputs give scores and offsets for."""
    pooled = (node.bottoms[1] for node in graph if isinstance(node.layer, RegionPooling))
    return next((edge for edge in pooled if edge.producer and isinstance(edge.producer.node.layer, Proposal)), None)


@dataclass
class Findings:
    graph: Graph
    frame: Frame
    names: Sequence[str]
    top: int
    threshold: float
    maps_are_scores: bool  # nothing in a net tells scores for each pixel from other maps
    lines: list[str] = field(default_factory=list)
    boxes: list[Box] | None = None  # None unless the net is a detector
    labels: np.ndarray | None = None  # of the last blob that labels each pixel

    def read(self, blobs: Mapping[str, np.ndarray], regions: np.ndarray | None) -> None:
        classes = [blob.size for blob in blobs.values() if is_scores(blob)]
        if self.names and classes and regions is None and len(self.names) not in classes:
            counts = ", ".join(f'"{name}" has {blob.size}' for name, blob in blobs.items() if is_scores(blob))
            raise DataError(f"it has {len(self.names)} names, but needs one for each class: {counts}.")
        for name, blob in blobs.items():
            self.lines.append(f"  {name} {blob.shape}")
            producer = self.graph.edge(name).producer
            if producer and isinstance(producer.node.layer, Detector):
                self._add_boxes([Box(int(row[1]), row[2], self.frame.placed(row[3:])) for row in blob[0, 0]])
            elif regions is None and is_scores(blob):
                self._add_classes(blob.ravel())
            elif blob.ndim == 4 and blob.shape[1] == 1 and producer and producer.node.type == "ArgMax":
                self._add_labels(blob[0, 0].astype(int))
            elif blob.ndim == 4 and blob.shape[1] > 1 and self.maps_are_scores and self._has_pixels(blob):
                self._add_labels(blob[0].argmax(0))
        if regions is not None and {"cls_prob", "bbox_pred"} <= blobs.keys():
            self._add_regions(regions[:, 1:], blobs["cls_prob"], blobs["bbox_pred"])

    def _has_pixels(self, blob: np.ndarray) -> bool:
        return bool(np.all(self.frame.fed < _GRID_STRIDE * np.array([blob.shape[3], blob.shape[2]])))

    def _add_classes(self, scores: np.ndarray) -> None:
        self.lines += class_lines(scores, self.names if len(self.names) == len(scores) else (), self.top)

    def _add_boxes(self, boxes: list[Box]) -> None:
        found = sorted((b for b in boxes if b.label >= 0 and b.score >= self.threshold), key=lambda b: -b.score)
        self.boxes = [*(self.boxes or ()), *found]
        for label, score, (x1, y1, x2, y2) in found:
            place = f"({x1:.0f}, {y1:.0f}) to ({x2:.0f}, {y2:.0f})"
            self.lines.append(f"    {label}  {score:.4f}  {place}  {self._name(label)}".rstrip())
        self.lines += [] if found else [f"    Nothing scores {self.threshold:g} or more."]

    def _add_regions(self, regions: np.ndarray, scores: np.ndarray, offsets: np.ndarray) -> None:
        """Each class but the background has its own offsets, or all share the last four."""
        if not len(regions):
            return self._add_boxes([])
        scores, offsets = scores.reshape(len(regions), -1).T[1:], offsets.reshape(len(regions), -1, 4).swapaxes(0, 1)
        offsets = np.broadcast_to(offsets[-len(scores) :] if len(offsets) > 2 else offsets[-1], (*scores.shape, 4))
        limits = np.tile(self.frame.fed, 2)
        boxes = np.clip(np.asarray(shifted(jnp.asarray(regions[None]), jnp.asarray(offsets), pixel=1)), 0, limits - 1)
        passing = jnp.where(scores >= self.threshold, scores, -jnp.inf)
        groups, members, total = Suppression(_REGION_OVERLAP, pixel=1)(jnp.swapaxes(boxes, 1, 2), passing, scores.size)
        kept = zip(groups[:total].tolist(), members[:total].tolist(), strict=True)
        return self._add_boxes([Box(g + 1, scores[g, m], self.frame.placed(boxes[g, m] / limits)) for g, m in kept])

    def _add_labels(self, labels: np.ndarray) -> None:
        self.labels = labels
        present, counts = np.unique(labels, return_counts=True)
        for place in np.argsort(-counts, kind="stable")[: self.top]:
            share = f"{counts[place] / labels.size:6.1%} of the pixels"
            self.lines.append(f"    {present[place]:>3}  {share}  {self._name(present[place])}".rstrip())

    def _name(self, label: int) -> str:
        return self.names[label] if label < len(self.names) else ""


def is_scores(blob: np.ndarray) -> bool:
    return blob.ndim > 1 and blob.size == blob.shape[1]


def class_lines(scores: np.ndarray, names: Sequence[str], top: int) -> list[str]:
    best, digits = np.argsort(-scores, kind="stable")[:top], len(str(len(scores)))
    return [f"    {index:>{digits}}  {scores[index]:.4f}  {names[index] if names else ''}".rstrip() for index in best]
