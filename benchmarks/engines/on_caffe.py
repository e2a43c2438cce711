"""Caffe, through pycaffe."""

import caffe
import numpy as np

VERSION = caffe.__version__


class Inference:
    def __init__(self, case: dict, inputs: dict) -> None:
        self.net = caffe.Net(case["definition"], caffe.TEST, weights=case["weights"])
        self.inputs, self.outputs = inputs, case["outputs"]
        for name, array in inputs.items():
            self.net.blobs[name].reshape(*array.shape)

    def __call__(self) -> list:
        blobs = self.net.forward(self.outputs, **self.inputs)
        return [blobs[name] for name in self.outputs]


class Training:
    def __init__(self, case: dict, inputs: dict) -> None:
        self.solver = caffe.SGDSolver(case["solver_file"])
        self.solver.net.copy_from(case["weights"])
        for name, array in inputs.items():
            self.solver.net.blobs[name].data[...] = array

    def __call__(self) -> float:
        self.solver.step(1)
        return float(self.solver.net.blobs["loss"].data)

    def weight(self, layer: str) -> np.ndarray:
        return self.solver.net.params[layer][0].data
