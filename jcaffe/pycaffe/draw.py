"""Implements `caffe.draw` with the graphs of `jcaffe.view`."""

from typing import NoReturn

from jcaffe.errors import DefinitionError
from jcaffe.formats import files
from jcaffe.formats.definition import Source, read_definition
from jcaffe.pycaffe.proto import caffe_pb2
from jcaffe.view import Drawing, sketch

# The parts from which Caffe builds its pydot graphs. Ours are built otherwise, so a change to these could not show.
_PYDOT_NAMES = (
    *("get_pydot_graph", "get_layer_label", "get_edge_label", "choose_color_by_layertype"),
    *("LAYER_STYLE_DEFAULT", "NEURON_LAYER_STYLE", "BLOB_STYLE"),
)


def __getattr__(name: str) -> NoReturn:
    if name in _PYDOT_NAMES:
        raise DefinitionError(
            f'Not supported: caffe.draw.{name}. draw_net(net, ext="dot") gives Graphviz text, which you can edit or '
            "give to pydot.graph_from_dot_data."
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def get_pooling_types_dict() -> dict[int, str]:
    """Returns the names of the pooling methods, by their numbers."""
    return {number: name for name, number in caffe_pb2.PoolingParameter.PoolMethod.items()}


def draw_net(
    caffe_net: Source,
    rankdir: str = "LR",
    ext: str = "png",
    phase: caffe_pb2.Phase | None = None,
    display_lrm: bool = False,
) -> bytes:
    """Draws a net, and returns the contents of a file of the format `ext`.

    Args:
        rankdir: the direction of the graph: "LR", "TB", "BT" or "RL".
        ext: the format. "dot" gives Graphviz's own text, and does not need the `view` extra.
        phase: the phase whose layers are drawn. By default those of all phases are.
        display_lrm: whether each layer shows its `lr_mult` values.
    """
    return _drawing(caffe_net, rankdir, phase, display_lrm).render(ext)


def draw_net_to_file(
    caffe_net: Source,
    filename: files.StrPath,
    rankdir: str = "LR",
    phase: caffe_pb2.Phase | None = None,
    display_lrm: bool = False,
) -> None:
    """Draws a net as `draw_net` does, into a file whose extension chooses the format."""
    _drawing(caffe_net, rankdir, phase, display_lrm).save(filename)


def _drawing(source: Source, rankdir: str, phase: caffe_pb2.Phase | None, display_lrm: bool) -> Drawing:
    """Builds the drawing. With no phase it has the layers of all phases, and no shapes if any layer has phase rules."""
    definition = read_definition(source)
    specs = [layer.spec for layer in definition.layers]
    if phase is None and any(spec.include or spec.exclude for spec in specs):
        boxes = sketch.of_layers(specs, fold=True)
    else:
        boxes = sketch.of_definition(definition, fold=True, phase="train" if phase == caffe_pb2.TRAIN else "test")
    for box in boxes if display_lrm else ():
        if params := box.layers[0].param:
            box.notes.append("lr_mult " + ", ".join(f"{param.lr_mult:g}" for param in params))
    return Drawing(boxes, rankdir)
