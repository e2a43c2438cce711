"""The models suite: any deploy nets, detectors too, on one sample, beside the faster of Caffe and OpenCV."""

import contextlib
import statistics
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import jcaffe
from benchmarks import cases
from benchmarks.processes import Failure, Worker
from benchmarks.table import side_by_side
from benchmarks.turns import Contest


def run(pythons: Mapping[str, Path], options: Namespace, folder: Path) -> str:
    contest = Contest({name: BoxWorker(name, python, "cpu", folder) for name, python in pythons.items()}, folder)
    times = {}
    with contextlib.closing(contest):
        for model in options.models:
            label = model.stem.removesuffix("_deploy")
            try:
                times[label] = contest.row(label, write_case(model, folder), options.rounds or 3)
            except (Failure, jcaffe.Error) as error:
                contest.notes.append(f"{label} is left out: {str(error).splitlines()[0]}")
                contest.close()  # of peers whose answers are still on their way
    ratios = [
        min(row[peer] for peer in row if peer != "jcaffe") / row["jcaffe"]
        for row in times.values()
        if row.keys() - {"jcaffe"}
    ]
    if not ratios:
        return "\n\n".join(["No model ran beside a peer. Name some with --models.", *contest.notes])
    mean = f"{statistics.geometric_mean(ratios):.2f}x over {len(ratios)} nets, and {min(ratios):.2f}x at worst"
    return contest.report("float32", side_by_side("Net", times, list(pythons)), f"Beside the faster peer: {mean}.")


class BoxWorker(Worker):
    """An engine whose detections are made comparable: OpenCV pads them with zeros, and lists them in another order."""

    def send(self, **request: Any) -> None:
        self._answer = request.get("answer")
        super().send(**request)

    def receive(self, deadline: float | None = None) -> Any:
        reply = super().receive(deadline)
        if self._answer:
            blobs = dict(np.load(self._answer))
            for name, blob in blobs.items():
                if blob.ndim == 4 and blob.shape[:2] + blob.shape[3:] == (1, 1, 7):
                    rows = np.sort(blob[blob[..., 2] > 0], axis=0)
                    blobs[name] = np.append(rows, len(rows) + 1)
            np.savez(self._answer, **blobs)
        return reply


def write_case(model: Path, folder: Path) -> dict[str, Any]:
    """A folder has net.prototxt, weights.caffemodel, and inputs as in:NAME in case.npz. A prototxt gets random ones."""
    random, inputs = np.random.default_rng(0), folder / "inputs.npz"
    definition = model / "net.prototxt" if model.is_dir() else model
    net = jcaffe.compile(definition)
    if model.is_dir():
        weights = model / "weights.caffemodel"
        with np.load(model / "case.npz") as stored:
            np.savez(inputs, **{name: stored[f"in:{name}"][:1] for name in net.inputs})
    else:
        net.save_weights(weights := folder / "net.caffemodel", *cases.random_weights(net.graph, random))
        np.savez(inputs, **{name: _one_sample(net.graph.edge(name, first=True).shape, random) for name in net.inputs})
    outputs = net.graph.outputs or net.graph.nodes[-1].bottoms  # a net may end in a Silence
    files = {"definition": str(definition.absolute()), "weights": str(weights.absolute()), "inputs": str(inputs)}
    names = {
        "outputs": [e.name for e in outputs],
        "output_layers": [e.producer.node.name for e in outputs if e.producer],
    }
    return files | names | {"training": False, "precision": "float32"}


def _one_sample(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """A single value is an index or the start of a sequence, for which 0 is always valid."""
    values = random.standard_normal((1, *shape[1:]), np.float32)
    return values if values.size > 1 else np.zeros_like(values)
