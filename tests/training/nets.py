"""Small nets and data that the tests of training share."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import jax
import numpy as np

import jcaffe

INPUT = """layer { name: "in" type: "Input" top: "data" top: "label"
                  input_param { shape { dim: [%(batch)d, 5] } shape { dim: %(batch)d } } }"""
ROWS = """layer { name: "in" type: "HDF5Data" top: "data" top: "label"
                 hdf5_data_param { source: "rows.txt" batch_size: %(batch)d shuffle: %(shuffle)s } }"""
BODY = """
layer { name: "fc1" type: "InnerProduct" bottom: "data" top: "hidden"
        inner_product_param { num_output: 6 weight_filler { type: "xavier" } } }
layer { name: "tanh" type: "TanH" bottom: "hidden" top: "hidden" }
%(middle)s
layer { name: "fc2" type: "InnerProduct" bottom: "hidden" top: "score"
        inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
layer { name: "accuracy" type: "Accuracy" bottom: "score" bottom: "label" top: "accuracy" include { phase: TEST } }
"""
DROPOUT = 'layer { name: "drop" type: "Dropout" bottom: "hidden" top: "hidden" }'
BATCH_NORM = 'layer { name: "norm" type: "BatchNorm" bottom: "hidden" top: "hidden" }'

SGD = {"base_lr": 0.1, "momentum": 0.9, "weight_decay": 0.01, "random_seed": 1}


def text(source=INPUT, batch=4, middle="", shuffle=False):
    return ('name: "small"\n' + source + BODY) % {"batch": batch, "middle": middle, "shuffle": shuffle}


def small(**options):
    return jcaffe.parse_net(text(**options))


def samples(count=22):
    """Returns random data and labels. A row's label is the index of the largest of its first three values."""
    data = np.random.default_rng(0).normal(size=(count, 5)).astype(np.float32)
    return {"data": data, "label": data[:, :3].argmax(1).astype(np.float32)}


def write_run(settings, arrays=None, name="solver.prototxt", **options):
    """Writes rows, a net that reads them and a solver into the working directory."""
    with h5py.File("rows.h5", "w") as file:
        file.update(arrays or samples())
    Path("rows.txt").write_text("rows.h5\n")
    Path("net.prototxt").write_text(text(ROWS, **options))
    Path(name).write_text(f'net: "net.prototxt" base_lr: 0.1 momentum: 0.9 random_seed: 1 {settings}')
    return name


def command(*words, **variables):
    """Starts `jcaffe train` as a process whose log can be read. It has one CPU device, unless `variables` say more."""
    words = [sys.executable, "-m", "jcaffe", "train", *words]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"} | variables
    return subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=environment)


def assert_same(found, expected):
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def assert_close(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6), found, expected)


def read_until(process, words):
    seen = ""
    for line in process.stderr:
        seen += line
        if words in line:
            return
    raise AssertionError(f"The log ended without {words!r}:\n{seen}")
