"""A case as an ONNX graph of fixed shapes, for the engines that read those."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from benchmarks.engines import read_description


def build(case: dict, inputs: dict) -> tuple[bytes, dict, list[str]]:
    """Returns the model, and the inputs and the outputs under its names."""
    description = read_description(case)
    fed = {description["inputs"][name]: array for name, array in inputs.items()}
    outputs = [description["outputs"][name] for name in case["outputs"]]
    graph = helper.make_graph(
        [],
        "net",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name, x in fed.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    for operation in description["operations"]:
        values, steps = operation["inputs"], translate(operation)
        for index, (kind, arrays, attributes) in enumerate(steps, start=1):
            output = operation["output"] + "'" * (len(steps) - index)
            constants = [numpy_helper.from_array(array, f"{output}/{i}") for i, array in enumerate(arrays)]
            model.graph.initializer.extend(constants)
            operands = [*values, *(constant.name for constant in constants)]
            model.graph.node.append(helper.make_node(kind, operands, [output], **attributes))
            values = [output]
    return model.SerializeToString(), fed, outputs


def translate(op: dict) -> list[tuple[str, list[np.ndarray], dict]]:
    """A chain of ONNX nodes: each one's type, constant operands and attributes."""
    blobs = op["blobs"]
    learned = [blobs[name] for name in ("weight", "bias") if name in blobs]
    match op["type"]:
        case "Convolution":
            window = {"strides": op["stride"], "pads": op["pad"] * 2, "dilations": op["dilation"]}
            return [("Conv", learned, window | {"group": op["group"]})]
        case "ReLU":
            return [("LeakyRelu", [], {"alpha": op["slope"]}) if op["slope"] else ("Relu", [], {})]
        case "BatchNorm":
            mean = blobs["mean"]
            affine = [blobs.get("weight", np.ones_like(mean)), blobs.get("bias", np.zeros_like(mean))]
            return [("BatchNormalization", [*affine, mean, blobs["variance"]], {"epsilon": op["eps"]})]
        case "Scale":
            steps = zip(("Mul", "Add"), learned, strict=False)
            return [(kind, [array.reshape(op["channel_shape"])], {}) for kind, array in steps]
        case "Pooling" if op["pool"] == "AVE" and op["whole"]:
            return [("GlobalAveragePool", [], {})]
        case "Pooling":
            window = {"kernel_shape": op["kernel"], "strides": op["stride"], "pads": op["pad"] * 2}
            kind, own = ("MaxPool", {}) if op["pool"] == "MAX" else ("AveragePool", {"count_include_pad": 1})
            return [(kind, [], window | own | {"ceil_mode": int(op["round_up"])})]
        case "Eltwise":
            return [("Add" if len(op["inputs"]) == 2 else "Sum", [], {})]
        case "Concat" | "Softmax":
            return [(op["type"], [], {"axis": op["axis"]})]
        case "InnerProduct":
            return [("Flatten", [], {}), ("Gemm", learned, {"transB": 1})]
        case "LRN":
            return [("LRN", [], {"size": op["size"], "alpha": op["alpha"], "beta": op["beta"], "bias": op["k"]})]
        case "Dropout":
            return [("Identity", [], {})]
    raise NotImplementedError(op["type"])
