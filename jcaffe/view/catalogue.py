"""Generates the page of supported layers. `python -m jcaffe.view.catalogue docs/layers.md` writes it."""

import inspect
import sys
from collections import defaultdict
from pathlib import Path

from jcaffe.layers import MANY, Layer, registry

_PREFACE = """\
# Layers

These {count} types are built in. Their settings have the names and defaults of Caffe, or of the [fork](forks.md) that
they come from; `jcaffe/formats/schema.proto` lists them. You can [add your own](architecture.md#writing-a-layer).
`python -m jcaffe.view.catalogue docs/layers.md` writes this page from the registry.
"""
_FAMILIES = {  # by a word in the name of a layer's module. The first that matches counts
    "Octrees": ("ocnn",),
    "Losses and accuracy": ("loss", "accuracy"),
    "Data": ("data", "sources"),
    "Convolution and pooling": ("convolution", "pooling", "resampling"),
    "Products and recurrence": ("linear", "recurrent"),
    "Activations": ("activation",),
    "Normalization": ("norm",),
    "Arithmetic": ("arithmetic",),
    "Shapes and selection": ("shape", "selection"),
    "Optical flow": ("flow",),
    "Detection": ("ssd", "yolo", "regions", "multibox", "detection"),
}
_MARKUP = str.maketrans({mark: f"\\{mark}" for mark in "*<[$"})


def page() -> str:
    """Returns the page as Markdown, with a table for each family of layers."""
    names: dict[type[Layer], list[str]] = defaultdict(list)
    for name, cls in sorted(registry.available().items()):
        if cls.__module__.startswith(("jcaffe.layers.", "jcaffe.ocnn.")):
            names[cls].append(name)
    families: dict[str, list[str]] = defaultdict(list)
    for cls, own in names.items():
        types = ", ".join(f"`{name}`" for name in sorted(own, key=lambda name: name != cls.__name__))
        row = f"| {types} | {_count(cls.bottom_count)} | {_count(cls.top_count)} | {_description(cls)} |\n"
        families[_family(cls)].append(row)
    heading = "\n## {}\n\n| Type | Bottoms | Tops | What it does |\n|---|---|---|---|\n"
    tables = (heading.format(title) + "".join(rows) for title, rows in sorted(families.items()))
    return _PREFACE.format(count=sum(map(len, names.values()))) + "".join(tables)


def _family(cls: type[Layer]) -> str:
    module = cls.__module__.removeprefix("jcaffe.layers.")
    return next((title for title, words in _FAMILIES.items() if any(word in module for word in words)), "Others")


def _count(allowed: int | range) -> str:
    span = range(allowed, allowed + 1) if isinstance(allowed, int) else allowed
    if span.stop == MANY:
        return f"{span.start} or more"
    return f"{span[0]} to {span[-1]}" if len(span) > 2 else " or ".join(map(str, span))


def _description(cls: type[Layer]) -> str:
    """Returns the first paragraph of a layer's docstring, with Markdown escaped outside backquotes."""
    parts = " ".join((inspect.getdoc(cls) or "").split("\n\n")[0].split()).split("`")
    parts[::2] = [part.translate(_MARKUP) for part in parts[::2]]
    return "`".join(parts).replace("|", r"\|")


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page(), "utf-8")
