"""Runs a model on meshes, point clouds or octrees, and prints the classes, parts or octrees that it predicts."""

import argparse
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jcaffe.cli import flags, octree_files, octree_flags
from jcaffe.cli.flags import flag
from jcaffe.cli.predictions import class_lines, fitted_names, is_scores
from jcaffe.compiler import trace_back
from jcaffe.data.lists import read_class_names
from jcaffe.errors import DataError, located, quoted
from jcaffe.graph import Edge
from jcaffe.layers.loss import Loss
from jcaffe.ocnn.definitions import OCTREE
from jcaffe.ocnn.layers.data import OctreeProperty
from jcaffe.octree import Batch, Octree, Points, build, files, part_iou, point_labels
from jcaffe.octree.building import as_points
from jcaffe.runtime import Model, load

Blobs = dict[str, np.ndarray]

_UNSUPPORTED_3D_TYPES = ("3ds", "3mf", "blend", "dae", "fbx", "glb", "gltf", "pcd", "step", "usdz", "wrl", "xyz")
_IMAGE_FLAGS = dict.fromkeys(["size", "resize", "shorter_side", "mean", "mean_file", "scale", "draw"]) | {
    "channels": "bgr",
    "threshold": 0.5,
}


def declare(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of `jcaffe run` that only 3-D objects need."""
    octree_flags.declare_up(parser, required=False)
    flag(parser, "save", "a folder for the labelled points, or the octrees, that the net makes", metavar="FOLDER")
    octree_flags.declare_builder(parser, " or told by the net")


def are_3d_files(paths: Sequence[str]) -> bool:
    """Tells whether any of the paths names a 3-D file, even of a format that cannot be read."""
    return any(files.kind_of(path) in files.GEOMETRY_TYPES + _UNSUPPORTED_3D_TYPES for path in paths)


def run(arguments: argparse.Namespace, paths: Sequence[str]) -> list[Blobs]:
    """Prints the net's predictions for each file. Returns each file's blobs, which are empty without `-output`."""
    if given := [f"-{name}" for name, default in _IMAGE_FLAGS.items() if getattr(arguments, name) != default]:
        raise DataError(f"Only images take {' and '.join(given)}. For what a net makes of 3-D objects, give -save.")
    if not arguments.up and (meshes := [path for path in paths if files.kind_of(path) in files.MESH_TYPES]):
        raise DataError(
            f"{meshes[0]}: a mesh does not tell which way is up, and the wrong way ruins the result. Give -up: z for "
            "ModelNet, y for ShapeNet and most modelling programs."
        )
    if arguments.save and len({Path(path).stem for path in paths}) < len(paths):
        raise DataError("With -save, the files need different names.")
    options = flags.net_options(arguments) | {"outputs": arguments.blobs or None, "precision": arguments.precision}
    model = load(arguments.model, arguments.weights, **options)
    outputs = _outputs(model)
    building = _builder_options(model, outputs) | octree_flags.builder_options(arguments)
    names = read_class_names(arguments.labels) if arguments.labels else []

    results, ious = [], []
    for path in paths:
        geometry = files.read(path)
        with located(path):
            if isinstance(geometry, Octree) and (
                octree_flags.builder_options(arguments) or arguments.up not in (None, "z")
            ):
                raise DataError("an octree is built already, so -up and the builder's flags cannot apply to it.")
            geometry = as_points(geometry, building["depth"])
            octree = geometry if isinstance(geometry, Octree) else build(geometry, up=arguments.up, **building)
            blobs = {edge.name: blob for edge, blob in zip(outputs, model(octree, outputs).values(), strict=True)}
        print(path)
        for name, blob in blobs.items():
            print(f"  {name} {blob.merged() if isinstance(blob, Batch) else np.asarray(blob).shape}")
            made = blob if isinstance(blob, Batch) else None
            if made is not None:  # at the object's position and size, with z up
                made = replace(made, boxes=octree.boxes)
            elif is_scores(scores := np.asarray(blob)):
                print(*class_lines(scores.ravel(), fitted_names(names, scores.size), arguments.top), sep="\n")
            elif octree.point_nodes is not None and scores.shape[2:] == (octree.counts[-1], 1):
                made = replace(geometry, labels=point_labels(scores, octree))
                print(*_part_lines(made.labels, names, scores.shape[1]), sep="\n")
                if geometry.labels is not None:
                    ious.append(part_iou(made.labels, geometry.labels, scores.shape[1]))
                    print(f"    part IoU {ious[-1]:.4f}")
            if made is not None and arguments.save:
                _save(Path(arguments.save, f"{Path(path).stem}.{name.replace('/', '_')}"), made, arguments.up)
        results.append({name: np.asarray(blob) for name, blob in blobs.items()} if arguments.output else {})
    if len(ious) > 1:
        print(f"Mean part IoU of {len(ious)} objects: {statistics.fmean(ious):.4f}")
    return results


def _outputs(model: Model) -> list[Edge]:
    """Returns the blobs to compute. Unless `-blobs` names them, a loss or accuracy is replaced by its input scores."""
    net, graph = model.net, model.net.graph
    if OCTREE not in net.inputs:
        raise DataError(f"A 3-D object needs a net with octree layers, but this one's inputs are {quoted(net.inputs)}.")
    edges = [graph.edge(name) for name in net.outputs]
    if net.options.outputs is None:
        nodes = [edge.producer and edge.producer.node for edge in edges]
        edges = [n.bottoms[0] if n and isinstance(n.layer, Loss) else e for e, n in zip(edges, nodes, strict=True)]
        edges = [edge for edge in edges if not trace_back(graph, [edge], [graph.edge(OCTREE, first=True)])[1]] or edges
    return list(dict.fromkeys(edges))


def _builder_options(model: Model, outputs: Sequence[Edge]) -> dict[str, Any]:
    """Infers the options of the octree builder from the properties that the net reads.

    Features at several levels mean an adaptive octree, and a fourth channel means a displacement.
    """
    nodes = trace_back(model.net.graph, outputs)[0]
    readers = [n.layer for n in nodes if isinstance(n.layer, OctreeProperty) and n.bottoms[0].name == OCTREE]
    levels = {reader.depth: reader.channels for reader in readers if "feature" in reader.names} or {6: 3}
    options = {"depth": max(levels), "node_dis": levels[max(levels)] == 4, "adaptive": len(levels) > 1}
    return options | {"adp_depth": min(levels), "split_label": any("split" in reader.names for reader in readers)}


def _part_lines(labels: np.ndarray, names: Sequence[str], count: int) -> Iterator[str]:
    names = fitted_names(names, count)
    for part, points in enumerate(np.bincount(labels.astype(int))):
        if points:
            yield f"    {part}  {points} points  {names[part] if names else ''}".rstrip()


def _save(stem: Path, made: Batch | Points, up: str | None) -> None:
    octree_files.make_folder(stem.parent)
    files.write(path := f"{stem}.{'points' if isinstance(made, Points) else 'octree'}", made)
    print(f"    saved as {path}")
    if isinstance(made, Batch) and up not in (None, "z"):
        print(f"    It stands along z. `jcaffe octree2mesh -up {up}` turns it back.")
