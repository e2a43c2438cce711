"""Writes a sketch in Graphviz's DOT language. Nodes are numbered, so users' names appear only as escaped labels."""

import html
import itertools
import math
import re
from collections.abc import Iterator, Sequence, Set

from jcaffe.formats.schema import EltwiseParameter, LayerParameter, PoolingParameter
from jcaffe.view import sketch
from jcaffe.view.formatting import readable, sizes
from jcaffe.view.sketch import Box, Wire

_MUTED = "#778191"  # for words on the background, which may be light or dark
_LINE = "#8d97a7"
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
_ROW, _LETTER, _PAGE = 66, 6.2, (1100, 700)  # in points: a row's height, a letter's width, and what a screen holds
_STIFFNESS = 64  # of edges, against dot's wish for a narrow cluster
_MOST_LISTED, _MANY_BOXES = 4, 200


def colours(layer_type: str) -> tuple[str, str]:
    """Returns the fill and the border colour for a layer type."""
    return next(pair for pattern, pair in _COLOURS.items() if re.search(pattern, layer_type))


def source(boxes: Sequence[Box], direction: str, columns: int | None) -> str:
    """Returns the DOT text of these boxes. If `columns` is None, their number is chosen to suit a screen."""
    is_upright = direction in ("TB", "BT")
    count = columns or (_fitting_columns(boxes) if is_upright else 1)
    parts = sketch.columns(boxes, count, only_bottlenecks=not columns and len(boxes) < _MANY_BOXES)
    lines = [
        f'graph [rankdir={direction}, ranksep=0.2, nodesep=0.22, pad=0.15, bgcolor="white"]',
        f'node [shape=box, style="rounded,filled", {_FONT}, fontsize=11, fontcolor="#1d2433", '
        'margin="0.12,0.05", height=0.3]',
        f'edge [color="{_LINE}", arrowsize=0.6, {_FONT}, fontsize=9, fontcolor="{_MUTED}"]',
    ]
    if len(parts) > 1:
        # When it packs, dot forgets the extra rows that it needs for the labels of edges.
        lines += [f"graph [pack=24, packmode=array_it{len(parts)}, ranksep=0.1]", "edge [minlen=2]"]
    for number, part in enumerate(parts if is_upright else parts[::-1]):  # dot turns the packed parts too
        kind = "cluster" if len(parts) > 1 else "part"  # a cluster is packed as one piece
        lines += [f"subgraph {kind}_{number} {{", "style=invis", *_column(part, number), "}"]
    return "digraph net {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _fitting_columns(boxes: Sequence[Box]) -> int:
    """Returns as many columns as fit across a screen, or more if the net would still be far higher than wide."""
    rows = sketch.rows(boxes)
    widths = sorted(sum(30 + _LETTER * max(map(len, _lines(box))) for box in row) for row in rows)
    width, height = widths[len(widths) * 9 // 10] + 60, _ROW * len(rows)
    return max(1, min(round(height / _PAGE[1]), round(_PAGE[0] / width)), int(math.sqrt(height / width / 2)))


def _column(boxes: Sequence[Box], number: int) -> Iterator[str]:
    own, wires = set(boxes), dict.fromkeys(wire for box in boxes for wire in (*box.bottoms, *box.tops))
    for box in boxes:
        (fill, border), (name, *notes) = colours(box.layers[0].type), map(_text, _lines(box))
        label = f"<b>{name}</b>" + "".join(f'<br/><font point-size="9" color="#465063">{n}</font>' for n in notes)
        yield f'n{box.number} [label=<{label}>, fillcolor="{fill}", color="{border}"]'
    for place, wire in enumerate(wires):
        yield from _edges(wire, own, f"b{number}_{place}")


def _edges(wire: Wire, own: Set[Box], loose_end: str) -> Iterator[str]:
    """Yields the DOT statements for one blob, within the column that holds the boxes `own`.

    An output gets a node with its name, `loose_end`. So does a blob that comes from another column or goes to one.
    """
    sources, readers = ([box for box in side if box in own] for side in (wire.sources, wire.readers))
    readers.sort(key=_next_rank)  # the first is on the main path, and no shortcut
    starts = [f"n{box.number}" for box in sources] or [loose_end]
    ends = [(f"n{box.number}", _weight(wire, box, place == 0)) for place, box in enumerate(readers)]
    if sources and (not readers or len(readers) < len(wire.readers)):
        ends.append((loose_end, 1 if readers else 8))
    name = _text(readable(wire.name))
    if loose_end in (starts[0], ends[-1][0]):
        style = "rounded" if wire.is_output else "rounded,dashed"
        yield f'{loose_end} [label=<{name}>, style="{style}", color="{_LINE}", fontcolor="{_MUTED}", fontsize=10]'
    is_named = not sources or not readers or wire.name == sources[0].layers[0].name
    words = [name] * (not is_named) + ([] if wire.shape is None else [sizes(wire.shape)])
    label = "".join(f'  {word} <br align="left"/>' for word in words)
    for place, (start, (end, weight)) in enumerate(itertools.product(starts, ends)):
        yield (
            f"{start} -> {end} [weight={weight * _STIFFNESS}" + f", label=<{label}>" * bool(label and place == 0) + "]"
        )


def _next_rank(box: Box) -> float:
    return min((reader.rank for wire in box.tops for reader in wire.readers), default=math.inf)


def _weight(wire: Wire, reader: Box, is_main: bool) -> int:
    """Returns an edge's weight.

    dot keeps heavy edges short and straight, so the main path is a line, and a branch stays by its start.
    """
    if len(reader.bottoms) == 1:
        return 16 if is_main else 3
    nearest = max(reader.bottoms, key=lambda bottom: bottom.sources[0].rank if bottom.sources else -1)
    return 16 if wire is nearest else 1


def _lines(box: Box) -> list[str]:
    first, *folded = box.layers
    lists = [_listed("+ ", " + ", [*map(_type, folded)]), _listed("with ", ", ", [*map(readable, box.unlinked)])]
    return [readable(first.name), f"{_type(first)} {_settings(box)}".strip(), *filter(None, lists), *box.notes]


def _listed(start: str, joint: str, words: Sequence[str]) -> str:
    if len(words) > _MOST_LISTED:
        words = [*words[: _MOST_LISTED - 1], f"{len(words) - _MOST_LISTED + 1:,} more"]
    return start * bool(words) + joint.join(words)


def _type(spec: LayerParameter) -> str:
    return readable(spec.python_param.layer or spec.type)


def _settings(box: Box) -> str:
    """Returns the few settings that distinguish layers of one type at a glance, as in `3x3 /2`."""
    spec, shape = box.layers[0], box.bottoms[0].shape if box.bottoms else None
    axes = 3 if "Octree" in spec.type else len(shape) - 2 if shape else 2
    if spec.type == "Eltwise":
        return EltwiseParameter.EltwiseOp.Name(spec.eltwise_param.operation).lower()
    if spec.HasField("convolution_param"):
        conv = spec.convolution_param
        kernel, strides = (
            conv.kernel_size or [conv.kernel_h, conv.kernel_w],
            conv.stride or [conv.stride_h, conv.stride_w],
        )
        return _window([*kernel], [*strides], axes) + f", {conv.group} groups" * (conv.group > 1)
    if spec.type == "Pooling":
        pool = spec.pooling_param
        kernel = [pool.kernel_size] if pool.kernel_size else [pool.kernel_h, pool.kernel_w]
        window = _window(kernel, [pool.stride_h, pool.stride_w] if pool.stride_h else [pool.stride], axes)
        return f"{PoolingParameter.PoolMethod.Name(pool.pool).lower()} {'global' if pool.global_pooling else window}"
    return ""


def _window(kernel: list[int], strides: list[int], axes: int) -> str:
    stride = sizes(strides if len(set(strides)) > 1 else strides[:1])
    return sizes(kernel * axes if len(kernel) == 1 else kernel) * all(kernel) + f" /{stride}" * (max(strides) > 1)


def _text(words: str) -> str:
    r"""Graphviz expands `\N` and its like even in HTML labels, and refuses an empty element."""
    return html.escape(words).replace("\\", "\\\\") or " "
