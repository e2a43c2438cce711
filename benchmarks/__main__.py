"""Installs other engines, times jcaffe beside them and prints tables. A ratio above 1 is in jcaffe's favour."""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax

import jcaffe
from benchmarks import (
    calls,
    command,
    converters,
    detector,
    feeding,
    loading,
    models,
    octrees,
    peers,
    pyramid,
    sizes,
    startup,
    turns,
)
from benchmarks.nets import NETS
from benchmarks.processes import ROOT, Failure
from benchmarks.turns import DEVICES


class Suite(NamedTuple):
    run: Callable[..., str]  # of each engine's Python if there are peers, the options and a scratch folder
    cpu: tuple[str, ...] = ()  # its peers
    gpu: tuple[str, ...] = ()  # with none, it does not run there


TORCHES, RUNTIMES = ("torch", "torch_compiled"), ("onnxruntime", "openvino")
SUITES = {
    "inference": Suite(partial(turns.run, "inference"), ("caffe", "opencv", "torch", *RUNTIMES), TORCHES),
    "models": Suite(models.run, ("caffe", "opencv")),
    "training": Suite(partial(turns.run, "training"), ("caffe", "torch"), TORCHES),
    "octrees": Suite(octrees.run, ("ocnn",), ("ocnn",)),
    "startup": Suite(startup.run),
    "loading": Suite(loading.run),
    "pyramid": Suite(pyramid.run, ("opencv",)),
    "sizes": Suite(sizes.run, ("caffe",)),
    "calls": Suite(calls.run),
    "converters": Suite(converters.run, ("caffe",)),
    "feeding": Suite(feeding.run, ("caffe",)),
    "command": Suite(command.run, ("caffe",)),
    "detector": Suite(detector.run),
}


def main() -> None:
    options = parse_arguments()
    jax.config.update("jax_platforms", "cpu")  # this process only writes files
    for name in options.suites:
        print(f"## {name.title()}, on {DEVICES[options.device]}\n", flush=True)
        suite = SUITES[name]
        engines = [interpreters(suite, options)] if suite.cpu else []
        with tempfile.TemporaryDirectory() as folder:
            print(suite.run(*engines, options, Path(folder)), end="\n\n", flush=True)


def interpreters(suite: Suite, options: argparse.Namespace) -> dict[str, Path]:
    usual = suite.cpu if options.device == "cpu" else suite.gpu
    chosen = [name for name in options.engines or usual if name in suite.cpu + suite.gpu]
    if options.device != "cpu":
        return {"jcaffe": Path(sys.executable)} | dict.fromkeys(chosen, Path(options.python))
    return peers.interpreters(["jcaffe", *chosen], options.peers.absolute(), options.python)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    flag = parser.add_argument
    flag("--suites", nargs="+", choices=SUITES, help="all that run on the device, unless given")
    flag("--nets", nargs="+", metavar="NET", help=f"any of {', '.join(NETS)}, or the path of a deploy prototxt")
    flag("--models", nargs="+", type=Path, default=[], metavar="PATH", help="the models suite's prototxts and folders")
    flag("--batches", nargs="+", type=positive, metavar="N", help="batch sizes, in place of the suite's")
    flag("--engines", nargs="+", choices=peers.ENGINES, help="the peers, in place of the suite's")
    flag("--rounds", type=positive, metavar="N", help="each engine's turns on a row: 3, or 1 for the command suite")
    flag("--chart", type=Path, metavar="FILE", help="an .svg or .png in which to draw the inference suite's ratios")
    flag("--iterations", type=positive, default=10_000, metavar="N", help="of the command suite: %(default)s")
    flag("--octree-parts", nargs="+", choices=octrees.PARTS, default=octrees.PARTS, help="all unless given")
    flag("--ssd", type=Path, metavar="PATH", help="the detector suite's solver or training net; else a MobileNet-SSD")
    flag("--ssd-caffe", type=Path, metavar="PATH", help="the SSD fork's caffe program, to time in that suite")
    flag("--device", choices=DEVICES, default="cpu", help="only cpu installs peers. rehearsal is gpu's path on the CPU")
    flag("--seconds", type=float, help="after which an engine that is not ready is left out of a GPU suite's row")
    flag("--precision", choices=turns.TOLERANCES, default="float32", help="of jcaffe's and PyTorch's products")
    flag("--peers", type=Path, default=ROOT / "build/peers", metavar="FOLDER", help="where to install: build/peers")
    flag("--python", default=sys.executable, help="from which the peers are installed or, for a GPU, which has them")
    options = parser.parse_args()
    options.deadline = None if options.seconds is None else time.monotonic() + options.seconds
    possible = [name for name, suite in SUITES.items() if suite.gpu or options.device == "cpu"]
    options.suites = options.suites or possible
    for suite in set(options.suites) - set(possible):
        parser.error(f"the {suite} suite runs only on the CPU")
    if options.ssd_caffe and not shutil.which(options.ssd_caffe.absolute()):
        parser.error(f"--ssd-caffe must name a program, unlike {options.ssd_caffe}")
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
