"""Trains the net in the current folder on images of differing sizes. Prints the seconds taken and the last loss."""

import importlib
import sys
import time

import numpy as np

IMAGES, SIDES = 200, (96, 256)


def main(engine: str) -> None:
    caffe = importlib.import_module({"jcaffe": "jcaffe.pycaffe", "caffe": "caffe"}[engine])
    random, start = np.random.default_rng(0), time.perf_counter()
    solver = caffe.SGDSolver("solver.prototxt")
    solver.net.copy_from("fcn.caffemodel")
    for _ in range(IMAGES):
        image = random.standard_normal((1, 3, *random.integers(*SIDES, size=2)), np.float32)
        for name, values in ("data", image), ("label", image.argmax(1)[:, None]):
            solver.net.blobs[name].reshape(*values.shape)
            solver.net.blobs[name].data[...] = values
        solver.step(1)
    loss = float(solver.net.blobs["loss"].data)
    print(time.perf_counter() - start, loss)


if __name__ == "__main__":
    main(sys.argv[1])
