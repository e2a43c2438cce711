"""ONNX Runtime on the CPU, with all its graph optimisations. It does not train."""

import onnxruntime

from benchmarks.engines import THREADS
from benchmarks.engines.onnx_graph import build

VERSION = onnxruntime.__version__


class Inference:
    def __init__(self, case: dict, inputs: dict) -> None:
        model, self.inputs, self.outputs = build(case, inputs)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def __call__(self) -> list:
        return self.session.run(self.outputs, self.inputs)
