"""Runs an exported model in ONNX Runtime."""

import onnxruntime


def run(exported, arrays):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(exported.onnx.SerializeToString(), options)
    fed = {name: array for name, array in arrays.items() if name in exported.inputs}
    return dict(zip(exported.outputs, session.run(None, fed), strict=True))
