"""`caffe.draw`: a picture of a definition's layers and blobs, laid out by Graphviz."""

import json
import subprocess
from pathlib import Path

from jcaffe.errors import Error
from jcaffe.formats import files, schema
from jcaffe.formats.definition import Source, read_definition
from jcaffe.graph import selection


def draw_net(caffe_net: Source, rankdir: str = "LR", ext: str = "png", phase: schema.Phase | None = None) -> bytes:
    """The contents of a file of the format `ext`. "dot" gives Graphviz's own text, and needs no Graphviz."""
    text = _dot(caffe_net, rankdir, phase).encode()
    if ext in ("dot", "raw"):
        return text
    try:
        return subprocess.run(["dot", f"-T{ext}"], input=text, capture_output=True, check=True).stdout
    except FileNotFoundError:
        raise Error('Drawing a net needs the program "dot". Install Graphviz, or ask for a .dot file.') from None
    except subprocess.CalledProcessError as error:
        raise Error(f"Graphviz cannot draw the net: {error.stderr.decode(errors='replace').strip()}") from None


def draw_net_to_file(
    caffe_net: Source, filename: files.StrPath, rankdir: str = "LR", phase: schema.Phase | None = None
) -> None:
    """The ending of `filename` chooses the format."""
    picture = draw_net(caffe_net, rankdir, Path(filename).suffix.lstrip("."), phase)
    with files.replacing(filename, Error) as draft:
        draft.write_bytes(picture)


def _dot(source: Source, rankdir: str, phase: schema.Phase | None) -> str:
    layers = read_definition(source).layers
    shown = layers if phase is None else selection.in_state(layers, schema.NetState(phase=phase))
    lines = [f"rankdir={_quoted(rankdir)}", "node [shape=octagon, style=filled, fillcolor=gray90]"]
    for place, spec in enumerate(layer.spec for layer in shown):
        label = _quoted(f"{spec.name}\n({spec.type})")
        lines.append(f'"layer {place}" [label={label}, shape=box, fillcolor=lightskyblue]')
        lines += [f'{_quoted(bottom)} -> "layer {place}"' for bottom in spec.bottom]
        lines += [f'"layer {place}" -> {_quoted(top)}' for top in spec.top]
    return "digraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
