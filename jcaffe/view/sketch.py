"""Describes a net for drawing, as a sketch: boxes of layers, and the blobs between them.

A definition that does not compile has a sketch without shapes.
"""

import itertools
import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jcaffe.errors import Error
from jcaffe.formats.definition import Definition
from jcaffe.formats.schema import LayerParameter, NetState
from jcaffe.graph import Graph, Shape, selection
from jcaffe.graph.ir import AUTOMATIC
from jcaffe.runtime import compile

log = logging.getLogger(__name__)

_MANY_READERS, _SHORT_EDGE, _MOST_ROWS_PASSED = 4, 4, 600


@dataclass(eq=False)
class Box:
    """A node of the drawing: a layer, and those that then work in place on its top."""

    number: int
    layers: list[LayerParameter]
    rank: int = 0  # its row: it lies below every box that it reads from
    bottoms: list["Wire"] = field(default_factory=list)
    tops: list["Wire"] = field(default_factory=list)
    unlinked: list[str] = field(default_factory=list)  # the names of the bottoms that are drawn without an edge
    notes: list[str] = field(default_factory=list)  # further lines of its label


@dataclass(eq=False)
class Wire:
    """A blob. It has several sources where the data layers of both phases are drawn."""

    name: str
    shape: Shape | None
    sources: list[Box]
    readers: list[Box] = field(default_factory=list)
    is_output: bool = True


def of_graph(graph: Graph, fold: bool) -> list[Box]:
    """Returns the boxes of a compiled graph. With `fold`, a layer that works in place joins the box before it."""
    inputs = [(LayerParameter(name=edge.name, type="Input", top=[edge.name]), [edge.shape]) for edge in graph.inputs]
    return _joined([*inputs, *((node.spec, [edge.shape for edge in node.tops]) for node in graph)], fold)


def of_definition(
    definition: Definition, fold: bool, phase: str = "test", level: int = 0, stages: Sequence[str] = (), **options: Any
) -> list[Box]:
    """Compiles a definition with these options, and returns its boxes as `of_graph` does.

    If it does not compile, for want of its database or for a mistake, this warns and leaves out the shapes.
    """
    try:
        return of_graph(compile(definition, phase=phase, level=level, stages=stages, **options).graph, fold)
    except Error as error:
        state = NetState(phase=phase.upper(), level=level, stage=[*definition.net.state.stage, *stages])
        if not (layers := selection.in_state(definition.layers, state)):
            raise
        log.warning("The graph has no shapes, as the net does not compile. %s", error)
        return of_layers((layer.spec for layer in layers), fold)


def of_layers(layers: Iterable[LayerParameter], fold: bool) -> list[Box]:
    """Returns the boxes of these layers, without compiling them and so without shapes."""
    return _joined([(spec, [None] * len(spec.top)) for spec in layers], fold)


def _joined(layers: Iterable[tuple[LayerParameter, Sequence[Shape | None]]], fold: bool) -> list[Box]:
    boxes: list[Box] = []
    latest: dict[str, Wire] = {}
    for spec, shapes in layers:
        read = [latest.setdefault(name, Wire(name, None, [])) for name in spec.bottom]
        if fold and len(read) == 1 and spec.top == spec.bottom and _can_fold_into(read[0]):
            read[0].sources[0].layers.append(spec)
            read[0].shape = shapes[0]
            continue
        box = Box(len(boxes), [spec], max((each.rank + 1 for wire in read for each in wire.sources), default=0), read)
        for wire in read:
            wire.readers.append(box)
            wire.is_output = False
        for name, shape in zip(itertools.chain(spec.top, itertools.repeat(AUTOMATIC)), shapes, strict=False):
            if name == AUTOMATIC and not read:  # an octree database's unused top
                continue
            if name == AUTOMATIC or name in spec.bottom or name not in latest or latest[name].readers:
                latest[name] = Wire(name, shape, [])
            latest[name].sources.append(box)
            box.tops.append(latest[name])
        boxes.append(box)
    _unlink_cluttering_edges(boxes)
    return boxes


def _unlink_cluttering_edges(boxes: Sequence[Box]) -> None:
    """Removes the edges that would clutter the drawing. Their blobs are named in their readers' boxes instead.

    These are an input that many layers read beside their first bottom, as an octree is, and the longest edges of a net
    as dense as a DenseNet, which would take Graphviz minutes to lay out, and could not be followed.
    """
    for box in [box for box in boxes if not box.bottoms]:
        for wire in box.tops:
            unlinked = [each for each in wire.readers if each.bottoms[0] is not wire]
            for reader in unlinked if len(unlinked) >= _MANY_READERS else ():
                _unlink(wire, reader)
        # A label, say, enters just above the layer that first reads it.
        box.rank = min((each.rank - 1 for wire in box.tops for each in wire.readers), default=0)
    edges = [(box.rank - wire.sources[0].rank - 1, wire, box) for box in boxes for wire in box.bottoms if wire.sources]
    passed = sorted(span for span, _, _ in edges if span > _SHORT_EDGE)
    longest = next(
        (span for span, total in zip(passed, itertools.accumulate(passed), strict=True) if total > _MOST_ROWS_PASSED),
        math.inf,
    )
    for span, wire, box in edges:
        if span >= longest:
            _unlink(wire, box)


def _unlink(wire: Wire, reader: Box) -> None:
    wire.readers.remove(reader)
    reader.bottoms.remove(wire)
    reader.unlinked.append(wire.name)


def _can_fold_into(wire: Wire) -> bool:
    """Tells whether a layer in place on this blob can join its source's box, and hide no value that another reads."""
    return (
        not wire.readers and len(wire.sources) == 1 and bool(wire.sources[0].bottoms) and len(wire.sources[0].tops) == 1
    )


def rows(boxes: Iterable[Box]) -> list[list[Box]]:
    """Groups the boxes by rank, from the top down."""
    ranked = sorted(boxes, key=lambda box: box.rank)
    return [list(row) for _, row in itertools.groupby(ranked, key=lambda box: box.rank)]


def columns(boxes: Sequence[Box], count: int, only_bottlenecks: bool) -> list[list[Box]]:
    """Cuts the rows into at most `count` columns of about one length.

    Each column ends where few blobs cross to the next, as between residual blocks. With `only_bottlenecks`, a cut may
    cross only one blob besides the net's inputs. A U-Net has no such place, and reads best in one piece.
    """
    ranked = rows(boxes)
    row_of = {box: place for place, row in enumerate(ranked) for box in row}
    changes = [0] * (len(ranked) + 1)
    for box in boxes:
        for wire in box.tops if box.bottoms else ():
            changes[row_of[box] + 1] += 1
            changes[max(row_of[each] for each in (box, *wire.readers)) + 1] -= 1
    crossing, count = list(itertools.accumulate(changes)), min(count, len(ranked))
    length, cuts = len(ranked) / count, {0, len(ranked)}
    for even in (place * length for place in range(1, count)):
        near = range(round(even - length / 3), round(even + length / 3) + 1)
        blobs, _, row = min((crossing[row], abs(row - even), row) for row in near)
        if blobs <= 1 or not only_bottlenecks:
            cuts.add(row)
    return [[box for row in ranked[start:stop] for box in row] for start, stop in itertools.pairwise(sorted(cuts))]
