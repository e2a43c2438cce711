"""Draws what nets, runs and octrees show on a notebook cell's last line. Their classes call these functions."""

import html
from collections.abc import Callable
from typing import Any

from jcaffe.errors import Error
from jcaffe.graph import Graph
from jcaffe.octree import Batch, Octree
from jcaffe.runtime import Model, Net
from jcaffe.training.run import Run
from jcaffe.training.solver import Solver
from jcaffe.view import table
from jcaffe.view.chart import Chart
from jcaffe.view.drawing import graph, net_of, pane
from jcaffe.view.formatting import counted, readable, rounded
from jcaffe.view.live import LiveCurves
from jcaffe.view.plots import curves
from jcaffe.view.voxels import octree

_MOST_BOXES, _MOST_EDGES = 700, 1500  # that are laid out unasked
_HEIGHT = 560
_NOTE = '<p style="opacity:.7;font-size:12px;max-width:30em">{}</p>'


def run_bundle(run: Run, **_: Any) -> Any:
    """Returns the MIME bundle that shows a run's curves."""
    return _bundle(curves, run)


def octree_bundle(shown: Octree | Batch, **_: Any) -> Any:
    """Returns the MIME bundle that shows an octree as voxels."""
    return _bundle(octree, shown)


def live_curves(solver: Solver) -> LiveCurves:
    """Returns the curves that a cell shows while a run trains."""
    return LiveCurves(solver)


def net_html(value: Net | Model) -> str:
    """Returns the HTML that shows a net's table beside its graph.

    Its CSS classes keep Jupyter from typesetting whatever lies between two dollar signs.
    """
    net = net_of(value)
    rows = table.rows(net)
    parameters, work = map(rounded, table.totals(rows))
    facts = (
        f"{net.options.phase} phase, {counted(len(net.graph), 'layer')}, {parameters} parameters, {work} multiply-adds"
    )
    name = f' "{html.escape(readable(net.graph.name))}"' if net.graph.name else ""
    heading = f"<b>{type(value).__name__}{name}</b> &nbsp;{facts}"
    panes = pane(table.element(rows), _HEIGHT) + pane(
        _graph_element(net.graph, columns=1), _HEIGHT, "flex:1 1 min-content"
    )
    return (
        f'<div class="jcaffe tex2jax_ignore mathjax_ignore"><style>{table.STYLE}</style><p>{heading}</p>'
        f'<div style="display:flex;flex-wrap:wrap;gap:12px 28px;align-items:flex-start">{panes}</div></div>'
    )


def graph_html(shown: Graph) -> str:
    """Returns the HTML that shows a graph alone."""
    return pane(_graph_element(shown, columns=None))


def _graph_element(shown: Graph, columns: int | None) -> str:
    drawing = graph(shown, columns=columns)
    if len(drawing.boxes) > _MOST_BOXES or sum(len(box.bottoms) for box in drawing.boxes) > _MOST_EDGES:
        return _NOTE.format(
            'The graph is too large for a cell. <code>jcaffe.view.graph(net).save("net.svg")</code> draws it.'
        )
    try:
        return drawing.element()
    except Error as error:
        return _NOTE.format(f"The graph is not drawn. {html.escape(str(error))}")


def _bundle(draw: Callable[[Any], Chart], value: Any) -> Any:
    """Returns the MIME bundle of `draw(value)`, or text that says why it cannot be drawn."""
    try:
        return draw(value)._repr_mimebundle_()
    except Error as error:
        return {"text/plain": f"{value!r}\nIt is not drawn. {error}"}
