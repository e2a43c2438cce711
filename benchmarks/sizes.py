"""The sizes suite: FCN-32s trains on images of differing sizes through pycaffe, with every compilation included.

The net is VGG-16's, padded by 100, with 21 classes. It has no dropout, so that the engines can be compared.
"""

from argparse import Namespace
from pathlib import Path

import numpy as np

import jcaffe
from benchmarks.cases import random_weights
from benchmarks.engines.sizes import IMAGES
from benchmarks.processes import Failure, output_of
from benchmarks.table import side_by_side
from jcaffe import L

CLASSES = 21
STAGES = (64, 2), (128, 2), (256, 3), (512, 3), (512, 3)  # channels, and how many convolutions
SOLVER = 'train_net: "fcn.prototxt" lr_policy: "fixed" base_lr: 1e-5 momentum: 0.9 weight_decay: 0.0005'


def run(pythons: dict[str, Path], options: Namespace, folder: Path) -> str:
    _write(folder)
    seconds, losses = {}, {}
    for engine, python in pythons.items():
        output = output_of(python, "-m", "benchmarks.engines.sizes", engine, folder=folder)
        seconds[engine], losses[engine] = map(float, output.split()[-2:])
    if not np.allclose(list(losses.values()), losses["jcaffe"], rtol=1e-3):
        raise Failure(f"The engines' last losses differ: {losses}")
    table = side_by_side("Work", {f"FCN-32s, {IMAGES} images": seconds}, list(pythons))
    return f"Seconds, from building the solver to the last loss, through `SGDSolver`.\n\n{table}"


def _write(folder: Path) -> None:
    spec, pad = jcaffe.NetSpec(), 100
    x = spec.data = L.Input(shape=(1, 3, 128, 128))
    spec.label = L.Input(shape=(1, 1, 128, 128))
    for channels, count in STAGES:
        for _ in range(count):
            x, pad = L.ReLU(L.Convolution(x, num_output=channels, kernel_size=3, pad=pad), in_place=True), 1
        x = L.Pooling(x, pool="MAX", kernel_size=2, stride=2)
    for kernel in 7, 1:
        x = L.ReLU(L.Convolution(x, num_output=4096, kernel_size=kernel), in_place=True)
    x = L.Convolution(x, num_output=CLASSES, kernel_size=1)
    upsampling = {"num_output": CLASSES, "kernel_size": 64, "stride": 32, "bias_term": False}
    x = L.Deconvolution(x, convolution_param=upsampling, param=[{"lr_mult": 0}])
    spec.loss = L.SoftmaxWithLoss(L.Crop(x, spec.data, axis=2, offset=19), spec.label, ignore_label=255)
    (folder / "fcn.prototxt").write_text(str(spec))
    (folder / "solver.prototxt").write_text(SOLVER)
    net = jcaffe.compile(spec)
    net.save_weights(folder / "fcn.caffemodel", *random_weights(net.graph, np.random.default_rng(0)))
