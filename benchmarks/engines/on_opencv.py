"""OpenCV's dnn module, which does not train."""

import cv2

from benchmarks.engines import THREADS

VERSION = cv2.__version__
cv2.setNumThreads(THREADS)


class Inference:
    def __init__(self, case: dict, inputs: dict) -> None:
        self.net = cv2.dnn.readNetFromCaffe(case["definition"], case["weights"])
        self.inputs, self.output_layers = inputs, case["output_layers"]

    def __call__(self) -> list:
        for name, array in self.inputs.items():
            self.net.setInput(array, name)
        return self.net.forward(self.output_layers)
