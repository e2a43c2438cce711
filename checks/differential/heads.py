"""What ends a branch: a loss, and perhaps a score beside it."""

import math
from typing import Any

import numpy as np

from checks.differential.draft import Blob, Move, PendingDatabase, resized


def _loss(draft: PendingDatabase, kind: str, bottoms: list[Blob], **fields: Any) -> Blob:
    return draft.aside(kind, bottoms, [()], **draft.some(loss_weight=[draft.pick(0.3, 2, -0.5)]) | fields)[0]


def _loss_param(draft: PendingDatabase, classes: int) -> dict[str, Any]:
    mode = draft.pick({"normalize": draft.chance(0.5)}, {"normalization": draft.pick("FULL", "BATCH_SIZE", "NONE")}, {})
    return mode | draft.some(ignore_label=draft.between(0, classes - 1))


def euclidean(draft: PendingDatabase, x: Blob) -> Blob:
    if not x.has_old_axes:
        x = draft.aside("Flatten", [x], [(x.shape[0], x.size // x.shape[0])])[0]
    return _loss(draft, "EuclideanLoss", draft.random.sample([x, draft.given(x.shape, _noise)], 2))


def _noise(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return 3 * random.standard_normal(shape)


def classifier(draft: PendingDatabase, x: Blob) -> Blob | None:
    """Accuracy ignores no label that could be the only one, where Caffe's is NaN."""
    axis = draft.pick(1, 1, draft.between(1, 4))
    if axis >= len(x.shape) or (classes := x.shape[axis]) < 2:
        return None
    labels = draft.indices(draft.pick(resized(x.shape, axis, 1), (*x.shape[:axis], *x.shape[axis + 1 :])), classes)
    spelt, loss_param = {"axis": draft.axis(axis, x)}, _loss_param(draft, classes)
    if x.is_small and draft.chance(0.4):
        param = (
            spelt | {"top_k": draft.between(1, classes - 1)} | (draft.some(ignore_label=0) if labels.size > 30 else {})
        )
        draft.aside("Accuracy", [x, labels], [(), (classes,)][: draft.between(1, 2)], accuracy_param=param)
    if draft.net.force_backward or draft.chance(0.5):
        return _loss(draft, "SoftmaxWithLoss", [x, labels], softmax_param=spelt, loss_param=loss_param)
    loss_param.pop("normalize", None)  # InfogainLoss refuses the older spelling
    gains = draft.given((1, 1, classes, classes), np.random.Generator.random)
    return _loss(draft, "InfogainLoss", [x, labels, gains], infogain_loss_param=spelt, loss_param=loss_param)


def one_of_each_row(draft: PendingDatabase, x: Blob) -> Blob | None:
    if len(x.shape) < 2 or not (x.has_old_axes and x.is_small):
        return None
    labels = draft.indices(x.shape[:1], math.prod(x.shape[1:]))
    if draft.chance(0.6):
        return _loss(draft, "HingeLoss", [x, labels], hinge_loss_param=draft.some(norm="L2"))
    return _loss(draft, "MultinomialLogisticLoss", [draft.layer("Sigmoid", [x]), labels])


def cross_entropy(draft: PendingDatabase, x: Blob) -> Blob | None:
    if x.size > 2000:  # Caffe adds the terms one by one in float32, which loses too much of a long sum
        return None
    targets = draft.indices(x.shape, 2) if draft.chance(0.5) else draft.given(x.shape, np.random.Generator.random)
    return _loss(draft, "SigmoidCrossEntropyLoss", [x, targets], loss_param=_loss_param(draft, 2))


def contrastive(draft: PendingDatabase, x: Blob) -> Blob | None:
    """Caffe's backward pass adds 1e-4 to the distance, so only the legacy version has its gradient compared."""
    if len(x.shape) != 2:
        return None
    bottoms = [x, draft.input(x.shape), draft.indices(x.shape[:1], 2)]
    param = {"margin": 2 * x.shape[1], "legacy_version": True}
    if draft.chance(0.5):
        exact = {"margin": 1.5 * math.sqrt(x.shape[1])}
        _loss(draft, "ContrastiveLoss", bottoms, contrastive_loss_param=exact, loss_weight=[0])
    return _loss(draft, "ContrastiveLoss", bottoms, contrastive_loss_param=param)


def _selecting(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Never fewer than two rows: Caffe aborts on none, and one leaves BatchNorm with no variance."""
    return random.permutation(np.arange(shape[0]) < random.integers(2, shape[0] + 1))


def filtered(draft: PendingDatabase, x: Blob) -> Blob | None:
    if draft.net.force_backward or len(x.shape) < 2 or x.shape[0] < 3:
        return None
    bottoms = [x, draft.indices(x.shape[:1], 3), draft.given(x.shape[:1], _selecting)]
    rows, labels = draft.aside("Filter", bottoms, [x.shape, x.shape[:1]])
    for kind in draft.random.sample(["BatchNorm", "Sigmoid", "Bias"], draft.between(0, 2)):
        (rows,) = draft.aside(kind, [rows], [x.shape])
    (scores,) = draft.aside("InnerProduct", [rows], [(x.shape[0], 3)], inner_product_param={"num_output": 3})
    return _loss(
        draft, "SoftmaxWithLoss", [scores, labels], loss_param=_loss_param(draft, 3), propagate_down=[True, False]
    )


def ranked(draft: PendingDatabase, x: Blob) -> Blob | None:
    if len(x.shape) < 2 or not x.is_small:
        return None
    axis = draft.between(0, len(x.shape) - 1)
    param = draft.some(axis=draft.axis(axis, x), out_max_val=True)
    top_k = draft.between(1, min(x.shape[axis if "axis" in param else 1], 3))
    draft.aside("ArgMax", [x], [()], argmax_param=param | {"top_k": top_k})
    return euclidean(draft, x)


HEADS: dict[Move, float] = {
    classifier: 5,
    contrastive: 4,
    cross_entropy: 1.5,
    euclidean: 4,
    filtered: 4,
    one_of_each_row: 2,
    ranked: 1,
}
