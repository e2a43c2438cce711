"""Shows nets, runs, octrees and blobs as tables and figures.

Matplotlib and Graphviz are imported only when the first figure is drawn.
"""

from jcaffe.view.chart import Chart
from jcaffe.view.drawing import Drawing, graph
from jcaffe.view.grids import activations, filters, pictures
from jcaffe.view.overlays import boxes, label_map
from jcaffe.view.plots import curves
from jcaffe.view.precision import precision_recall
from jcaffe.view.table import summary
from jcaffe.view.voxels import octree

__all__ = [
    "Chart",
    "Drawing",
    "activations",
    "boxes",
    "curves",
    "filters",
    "graph",
    "label_map",
    "octree",
    "pictures",
    "precision_recall",
    "summary",
]
