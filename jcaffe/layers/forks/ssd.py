"""Defines the layers of SSD, the single-shot detector."""

import math
from collections.abc import Sized
from dataclasses import dataclass
from functools import partial
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter, PriorBoxParameter
from jcaffe.graph import Shape
from jcaffe.kernels.suppression import Suppression, best_of
from jcaffe.kernels.target import Target
from jcaffe.layers.base import Layer, Layout
from jcaffe.layers.call import Call
from jcaffe.layers.checks import needs_axes, one_or_each, positive
from jcaffe.layers.forks.boxes import Detector, cells, shifted
from jcaffe.layers.registry import layer
from jcaffe.padded import Padded

Pair = tuple[float, float]
"""A pair of values for x and y, in that order."""


@layer("PriorBox")
@dataclass(frozen=True)
class PriorBox(Layer):
    """Makes SSD's prior (anchor) boxes for each cell of the first bottom, as fractions of the second bottom's size.
    It reads only the shapes of its bottoms.

    The top is (1, 2, 4 * boxes) whatever the batch: all the boxes, and then their variances.
    """

    sizes: tuple[Pair, ...]  # in pixels
    offsets: tuple[Pair, ...]  # in cells
    variances: tuple[float, ...]
    clip: bool
    image: Pair | None
    step: Pair | None

    bottom_count = range(1, 3)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.prior_box_param
        image, step = _pair(param, "img", "img_size"), _pair(param, "step", "step")
        if image is None and len(spec.bottom) < 2:
            raise DefinitionError("it needs the image as a second bottom, or else an img_size.")
        if len(param.offset_w) != len(param.offset_h) or len(param.width) != len(param.height):
            raise DefinitionError("it needs as many offset_h as offset_w, and as many height as width.")
        for name in ("min_size", "max_size", "aspect_ratio", "variance", "width", "height"):
            if not all(0 < value < math.inf for value in getattr(param, name)):
                raise DefinitionError(f"each {name} must be above 0, but it has {getattr(param, name)}.")
        if param.width and (param.min_size or param.max_size or param.aspect_ratio):
            raise DefinitionError("it has width and height, so it can have no min_size, max_size or aspect_ratio.")
        if param.offset_w and param.HasField("offset"):
            raise DefinitionError("it has offset as well as offset_h and offset_w. Give one or the other.")
        sizes = tuple(zip(param.width, param.height, strict=True)) or _sizes(param)
        offsets = tuple(zip(param.offset_w, param.offset_h, strict=True)) or ((param.offset, param.offset),)
        return cls(
            sizes, offsets, one_or_each(param.variance or [0.1], 4, "variance", "sides"), param.clip, image, step
        )

    def layout(self, *shapes: Shape) -> Layout:
        for shape in shapes:
            needs_axes(shape, "batch", "channels", "height", "width")
        return Layout.READS_EITHER

    def forward(self, call: Call, *bottoms: Array) -> Array:
        grid = call.shape(bottoms[0])[2:]
        image = np.array(self.image or call.shape(bottoms[-1])[:1:-1])
        origins = cells(grid, len(self.sizes) * len(self.offsets))
        centres = (origins[:, None] + np.array(self.offsets)) * (self.step or image / grid[::-1])
        halves = np.array(self.sizes)[:, None] / 2
        boxes = np.concatenate([(centres - halves) / image, (centres + halves) / image], axis=-1).ravel()
        priors = [boxes.clip(0, 1) if self.clip else boxes, np.tile(self.variances, len(boxes) // 4)]
        return jnp.asarray(np.array([priors], np.float32))


def _pair(param: PriorBoxParameter, stem: str, both: str) -> Pair | None:
    given = {field.name: value for field, value in param.ListFields() if field.name.startswith(stem)}
    if given and (given.keys() not in ({both}, {f"{stem}_h", f"{stem}_w"}) or not min(given.values()) > 0):
        raise DefinitionError(f"it needs {both}, or else {stem}_h and {stem}_w, above 0, but has {given}.")
    return (given.get(f"{stem}_w") or given[both], given.get(f"{stem}_h") or given[both]) if given else None


def _sizes(param: PriorBoxParameter) -> tuple[Pair, ...]:
    """Returns the width and height of a cell's boxes: for each min_size a square, a larger one, and one of each ratio.

    The fork rounds min_size and max_size down.
    """
    if not param.min_size or len(param.max_size) not in (0, len(param.min_size)):
        raise DefinitionError("it needs a min_size and, if it has any max_size, one for each.")
    ratios = [1.0]
    for ratio in param.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if param.flip else [ratio]
    sizes: list[Pair] = []
    for index, least in enumerate(map(int, param.min_size)):
        sides = [least, *(math.sqrt(least * int(most)) for most in param.max_size[index : index + 1])]
        sizes += [(side, side) for side in sides] + [(least * r**0.5, least / r**0.5) for r in ratios[1:]]
    return tuple(sizes)


@dataclass(frozen=True)
class BoxCode:
    """The way in which a box is written as four offsets from a prior. All arrays have boxes along their last axis."""

    kind: str  # CORNER, CORNER_SIZE or CENTER_SIZE
    uses_variances: bool  # the offsets are in units of the prior's variances
    pixel: float = 0.0

    def decode(self, priors: Array, variances: Array, offsets: Array) -> Array:
        deltas = offsets * variances if self.uses_variances else offsets
        if self.kind == "CENTER_SIZE":
            return shifted(priors, deltas, self.pixel)
        return priors + (deltas * jnp.tile(_sides(priors), 2) if self.kind == "CORNER_SIZE" else deltas)

    def encode(self, priors: Array, variances: Array, boxes: Array) -> Array:
        deltas, sides = boxes - priors, _sides(priors)
        if self.kind == "CENTER_SIZE":
            deltas = jnp.concatenate(
                [(deltas[..., :2] + deltas[..., 2:]) / 2 / sides, jnp.log(_sides(boxes) / sides)], -1
            )
        elif self.kind == "CORNER_SIZE":
            deltas /= jnp.tile(sides, 2)
        return deltas / variances if self.uses_variances else deltas


def _sides(boxes: Array) -> Array:
    return boxes[..., 2:] - boxes[..., :2]


def priors_of(blob: Array, least: int) -> Array:
    """Returns PriorBox's top as (1 or 2, priors, 4): the boxes, and their variances. It needs `least` of the two."""
    if blob.ndim < 3 or not least <= blob.shape[1] <= 2 or math.prod(blob.shape[2:]) % 4:
        raise DefinitionError(f"its third bottom has the shape {blob.shape}, not PriorBox's (1, 2, 4 * priors).")
    return blob[0].reshape(blob.shape[1], -1, 4)


def per_prior(x: Array, what: str, batch: int, priors: int, width: int) -> Array:
    """Returns a bottom as (batch, priors, width). Raises `DefinitionError`, calling it `what`, if it cannot."""
    if x.size != batch * priors * width or x.shape[:1] != (batch,):
        raise DefinitionError(
            f"{priors} priors with {width} values each need {what} of shape {(batch, priors * width)}, but its bottom "
            f"has {x.shape}. Check num_classes, and the num_output of the layers before it."
        )
    return x.reshape(batch, priors, width)


@layer("DetectionOutput")
@dataclass(frozen=True)
class DetectionOutput(Detector):
    """Turns SSD's offsets, scores and prior boxes into detections, with non-maximum suppression for each class.

    An image's boxes are listed by label and score. RefineDet gives one or two more bottoms: objectness scores, and
    offsets that refine the priors. A fourth bottom alone may be the image instead, to whose size boxes in pixels are
    clipped.
    """

    classes: int
    background: int
    shares_boxes: bool
    code: BoxCode
    clip: bool
    min_score: float
    min_objectness: float
    candidates: int  # of each class. -1 for all
    most: int  # of each image. -1 for all
    groups_by_class: bool  # or else an image's boxes are listed by score alone
    suppression: Suppression

    bottom_count = range(3, 6)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, nms = spec.detection_output_param, spec.detection_output_param.nms_param
        if not (nms.nms_threshold >= 0 and 0 < nms.eta <= 1 and nms.top_k and param.keep_top_k):
            raise DefinitionError(
                "its nms_threshold must not be negative, its eta must be above 0 and at most 1, and its top_k and "
                "keep_top_k must not be 0."
            )
        if (param.num_classes, param.background_label_id) == (1, 0):
            raise DefinitionError("its only class is the background. Count that in num_classes, or make its id -1.")
        pixel = float(not param.normalized_bbox)
        return cls(
            positive(param.num_classes, "num_classes"),
            param.background_label_id,
            param.share_location,
            BoxCode(PriorBoxParameter.CodeType.Name(param.code_type), not param.variance_encoded_in_target, pixel),
            param.clip,
            param.confidence_threshold if param.HasField("confidence_threshold") else -math.inf,
            param.objectness_score,
            nms.top_k,
            param.keep_top_k,
            param.group_by_classes,
            Suppression(nms.nms_threshold, nms.eta, pixel),
        )

    def forward(self, call: Call, offsets: Array, scores: Array, priors: Array, *others: Array) -> Padded:
        priors = priors_of(priors, 1 + self.code.uses_variances)
        widths = {"offsets": 4 if self.shares_boxes else 4 * self.classes, "scores": self.classes}
        widths |= {"objectness scores": 2, "first offsets": 4} if self.is_refined(*(x.shape for x in others)) else {}
        bottoms = zip(widths.items(), (offsets, scores, *others), strict=False)
        batches = [per_prior(x, what, len(offsets), priors.shape[1], width) for (what, width), x in bottoms]
        return self.detections(call, partial(self._detect, call.target, priors, self._far_corner(*others)), *batches)

    @staticmethod
    def is_refined(*others: Sized) -> bool:
        """Tells whether bottoms of these shapes, after the third, are RefineDet's."""
        return [len(shape) for shape in others] not in ([], [4])

    def _far_corner(self, *others: Array) -> Pair:
        """Returns the largest x and y that `clip` lets through."""
        if not (self.clip and self.suppression.pixel):
            return 1, 1
        if [x.ndim for x in others] != [4]:
            raise DefinitionError("to clip with normalized_bbox: false, it needs the image as its fourth bottom.")
        return others[0].shape[3] - 1, others[0].shape[2] - 1

    def _detect(
        self, target: Target, priors: Array, corner: Pair, offsets: Array, scores: Array, *refining: Array
    ) -> tuple[Array, Array]:
        anchors, variances = priors[0], priors[-1]
        if refining:
            scores = jnp.where(refining[0][:, 1:] < self.min_objectness, 0, scores)
        if len(refining) == 2:
            anchors = self.code.decode(anchors, variances, refining[1])
        offsets = offsets.reshape(len(offsets), -1, 4)

        def boxes(labels: Array | np.ndarray, prior_ids: Array) -> Array:
            own = offsets[prior_ids, 0 if self.shares_boxes else labels]
            decoded = self.code.decode(anchors[prior_ids], variances[prior_ids], own)
            return (
                decoded.clip(0, jnp.broadcast_to(np.array(corner * 2, np.float32), decoded.shape))
                if self.clip
                else decoded
            )

        foreground = np.array([label for label in range(self.classes) if label != self.background])
        by_class = scores.T[foreground]
        best, candidates = best_of(jnp.where(by_class > self.min_score, by_class, -jnp.inf), self.candidates)
        most = self.most if self.most > 0 else best.size
        sides = boxes(foreground[:, None], candidates).swapaxes(1, 2)
        groups, members, count = self.suppression(sides, best, most, target)
        if len(foreground) > 1 and self.groups_by_class:
            order = jnp.argsort(jnp.where(jnp.arange(most) < count, groups, len(foreground)), stable=True)
            groups, members = groups[order], members[order]
        labels, prior_ids = jnp.asarray(foreground)[groups], candidates[groups, members]
        return jnp.column_stack(
            [labels.astype(scores.dtype), scores[prior_ids, labels], boxes(labels, prior_ids)]
        ), count
