"""Installs other engines, times jcaffe beside them and prints tables. A ratio above 1 is in jcaffe's favour."""

import argparse
import sys
import tempfile
from pathlib import Path

import jax

import jcaffe
from benchmarks import command, loading, octrees, peers, pyramid, turns
from benchmarks.engines import THREADS
from benchmarks.nets import NETS
from benchmarks.processes import ROOT, Failure

PEERS = {
    "cpu": {
        "inference": ("caffe", "opencv", "torch", "onnxruntime"),
        "training": ("caffe", "torch"),
        "loading": (),
        "command": ("caffe",),
        "pyramid": ("opencv",),
        "octrees": ("ocnn",),
    },
    "gpu": {"inference": ("torch",), "training": ("torch",), "octrees": ()},
}


def main() -> None:
    options = parse_arguments()
    jax.config.update("jax_platforms", "cpu")  # this process only writes files
    for suite in options.suites:
        print(f"## {suite.title()}, on {'a GPU' if options.device == 'gpu' else f'{THREADS} CPU cores'}\n", flush=True)
        engines = ["jcaffe", *(name for name in PEERS[options.device][suite] if name in options.engines)]
        if options.device == "gpu":
            pythons = dict.fromkeys(engines, Path(sys.executable))
        else:
            pythons = peers.interpreters(engines, options.peers.absolute(), options.python)
        with tempfile.TemporaryDirectory() as folder:
            print(run(suite, pythons, options, Path(folder)), end="\n\n", flush=True)


def run(suite: str, pythons: dict[str, Path], options: argparse.Namespace, folder: Path) -> str:
    if suite == "loading":
        return loading.run(options, folder)
    if suite == "octrees":
        return octrees.run(pythons, options, folder)
    if suite == "pyramid":
        return pyramid.run(pythons, options, folder)
    if suite == "command":
        return command.run(pythons, options, folder)
    return turns.run(suite, pythons, options, folder)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    flag = parser.add_argument
    flag("--suites", nargs="+", choices=PEERS["cpu"], default=["inference"], help="inference unless given")
    flag("--nets", nargs="+", metavar="NET", help=f"any of {', '.join(NETS)}, or the path of a deploy prototxt")
    flag("--batches", nargs="+", type=positive, metavar="N", help="batch sizes, in place of the suite's")
    flag("--engines", nargs="+", choices=peers.TITLES, default=peers.TITLES, help="jcaffe always runs")
    flag("--rounds", type=positive, metavar="N", help="each engine's turns on a row: 3, or 1 for the command suite")
    flag("--iterations", type=positive, default=10_000, metavar="N", help="of the command suite: %(default)s")
    flag("--octree-parts", nargs="+", choices=octrees.PARTS, default=octrees.PARTS, help="all unless given")
    flag("--device", choices=PEERS, default="cpu", help="gpu installs nothing, and uses this Python's own torch")
    flag("--precision", choices=turns.TOLERANCES, default="float32", help="of jcaffe's and PyTorch's products")
    flag("--peers", type=Path, default=ROOT / "build/peers", metavar="FOLDER", help="where to install: build/peers")
    flag("--python", default=sys.executable, help="the Python from which the peers' environments are made")
    options = parser.parse_args()
    for suite in set(options.suites) - PEERS[options.device].keys():
        parser.error(f"the {suite} suite runs only on the CPU")
    return options


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


if __name__ == "__main__":
    try:
        main()
    except (Failure, jcaffe.Error) as error:
        sys.exit(str(error))
