"""Defines the losses and Accuracy. The first top of each is a scalar."""

import math
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import relu

from jcaffe.errors import DefinitionError
from jcaffe.formats.blobs import read_blob
from jcaffe.formats.schema import AccuracyParameter, HingeLossParameter, LayerParameter, LossParameter
from jcaffe.graph import Shape
from jcaffe.layers.base import Axes, Flow, Layer, Mixing
from jcaffe.layers.call import Call
from jcaffe.layers.checks import axis_index, positive
from jcaffe.layers.functions import as_rows, floored, indices, propagate_nan, safe_sqrt
from jcaffe.layers.registry import layer

_SMALLEST_FLOAT = float(np.finfo(np.float32).tiny)
_SMALLEST_PROBABILITY = 1e-20


class Loss(Layer):
    """The base of losses: a sum of one term for each row of the bottoms, divided by the number of rows."""

    bottom_count: ClassVar[int | range] = 2
    is_loss = True

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        return Flow(None, Mixing.SUM) if set(axes) == {0} else None


class Pairwise(Loss):
    """A loss that compares its bottoms value by value. If they have the same shape, any axis may be padded."""

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        is_alike = len(set(shapes)) == len(set(axes)) == 1
        return Flow(None, Mixing.SUM) if is_alike else super().flow(axes, *shapes)


def mean_of_rows(call: Call, terms: Array) -> Array:
    """Sums `terms` and divides by the number of rows, leaving padding out of both."""
    return jnp.where(call.real(terms), terms, 0).sum() / jnp.maximum(call.count(terms, (0,)), 1)


def shaped_like(x: Array, other: Array) -> Array:
    """Returns `other` reshaped like `x`. Caffe pairs their values one to one, and never broadcasts.

    Raises `DefinitionError` unless both have as many rows and as many values.
    """
    if x.size != other.size or x.shape[:1] != other.shape[:1] or not x.ndim:
        raise DefinitionError(
            f"its bottoms need as many rows and values, but have the shapes {x.shape}, {other.shape}."
        )
    return other.reshape(x.shape)


def softmax_cross_entropy(log_p: Array) -> Array:
    """Returns the loss of each label from its log-probability. As in Caffe it is capped, and its gradient is not."""
    return -floored(log_p, math.log(_SMALLEST_FLOAT))


def sigmoid_cross_entropy(x: Array, target: Array) -> Array:
    """Returns the loss of each logit, for a target between 0 and 1."""
    return target * jax.nn.softplus(-x) + (1 - target) * jax.nn.softplus(x)


class Labels(NamedTuple):
    """Integer labels, shaped like the scores but with a class axis of length 1."""

    classes: Array
    counted: Array  # false for the ignored label, and for padding

    @classmethod
    def of(cls, call: Call, scores: Array, labels: Array, axis: int, ignored: int | None = None) -> Self:
        """Checks and converts a label blob, for scores with their classes on `axis`. It skips the label `ignored`."""
        shape = (*scores.shape[:axis], 1, *scores.shape[axis + 1 :])
        if labels.size != math.prod(shape):
            raise DefinitionError(
                f"scores of shape {scores.shape} need {math.prod(shape)} labels, as in the shape "
                f"{shape[:axis] + shape[axis + 1 :]}, but the label blob has the shape {labels.shape}."
            )
        labels = labels.reshape(shape)
        counted = _not_ignored(labels, ignored) & call.real(labels)
        return cls(indices(call, labels, scores.shape[axis], "a label", counted), counted)

    def marks(self, scores: Array, axis: int) -> Array:
        """Returns the labels one-hot, as a boolean mask shaped like `scores`."""
        return self.classes == lax.broadcasted_iota(jnp.int32, scores.shape, axis)

    def pick(self, scores: Array, axis: int) -> Array:
        """Returns the score of each label's class, with a class axis of length 1."""
        return jnp.where(self.marks(scores, axis), scores, 0).sum(axis, keepdims=True)


def _not_ignored(labels: Array, ignored: int | None) -> Array:
    return jnp.ones(labels.shape, bool) if ignored is None else jnp.trunc(labels) != ignored


def _ignore_label(param: LossParameter | AccuracyParameter) -> int | None:
    return param.ignore_label if param.HasField("ignore_label") else None


@dataclass(frozen=True)
class Normalization:
    """The settings of a `loss_param`: which label is ignored, and what the sum over the others is divided by."""

    mode: str
    ignore_label: int | None

    @classmethod
    def parse(cls, param: LossParameter, default: str = "VALID", weighs_classes: bool = False) -> Self:
        if param.weight_by_label_freqs and not weighs_classes:
            raise DefinitionError(
                "Not supported: weight_by_label_freqs in this type of layer. Only SoftmaxWithLoss has it."
            )
        mode = default
        if param.HasField("normalization"):
            mode = param.NormalizationMode.Name(param.normalization)
        elif param.HasField("normalize"):
            mode = "VALID" if param.normalize else "BATCH_SIZE"
        return cls(mode, _ignore_label(param))

    def __call__(self, call: Call, terms: Array, counted: Array, axis: int) -> Array:
        """Returns the normalised sum of the `terms` that are `counted`.

        `terms` has one value for each label, and its axes before `axis` are the batch.
        """
        if self.mode == "VALID":
            divisor: Array | int = counted.sum()
        else:
            divisor = call.count(terms, range({"FULL": terms.ndim, "BATCH_SIZE": axis, "NONE": 0}[self.mode]))
        return jnp.where(counted, terms, 0).sum() / jnp.maximum(divisor, 1)


@dataclass(frozen=True)
class Classifying(Loss):
    """A loss or metric that takes scores with a class axis, and a label for each position on the other axes."""

    axis: int

    top_count = range(1, 3)

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        """Follows an axis that the labels have in the same place as the scores, though they may lack the class axis."""
        (axis, label_axis, *others), (scores, labels, *_) = axes, shapes
        classes = axis_index(self.axis, scores)
        if axis is None or label_axis is None or axis == classes or set(others) - {None}:
            return None
        before = math.prod(size for index, size in enumerate(scores[:axis]) if index != classes)
        return Flow(axis, Mixing.SUM) if math.prod(labels[:label_axis]) == before else None


@layer("SoftmaxWithLoss")
@dataclass(frozen=True)
class SoftmaxWithLoss(Classifying):
    """Computes the softmax cross-entropy between logits and labels, -log(softmax(x)[label]).
    By default the loss is averaged over the labels that are not ignored. A second top holds the softmax.

    As in SegNet, each term may be weighted by its label's class. The weights do not enter the divisor.
    """

    normalization: Normalization
    class_weights: tuple[float, ...] | None = field(default=None, kw_only=True)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.loss_param
        weights = tuple(param.class_weighting) if param.weight_by_label_freqs else None
        return cls(spec.softmax_param.axis, Normalization.parse(param, weighs_classes=True), class_weights=weights)

    def forward(self, call: Call, x: Array, label: Array, *others: Array) -> tuple[Array, Array]:
        axis = axis_index(self.axis, x.shape)
        labels = Labels.of(call, x, label, axis, self.normalization.ignore_label)
        log_p = jax.nn.log_softmax(x, axis)
        return self.normalization(call, self.costs(log_p, labels, axis, *others), labels.counted, axis), jnp.exp(log_p)

    def costs(self, log_p: Array, labels: Labels, axis: int, *others: Array) -> Array:
        """Returns the loss of each label from the log-probabilities, shaped like `labels.classes`."""
        costs = softmax_cross_entropy(labels.pick(log_p, axis))
        if (weights := self.class_weights) is None:
            return costs
        if len(weights) != log_p.shape[axis]:
            raise DefinitionError(f"it has {len(weights)} class_weighting values, but {log_p.shape[axis]} classes.")
        return costs * jnp.asarray(weights, jnp.float32)[labels.classes]


@layer("InfogainLoss")
@dataclass(frozen=True)
class InfogainLoss(SoftmaxWithLoss):
    """Computes a softmax cross-entropy in which a matrix H weights each pair of true and predicted classes.
    A sample costs -sum(H[label] * log(softmax(x))). H is a third bottom, or the blob in the file `source`.
    """

    matrix: bytes | None  # float32 values

    bottom_count = range(2, 4)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param, from_file = spec.infogain_loss_param, len(spec.bottom) == 2
        if from_file and not param.source:
            raise DefinitionError("it needs its matrix: a third bottom, or infogain_loss_param { source: ... }.")
        matrix = read_blob(param.source, DefinitionError).tobytes() if from_file else None
        return cls(param.axis, Normalization.parse(spec.loss_param), matrix)

    def costs(self, log_p: Array, labels: Labels, axis: int, *others: Array) -> Array:
        matrix = others[0] if self.matrix is None else jnp.asarray(np.frombuffer(self.matrix, np.float32))
        count = log_p.shape[axis]
        if matrix.size != count * count:
            raise DefinitionError(f"{count} classes need a {count} by {count} matrix, not {matrix.size} values.")
        gains = jnp.moveaxis(matrix.reshape(count, count)[labels.classes.squeeze(axis)], -1, axis)
        return -(gains * floored(log_p, math.log(_SMALLEST_PROBABILITY))).sum(axis, keepdims=True)


@layer("Accuracy")
@dataclass(frozen=True)
class Accuracy(Classifying):
    """Computes the fraction of samples whose label is among the `top_k` best scores.
    A second top holds that fraction for each class.
    """

    top_k: int
    ignore_label: int | None
    void_label: int | None = None  # it may lie beyond the classes, and is then a miss

    is_loss = False

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.accuracy_param
        if param.HasField("void_label") and param.HasField("ignore_label"):
            raise DefinitionError("it has both ignore_label and void_label. Keep one.")
        void_label = param.void_label if param.HasField("void_label") else None
        return cls(param.axis, positive(param.top_k, "top_k"), _ignore_label(param), void_label)

    def classless_label(self, classes: int) -> int | None:
        """Returns the label that stands for none of so many classes, if there is one."""
        return self.ignore_label if self.void_label is None or 0 <= self.void_label < classes else self.void_label

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        return super().flow(axes, *shapes) and Flow(None, Mixing.SUM)

    def forward(self, call: Call, x: Array, label: Array) -> tuple[Array, Array]:
        axis = axis_index(self.axis, x.shape)
        if self.top_k > x.shape[axis]:
            raise DefinitionError(f"its top_k is {self.top_k}, but the shape {x.shape} has {x.shape[axis]} classes.")
        labels = Labels.of(call, x, label, axis, self.classless_label(x.shape[axis]))
        own, classes = labels.pick(x, axis), lax.broadcasted_iota(jnp.int32, x.shape, axis)
        # As in Caffe 1.0, a tie goes to the higher class.
        behind = (x < own) | ((x == own) & (classes <= labels.classes))
        right = (~behind).sum(axis, keepdims=True) < self.top_k
        seen, others = labels.marks(x, axis) & labels.counted, [i for i in range(x.ndim) if i != axis]
        hits = jnp.where(seen, propagate_nan(right.astype(x.dtype), x.max(axis, keepdims=True)), 0).sum(others)
        totals = seen.sum(others, x.dtype)
        total = totals.sum() if self.void_label is None else call.count(labels.classes, range(x.ndim))
        return hits.sum() / jnp.maximum(total, 1), hits / jnp.maximum(totals, 1)


@layer("MultinomialLogisticLoss")
@dataclass(frozen=True)
class MultinomialLogisticLoss(Loss):
    """Computes the cross-entropy of probabilities, which is the mean of -log(x[label])."""

    def forward(self, call: Call, x: Array, label: Array) -> Array:
        rows = as_rows(x)
        labels = Labels.of(call, rows, label, 1)
        costs = -jnp.log(floored(labels.pick(rows, 1), _SMALLEST_PROBABILITY))
        return mean_of_rows(call, costs)


@layer("HingeLoss")
@dataclass(frozen=True)
class HingeLoss(Loss):
    """Computes the one-vs-all hinge loss, averaged over the batch.
    The label's score costs max(0, 1 - x), and each other score costs max(0, 1 + x). `norm: L2` squares the costs.
    """

    squared: bool

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(spec.hinge_loss_param.norm == HingeLossParameter.L2)

    def forward(self, call: Call, x: Array, label: Array) -> Array:
        rows = as_rows(x)
        labels = Labels.of(call, rows, label, 1)
        margins = relu(1 + jnp.where(labels.marks(rows, 1), -rows, rows))
        return mean_of_rows(call, margins * margins if self.squared else margins)


@layer("SigmoidCrossEntropyLoss")
@dataclass(frozen=True)
class SigmoidCrossEntropyLoss(Pairwise):
    """Computes the binary cross-entropy between logits x and targets t.
    A value costs -t * log(sigmoid(x)) - (1 - t) * log(1 - sigmoid(x)). By default the sum of the costs is divided by N.

    HED's balances the classes: within each image, a target of 1 is weighted by the share of 0s, and the reverse.
    """

    normalization: Normalization
    balances: bool = False

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(Normalization.parse(spec.loss_param, default="BATCH_SIZE"), spec.loss_param.balance_classes)

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        return None if self.balances and axes[0] else super().flow(axes, *shapes)

    def forward(self, call: Call, x: Array, target: Array) -> Array:
        target = shaped_like(x, target)
        counted = _not_ignored(target, self.normalization.ignore_label) & call.real(x)
        costs = sigmoid_cross_entropy(x, target)
        if self.balances:
            ones, zeros = (((target == value) & counted).sum(range(1, x.ndim), keepdims=True) for value in (1, 0))
            weighted = costs * jnp.where(target == 1, zeros, ones) / jnp.maximum(ones + zeros, 1)
            # In the fork any other target adds nothing to the loss, but has its whole gradient.
            costs = jnp.where((target == 0) | (target == 1), weighted, costs - lax.stop_gradient(costs))
        return self.normalization(call, costs, counted, axis=1)


@layer("EuclideanLoss")
@dataclass(frozen=True)
class EuclideanLoss(Pairwise):
    """Computes half the squared distance between its bottoms, averaged over the batch: sum((a - b)^2) / 2N.
    In O-CNN's nets, `normalization` may replace N by the product of all sizes but the channels', or by 1.
    """

    mode: str

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.loss_param
        return cls(Normalization.parse(param).mode if param.HasField("normalization") else "BATCH_SIZE")

    def forward(self, call: Call, a: Array, b: Array) -> Array:
        axes = {"BATCH_SIZE": (0,), "NONE": ()}.get(self.mode, (0, *range(2, a.ndim)))
        total = jnp.where(call.real(a), jnp.square(a - shaped_like(a, b)), 0).sum()
        return total / (2 * jnp.maximum(call.count(a, axes), 1))


@layer("ContrastiveLoss")
@dataclass(frozen=True)
class ContrastiveLoss(Loss):
    """Pulls similar pairs of samples together, and pushes other pairs at least `margin` apart.
    The third bottom is 1 for a similar pair.
    For a pair at the distance d, the cost is d^2 if it is similar, and otherwise max(margin - d, 0)^2.
    The loss is half the mean cost.

    With `legacy_version`, a pair that is not similar costs max(margin - d^2, 0).
    """

    margin: float
    legacy_version: bool

    bottom_count = 3

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(spec.contrastive_loss_param.margin, spec.contrastive_loss_param.legacy_version)

    def forward(self, call: Call, a: Array, b: Array, similar: Array) -> Array:
        differences = as_rows(a - shaped_like(a, b))
        if similar.size != len(a):
            raise DefinitionError(
                f"{len(a)} pairs need as many labels, but the label blob has the shape {similar.shape}."
            )
        squares = jnp.square(differences).sum(axis=1)
        apart = relu(self.margin - squares) if self.legacy_version else relu(self.margin - safe_sqrt(squares)) ** 2
        costs = jnp.where(jnp.trunc(similar.ravel()) != 0, squares, apart)
        return mean_of_rows(call, propagate_nan(costs, similar.ravel())) / 2
