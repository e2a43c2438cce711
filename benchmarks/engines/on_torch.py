"""PyTorch in eager mode, channels-last."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.engines import THREADS, read_description

VERSION = torch.__version__
torch.set_num_threads(THREADS)
torch.backends.cudnn.benchmark = True


class Net:
    def __init__(self, case: dict, dtype: torch.dtype) -> None:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = case["precision"] != "float32"
        self.device, self.dtype = "cuda" if case["device"] == "gpu" else "cpu", dtype
        self.description = read_description(case)
        self.operations = self.description["operations"]
        last_readers = {name: operation for operation in self.operations for name in operation["inputs"]}
        for operation in self.operations:
            operation["blobs"] = {name: self.tensor(array) for name, array in operation["blobs"].items()}
            operation["frees"] = {name for name in operation["inputs"] if last_readers[name] is operation}

    def tensor(self, array: np.ndarray) -> Tensor:
        layout = torch.channels_last if array.ndim == 4 else torch.contiguous_format
        return torch.from_numpy(array).to(self.device).to(self.dtype, memory_format=layout)

    def forward(self, inputs: dict) -> dict:
        values = {self.description["inputs"][name]: x for name, x in inputs.items()}
        for operation in self.operations:
            values[operation["output"]] = apply(operation, *(values[name] for name in operation["inputs"]))
            for name in operation["frees"]:
                del values[name]
        return {name: values[value] for name, value in self.description["outputs"].items()}


class Inference(Net):
    def __init__(self, case: dict, inputs: dict) -> None:
        super().__init__(case, torch.bfloat16 if case["precision"] == "bfloat16" else torch.float32)
        self.inputs, self.outputs = inputs, case["outputs"]

    @torch.inference_mode()
    def __call__(self) -> list:
        blobs = self.forward({name: self.tensor(array) for name, array in self.inputs.items()})
        return [blobs[name].float().cpu().numpy() for name in self.outputs]


class Training(Net):
    def __init__(self, case: dict, inputs: dict) -> None:
        super().__init__(case, torch.float32)
        self.batch = {name: self.tensor(array) for name, array in inputs.items()}
        self.layers = {operation["name"]: operation["blobs"] for operation in self.operations if operation["blobs"]}
        learned = [blobs[name] for blobs in self.layers.values() for name in ("weight", "bias") if name in blobs]
        rate, momentum, decay = (case["solver"][name] for name in ("base_lr", "momentum", "weight_decay"))
        self.solver = torch.optim.SGD([blob.requires_grad_() for blob in learned], rate, momentum, weight_decay=decay)
        self.autocast = torch.autocast(self.device, torch.bfloat16, enabled=case["precision"] == "bfloat16")

    def __call__(self) -> float:
        self.solver.zero_grad()
        with self.autocast:
            loss = self.forward(self.batch)["loss"]
        loss.backward()
        self.solver.step()
        return loss.item()

    def weight(self, layer: str) -> np.ndarray:
        return self.layers[layer]["weight"].detach().cpu().numpy()


def apply(op: dict, x: Tensor, *others: Tensor) -> Tensor:
    blobs = op["blobs"]
    weight, bias = blobs.get("weight"), blobs.get("bias")
    match op["type"]:
        case "Convolution":
            return functional.conv2d(x, weight, bias, op["stride"], op["pad"], op["dilation"], op["group"])
        case "ReLU" if op["slope"]:
            return functional.leaky_relu(x, op["slope"], op["in_place"])
        case "ReLU":
            return functional.relu(x, op["in_place"])
        case "BatchNorm":
            return functional.batch_norm(
                x, blobs["mean"], blobs["variance"], weight, bias, op["training"], eps=op["eps"]
            )
        case "Scale":
            scaled = x * weight.view(op["channel_shape"])
            return scaled if bias is None else scaled + bias.view(op["channel_shape"])
        case "Pooling" if op["pool"] == "AVE" and op["whole"]:
            return functional.adaptive_avg_pool2d(x, 1)
        case "Pooling":
            pool = functional.max_pool2d if op["pool"] == "MAX" else functional.avg_pool2d
            return pool(x, op["kernel"], op["stride"], op["pad"], ceil_mode=op["round_up"])
        case "Eltwise":
            return functools.reduce(torch.add, others, x)
        case "Concat":
            return torch.cat([x, *others], op["axis"])
        case "InnerProduct":
            return functional.linear(x.flatten(1), weight, bias)
        case "LRN":
            y = functional.local_response_norm(x, op["size"], op["alpha"], op["beta"], op["k"])
            return y.contiguous(memory_format=torch.channels_last)
        case "Dropout":
            return functional.dropout(x, op["ratio"], training=op["ratio"] > 0)
        case "Softmax":
            return functional.softmax(x, op["axis"])
        case "SoftmaxWithLoss":
            return functional.cross_entropy(x, others[0].long())
    raise NotImplementedError(op["type"])
