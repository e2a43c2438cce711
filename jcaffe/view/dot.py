"""A sketch in Graphviz's language. Nodes are numbered, so a user's names appear only as escaped text in labels."""

import html
import itertools
import math
import re
from collections.abc import Iterator, Sequence

from jcaffe.formats.schema import EltwiseParameter, LayerParameter, PoolingParameter
from jcaffe.view import sketch
from jcaffe.view.sketch import Box
from jcaffe.view.words import readable, sizes

_QUIET = "#717b8b"  # for words on the background, which may be light or dark
_FONT = 'fontname="Helvetica,Arial,Liberation Sans,sans-serif"'
_COLOURS = {  # the fill and the border, by the first of these that the layer's type contains
    "Input|Data": ("#f1f3f6", "#98a2b3"),
    "Loss|Accuracy|Softmax|Detection": ("#fde0e0", "#e07a7a"),
    "[Cc]onv": ("#dbe9fe", "#6b9be8"),
    "InnerProduct|Embed|LSTM|RNN": ("#e9e0fd", "#a088e3"),
    "[Pp]ool|SPP|Interp|Upsample": ("#d7f3e3", "#5cb98a"),
    "Norm|^BN$|LRN|MVN|Scale|Bias": ("#fdf2cc", "#d9b53f"),
    "Eltwise|Concat|Axpy": ("#ffe5cf", "#e89a56"),
    "": ("#dcf1f5", "#6db6c6"),
}
_ROW, _LETTER, _PAGE = 66, 6.2, (1400, 700)  # in points: a row's height, a letter's width, and what a screen holds
_MOST_FOLDED = 4


def colours(layer_type: str) -> tuple[str, str]:
    return next(pair for pattern, pair in _COLOURS.items() if re.search(pattern, layer_type))


def source(boxes: Sequence[Box], direction: str, columns: int | None) -> str:
    is_upright = direction in ("TB", "BT")
    parts = sketch.columns(boxes, columns or (_fitting_columns(boxes) if is_upright else 1))
    lines = [
        f'graph [rankdir={direction}, ranksep=0.2, nodesep=0.22, pad=0.15, bgcolor="white", nslimit=20]',
        f'node [shape=box, style="rounded,filled", {_FONT}, fontsize=11, fontcolor="#1d2433", '
        'margin="0.12,0.05", height=0.3]',
        f'edge [color="#8d97a7", arrowsize=0.6, {_FONT}, fontsize=9, fontcolor="{_QUIET}"]',
    ]
    if len(parts) > 1:
        packing = f"array_it{len(parts)}" if is_upright else "array_il1"
        # When it packs, dot forgets the extra rows that it needs for the labels of edges.
        lines += [f"graph [pack=24, packmode={packing}, ranksep=0.1]", "edge [minlen=2]"]
    for number, part in enumerate(parts):
        lines += [f"subgraph cluster_{number} {{", "peripheries=0", "margin=0", *_column(part, number), "}"]
    return "digraph net {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _fitting_columns(boxes: Sequence[Box]) -> int:
    """As many as a screen is wide, and more for a net so long that it would be a ribbon all the same."""
    rows = sketch.rows(boxes)
    widths = sorted(sum(30 + _LETTER * max(map(len, _lines(box))) for box in row) for row in rows)
    width, height = widths[len(widths) * 9 // 10] + 60, _ROW * len(rows)
    return max(1, min(round(height / _PAGE[1]), int(_PAGE[0] / width)), int(math.sqrt(height / width / 2)))


def _column(boxes: Sequence[Box], number: int) -> Iterator[str]:
    """A blob that comes from another column, or goes to one, has its name at the loose end."""
    own, wires = set(boxes), dict.fromkeys(wire for box in boxes for wire in (*box.bottoms, *box.tops))
    for box in boxes:
        (fill, border), (name, *notes) = colours(box.layers[0].type), map(_text, _lines(box))
        label = f"<b>{name}</b>" + "".join(f'<br/><font point-size="9" color="#465063">{n}</font>' for n in notes)
        yield f'n{box.number} [label=<{label}>, fillcolor="{fill}", color="{border}"]'
    for place, wire in enumerate(wires):
        starts, ends = ([f"n{box.number}" for box in side if box in own] for side in (wire.sources, wire.readers))
        name, loose = _text(readable(wire.name)), f"b{number}_{place}"
        is_named = not starts or not ends or wire.name == wire.sources[0].layers[0].name
        if not starts or not wire.readers or len(ends) < len(wire.readers):
            is_end = starts and not wire.readers
            style = 'style="rounded"' if is_end else 'style="rounded,dashed"'
            yield f'{loose} [label=<{name}>, {style}, color="#8d97a7", fontcolor="{_QUIET}", fontsize=10, height=0.25]'
            (ends if starts else starts).append(loose)
        words = [name] * (not is_named) + ([] if wire.shape is None else [sizes(wire.shape)])
        label = "".join(f'  {word} <br align="left"/>' for word in words)
        pairs, lead = list(itertools.product(starts, ends)), _lead([box for box in wire.readers if box in own])
        for index, (start, end) in enumerate(pairs):  # the label stands once, and a chain is kept straight
            words_here = f", label=<{label}>" * bool(label and index == lead)
            yield f"{start} -> {end} [weight={4 if index == lead else 1}{words_here}]"


def _lead(readers: Sequence[Box]) -> int:
    """Which of a blob's readers has its own top read soonest, and so lies on the main path and not on a shortcut."""
    soonest = [min((box.rank for top in each.tops for box in top.readers), default=math.inf) for each in readers]
    return soonest.index(min(soonest)) if soonest else 0


def _lines(box: Box) -> list[str]:
    first, *folded = box.layers
    types = [_type(spec) for spec in folded]
    if len(types) > _MOST_FOLDED:
        types[_MOST_FOLDED - 1 :] = [f"{len(types) - _MOST_FOLDED + 1:,} more"]
    lines = [readable(first.name), f"{_type(first)} {_settings(first)}".strip()]
    return lines + ["+ " + " + ".join(types)] * bool(types) + box.notes


def _type(spec: LayerParameter) -> str:
    return readable(spec.python_param.layer or spec.type)


def _settings(spec: LayerParameter) -> str:
    """The few that tell layers of one type apart at a glance, as in `3x3 /2`."""
    if spec.type == "Eltwise":
        return EltwiseParameter.EltwiseOp.Name(spec.eltwise_param.operation).lower()
    if spec.HasField("convolution_param"):
        each = spec.convolution_param
        window = _window(
            [*each.kernel_size] or [each.kernel_h, each.kernel_w], [*each.stride] or [each.stride_h, each.stride_w]
        )
        return window + f", {each.group} groups" * (each.group > 1)
    if spec.type == "Pooling":
        pool = spec.pooling_param
        kernel = [pool.kernel_size] if pool.kernel_size else [pool.kernel_h, pool.kernel_w]
        window = _window(kernel, [pool.stride_h, pool.stride_w] if pool.stride_h else [pool.stride])
        return f"{PoolingParameter.PoolMethod.Name(pool.pool).lower()} {'global' if pool.global_pooling else window}"
    return ""


def _window(kernel: list[int], strides: list[int]) -> str:
    stride = sizes(strides if len(set(strides)) > 1 else strides[:1])
    return sizes(kernel * 2 if len(kernel) == 1 else kernel) * all(kernel) + f" /{stride}" * (max(strides) > 1)


def _text(words: str) -> str:
    r"""Graphviz expands `\N` and its like even in HTML labels, and refuses an empty element."""
    return html.escape(words).replace("\\", "\\\\") or " "
