"""Moves that slide a window, and the blocks that real nets make of them, which are what the compiler rewrites."""

import math
from collections.abc import Sequence
from typing import Any

from checks.differential.draft import Blob, Move, PendingDatabase, Shape, resized
from checks.differential.moves import activation, batch_norm, eltwise_param, scale

_WIDE = 12  # channels, from which the fast kernels apply
_MOST_MULTIPLY_ADDS = 2e8


def _spelt(draft: PendingDatabase, name: str, values: Sequence[int]) -> dict[str, Any]:
    """A convolution's setting in one of its spellings."""
    if len(values) == 2 and name != "dilation" and draft.chance(0.3):
        return dict(zip((f"{name.removesuffix('_size')}_{side}" for side in "hw"), values, strict=True))
    return {name: values[:1] if len(set(values)) == 1 and draft.chance(0.7) else values}


def _each(draft: PendingDatabase, rank: int, *choices: int) -> list[int]:
    return [draft.pick(*choices)] * rank if draft.chance(0.65) else [draft.pick(*choices) for _ in range(rank)]


def _positions(kind: str, size: int, kernel: int, stride: int, pad: int, dilation: int) -> int:
    extent = dilation * (kernel - 1) + 1
    if kind == "Deconvolution":
        return stride * (size - 1) + extent - 2 * pad
    return int((size + 2 * pad - extent) / stride) + 1


def sliding(
    draft: PendingDatabase, x: Blob, kind: str, axis: int, outputs: int, group: int, **window: list[int]
) -> Blob | None:
    """`window` has a kernel_size, stride, pad and dilation for each spatial axis, in that order."""
    plane = [_positions(kind, *sizes) for sizes in zip(x.shape[axis + 1 :], *window.values(), strict=True)]
    taps, channels = math.prod(window["kernel_size"]), x.shape[axis]
    shape = (*x.shape[:axis], channels * taps if kind == "Im2col" else outputs, *plane)
    size = math.prod(shape)
    if min(shape) < 1 or size > 40 * x.size + 1000 or size * taps * channels / group > _MOST_MULTIPLY_ADDS:
        return None
    param = {"axis": draft.axis(axis, x)} if axis != 1 or draft.chance(0.1) else {}
    for name, values in window.items():
        param |= _spelt(draft, name, values)
    if kind == "Im2col":
        return draft.layer(kind, [x], shape, convolution_param=param)
    param |= {"num_output": outputs, "group": group, "bias_term": draft.chance(0.7)}
    fields = {"convolution_param": param, "param": draft.learning(1 + param["bias_term"])}
    if x.is_small and draft.chance(0.04):
        return draft.layers(kind, [x, draft.partner(x.shape)], [shape] * 2, **fields)[0]
    top = draft.layer(kind, [x], shape, **fields)
    draft.weighted.append((draft.net.layer[-1], x.shape, shape))
    return top


def _filters(draft: PendingDatabase, channels: int) -> tuple[int, int]:
    """A num_output and a group."""
    group = draft.pick(1, 1, 1, 1, channels, *(count for count in (2, 3, 5, 6, 8) if channels % count == 0))
    if group == channels > 1:
        return channels * draft.pick(1, 1, 1, 2), group
    return group * (
        draft.between(16 if group < 4 else 2, 72 // group) if channels >= _WIDE else draft.between(1, 6)
    ), group


def convolution(draft: PendingDatabase, x: Blob, kind: str = "Convolution") -> Blob | None:
    if len(x.shape) < 3:
        return None
    axis = 2 if len(x.shape) > 3 and x.is_small and draft.chance(0.05) else 1
    rank = len(x.shape) - axis - 1
    kernel = _each(draft, rank, *((1, 2, 3) if rank > 2 else (1, 1, 2, 3, 3, 3, 3, 4, 5)))
    pad = [size // 2 for size in kernel] if draft.chance(0.5) else _each(draft, rank, 0, 0, 1, 2, 3)
    stride = _each(draft, rank, 1, 2, 2, 3) if kind == "Deconvolution" else _each(draft, rank, 1, 1, 1, 1, 2, 2, 3)
    window = {"kernel_size": kernel, "stride": stride, "pad": pad, "dilation": _each(draft, rank, *[1] * 6, 2, 3)}
    return sliding(draft, x, kind, axis, *_filters(draft, x.shape[axis]), **window)


def deconvolution(draft: PendingDatabase, x: Blob) -> Blob | None:
    return convolution(draft, x, "Deconvolution")


def im2col(draft: PendingDatabase, x: Blob) -> Blob | None:
    return convolution(draft, x, "Im2col") if x.size < 1000 else None


def square(
    draft: PendingDatabase,
    x: Blob,
    outputs: int,
    kernel: int,
    stride: int = 1,
    group: int = 1,
    dilation: int = 1,
    kind: str = "Convolution",
) -> Blob | None:
    """A convolution of the usual kind, which is mostly padded by half its kernel."""
    pad = dilation * (kernel // 2 if kernel % 2 else draft.between(0, kernel // 2))
    sizes = {"kernel_size": kernel, "stride": stride, "pad": pad, "dilation": dilation}
    window = {name: [size] * (len(x.shape) - 2) for name, size in sizes.items()}
    return sliding(draft, x, kind, 1, outputs, group, **window)


def finished(draft: PendingDatabase, x: Blob | None) -> Blob | None:
    """What usually follows a convolution."""
    for move, probability in ((batch_norm, 0.5), (scale, 0.5), (activation, 0.6)):
        if x and draft.chance(probability):
            x = move(draft, x) or x
    return x


def block(draft: PendingDatabase, x: Blob) -> Blob | None:
    return finished(draft, convolution(draft, x, draft.pick(*["Convolution"] * 5, "Deconvolution")))


def residual(draft: PendingDatabase, x: Blob) -> Blob | None:
    if len(x.shape) != 4 or not x.is_small:
        return None
    channels, stride = x.shape[1], draft.pick(1, 1, 2)
    y = finished(draft, square(draft, x, channels, draft.pick(1, 3, 3), stride, draft.pick(1, 1, channels)))
    shortcut = x if stride == 1 else square(draft, x, channels, 1, stride)
    if not (y and shortcut):
        return None
    total = draft.layer("Eltwise", draft.random.sample([shortcut, y], 2), eltwise_param=eltwise_param(draft, "SUM", 2))
    return activation(draft, total) or total


def thinning(draft: PendingDatabase, x: Blob) -> Blob | None:
    """Layers of whose result only some rows and columns are read, as where a ResNet's next stage starts."""
    if len(x.shape) != 4 or not (y := draft.pick(residual, residual, block)(draft, x)):
        return None
    stride, outputs = draft.pick(2, 2, 3), draft.between(1, x.shape[1])
    for _ in range(draft.between(1, 2)):
        top = square(draft, y, outputs, 1, stride if draft.chance(0.9) else 2)
    return top or y


def inception(draft: PendingDatabase, x: Blob) -> Blob | None:
    if len(x.shape) != 4 or not x.is_small:
        return None
    widths = (8, 24) if x.shape[1] >= _WIDE else (1, 4)
    parts = [square(draft, x, draft.between(*widths), kernel) for kernel in (1, draft.pick(1, 1, 3))]
    parts = [activation(draft, part) or part if draft.chance(0.6) else part for part in parts if part]
    if len(parts) < 2 or draft.chance(0.4):
        param = {"pool": draft.pick("MAX", "AVE"), "kernel_size": 3, "pad": 1}
        parts += [draft.layer("Pooling", [x], pooling_param=param), x][: 3 - len(parts)]
    return finished(draft, draft.layer("Concat", parts, resized(x.shape, 1, sum(part.shape[1] for part in parts))))


def _pooled(plane: Shape, kernel: list[int], stride: list[int], pad: list[int]) -> Shape | None:
    """None if there is no window, or one wholly outside: its AVE is NaN in Caffe, and its MAX corrupts the heap."""
    counts = []
    for size, extent, step, margin in zip(plane, kernel, stride, pad, strict=True):
        last = math.ceil((size + 2 * margin - extent) / step)
        last -= any(pad) and last * step >= size + margin
        if last < 0 or last * step - margin >= size:
            return None
        counts.append(last + 1)
    return tuple(counts)


def pooling(draft: PendingDatabase, x: Blob) -> Blob | None:
    if len(x.shape) != 4:
        return None
    param: dict[str, Any] = {"pool": draft.pick("MAX", "MAX", "AVE") if x.is_small else "AVE"}
    if draft.chance(0.15):
        param["global_pooling"], plane = True, (1, 1)
    else:
        kernel, stride = _each(draft, 2, 1, 2, 2, 2, 3, 3, 3, 5), _each(draft, 2, 1, 2, 2, 3)
        pad = [draft.between(0, size - 1) for size in kernel] if draft.chance(0.4) else [0, 0]
        if not (plane := _pooled(x.shape[2:], kernel, stride, pad)):
            return None
        for name, (height, width) in {"kernel": kernel, "stride": stride, "pad": pad}.items():
            both = "kernel_size" if name == "kernel" else name
            param |= {both: height} if height == width else {f"{name}_h": height, f"{name}_w": width}
    shape = (*x.shape[:2], *plane)
    if param["pool"] == "MAX" and draft.chance(0.1):
        top, mask = draft.layers("Pooling", [x], [shape] * 2, pooling_param=param)
        draft.blobs.remove(mask)
        return top
    return draft.layer("Pooling", [x], shape, pooling_param=param)


def pyramid(draft: PendingDatabase, x: Blob) -> Blob | None:
    """Caffe aborts unless the bins' padding is smaller than their kernel."""
    height = draft.between(1, 3)
    if len(x.shape) != 4 or not x.is_small:
        return None
    for bins in (2**level for level in range(height)):
        kernel = [math.ceil(size / bins) for size in x.shape[2:]]
        pad = [(extent * bins - size + 1) // 2 for extent, size in zip(kernel, x.shape[2:], strict=True)]
        if any(map(int.__ge__, pad, kernel)) or _pooled(x.shape[2:], kernel, kernel, pad) != (bins, bins):
            return None
    shape = (x.shape[0], x.shape[1] * (4**height - 1) // 3) if height > 1 else (*x.shape[:2], 1, 1)
    return draft.layer("SPP", [x], shape, spp_param={"pyramid_height": height, "pool": draft.pick("MAX", "AVE")})


def lrn(draft: PendingDatabase, x: Blob) -> Blob | None:
    param = draft.some(local_size=draft.pick(1, 3, 7), alpha=0.3, beta=0.6, k=2, norm_region="WITHIN_CHANNEL")
    return draft.layer("LRN", [x], lrn_param=param) if len(x.shape) == 4 else None


MOVES: dict[Move, float] = {
    block: 10,
    convolution: 5,
    deconvolution: 4,
    im2col: 1,
    inception: 3,
    lrn: 2,
    pooling: 7,
    pyramid: 1.5,
    residual: 3,
    thinning: 3,
}
