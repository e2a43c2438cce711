"""Shows a net as a table of layers, in text or in HTML."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jcaffe.formats.definition import Source
from jcaffe.graph import Edge, Role
from jcaffe.layers.base import multiply_adds
from jcaffe.runtime import Model, Net
from jcaffe.view.dot import colours
from jcaffe.view.drawing import net_of
from jcaffe.view.formatting import readable, sizes

_HEADINGS = ("Layer", "Type", "Tops", "Parameters", "Multiply-adds")
_ALIGNMENTS = ("left", "left", "left", "right", "right")
_MOST_ROWS, _ROWS_AT_EACH_END = 1000, 100

STYLE = """
.jcaffe table{border:0;border-collapse:collapse;margin:0;font-size:12px;table-layout:auto;color:inherit}
.jcaffe table tr,.jcaffe table tbody tr:nth-child(odd){background:none}
.jcaffe table td,.jcaffe table th{border:0;padding:2px 9px;white-space:nowrap;max-width:none}
.jcaffe table tr>:nth-child(n+4){font-variant-numeric:tabular-nums}
.jcaffe table th{border-block:1px solid #8886;padding-block:4px}
.jcaffe table tbody tr:hover{background:#8882}
.jcaffe table small{font-size:inherit;opacity:.65}
"""


class Row(NamedTuple):
    """One input or layer of the table."""

    layer: str
    type: str
    tops: Sequence[Edge]
    parameters: int  # learned values. A shared blob counts once, under its owner
    multiply_adds: int  # of convolutions and matrix products, for the whole declared batch


def rows(net: Net) -> list[Row]:
    """Returns a row for each input of the net, and then for each layer."""
    found = [Row("", "Input", [edge], 0, 0) for edge in net.graph.inputs]
    for node in net.graph:
        learned = (slot for slot in node.slots.values() if slot.owned and slot.role is Role.LEARNED)
        work = multiply_adds(node.layer, [edge.shape for edge in node.bottoms], [edge.shape for edge in node.tops])
        found.append(Row(node.name, node.type, node.tops, sum(math.prod(s.shape) for s in learned), work))
    return found


def totals(body: Sequence[Row]) -> tuple[int, int]:
    """Returns the rows' total parameters and multiply-adds."""
    return sum(row.parameters for row in body), sum(row.multiply_adds for row in body)


def summary(net: Net | Model | Source) -> str:
    """Returns a table of a net's layers as text, with their output shapes, parameters and multiply-adds.

    The shapes and the multiply-adds are those of the declared batch. The last row gives the totals.

    Args:
        net: a `Net`, a `Model`, or a definition such as a prototxt's path or a `NetSpec`.
    """
    body, cells = rows(net_of(net)), [list(_HEADINGS)]
    for row in body:
        tops = ", ".join(f"{edge.name} {edge.shape}" for edge in row.tops)
        cells.append([*(readable(each, most=None) for each in (row.layer, row.type, tops)), *_counts(row)])
    cells.append(["Total", "", "", *(f"{count:,}" for count in totals(body))])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(f"{c:{side}{w}}" for c, side, w in zip(line, "<<<>>", widths, strict=True)) for line in cells)
    return "\n".join(line.rstrip() for line in lines)


def element(body: Sequence[Row]) -> str:
    """Returns an HTML table, which reads well enough where `STYLE` is removed. A very long one loses its middle."""
    if len(body) <= _MOST_ROWS:
        lines = "".join(map(_line, body))
    else:
        start, end = ("".join(map(_line, part)) for part in (body[:_ROWS_AT_EACH_END], body[-_ROWS_AT_EACH_END:]))
        gap = f"{len(body) - 2 * _ROWS_AT_EACH_END:,} more layers, which print(jcaffe.view.summary(net)) lists"
        lines = f'{start}<tr><td colspan="5" style="text-align:left"><i>{gap}</i></td></tr>{end}'
    total = _cells("th", ["Total", "", "", *(f"{count:,}" for count in totals(body))])
    return f"<table><thead>{_cells('th', _HEADINGS)}</thead><tbody>{lines}</tbody><tfoot>{total}</tfoot></table>"


def _line(row: Row) -> str:
    """Returns one row as HTML. A top is named only if its name is not the layer's."""
    name, mark = row.tops[0].name if row.type == "Input" else row.layer, colours(row.type)[1]
    tops = (
        sizes(edge.shape) + f" <small>{'in place' if edge.version else _text(edge.name)}</small>" * (edge.name != name)
        for edge in row.tops
    )
    kind = f'<span style="color:{mark}">\N{BLACK CIRCLE}</span> {_text(row.type)}'
    return _cells("td", [_text(name), kind, "<br>".join(tops), *_counts(row)])


def _counts(row: Row) -> list[str]:
    return [f"{count:,}" if count else "" for count in (row.parameters, row.multiply_adds)]


def _cells(tag: str, contents: Iterable[str]) -> str:
    """Returns a row of cells. Each has its own alignment, as Jupyter removes `STYLE` until it trusts a notebook."""
    cells = zip(contents, _ALIGNMENTS, strict=True)
    return "<tr>" + "".join(f'<{tag} style="text-align:{side}">{each}</{tag}>' for each, side in cells) + "</tr>"


def _text(name: str) -> str:
    return html.escape(readable(name))
