"""Defines the layer that trains YOLOv3 in MobileNet-YOLO. Every array has a fixed shape, whatever the boxes."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers.base import Layer, Layout
from jcaffe.layers.call import Call
from jcaffe.layers.checks import needs_axes, positive
from jcaffe.layers.forks import overlaps
from jcaffe.layers.forks.annotated_data import YOLO_ROWS
from jcaffe.layers.forks.yolo import Anchors, anchors_of, grid_priors
from jcaffe.layers.functions import with_gradient_of
from jcaffe.layers.registry import layer


class Matches(NamedTuple):
    """Each pair of one image's true boxes and a grid's anchors, in the order in which the fork visits them."""

    slots: Array  # the index of the prediction for that anchor, in the cell that holds the box's centre
    visits: Array  # how often the fork trains that prediction on that box: 0, 1 or 2
    labels: Array
    boxes: Array
    is_first: Array  # of the visited pairs that share a slot
    is_last: Array


@layer("Yolov3")
@dataclass(frozen=True)
class Yolov3(Layer):
    """Computes YOLOv3's loss for one grid.
    Its labels have the shape (N, 1, rows, 5), and each row holds a class, counted from 0, and a box's centre and size.

    As in Darknet, the gradient is an error for each output, and the loss only reports their squares, per image.
    Rows of zeros are padding.
    """

    classes: int
    anchors: Anchors  # those of all the grids, in this one's cells
    mask: tuple[int, ...]  # this grid's
    ignore_threshold: float
    match_threshold: float
    object_scale: float
    class_scale: float
    smoothing: float
    is_focal: bool
    through_sigmoid: bool
    measure: str  # MSE, or one of `overlaps`'
    coord_scale: float
    iou_normalizer: float
    max_delta: float
    accumulates: bool

    bottom_count = 2
    is_loss = True

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.yolov3_param
        mask = tuple(param.mask[: positive(param.num, "num")])
        if len(set(mask)) < param.num:
            raise DefinitionError(f"its num is {param.num}, so it needs as many different mask, not {list(mask)}.")
        anchors = np.array(anchors_of(param.biases[:], max(mask) + 1)) / positive(param.anchors_scale, "anchors_scale")
        if not (anchors > 0).all():
            raise DefinitionError("its biases are the anchors' widths and heights, so each must be above 0.")
        if not param.thresh >= 0:
            raise DefinitionError(f"its thresh is {param.thresh:g}, but must be at least 0.")
        return cls(
            classes=positive(param.num_class, "num_class"),
            anchors=tuple(map(tuple, anchors.tolist())),
            mask=mask,
            ignore_threshold=param.thresh,
            match_threshold=param.iou_thresh,
            object_scale=param.object_scale if param.use_logic_gradient else 1.0,
            class_scale=param.class_scale,
            smoothing=param.label_smooth_eps,
            is_focal=param.use_focal_loss,
            through_sigmoid=param.use_logic_gradient,
            measure=param.IOU_LOSS.Name(param.iou_loss),
            coord_scale=param.coord_scale,
            iou_normalizer=param.iou_normalizer,
            max_delta=param.max_delta,
            accumulates=param.accumulate,
        )

    def layout(self, *shapes: Shape) -> Layout:
        grid, labels = shapes
        needs_axes(grid, "batch", "channels", "height", "width")
        if grid[1] != (needed := len(self.mask) * (5 + self.classes)):
            raise DefinitionError(
                f"{len(self.mask)} boxes of {self.classes} classes need {needed} channels, but its bottom has the "
                f"shape {grid}. Set num_output: {needed} in the layer before it."
            )
        has_rows = len(labels) == 4 and labels[1::2] == (1, 5)
        if labels[:1] != grid[:1] or not (has_rows or np.prod(labels[1:]) == 5 * YOLO_ROWS):
            raise DefinitionError(
                f"its labels have the shape {labels}, but need ({grid[0]}, 1, rows, 5), with rows of class, centre x "
                "and y, width and height. AnnotatedData gives those with yolo_data_type: 1."
            )
        return Layout.CAFFE

    def forward(self, call: Call, grid: Array, labels: Array) -> Array:
        batch, _, *size = grid.shape
        logits = grid.transpose(0, 2, 3, 1).reshape(batch, -1, 5 + self.classes)
        is_size = np.isin(np.arange(5 + self.classes), (2, 3))[None, None]
        outputs = lax.stop_gradient(jnp.where(is_size, logits, jax.nn.sigmoid(logits)))
        truth = self._checked(call, lax.stop_gradient(labels).reshape(batch, -1, 5))
        errors, shortfall, visits = jax.vmap(lambda *each: self._errors(tuple(size), *each))(outputs, *truth)
        if self.measure == "MSE":
            loss = jnp.square(errors).sum()
        else:
            mean_shortfall = shortfall.sum() / jnp.maximum(visits.sum(), 1)
            loss = jnp.square(errors[..., 4:]).sum() + self.iou_normalizer * mean_shortfall
        if self.through_sigmoid:
            if self.measure != "MSE":  # the fork has by now overwritten the centres with their logits
                outputs = outputs.at[..., :2].set(lax.stop_gradient(logits[..., :2]))
            errors *= jnp.where(is_size, 1, outputs * (1 - outputs))
        return with_gradient_of((errors * logits).sum(), loss) / batch

    def _checked(self, call: Call, rows: Array) -> tuple[Array, Array, Array]:
        """Records checks of the labels, and returns their classes, their boxes and which of them are real."""
        labels, boxes = rows[..., 0], rows[..., 1:]
        real = (boxes != 0).any(-1)
        problems = {
            f"a box's class is outside the range 0 to {self.classes - 1}.": ~((labels >= 0) & (labels < self.classes)),
            "a box's centre is outside its image. Boxes are in fractions of the image's size, and not pixels.": ~(
                (boxes[..., :2] >= 0) & (boxes[..., :2] <= 1)
            ).all(-1),
            "a box's width and height must be finite and above 0.": ~(
                (boxes[..., 2:] > 0) & jnp.isfinite(boxes[..., 2:])
            ).all(-1),
        }
        for message, found in problems.items():
            call.fault(found & real, message)
            real &= ~found
        return jnp.where(real, labels, 0).astype(jnp.int32), jnp.where(real[..., None], boxes, 0.5), real

    def _errors(self, size: Shape, outputs: Array, labels: Array, boxes: Array, real: Array) -> tuple[Array, ...]:
        """Returns the error of each of an image's outputs, its matches' sum of 1 - overlap, and their count."""
        cells, steps, anchors = map(jnp.asarray, grid_priors(size, tuple(self.anchors[n] for n in self.mask)))
        predicted = jnp.hstack([(cells + outputs[:, :2]) * steps, jnp.exp(outputs[:, 2:4]) * anchors * steps])
        is_near = overlaps.overlap(predicted[:, None], boxes[None], self.measure) > self.ignore_threshold
        is_ignored = (is_near & real[None]).any(1)
        matches = self._matches(size, labels, boxes, real)
        slots, own = matches.slots, outputs[matches.slots]

        shortfall = jnp.zeros((), outputs.dtype)
        if self.measure == "MSE":
            in_cells = matches.boxes / jnp.tile(steps[slots], (1, 2))
            targets = jnp.hstack([in_cells[:, :2] - cells[slots], jnp.log(in_cells[:, 2:] / anchors[slots])])
            box_errors = self.coord_scale * (2 - matches.boxes[:, 2:].prod(1, keepdims=True)) * (own[:, :4] - targets)
            weights = matches.is_last
        else:
            slopes = self.iou_normalizer * overlaps.slopes(predicted[slots], matches.boxes, self.measure)
            slopes = jnp.nan_to_num(slopes.at[:, 2:].multiply(jnp.exp(own[:, 2:4])), posinf=0, neginf=0)
            box_errors = -slopes.clip(-self.max_delta, self.max_delta)
            weights = matches.visits if self.accumulates else matches.is_last
            reported = overlaps.overlap(
                predicted[slots], matches.boxes, {"IOU": "DIOU"}.get(self.measure, self.measure)
            )
            shortfall = jnp.where(matches.visits > 0, matches.visits * (1 - reported), 0).sum()

        def by_slot(values: Array, weights: Array) -> Array:
            terms = jnp.where(weights[:, None] > 0, weights[:, None] * values, 0)
            return jnp.zeros((len(outputs), values.shape[1]), outputs.dtype).at[slots].add(terms)

        objectness, is_matched = outputs[:, 4:5], by_slot(jnp.ones((len(slots), 1), outputs.dtype), matches.visits) > 0
        unmatched = jnp.where(is_ignored[:, None], 0, objectness)
        object_errors = jnp.where(is_matched, self.object_scale * (objectness - 1), unmatched)
        # A slot's first visit sets the errors of all classes. Each later one sets only that of its own class.
        one_hot = jax.nn.one_hot(matches.labels, self.classes, dtype=outputs.dtype)
        first = by_slot(self._class_errors(own[:, 5:], one_hot), matches.is_first)
        is_revisited = by_slot(one_hot, matches.visits - matches.is_first) > 0
        class_errors = self.class_scale * jnp.where(is_revisited, outputs[:, 5:] - (1 - self.smoothing / 2), first)
        return jnp.hstack([by_slot(box_errors, weights), object_errors, class_errors]), shortfall, matches.visits.sum()

    def _class_errors(self, scores: Array, one_hot: Array) -> Array:
        if not self.is_focal:
            return scores - (one_hot * (1 - self.smoothing) + self.smoothing / 2)
        p = (scores * one_hot).sum(1, keepdims=True) + 1e-15
        return (scores - one_hot) * (p - 1) * (2 * p * jnp.log(p) + p - 1) / 2

    def _matches(self, size: Shape, labels: Array, boxes: Array, real: Array) -> Matches:
        """Matches each box to its best anchor, if that is this grid's, and to any other that fits it well enough."""
        extent, mask = np.array([size[::-1]], np.int32), np.array([self.mask])
        shapes = np.pad(np.divide(self.anchors, extent, dtype=np.float32), ((0, 0), (2, 0)))
        fits = overlaps.overlap(jnp.asarray(shapes)[None], boxes.at[:, :2].set(0)[:, None], self.measure)
        best = jnp.where(fits.max(1) > 0, fits.argmax(1), -1)[:, None]
        is_best = best == mask
        # The fork means to pass over the best anchor here, but takes its place in the mask for its number.
        passed_over = jnp.where(is_best.any(1, keepdims=True), is_best.argmax(1, keepdims=True), best)
        is_close = (fits[:, mask[0]] > self.match_threshold) & (mask != passed_over) & (self.match_threshold < 1)
        visits = ((is_best.astype(jnp.int32) + is_close) * real[:, None]).ravel()

        x, y = jnp.minimum((boxes[:, :2] * extent).astype(jnp.int32), extent - 1).T
        count = len(self.mask)
        slots = ((y * size[1] + x)[:, None] * count + np.arange(count)[None]).ravel()
        order, total = jnp.arange(len(slots)), size[0] * size[1] * count
        first = jnp.full(total, len(slots)).at[slots].min(jnp.where(visits > 0, order, len(slots)))
        last = jnp.full(total, -1).at[slots].max(jnp.where(visits > 0, order, -1))
        labels, boxes = (jnp.repeat(each, count, axis=0) for each in (labels, boxes))
        return Matches(slots, visits, labels, boxes, first[slots] == order, last[slots] == order)
