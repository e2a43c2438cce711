"""A net as a table of layers."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from jcaffe.compiler.net import Net
from jcaffe.graph import Edge, Role


class Row(NamedTuple):
    layer: str
    type: str
    tops: str
    parameters: int  # learned values. A shared blob counts once, under its owner
    multiply_adds: int  # of convolutions and matrix products, for the whole declared batch


def rows(net: Net) -> list[Row]:
    found = [Row("", "Input", _described([edge]), 0, 0) for edge in net.graph.inputs]
    for node in net.graph:
        learned = (slot for slot in node.slots.values() if slot.owned and slot.role is Role.LEARNED)
        work = node.layer.multiply_adds([edge.shape for edge in node.bottoms], [edge.shape for edge in node.tops])
        found.append(Row(node.name, node.type, _described(node.tops), sum(math.prod(s.shape) for s in learned), work))
    return found


def summary(net: Net) -> str:
    """Each layer's tops, parameters and multiply-adds, and their totals."""
    body = rows(net)
    total = Row("Total", "", "", sum(row.parameters for row in body), sum(row.multiply_adds for row in body))
    cells = [("Layer", "Type", "Tops", "Parameters", "Multiply-adds")]
    cells += [(*row[:3], *(f"{n:,}" if n or row is total else "" for n in row[3:])) for row in (*body, total)]  # type: ignore[misc]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(f"{c:{side}{w}}" for c, side, w in zip(line, "<<<>>", widths, strict=True)) for line in cells)
    return "\n".join(line.rstrip() for line in lines)


def _described(edges: Iterable[Edge]) -> str:
    return ", ".join(f"{edge.name} {edge.shape}" for edge in edges)
