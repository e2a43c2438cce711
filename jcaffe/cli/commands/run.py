"""Run a model on images or 3-D objects: print the classes, boxes or parts that it finds, and write any blobs."""

import argparse
import glob
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jcaffe.cli import flags, image_flags, octree_runs
from jcaffe.cli.flags import flag, listing
from jcaffe.cli.predictions import Predictions, regions_of
from jcaffe.compiler import trace_back
from jcaffe.data.images import encode_image, extensions, read_image
from jcaffe.data.lists import read_class_names
from jcaffe.data.preprocessing import Preprocessing
from jcaffe.errors import DataError, located, quoted
from jcaffe.formats import files
from jcaffe.graph import Edge
from jcaffe.layers.forks.regions import Proposal
from jcaffe.runtime import Model, load
from jcaffe.view.results import label_image, with_boxes

_KEY: Any = np.zeros(2, np.uint32)  # as `jax.random.key(0)`, which would compile a program to make it


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="FILE", help="images, or .points, .octree or mesh files, or folders of them"
    )
    flags.declare_net(parser)
    flag(parser, "weights", "a caffemodel or HDF5 file")
    flag(parser, "size", "what the net is fed: N, H,W or 'native'; by default its input's size", type=_size_or_native)
    image_flags.declare(parser)
    flag(parser, "top", "how many classes to print; 5 unless given", type=flags.positive, default=5)
    flag(parser, "threshold", "the lowest score of a box that is shown; 0.5 unless given", type=float, default=0.5)
    flag(parser, "draw", "an image to write, with the boxes or the pixels' labels; a folder for several images")
    flag(parser, "blobs", "the blobs to compute, with commas between them; by default the outputs", type=listing(str))
    flag(parser, "output", "an .npz file for the blobs, each with the images along axis 0", type=_npz)
    flags.declare_precision(parser)
    octree_runs.declare(parser)


def main(arguments: argparse.Namespace) -> None:
    arguments.paths = [file for path in arguments.paths for file in _files(path)]
    is_3d = octree_runs.are_3d_files(arguments.paths)
    results = octree_runs.run(arguments, arguments.paths) if is_3d else _run_images(arguments)
    if arguments.output:
        _write(arguments.output, results)


def _run_images(arguments: argparse.Namespace) -> list[dict[str, np.ndarray]]:
    """Prints the net's predictions for each image. Returns each image's blobs if `-output` asks for them."""
    options = flags.net_options(arguments) | {"outputs": arguments.blobs or None, "precision": arguments.precision}
    model = load(arguments.model, arguments.weights, **options)
    graph, drawings = model.net.graph, _drawing_paths(arguments.draw, arguments.paths)
    source, infos, outputs = _image_input(model)
    preprocessing = Preprocessing.of(source, size=arguments.size, **image_flags.preprocessing(arguments))
    names = read_class_names(arguments.labels) if arguments.labels else []
    regions = None if arguments.blobs else regions_of(graph)

    results = []
    for path, drawing in zip(arguments.paths, drawings, strict=True):
        image = read_image(path, colour=source.shape[1] == 3)
        with located(path):
            pixels, frame = preprocessing(image)
            inputs = {source.name: pixels[None]}
            info = np.array([[*frame.fed[::-1], min(frame.fed / frame.extent)]], np.float32)
            inputs |= {edge.name: info for edge in infos}
            found = model.blobs(inputs, [*outputs, regions] if regions else outputs, _KEY)
        blobs = {name: np.asarray(found[name]) for name in outputs}
        predictions = Predictions(graph, frame, names, arguments.top, arguments.threshold, drawing is not None)
        with located(arguments.labels):
            predictions.read(blobs, np.asarray(found[regions]) if regions else None)
        print(path, *predictions.lines, sep="\n")
        if drawing:
            _draw(drawing, path, predictions)
        if arguments.output:
            results.append(blobs)
    return results


def _files(path: str) -> list[str]:
    """Returns a file's own path, or those of a folder's images at any depth, or else those of its 3-D files."""
    if not os.path.isdir(path):
        return [path]
    found = [os.path.join(path, name) for name in sorted(glob.glob("**/*", root_dir=path, recursive=True))]
    found = list(filter(os.path.isfile, found))
    images = [each for each in found if Path(each).suffix.lower() in extensions()]
    if not (found := images or [each for each in found if octree_runs.are_3d_files([each])]):
        raise DataError(f"{path}: the folder holds no images and no 3-D files.")
    return found


def _image_input(model: Model) -> tuple[Edge, list[Edge], list[str]]:
    """Returns the image's input, the inputs that take its size for a Proposal, and the outputs that need no others."""
    graph = model.net.graph
    inputs = [graph.edge(name, first=True) for name in model.net.inputs]
    infos = [node.bottoms[2] for node in graph if isinstance(node.layer, Proposal) and node.bottoms[2] in inputs]
    source = next((e for e in inputs if len(e.shape) == 4 and e.shape[1] in (1, 3) and e not in infos), None)
    if source is None:
        found = ", ".join(f'"{edge.name}" {edge.shape}' for edge in inputs) or "none"
        raise DataError(f"An image needs an input of shape (N, 1 or 3, H, W). The net's inputs are {found}.")
    outputs = [name for name in model.net.outputs if not trace_back(graph, [graph.edge(name)], [source, *infos])[1]]
    if not outputs or (model.net.options.outputs and len(outputs) < len(model.net.outputs)):
        others = quoted(edge.name for edge in inputs if edge is not source)
        raise DataError(f"The outputs need {others} as well as an image. Name earlier blobs with -blobs.")
    return source, infos, outputs


def _drawing_paths(target: str | None, images: Sequence[str]) -> Sequence[Path | None]:
    """Returns the file that `-draw` writes for each image, or None for each if the flag is not given."""
    if target is None:
        return [None] * len(images)
    paths = [Path(target, f"{Path(each).stem}.png") for each in images] if Path(target).is_dir() else [Path(target)]
    resolved = {path.resolve() for path in paths}
    if len(resolved) < len(images):
        raise DataError("To draw several images, give -draw a folder that exists, and the images different names.")
    if resolved & {Path(each).resolve() for each in images}:
        raise DataError(f"-draw {target} would overwrite an image that is being read. Give another path.")
    return paths


def _draw(path: Path, source: str, predictions: Predictions) -> None:
    if predictions.boxes is not None:
        drawn = with_boxes(read_image(source), predictions.boxes, predictions.box_names)
    elif predictions.labels is not None:
        drawn = label_image(predictions.labels, *predictions.frame.extent[::-1].round().astype(int))
    else:
        raise DataError("-draw needs boxes or a label for each pixel, and no output holds either. Try -blobs.")
    if path.suffix.lower() not in (".bmp", ".jpeg", ".jpg", ".png"):
        raise DataError(f"{path}: -draw needs a folder, or a name that ends in .png, .jpg or .bmp.")
    with files.replacing(path, DataError) as draft:
        draft.write_bytes(encode_image(drawn, path.suffix[1:]))


def _write(path: str, results: Sequence[Mapping[str, np.ndarray]]) -> None:
    """Writes the images' blobs to an `.npz` file, joined along axis 0.

    A blob whose size differs among the images is written for each, as `name:0`, `name:1` and so on.
    """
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


def _npz(text: str) -> str:
    """Checks that `-output` ends in `.npz`. If its value were forgotten, the flag would take an image's path."""
    if not text.endswith(".npz"):
        raise argparse.ArgumentTypeError(f"{text!r} does not end in .npz")
    return text


def _size_or_native(text: str) -> list[int] | str:
    return text if text == "native" else image_flags.size(text)
