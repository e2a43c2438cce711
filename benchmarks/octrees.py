"""The octree suite: convolutions, a training step of O-CNN's depth-5 classifier, and building an octree."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jcaffe
from benchmarks.processes import Worker
from benchmarks.table import side_by_side
from benchmarks.turns import Contest
from examples import shapes
from jcaffe import L, octree
from jcaffe.octree.sphere import smallest_sphere

CONVOLUTIONS = ((5, 3, 16), (5, 16, 16), (4, 16, 32), (3, 32, 64), (5, 64, 64))  # level, channels and outputs
PARTS = ("convolution", "step", "build")
_MODULES = {"jcaffe": "jcaffe_octrees", "ocnn": "ocnn"}


def run(pythons: Mapping[str, Path], options: Namespace, folder: Path) -> str:
    workers = {name: Worker(_MODULES[name], path, options.device, folder) for name, path in pythons.items()}
    contest, generator = Contest(workers, folder, options.deadline), np.random.default_rng(0)
    size = options.batches[0] if options.batches else 4 if options.device == "rehearsal" else 32
    # Three of these shapes have as many nodes as two of ModelNet's, on which convolutions are usually timed.
    clouds = [shapes.shape(shapes.CLASSES[number % 4], generator) for number in range(size * 3 // 2)]
    common = {"training": False, "device": options.device, "precision": options.precision}
    tables = []
    with contextlib.closing(contest):
        for part in options.octree_parts:
            octrees = [octree.build(cloud, depth=5) for cloud in clouds[: None if part == "convolution" else size]]
            times, stored = {}, _stored(octrees, folder)
            for label, case, arrays in _rows(part, clouds[0], octree.batch(octrees), generator, folder):
                np.savez(inputs := folder / "inputs.npz", **arrays)
                case |= common | stored | {"part": part, "inputs": str(inputs)}
                times[label] = contest.row(label, case, options.rounds or 3)
            heading = "Forward and backward: nodes, channels" if part == "convolution" else part.title()
            tables.append(side_by_side(heading, times, list(pythons)))
    return contest.report(options.precision, *tables)


def _stored(octrees: list[octree.Octree], folder: Path) -> dict[str, Any]:
    """Each octree as a file and, for an engine that cannot read those, as a point in each of its finest nodes."""
    paths, arrays = [str(folder / f"{number}.octree") for number in range(len(octrees))], []
    for path, each in zip(paths, octrees, strict=True):
        octree.write(path, each)
        cloud, ((lowest, highest),) = octree.to_points(each), each.boxes
        arrays.append(np.stack([2 * (cloud.points - lowest) / (highest - lowest) - 1, cloud.normals]))
    np.savez(folder / "clouds.npz", *arrays)
    return {"octrees": paths, "clouds": str(folder / "clouds.npz")}


def _rows(
    part: str, cloud: octree.Points, batch: octree.Batch, generator: np.random.Generator, folder: Path
) -> Iterator[tuple[str, dict[str, Any], dict[str, np.ndarray]]]:
    if part == "convolution":
        for level, channels, outputs in CONVOLUTIONS:
            nodes = batch.counts[level]
            sizes = {"x": (nodes, channels), "weight": (27, channels, outputs), "diff": (nodes, outputs)}
            arrays = {name: generator.standard_normal(shape, np.float32) for name, shape in sizes.items()}
            case = {"level": level, "outputs": ["y", "x_diff", "weight_diff"]}
            yield f"{nodes:,}, {channels} to {outputs}", case, arrays
    elif part == "step":
        (definition := folder / "classifier.prototxt").write_text(str(_classifier(batch.size).to_proto()))
        net = jcaffe.compile(definition, phase="train")
        params, state = net.init(jax.random.key(0))
        net.save_weights(weights := folder / "classifier.caffemodel", params, state)
        arrays = {name: params[name]["weight"] for name in ("conv5", "conv4", "conv3", "hidden", "score")}
        case = {"definition": str(definition), "weights": str(weights), "outputs": ["loss"]}
        label = f"Batch {batch.size}, with merging and neighbours"
        yield label, case, arrays | {"label": generator.integers(40, size=batch.size)}
    else:
        chosen = generator.choice(len(cloud), 15_000)
        centre, radius = smallest_sphere(cloud.points[chosen].T)
        arrays = {"points": np.float32((cloud.points[chosen] - centre) / radius), "normals": cloud.normals[chosen]}
        yield "15,000 points, depth 5", {"outputs": ["nodes"]}, arrays


def _classifier(size: int) -> jcaffe.NetSpec:
    """The layers of ocnn-pytorch's LeNet(3, 40, 3). Dropout draws its masks, but drops next to nothing."""
    n = jcaffe.NetSpec()

    def activated(name: str) -> Any:
        n[f"{name}.bn"] = L.BatchNorm(n[name], in_place=True)
        n[f"{name}.scale"] = L.Scale(n[f"{name}.bn"], bias_term=True, in_place=True)
        return L.ReLU(n[f"{name}.scale"], in_place=True)

    x, n.label = L.OctreeDataBase(data_param={"batch_size": size}, octree_param={"curr_depth": 5}, ntop=2)
    for level, outputs in ((5, 16), (4, 32), (3, 64)):
        filters = {"num_output": outputs, "kernel_size": 3, "bias_term": False, "weight_filler": {"type": "xavier"}}
        n[f"conv{level}"] = L.OctreeConv(x, convolution_param=filters, octree_param={"curr_depth": level})
        x = L.OctreePooling(activated(f"conv{level}"), octree_param={"curr_depth": level})
    x = L.Octree2FullVoxel(x, octree_param={"curr_depth": 2, "batch_size": size})
    n.hidden = L.InnerProduct(L.Dropout(x, dropout_ratio=1e-9), num_output=128, bias_term=False)
    n.score = L.InnerProduct(L.Dropout(activated("hidden"), dropout_ratio=1e-9), num_output=40)
    n.loss = L.SoftmaxWithLoss(n.score, n.label)
    return n
