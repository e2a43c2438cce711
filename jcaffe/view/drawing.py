"""Draws a net's graph with Graphviz."""

import base64
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jcaffe.errors import Error, quoted
from jcaffe.extras import require
from jcaffe.formats import files
from jcaffe.formats.definition import Source, read_definition
from jcaffe.graph import Graph
from jcaffe.runtime import Model, Net, compile
from jcaffe.view import dot, sketch
from jcaffe.view.formatting import counted

DIRECTIONS = ("TB", "LR", "BT", "RL")

_FORMATS = ("svg", "png", "pdf", "jpg", "jpeg", "gif", "ps", "eps", "dot", "raw")
_MOST_PIXELS, _LONGEST_SIDE = 60e6, 32000  # Cairo stops at 32,767


class Drawing:
    """A net's graph that shows itself on the last line of a notebook cell, and that can be saved. `graph` makes one.

    Attributes:
        dot: the graph in Graphviz's DOT language.
    """

    def __init__(self, boxes: Sequence[sketch.Box], direction: str = "TB", columns: int | None = None) -> None:
        if direction not in DIRECTIONS:
            raise Error(f"The direction must be one of {quoted(DIRECTIONS)}, not {direction!r}.")
        if columns is not None and columns < 1:
            raise Error(f"columns must be at least 1, not {columns}.")
        self.boxes, self.dot = boxes, dot.source(boxes, direction, columns)

    def render(self, format: str) -> bytes:
        """Returns the graph as the contents of a file.

        Args:
            format: "svg", "png", "pdf", "jpg", "gif", "ps", "eps" or "dot". The last is text, and needs no Graphviz.

        Raises:
            Error: the format is unknown.
        """
        if format not in _FORMATS:
            raise Error(f'A graph cannot be written as "{format}". The formats are {quoted(_FORMATS, len(_FORMATS))}.')
        if format in ("dot", "raw"):
            return self.dot.encode()
        laid_out = self._laid_out()
        if format in ("png", "jpg", "jpeg", "gif"):
            width, height = (side / 72 for side in _size(laid_out))
            finest = min(144, (_MOST_PIXELS / width / height) ** 0.5, _LONGEST_SIDE / max(width, height))
            laid_out.graph_attr["dpi"] = f"{finest:.2f}"
        return laid_out.draw(format=format)

    def save(self, path: files.StrPath) -> None:
        """Writes the graph to a file.

        Args:
            path: the file. Its extension chooses the format, which may be any that `render` takes.
        """
        contents = self.render(Path(path).suffix[1:].lower())
        with files.replacing(path, Error) as draft:
            draft.write_bytes(contents)

    def element(self) -> str:
        """Returns an HTML image with a transparent background, which shrinks to fit as long as it stays legible.

        It is an `img`, because GitHub, and Jupyter until it trusts a notebook, remove an inline `svg`.
        """
        laid_out = self._laid_out()
        laid_out.graph_attr["bgcolor"] = "transparent"
        width, data = _size(laid_out)[0], base64.b64encode(laid_out.draw(format="svg")).decode()
        style = f"max-width:100%;min-width:{width * 0.75:.0f}px"
        return f'<img alt="The graph" width="{width * 1.1:.0f}" style="{style}" src="data:image/svg+xml;base64,{data}">'

    def _laid_out(self) -> Any:
        laid_out = _graphviz().AGraph(string=self.dot)
        laid_out.layout("dot")
        return laid_out

    def _repr_html_(self) -> str:
        return pane(self.element())

    def __repr__(self) -> str:
        return f"Drawing({counted(sum(len(box.layers) for box in self.boxes), 'layer')})"


def graph(
    net: Net | Model | Graph | Source, *, direction: str = "TB", columns: int | None = None, fold: bool = True
) -> Drawing:
    """Draws a net as a graph of its layers, with each blob's shape on its edge.

    Args:
        net: a `Net`, a `Model`, a net's `graph`, or a definition such as a prototxt's path or a `NetSpec`. A definition
            that does not compile is drawn without shapes, and a warning gives the reason.
        direction: "TB" for top to bottom, "LR" for left to right, or their reverses "BT" and "RL".
        columns: the number of side-by-side columns into which a long net is cut. By default as many as suit a screen.
        fold: whether a layer that works in place, such as a ReLU, joins the box of the layer before it.

    Returns:
        A drawing, which shows itself in a notebook and has a `save` method.
    """
    if isinstance(net, Net | Model):
        net = net_of(net).graph
    boxes = sketch.of_graph(net, fold) if isinstance(net, Graph) else sketch.of_definition(read_definition(net), fold)
    return Drawing(boxes, direction, columns)


def net_of(net: Net | Model | Source) -> Net:
    """Returns the `Net` of a net or a model, or compiles a definition."""
    return net.net if isinstance(net, Model) else net if isinstance(net, Net) else compile(net)


def pane(element: str, height: int = 1300, style: str = "") -> str:
    """Wraps HTML in a pane that scrolls if the content is higher than `height` pixels, or wider than the page."""
    scrolling = "overflow:auto;scrollbar-width:thin;scrollbar-color:#8886 transparent"
    return f'<div style="max-height:{height}px;max-width:100%;{scrolling};{style}">{element}</div>'


def _size(laid_out: Any) -> list[float]:
    """Returns a laid-out graph's width and height in points, with the margin."""
    return [float(side) + 22 for side in laid_out.graph_attr["bb"].split(",")[2:]]


@cache
def _graphviz() -> Any:
    """Imports pygraphviz, and lays out one word with stderr silenced.

    On the first text, the wheel's old fontconfig prints harmless warnings about a newer system's settings.
    """
    pygraphviz, stderr = require("pygraphviz", "view"), os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        pygraphviz.AGraph(string="graph { word }").layout("dot")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    return pygraphviz
