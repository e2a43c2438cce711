"""OpenVINO on the CPU in float32, on the graph that ONNX Runtime is given. It does not train."""

import openvino

from benchmarks.engines import THREADS
from benchmarks.engines.onnx_graph import build

VERSION = openvino.__version__.partition("-")[0]


class Inference:
    def __init__(self, case: dict, inputs: dict) -> None:
        model, self.inputs, self.outputs = build(case, inputs)
        core, settings = openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
        self.request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()

    def __call__(self) -> list:
        results = self.request.infer(self.inputs, share_inputs=True)
        return [results[name] for name in self.outputs]
