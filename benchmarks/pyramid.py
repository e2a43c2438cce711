"""The pyramid suite: MTCNN's three nets over images of differing sizes, with every compilation included.

Each image is searched at every scale by the first net, and then the others each get a batch of some size. The sizes
and weights are random, and the work between the nets is left out, as it is the same for every engine. This module also
runs in each engine's own Python, so it imports jcaffe only where it needs it.
"""

import importlib
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import Failure, output_of
from benchmarks.table import side_by_side

IMAGES, SMALLEST_FACE, SCALE_STEP = 200, 20, 0.709

# Of each net: its input's size; each convolution's channels and kernel, and the pooling after it; its hidden units.
NETS = {
    "proposal": (12, [(10, 3, 2), (16, 3, 0), (32, 3, 0)], 0),
    "refine": (24, [(28, 3, 3), (48, 3, 3), (64, 2, 0)], 128),
    "output": (48, [(32, 3, 3), (64, 3, 3), (64, 3, 2), (128, 2, 0)], 256),
}


def run(pythons: dict[str, Path], options: Namespace, folder: Path) -> str:
    for name in NETS:
        _write(name, folder)
    seconds: dict[str, float] = {}
    answers = {}
    for _ in range(options.rounds or 1):
        for engine, python in pythons.items():
            taken, answers[engine] = map(float, output_of(python, "-m", __name__, engine, folder=folder).split()[-2:])
            seconds[engine] = min(taken, seconds.get(engine, taken))
    if not np.allclose(list(answers.values()), answers["jcaffe"], rtol=1e-4):
        raise Failure(f"The engines' sums of scores differ: {answers}")
    table = side_by_side("Work", {f"MTCNN, {IMAGES} images": seconds}, list(pythons))
    return f"Seconds, from loading the nets to the last answer, through `readNetFromCaffe`.\n\n{table}"


def _write(name: str, folder: Path) -> None:
    import jcaffe
    from benchmarks.cases import random_weights
    from jcaffe import L

    (size, convolutions, hidden), spec = NETS[name], jcaffe.NetSpec()
    x = spec.data = L.Input(shape=(1, 3, size, size))
    for channels, kernel, pool in convolutions:
        x = L.PReLU(L.Convolution(x, num_output=channels, kernel_size=kernel), in_place=True)
        x = L.Pooling(x, pool="MAX", kernel_size=pool, stride=2) if pool else x
    x = L.PReLU(L.InnerProduct(x, num_output=hidden), in_place=True) if hidden else x
    heads = [
        L.InnerProduct(x, num_output=n) if hidden else L.Convolution(x, num_output=n, kernel_size=1) for n in (2, 4)
    ]
    spec.prob, spec.box = L.Softmax(heads[0]), heads[1]
    (folder / f"{name}.prototxt").write_text(str(spec))
    net = jcaffe.compile(spec)
    net.save_weights(folder / f"{name}.caffemodel", *random_weights(net.graph, np.random.default_rng(0)))


def _calls() -> Iterator[tuple[str, tuple[int, ...]]]:
    random = np.random.default_rng(0)
    for _ in range(IMAGES):
        plane = random.integers(240, 800, size=2) * 12 / SMALLEST_FACE
        while plane.min() >= 12:
            yield "proposal", (1, 3, *np.ceil(plane).astype(int))
            plane *= SCALE_STEP
        yield "refine", (random.integers(1, 300), 3, 24, 24)
        yield "output", (random.integers(1, 30), 3, 48, 48)


def _measure(dnn: Any) -> tuple[float, float]:
    pixels, total = np.random.default_rng(0).standard_normal(10**6, np.float32), 0.0
    start = time.perf_counter()
    nets = {name: dnn.readNetFromCaffe(f"{name}.prototxt", f"{name}.caffemodel") for name in NETS}
    for name, shape in _calls():
        nets[name].setInput(pixels[: np.prod(shape)].reshape(shape))
        total += float(nets[name].forward(["prob", "box"])[0][:, 1].mean())
    return time.perf_counter() - start, total


if __name__ == "__main__":
    print(*_measure(importlib.import_module({"jcaffe": "jcaffe.dnn", "opencv": "cv2.dnn"}[sys.argv[1]])))
