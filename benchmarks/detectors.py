"""Times detectors from blob to boxes at batch 1, beside OpenCV. A ratio above 1 is in jcaffe's favour."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jcaffe
from benchmarks import cases, peers
from benchmarks.__main__ import positive
from benchmarks.processes import ROOT, Failure, Worker
from benchmarks.table import side_by_side
from benchmarks.turns import Contest


class BoxWorker(Worker):
    """An engine whose detections are made comparable: OpenCV pads them with zeros, and lists them in another order."""

    def send(self, **request: Any) -> None:
        self._answer = request.get("answer")
        super().send(**request)

    def receive(self) -> Any:
        reply = super().receive()
        if self._answer:
            blobs = dict(np.load(self._answer))
            for name, blob in blobs.items():
                if blob.ndim == 4 and blob.shape[:2] + blob.shape[3:] == (1, 1, 7):
                    rows = np.sort(blob[blob[..., 2] > 0], axis=0)
                    blobs[name] = np.append(rows, len(rows) + 1)
            np.savez(self._answer, **blobs)
        return reply


def write_case(model: Path, folder: Path) -> dict[str, Any]:
    """A folder gives its own weights and input. A prototxt gets random ones."""
    random, inputs = np.random.default_rng(0), folder / "inputs.npz"
    if model.is_dir():
        definition, weights = model / "net.prototxt", model / "weights.caffemodel"
        net = jcaffe.compile(definition)
        with np.load(model / "case.npz") as stored:
            np.savez(inputs, **{name: stored[f"in:{name}"][:1] for name in net.inputs})
    else:
        definition, weights = model, folder / "net.caffemodel"
        net = jcaffe.compile(definition)
        net.save_weights(weights, *cases.random_weights(net.graph, random))
        np.savez(inputs, **{e.name: random.standard_normal((1, *e.shape[1:]), np.float32) for e in net.graph.inputs})
    files = {"definition": str(definition.absolute()), "weights": str(weights.absolute()), "inputs": str(inputs)}
    producers = [edge.producer.node.name for edge in net.graph.outputs if edge.producer]
    return files | {"outputs": net.outputs, "output_layers": producers, "training": False, "precision": "float32"}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.detectors", description=__doc__)
    flag = parser.add_argument
    flag(
        "models", nargs="+", type=Path, help="a prototxt, or a folder of net.prototxt, weights.caffemodel and case.npz"
    )
    flag("--rounds", type=positive, default=3, metavar="N", help="each engine's turns on a row: %(default)s")
    flag("--peers", type=Path, default=ROOT / "build/peers", metavar="FOLDER", help="where to install: build/peers")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")  # this process only writes files

    pythons = peers.interpreters(["jcaffe", "opencv"], options.peers.absolute(), sys.executable)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        contest = Contest({each: BoxWorker(each, python, "cpu", folder) for each, python in pythons.items()}, folder)
        with contextlib.closing(contest):
            times = {m.stem: contest.row(m.stem, write_case(m, folder), options.rounds) for m in options.models}
    versions = ", ".join(f"{peers.TITLES[engine]} {version}" for engine, version in contest.versions.items())
    print(f"Milliseconds: {versions}.", side_by_side("Detector", times, list(pythons)), *contest.notes, sep="\n\n")


if __name__ == "__main__":
    try:
        main()
    except (Failure, jcaffe.Error, OSError) as error:
        sys.exit(str(error))
