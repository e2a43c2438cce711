"""Moves that slide no window. Dropout in TRAIN and STOCHASTIC pooling are left out, as their random numbers differ."""

import math
from typing import Any

import numpy as np

from checks.differential.draft import Blob, Move, PendingDatabase, resized


def activation(draft: PendingDatabase, x: Blob) -> Blob | None:
    if not x.is_small or draft.chance(0.2):
        return draft.layer(draft.pick("Sigmoid", "TanH"), [x])
    if len(x.shape) > 1 and x.has_old_axes and draft.chance(0.15):
        return draft.layer("PReLU", [x], prelu_param=draft.some(channel_shared=True), param=draft.learning(1))
    return draft.layer("ReLU", [x], relu_param={"negative_slope": 0.1} if draft.chance(0.25) else {})


def function(draft: PendingDatabase, x: Blob) -> Blob | None:
    """Logarithms and roots take a sigmoid's values, which lie in their domain."""
    if not x.is_small:
        return None
    affine = draft.some(scale=draft.pick(0.5, -0.25), shift=0.5)
    match kind := draft.pick("AbsVal", "BNLL", "Dropout", "ELU", "Exp", "Log", "Power", "Threshold"):
        case "Dropout":
            return draft.layer(kind, [x], phase="TEST", dropout_param=draft.some(dropout_ratio=0.3))
        case "ELU":
            return draft.layer(kind, [x], elu_param=draft.some(alpha=0.5))
        case "Exp":
            return draft.layer(kind, [x], exp_param=affine | draft.some(base=2))
        case "Log":
            return draft.layer(
                kind, [draft.layer("Sigmoid", [x])], log_param=affine | draft.some(base=3) | {"shift": 1}
            )
        case "Power" if draft.chance(0.5):
            return draft.layer(kind, [x], power_param=affine | {"power": draft.pick(0, 1, 2, 2)})
        case "Power":
            param = affine | {"power": draft.pick(-1, 0.5, 3), "shift": 1}
            return draft.layer(kind, [draft.layer("Sigmoid", [x])], power_param=param)
        case "Threshold":
            return draft.layer(kind, [x], threshold_param=draft.some(threshold=0.3))
    return draft.layer(kind, [x])


def batch_norm(draft: PendingDatabase, x: Blob) -> Blob | None:
    param = draft.some(moving_average_fraction=0.9, eps=0.01)
    if draft.chance(0.3):
        param["use_global_stats"] = draft.chance(0.5)
    return draft.layer("BatchNorm", [x], batch_norm_param=param) if len(x.shape) > 1 else None


def scale(draft: PendingDatabase, x: Blob) -> Blob | None:
    """Scale or Bias, for each channel."""
    if len(x.shape) < 2:
        return None
    if draft.chance(0.2):
        return draft.layer("Bias", [x], param=draft.learning(1))
    return draft.layer("Scale", [x], scale_param={"bias_term": draft.chance(0.7)}, param=draft.learning(1))


def broadcast(draft: PendingDatabase, x: Blob) -> Blob | None:
    """Scale or Bias over any axes, by a blob or a second bottom."""
    kind, start = draft.pick("Scale", "Bias"), draft.between(0, len(x.shape) - 1)
    end = draft.between(start, len(x.shape))
    param = {"axis": draft.axis(start, x)} | (draft.some(bias_term=True) if kind == "Scale" else {})
    if end > start and draft.chance(0.5):
        return draft.layer(kind, [x, draft.partner(x.shape[start:end])], **{f"{kind.lower()}_param": param})
    param["num_axes"] = -1 if end == len(x.shape) and draft.chance(0.5) else end - start
    return draft.layer(kind, [x], **{f"{kind.lower()}_param": param})


def eltwise_param(draft: PendingDatabase, operation: str, count: int) -> dict[str, Any]:
    weighted = operation == "SUM" and draft.chance(0.3)
    return {"operation": operation, "coeff": [draft.pick(1, -0.5, 2) for _ in range(count * weighted)]}


def eltwise(draft: PendingDatabase, x: Blob) -> Blob | None:
    bottoms = [x, *(draft.partner(x.shape) for _ in range(draft.pick(1, 1, 2)))]
    operation = draft.pick("SUM", "PROD", "MAX" if x.is_small else "SUM")
    draft.random.shuffle(bottoms)
    return draft.layer("Eltwise", bottoms, eltwise_param=eltwise_param(draft, operation, len(bottoms)))


def inner_product(draft: PendingDatabase, x: Blob) -> Blob | None:
    axis = 1 if len(x.shape) > 1 and draft.chance(0.7) else draft.between(0, len(x.shape) - 1)
    outputs = draft.between(1, 9) if x.size < 2000 or not x.is_small else draft.between(30, 130)
    param = {"num_output": outputs, "axis": draft.axis(axis, x), "bias_term": draft.chance(0.7)}
    fields = {"inner_product_param": param | draft.some(transpose=True), "param": draft.learning(1)}
    top = draft.layer("InnerProduct", [x], (*x.shape[:axis], outputs), **fields)
    draft.weighted.append((draft.net.layer[-1], x.shape, top.shape))
    return top


def twin(draft: PendingDatabase, x: Blob) -> Blob | None:
    """An earlier layer again, with shared weights and perhaps its own bias."""
    if not draft.weighted:
        return None
    first, bottom, top = draft.pick(*draft.weighted)
    name = "inner_product_param" if first.type == "InnerProduct" else "convolution_param"
    for index in range(1 + (getattr(first, name).bias_term and draft.chance(0.6))):
        param = first.param[index] if index < len(first.param) else first.param.add()
        param.name = f"{first.name}_shared{index}"
    return draft.layer(first.type, [draft.partner(bottom)], top, param=first.param, **{name: getattr(first, name)})


def normalization(draft: PendingDatabase, x: Blob) -> Blob | None:
    """MVN keeps its small eps, as Caffe's gradient leaves eps out."""
    if not x.has_old_axes or math.prod(x.shape[2:]) < 4 or draft.chance(0.5):
        return draft.layer("Softmax", [x], softmax_param={"axis": draft.axis(draft.between(0, len(x.shape) - 1), x)})
    param = draft.some(normalize_variance=False, across_channels=True)
    return draft.layer("MVN", [x], (*x.shape, 1)[:4], mvn_param=param)


def reduction(draft: PendingDatabase, x: Blob) -> Blob | None:
    if len(x.shape) < 2 or not x.is_small:
        return None
    axis, operation = draft.between(1, len(x.shape) - 1), draft.pick("SUM", "ASUM", "SUMSQ", "MEAN")
    coeff = draft.pick(1, -2) / (1 if operation == "MEAN" else math.prod(x.shape[axis:]))
    param = {"axis": draft.axis(axis, x), "operation": operation, "coeff": coeff}
    return draft.layer("Reduction", [x], x.shape[:axis], reduction_param=param)


def rearrangement(draft: PendingDatabase, x: Blob) -> Blob | None:
    if not x.is_small:
        return None
    axis = draft.between(0, len(x.shape) - 1)
    size, param = x.shape[axis], {"axis": draft.axis(axis, x)}
    match kind := draft.pick("Concat", "Concat", "Crop", "Flatten", "Reshape", "Slice", "Split", "Tile"):
        case "Concat":
            other = draft.partner(resized(x.shape, axis, draft.pick(size, draft.between(1, 4))))
            shape = resized(x.shape, axis, size + other.shape[axis])
            return draft.layer(kind, draft.random.sample([x, other], 2), shape, concat_param=param)
        case "Crop":
            offsets = [draft.between(0, length // 3) for length in x.shape[axis:]]
            kept = (max(n - offset - draft.between(0, 2), 1) for n, offset in zip(x.shape[axis:], offsets, strict=True))
            like = draft.partner((*x.shape[:axis], *kept))
            return draft.layer(kind, [x, like], like.shape, crop_param=param | {"offset": offsets})
        case "Flatten":
            end = draft.between(axis, len(x.shape) - 1)
            shape = (*x.shape[:axis], math.prod(x.shape[axis : end + 1]), *x.shape[end + 1 :])
            return draft.layer(kind, [x], shape, flatten_param=param | {"end_axis": draft.axis(end, x)})
        case "Reshape":
            rest = math.prod(x.shape[axis + 1 :])
            factor = draft.pick(*(count for count in range(1, 8) if rest % count == 0))
            shape = (*x.shape[: axis + 1], factor, rest // factor)
            param = {"axis": axis, "shape": {"dim": [0, factor, -1]}}
            return draft.layer(kind, [x], shape, reshape_param=param) if len(shape) <= 5 else None
        case "Slice" if size > 1:
            point = draft.between(1, size - 1)
            shapes = [resized(x.shape, axis, length) for length in (point, size - point)]
            points = [] if 2 * point == size else [point]
            return draft.pick(*draft.layers(kind, [x], shapes, slice_param=param | {"slice_point": points}))
        case "Split":
            return draft.layers(kind, [x], [x.shape] * 2)[0]
        case "Tile":
            return draft.layer(kind, [x], resized(x.shape, axis, 2 * size), tile_param=param | {"tiles": 2})
    return None


def lookup(draft: PendingDatabase, x: Blob) -> Blob | None:
    if draft.net.force_backward or not x.is_small:
        return None
    if draft.chance(0.5):
        rows = draft.indices((draft.between(1, 5),), x.shape[0])
        return draft.layer("BatchReindex", [x, rows], resized(x.shape, 0, rows.size))
    param = {"input_dim": 7, "num_output": x.shape[-1], "bias_term": draft.chance(0.5)}
    embedded = draft.layer("Embed", [draft.indices(x.shape[:-1], 7)], x.shape, embed_param=param)
    return draft.layer("Eltwise", [x, embedded])


def _continuing(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return (random.random(shape) < 0.8) & (np.arange(shape[0]) > 0)[:, None]


def recurrent(draft: PendingDatabase, x: Blob) -> Blob | None:
    """Exposed state is given and not read again, as Caffe passes no gradient through it."""
    if len(x.shape) < 3 or x.size > 2000 or x.shape[0] > 6:
        return None
    kind, size = draft.pick("LSTM", "RNN", "LSTMUnit"), draft.between(1, 5)
    state = (1, x.shape[1], size)
    if kind == "LSTMUnit":
        bottoms = [draft.partner(state), draft.partner(resized(state, 2, 4 * size)), draft.indices(state[:2], 2)]
        return draft.layers(kind, bottoms, [state] * 2)[1]
    bottoms = [x, draft.given(x.shape[:2], _continuing)]
    if draft.chance(0.3):
        bottoms.append(draft.partner((x.shape[1], draft.between(1, 4))))
    exposed = draft.chance(0.25) * (2 if kind == "LSTM" else 1)
    bottoms += [draft.given(state, np.random.Generator.standard_normal) for _ in range(exposed)]
    param = {"num_output": size, "expose_hidden": exposed > 0}
    top, *_ = draft.aside(kind, bottoms, [(*x.shape[:2], size), *[state] * exposed], recurrent_param=param)
    draft.blobs.append(top)
    return top


MOVES: dict[Move, float] = {
    activation: 4,
    batch_norm: 2,
    broadcast: 3,
    eltwise: 4,
    function: 6,
    inner_product: 3,
    lookup: 2.5,
    normalization: 2.5,
    rearrangement: 9,
    recurrent: 2.5,
    reduction: 1,
    scale: 1,
    twin: 4,
}
