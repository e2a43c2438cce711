"""Run a model on pictures: print the top classes, and write any blobs to a file."""

import argparse
import math
import zipfile
from collections.abc import Mapping, Sequence

import numpy as np

from jcaffe.cli import flags
from jcaffe.cli.flags import flag, listing
from jcaffe.compiler.model import Model, load
from jcaffe.compiler.plan import trace_back
from jcaffe.data.pictures import read_picture, resize
from jcaffe.data.transform import Transform, centre_crop
from jcaffe.errors import DataError, located, quoted
from jcaffe.formats import files
from jcaffe.formats.blobs import read_mean
from jcaffe.graph import Edge


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pictures", nargs="+", metavar="PICTURE")
    flags.declare_net(parser)
    flag(parser, "weights", "a caffemodel or HDF5 file")
    flag(parser, "size", "what the net is fed: N, H,W or 'native'; by default its input's size", type=_size_or_native)
    flag(parser, "resize", "resize to N or H,W first, and then crop the centre to -size", type=_size)
    mean = parser.add_mutually_exclusive_group()
    flag(mean, "mean", "values to subtract, in the net's channel order", type=listing(float), default=[0.0])
    flag(mean, "mean_file", "a mean image to subtract, as .binaryproto or .npy")
    flag(
        parser, "scale", "a factor, or one for each channel, applied after the mean", type=listing(float), default=[1.0]
    )
    flag(parser, "channels", "the net's order; bgr unless given", type=str.lower, choices=["bgr", "rgb"], default="bgr")
    flag(parser, "labels", "a text file with one class name on each line")
    flag(parser, "top", "how many classes to print; 5 unless given", type=flags.positive, default=5)
    flag(parser, "blobs", "the blobs to compute, with commas between them; by default the outputs", type=listing(str))
    flag(parser, "output", "an .npz file for the blobs, each with the pictures along axis 0")
    flags.declare_precision(parser)


def main(arguments: argparse.Namespace) -> None:
    options = flags.net_options(arguments) | {"outputs": arguments.blobs or None, "precision": arguments.precision}
    model = load(arguments.model, arguments.weights, **options)
    source, outputs = _picture_input(model)
    mean = read_mean(arguments.mean_file) if arguments.mean_file else np.float32(arguments.mean)
    transform = Transform(mean, np.float32(arguments.scale))
    labels = _read_labels(arguments.labels) if arguments.labels else None

    results = []
    for path in arguments.pictures:
        picture = read_picture(path, colour=source.shape[1] == 3)
        with located(path):
            pixels = _fit(picture, arguments.size or source.shape[2:], arguments.resize)
            x = transform(pixels[::-1] if arguments.channels == "rgb" else pixels)
            blobs = {str(name): np.asarray(blob) for name, blob in model({source.name: x[None]}, outputs).items()}
        print(path, *_report(blobs, labels, arguments.labels, arguments.top), sep="\n")
        if arguments.output:
            results.append(blobs)
    if arguments.output:
        _write(arguments.output, results)


def _picture_input(model: Model) -> tuple[Edge, list[str]]:
    """The input that takes the picture, and the outputs that need no other."""
    graph = model.net.graph
    inputs = [graph.edge(name, first=True) for name in model.net.inputs]
    source = next((edge for edge in inputs if len(edge.shape) == 4 and edge.shape[1] in (1, 3)), None)
    if source is None:
        found = ", ".join(f'"{edge.name}" {edge.shape}' for edge in inputs) or "none"
        raise DataError(f"A picture needs an input of shape (N, 1 or 3, H, W). The net's inputs are {found}.")
    outputs = [name for name in model.net.outputs if not trace_back(graph, [graph.edge(name)], [source])[1]]
    if not outputs or (model.net.options.outputs and len(outputs) < len(model.net.outputs)):
        others = quoted(edge.name for edge in inputs if edge is not source)
        raise DataError(f"The outputs need {others} as well as a picture. Name earlier blobs with -blobs.")
    return source, outputs


def _fit(picture: np.ndarray, size: Sequence[int] | str, first_size: Sequence[int] | None) -> np.ndarray:
    """The picture as (channels, height, width)."""
    if isinstance(size, str):
        size = first_size or picture.shape[:2]
    return centre_crop(resize(picture, *(first_size or size)).transpose(2, 0, 1), size[0], size[1], "-resize")


def _read_labels(path: str) -> list[str]:
    """Blank lines are skipped, as they are between and after names. `_report` checks the count."""
    return [name for _, name in files.read_lines(path, DataError)]


def _report(blobs: Mapping[str, np.ndarray], labels: Sequence[str] | None, labels_path: str, top: int) -> list[str]:
    """The top classes of each blob that holds one score for each class, and the shape of each other blob."""
    scores = {name: blob.ravel() for name, blob in blobs.items() if blob.ndim > 1 and blob.size == blob.shape[1]}
    if labels and scores and all(len(values) != len(labels) for values in scores.values()):
        counts = ", ".join(f'"{name}" has {len(values)}' for name, values in scores.items())
        raise DataError(f"{labels_path} has {len(labels)} names, but needs one for each class: {counts}.")
    lines = []
    for name, blob in blobs.items():
        lines.append(f"  {name} {blob.shape}")
        if name in scores:
            values = scores[name]
            names = labels if labels and len(labels) == len(values) else [""] * len(values)
            best, digits = np.argsort(-values, kind="stable")[:top], math.ceil(math.log10(len(values) + 1))
            lines += [f"    {index:>{digits}}  {values[index]:.4f}  {names[index]}".rstrip() for index in best]
    return lines


def _write(path: str, results: Sequence[Mapping[str, np.ndarray]]) -> None:
    """A blob whose size differs among the pictures is written for each, as `name:0`, `name:1` and so on."""
    arrays = {}
    for name in results[0]:
        parts = [np.atleast_1d(blobs[name]) for blobs in results]
        if len({part.shape for part in parts}) == 1:
            arrays[name] = np.concatenate(parts)
        else:
            arrays |= {f"{name}:{index}": part for index, part in enumerate(parts)}
    # np.savez takes names as keywords, and a blob may be called "file".
    with files.replacing(path, DataError) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _size(text: str) -> list[int]:
    sizes = listing(flags.positive)(text.replace("x", ","))
    if len(sizes) not in (1, 2):
        raise argparse.ArgumentTypeError(f"{text!r} is not N or H,W")
    return [sizes[0], sizes[-1]]


def _size_or_native(text: str) -> list[int] | str:
    return text if text == "native" else _size(text)
