"""Defines SSD's layer that marks each detection as a true or a false positive."""

from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.annotations import read_image_sizes
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Role, Shape
from jcaffe.kernels.matching import overlaps
from jcaffe.layers.base import Blob, Layer
from jcaffe.layers.call import Call
from jcaffe.layers.checks import positive
from jcaffe.layers.forks.ground_truth import GroundTruth
from jcaffe.layers.registry import layer
from jcaffe.padded import Padded


@layer("DetectionEvaluate")
@dataclass(frozen=True)
class DetectionEvaluate(Layer):
    """Compares detections with the true boxes.
    A solver's test and `jcaffe test` turn its top into the mean average precision.

    The top is (1, 1, rows, 5). Each class has a row of -1, its label, its number of true boxes, -1 and -1. Then each
    detection has one of image, label, score, true positive and false positive. A hit on a box that is left out as
    difficult is neither.
    """

    classes: int
    background: int
    threshold: float
    counts_difficult: bool
    sizes: bytes  # the height and width of each test image as float32, if overlaps are to be measured in pixels

    bottom_count = 2
    takes_padded = True

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, resize = spec.detection_evaluate_param, spec.detection_evaluate_param.resize_param
        if not param.overlap_threshold > 0:
            raise DefinitionError(f"its overlap_threshold is {param.overlap_threshold:g}, but must be above 0.")
        if resize.resize_mode == resize.FIT_LARGE_SIZE_AND_PAD or resize.height_scale or resize.width_scale:
            raise DefinitionError(
                "Not supported: a resize_param that pads or has a height_scale or width_scale. Remove it and the "
                "name_size_file, and overlaps are measured in the resized image."
            )
        sizes = read_image_sizes(param.name_size_file).tobytes() if param.name_size_file else b""
        classes, background = positive(param.num_classes, "num_classes"), param.background_label_id
        return cls(classes, background, param.overlap_threshold, param.evaluate_difficult_gt, sizes)

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        return {"position": Blob((1,), role=Role.CARRY)} if self.sizes else {}

    def forward(self, call: Call, detections: Any, labels: Array | Padded) -> Padded:
        found = jnp.where(detections.mask, detections.data, -1) if isinstance(detections, Padded) else detections
        if found.ndim != 4 or found.shape[:2] != (1, 1) or found.shape[3] != 7:
            raise DefinitionError(f"its detections have the shape {found.shape}, but need (1, 1, rows, 7).")
        found, truth = lax.stop_gradient(found[0, 0]), GroundTruth.of(call, labels, self.classes, self.background)
        call.fault(jnp.isnan(found).any(), "there is a NaN in its detections.")
        is_found = (found[:, 0] != -1) & (found[:, 1] != -1)
        pairs = (found[:, :1] == truth.images[None]) & (found[:, 1:2] == truth.labels[None]) & truth.real[None]
        # The fork sorts by score only where there is something to hit.
        order = jnp.lexsort((jnp.where(pairs.any(1), -found[:, 2], 0), found[:, 1], found[:, 0], ~is_found))
        found, pairs, is_found = found[order], pairs[order], is_found[order]

        overlap = jnp.where(pairs, self._overlaps(call, found, truth.boxes), -1)
        nearest, hits, numbers = overlap.argmax(1), overlap.max(1) >= self.threshold, jnp.arange(len(found))
        first = jnp.full(len(truth.real), len(found)).at[nearest].min(jnp.where(hits, numbers, len(found)))
        counted = truth.real & (self.counts_difficult | ~truth.difficult)
        is_true, is_left_out = hits & (first[nearest] == numbers), hits & ~counted[nearest]
        marks = jnp.column_stack([found[:, :3], is_true & ~is_left_out, ~is_true & ~is_left_out])

        classes = np.array([label for label in range(self.classes) if label != self.background], np.int32)
        totals, nothing = (
            ((truth.labels[None] == classes[:, None]) & counted[None]).sum(1),
            -np.ones(len(classes), np.float32),
        )
        rows = jnp.concatenate([jnp.column_stack([nothing, classes, totals, nothing, nothing]), marks])
        return Padded(rows[None, None], len(classes) + is_found.sum(dtype=jnp.int32), 2)

    def _overlaps(self, call: Call, found: Array, boxes: Array) -> Array:
        """Returns the overlap of each detection with each true box. The detections are in order of their images."""
        if not self.sizes:
            return overlaps(found[:, None, 3:], boxes[None])
        # As in the fork, each image that has a row among the detections takes the next size.
        sizes, images = np.frombuffer(self.sizes, np.float32).reshape(-1, 2), found[:, 0]
        is_first = (images != -1) & ~jnp.tril(images[:, None] == images[None], -1).any(1)
        ranks, start = (
            (is_first[None] & (images[None] < images[:, None])).sum(1),
            call.blobs["position"].astype(jnp.int32),
        )
        call.updates["position"] = ((start + is_first.sum()) % len(sizes)).astype(call.target.dtype)
        scales = jnp.tile(jnp.asarray(sizes)[(start + ranks) % len(sizes), ::-1], 2)[:, None]
        return overlaps(found[:, None, 3:].clip(0, 1) * scales, boxes[None].clip(0, 1) * scales, pixel=1)
