"""Trains `configs/cifar10` on Fashion-MNIST in float32, and in bfloat16 on the GPU's code path, and compares them.

Both runs have the same weights to start from, and the same batches. They run on JAX's default device.
"""

import argparse
import gzip
import sys
from pathlib import Path

import jax
import numpy as np

import jcaffe

CONFIG = Path(__file__).parents[1] / "configs/cifar10"
BATCH, TEST_BATCH, MARGIN = 128, 100, 0.005


def read(folder, part):
    """Returns the images, as the net takes them, and the labels."""
    images, labels = (
        gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()) for name in ("images-idx3", "labels-idx1")
    )
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 1, 28, 28)
    return (pixels - np.float32(128)) / 64, np.frombuffer(labels, np.uint8, offset=8).astype(np.float32)


def accuracy(folder, iterations, seed, **options):
    (images, labels), shapes = read(folder, "train"), {"data": (BATCH, 1, 28, 28)}
    net = jcaffe.compile(CONFIG / "net.prototxt", phase="train", shapes=shapes, **options)
    solver = jcaffe.Solver(CONFIG / "solver.prototxt", net=net, max_iter=iterations)
    train_state, random = solver.init(jax.random.key(seed)), np.random.default_rng(seed)
    order = np.concatenate([random.permutation(len(labels)) for _ in range(iterations * BATCH // len(labels) + 1)])
    for rows in np.split(order[: iterations * BATCH], iterations):
        train_state, _ = solver.step(train_state, {"data": images[rows], "label": labels[rows]})

    model, (images, labels) = solver.model(train_state), read(folder, "t10k")
    batches = zip(*(np.split(x, len(x) // TEST_BATCH) for x in (images, labels)), strict=True)
    return np.mean([model({"data": x, "label": y})["accuracy"] for x, y in batches])


def main():
    parser = argparse.ArgumentParser("python -m checks.mixed_precision", description=__doc__)
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"), metavar="FOLDER")
    parser.add_argument("--iterations", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    common = options.fashion, options.iterations, options.seed
    print(f"float32: {(exact := accuracy(*common)):.2%}", flush=True)
    print(f"bfloat16: {(mixed := accuracy(*common, precision='bfloat16', platform='gpu')):.2%}")
    return abs(mixed - exact) > MARGIN


if __name__ == "__main__":
    sys.exit(int(main()))
