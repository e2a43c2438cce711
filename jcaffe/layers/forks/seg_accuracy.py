"""Defines DeepLab's scores of a segmentation."""

from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
from jax import Array

from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Role, Shape
from jcaffe.layers.base import Blob, Layer
from jcaffe.layers.call import Call
from jcaffe.layers.checks import axis_index
from jcaffe.layers.functions import propagate_nan
from jcaffe.layers.loss import Labels
from jcaffe.layers.registry import layer


@layer("SegAccuracy")
@dataclass(frozen=True)
class SegAccuracy(Layer):
    """Computes a batch's pixel accuracy, its classes' mean recall and their mean IoU, as a top of shape (1, 1, 1, 3).

    As in the fork, a class that is neither present nor predicted has an IoU of 1. With `reset: false` the counts go on
    from batch to batch.
    """

    ignore_labels: tuple[int, ...]
    resets: bool

    bottom_count = 2

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(tuple(spec.seg_accuracy_param.ignore_label), spec.seg_accuracy_param.reset)

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        classes = shapes[0][axis_index(1, shapes[0], "channel axis")]
        return {} if self.resets else {"counts": Blob((1, 3, classes), role=Role.CARRY)}

    def forward(self, call: Call, x: Array, label: Array) -> Array:
        for ignored in self.ignore_labels[1:]:
            label = jnp.where(jnp.trunc(label) == ignored, self.ignore_labels[0], label)
        labels, classes = Labels.of(call, x, label, 1, *self.ignore_labels[:1]), x.shape[1]
        predicted = classes - 1 - x[:, ::-1].argmax(1, keepdims=True)  # a tie goes to the higher class
        hits = labels.counted & (predicted == labels.classes)
        pairs = (labels.classes, hits), (labels.classes, labels.counted), (predicted, labels.counted)
        counts = jnp.stack(
            [jnp.zeros(classes, jnp.int32).at[each].add(counted.astype(jnp.int32)) for each, counted in pairs]
        )
        if not self.resets:
            (counts,) = call.updates["counts"] = call.blobs["counts"] + counts[None]
        right, present, found = counts.astype(x.dtype)
        union = present + found - right
        recall = (right / jnp.maximum(present, 1)).sum() / jnp.maximum((present > 0).sum(), 1)
        scores = [right.sum() / jnp.maximum(present.sum(), 1), recall, jnp.where(union > 0, right / union, 1).mean()]
        return propagate_nan(jnp.stack(scores), x.max()).reshape(1, 1, 1, 3)
