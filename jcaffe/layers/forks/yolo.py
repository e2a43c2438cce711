"""Defines the layers that decode YOLO's grids into boxes."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.kernels.suppression import Suppression
from jcaffe.kernels.target import Target
from jcaffe.layers.base import MANY, Layout
from jcaffe.layers.call import Call
from jcaffe.layers.checks import needs_axes, positive
from jcaffe.layers.forks.boxes import Detector, cells, corners
from jcaffe.layers.registry import layer
from jcaffe.padded import Padded

Anchors = tuple[tuple[float, float], ...]
"""The width and height of each of a grid's boxes, in cells."""


@dataclass(frozen=True)
class Yolo(Detector):
    """The base of YOLO's output layers, which decode grids into boxes and apply non-maximum suppression.

    Each bottom is a grid that holds x, y, width, height, objectness and the class scores for each of its anchors.
    Labels start from 1. Boxes of all classes suppress each other, within one image, and are listed by score.
    """

    classes: int
    anchors: tuple[Anchors, ...]  # for each bottom
    min_score: float
    nms_threshold: float

    bottom_count = range(1, MANY)

    def best_class(self, logits: Array) -> Array:
        """Returns the probability of each box's likeliest class, from logits (boxes, classes)."""
        raise NotImplementedError

    def layout(self, *shapes: Shape) -> Layout:
        for shape, anchors in zip(shapes, self.anchors, strict=True):
            needs_axes(shape, "batch", "channels", "height", "width")
            if shape[:2] != (needed := (shapes[0][0], len(anchors) * (5 + self.classes))):
                raise DefinitionError(
                    f"{len(anchors)} boxes of {self.classes} classes need a batch and channels of {needed}, but its "
                    f"bottom has the shape {shape}."
                )
        return Layout.LAST

    def forward(self, call: Call, *grids: Array) -> Padded:
        rows = jnp.concatenate([grid.reshape(len(grid), -1, 5 + self.classes) for grid in grids], axis=1)
        priors = np.concatenate(
            [grid_priors(x.shape[1:3], each) for x, each in zip(grids, self.anchors, strict=True)], 1
        )
        top = self.detections(call, lambda each: self._detect(call.target, jnp.asarray(priors), each), rows)
        return Padded(call.arrange(top.data), top.count, call.axis(top.axis, top.data))

    def _detect(self, target: Target, priors: Array, rows: Array) -> tuple[Array, Array]:
        # A box wholly overlaps itself, so only its likeliest class can survive. The fork drops at the threshold too.
        scores, boxes = self._decoded(priors, rows)
        suppression = Suppression(float(np.nextafter(np.float32(self.nms_threshold), np.float32(0))))
        scores = jnp.where(scores > self.min_score, scores, -jnp.inf)
        _, kept, count = suppression(boxes.T[None], scores[None], len(rows), target)
        labels = rows[kept, 5:].argmax(1) + 1
        return jnp.column_stack([labels.astype(rows.dtype), *self._decoded(priors[:, kept], rows[kept])]), count

    def _decoded(self, priors: Array, rows: Array) -> tuple[Array, Array]:
        origins, steps, anchors = priors
        boxes = corners((origins + jax.nn.sigmoid(rows[:, :2])) * steps, jnp.exp(rows[:, 2:4]) * anchors * steps)
        return jax.nn.sigmoid(rows[:, 4]) * self.best_class(rows[:, 5:]), boxes


def grid_priors(grid: Shape, anchors: Anchors) -> np.ndarray:
    """Returns, for each box of a grid, its cell, the size of a cell and its anchor, as (3, boxes, 2)."""
    parts = cells(grid, len(anchors)), 1 / np.array(grid[::-1]), anchors
    return np.array(np.broadcast_arrays(*parts), np.float32).reshape(3, -1, 2)


def anchors_of(values: list[float], needed: int) -> Anchors:
    """Pairs a layer's `biases`. Raises `DefinitionError` if there are fewer than `needed` pairs."""
    if len(values) < 2 * needed:
        raise DefinitionError(f"its {needed} anchors need {2 * needed} biases, but it has {len(values)}.")
    return tuple(zip(values[::2], values[1::2], strict=False))


@layer("YoloDetectionOutput")
class YoloDetectionOutput(Yolo):
    """Turns YOLOv2's grids into detections.
    The classes share a softmax. `biases` gives the anchors' sizes, in cells of the grid.
    """

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.yolo_detection_output_param
        if param.coords != 4:
            raise DefinitionError(f"its coords is {param.coords}, but a box has 4.")
        anchors = anchors_of(param.biases[:], positive(param.num_box, "num_box"))[: param.num_box]
        least = float(np.nextafter(np.float32(param.confidence_threshold), np.float32(-1)))  # an equal score passes
        return cls(
            positive(param.num_classes, "num_classes"), (anchors,) * len(spec.bottom), least, param.nms_threshold
        )

    def best_class(self, logits: Array) -> Array:
        return jax.nn.softmax(logits).max(1)


@layer("Yolov3DetectionOutput")
class Yolov3DetectionOutput(Yolo):
    """Turns YOLOv3's grids into detections.
    Each class has a sigmoid of its own.
    `biases` gives the anchors' sizes in pixels, and `mask` says which of them each bottom uses.
    """

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, count = spec.yolov3_detection_output_param, len(spec.bottom)
        boxes, share = positive(param.num_box, "num_box"), len(param.mask) // count
        if param.mask_group_num != count or len(param.anchors_scale) < count or share < boxes:
            raise DefinitionError(
                f"its {count} bottoms need mask_group_num: {count}, as many anchors_scale and {count * boxes} mask."
            )
        biases = np.array(anchors_of(param.biases[:], max(param.mask) + 1))
        anchors = tuple(
            tuple(map(tuple, (biases[param.mask[i * share :][:boxes]] / positive(scale, "anchors_scale")).tolist()))
            for i, scale in enumerate(param.anchors_scale[:count])
        )
        return cls(positive(param.num_classes, "num_classes"), anchors, param.confidence_threshold, param.nms_threshold)

    def best_class(self, logits: Array) -> Array:
        return jax.nn.sigmoid(logits.max(1))
