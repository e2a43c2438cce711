"""`caffe.draw`, on `jcaffe.view`'s graphs."""

from jcaffe.formats import files, schema
from jcaffe.formats.definition import Source, read_definition
from jcaffe.view import Drawing, sketch


def draw_net(
    caffe_net: Source,
    rankdir: str = "LR",
    ext: str = "png",
    phase: schema.Phase | None = None,
    display_lrm: bool = False,
) -> bytes:
    """The contents of a file of the format `ext`. "dot" gives Graphviz's own text, and needs no extra."""
    return _drawing(caffe_net, rankdir, phase, display_lrm).render(ext)


def draw_net_to_file(
    caffe_net: Source,
    filename: files.StrPath,
    rankdir: str = "LR",
    phase: schema.Phase | None = None,
    display_lrm: bool = False,
) -> None:
    """The ending of `filename` chooses the format."""
    _drawing(caffe_net, rankdir, phase, display_lrm).save(filename)


def _drawing(source: Source, rankdir: str, phase: schema.Phase | None, display_lrm: bool) -> Drawing:
    """With no phase, the layers of all phases are drawn together, and so without shapes if there are any rules."""
    definition = read_definition(source)
    specs = [layer.spec for layer in definition.layers]
    if phase is None and any(spec.include or spec.exclude for spec in specs):
        boxes = sketch.of_layers(specs, fold=True)
    else:
        boxes = sketch.of_definition(definition, fold=True, phase="train" if phase == schema.TRAIN else "test")
    for box in boxes if display_lrm else ():
        if params := box.layers[0].param:
            box.notes.append("lr_mult " + ", ".join(f"{param.lr_mult:g}" for param in params))
    return Drawing(boxes, rankdir)
