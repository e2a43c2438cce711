"""Generates the page of supported layers. `python -m jcaffe.view.catalogue docs/layers.md` writes it."""

import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from jcaffe.layers import MANY, Layer, registry

_PREFACE = """\
# Layers

jcaffe has {count} built-in layer types: all those of Caffe 1.0, those of its [common forks](forks.md), and O-CNN's. A
definition chooses a layer's type by name, and gives its settings in a block that is usually named after the type:

```prototxt
layer {{
  name: "pool1"
  type: "Pooling"
  bottom: "conv1"
  top: "pool1"
  pooling_param {{ pool: MAX kernel_size: 2 stride: 2 }}
}}
```

Settings have the same names and defaults as in Caffe, or in the fork that the layer comes from. The file
`jcaffe/formats/schema.proto` lists them all. If a type is missing, you can
[write the layer yourself](architecture.md#writing-a-layer).

The tables give the number of each layer's [bottoms and tops](index.md#caffes-terms), which are its inputs and outputs.
In a formula, x is the first bottom and y the top. In a shape, N, C, H and W are the batch size, the channels, the
height and the width. TRAIN and TEST are the two phases. Types that share a row are names for the same layer.

<!-- `make layers` writes this page from the layers' docstrings. -->
"""
_TABLE = "| Type | Bottoms | Tops | What it does |\n|---|---|---|---|\n"


class _Family(NamedTuple):
    title: str
    words: tuple[str, ...]  # a layer belongs to the first family that has a word of its module's name
    introduction: str


_FAMILIES = (
    _Family("Octrees", ("ocnn",), "These are O-CNN's layers for 3-D objects. [Octrees](octrees.md) explains them."),
    _Family(
        "Losses and accuracy",
        ("loss", "accuracy"),
        "Most of these layers take predictions as their first bottom, and labels or targets as their second.",
    ),
    _Family("Data", ("data", "sources"), "These layers bring data into a net, or out. [Data](data.md) explains them."),
    _Family(
        "Convolution and pooling",
        ("convolution", "pooling", "resampling"),
        "These layers slide a window over an image, or change its size.",
    ),
    _Family("Products and recurrence", ("linear", "recurrent"), "These are the dense, embedding and recurrent layers."),
    _Family("Activations", ("activation",), "These layers work on each value alone, and keep the bottom's shape."),
    _Family("Normalization", ("norm",), "These layers rescale values by statistics of a sample or of the batch."),
    _Family("Arithmetic", ("arithmetic",), "These layers add, multiply or reduce blobs."),
    _Family("Shapes and selection", ("shape", "selection"), "These layers rearrange values, or select some of them."),
    _Family("Optical flow", ("flow",), "These layers come from FlowNet."),
    _Family(
        "Detection",
        ("ssd", "yolo", "regions", "multibox", "detection"),
        "These layers come from SSD, YOLO, Faster R-CNN and R-FCN. [Forks](forks.md) says how to run such models.",
    ),
    _Family("Others", ("",), "These layers belong to no other family."),
)
_MARKUP = str.maketrans({mark: f"\\{mark}" for mark in "*<[$"})
_SENTENCE_BREAK = re.compile(r"(?<=\.) (?=[A-Z`])")


def page() -> str:
    """Returns the page as Markdown, with a section for each family of layers."""
    families: dict[_Family, dict[type[Layer], list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, cls in sorted(registry.available().items()):
        if cls.__module__.startswith(("jcaffe.layers.", "jcaffe.ocnn.")):
            families[_family(cls)][cls].append(name)
    count = sum(len(names) for layers in families.values() for names in layers.values())
    return _PREFACE.format(count=count) + "".join(_section(family, families[family]) for family in sorted(families))


def _section(family: _Family, layers: Mapping[type[Layer], list[str]]) -> str:
    """Returns a table with the first sentence of each layer's description, and a list of the further sentences."""
    rows, notes = "", ""
    for cls, names in layers.items():
        types = [f"`{name}`" for name in sorted(names, key=lambda name: name != cls.__name__)]
        first, *further = _SENTENCE_BREAK.split(_description(cls), maxsplit=1)
        cells = ", ".join(types), _count(cls.bottom_count), _count(cls.top_count), first.replace("|", r"\|")
        rows += f"| {' | '.join(cells)} |\n"
        notes += "".join(f"- {types[0]}: {text}\n" for text in further)
    return f"\n## {family.title}\n\n{family.introduction}\n\n{_TABLE}{rows}" + (f"\n{notes}" if notes else "")


def _family(cls: type[Layer]) -> _Family:
    module = cls.__module__.removeprefix("jcaffe.layers.")
    return next(family for family in _FAMILIES if any(word in module for word in family.words))


def _count(allowed: int | range) -> str:
    span = range(allowed, allowed + 1) if isinstance(allowed, int) else allowed
    if span.stop == MANY:
        return f"{span.start} or more"
    return f"{span[0]} to {span[-1]}" if len(span) > 2 else " or ".join(map(str, span))


def _description(cls: type[Layer]) -> str:
    """Returns the first paragraph of a layer's docstring, with Markdown escaped outside backquotes."""
    parts = " ".join((inspect.getdoc(cls) or "").split("\n\n")[0].split()).split("`")
    parts[::2] = [part.translate(_MARKUP) for part in parts[::2]]
    return "`".join(parts)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page(), "utf-8")
