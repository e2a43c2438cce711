"""ocnn-pytorch, with whichever of its methods is the quickest on each case."""

import sys
import timeit
from collections.abc import Callable
from unittest import mock

import numpy as np
import torch

from benchmarks.engines import THREADS

# Only one of its models needs torchvision, whose wheels each demand their own build of torch.
sys.modules["torchvision"] = sys.modules["torchvision.models"] = mock.Mock()
import ocnn  # noqa: E402

VERSION = f"{ocnn.__version__} on PyTorch {torch.__version__}"
torch.set_num_threads(THREADS)


class _Answer:
    """Stays on its device until it is checked."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor.detach()

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        return self.tensor.float().cpu().numpy()


def _device(case: dict) -> str:
    return "cuda" if case["device"] == "gpu" else "cpu"


def _autocast(case: dict) -> torch.autocast:
    return torch.autocast(_device(case), torch.bfloat16, enabled=case["precision"] == "bfloat16")


def _octree(points: torch.Tensor, normals: torch.Tensor) -> ocnn.octree.Octree:
    octree = ocnn.octree.Octree(depth=5, full_depth=2, device=points.device)
    octree.build_octree(ocnn.octree.Points(points, normals))
    return octree


def _octrees(case: dict) -> list:
    return [_octree(*torch.tensor(cloud, device=_device(case))) for cloud in np.load(case["clouds"]).values()]


def _merged(octrees: list) -> ocnn.octree.Octree:
    batch = ocnn.octree.merge_octrees(octrees)
    batch.construct_all_neigh()
    return batch


def _quickest(make: Callable, case: dict) -> Callable:
    """`make(method)` afresh, for the method with the shortest call of three."""

    def waiting(run: Callable) -> Callable:
        return (lambda: (run(), torch.cuda.synchronize())[0]) if case["device"] == "gpu" else run

    methods = ["explicit_gemm", "block_gemm"] + ["triton"] * (case["device"] == "gpu")
    best = min(methods, key=lambda method: min(timeit.repeat(waiting(make(method)), number=1, repeat=3)))
    return waiting(make(best))


def convolution(case: dict, inputs: dict) -> Callable:
    batch, x, diff = _merged(_octrees(case)), inputs["x"].requires_grad_(), inputs["diff"]

    def make(method: str) -> Callable:
        layer = ocnn.nn.OctreeConv(x.shape[1], diff.shape[1], method=method)
        layer.weights.data = inputs["weight"]

        def run() -> list:
            with _autocast(case):
                y = layer(x, batch, case["level"])
            return list(map(_Answer, (y, *torch.autograd.grad(y, (x, layer.weights), diff))))

        return run

    return _quickest(make, case)


def step(case: dict, inputs: dict) -> Callable:
    octrees = _octrees(case)

    def make(method: str) -> Callable:
        net = ocnn.models.LeNet(3, 40, 3).to(_device(case))
        for block, level in zip(net.convs, (5, 4, 3), strict=True):
            block.conv.method = method
            block.conv.weights.data.copy_(inputs[f"conv{level}"][..., 0].permute(2, 1, 0))
        first, hidden, second, score = net.header
        first.p = second.p = 1e-9
        hidden.fc.weight.data.copy_(inputs["hidden"].reshape(128, 64, 64).mT.flatten(1))  # its channels come last
        score.weight.data.copy_(inputs["score"])
        score.bias.data.zero_()
        optimizer = torch.optim.SGD(net.parameters(), lr=1e-3, momentum=0.9, weight_decay=5e-4)

        def run() -> list:
            batch = _merged(octrees)
            with _autocast(case):
                loss = torch.nn.functional.cross_entropy(net(batch.get_input_feature("N"), batch, 5), inputs["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return [loss.item()]

        return run

    return _quickest(make, case)


def build(case: dict, inputs: dict) -> Callable:
    """The points already lie in the unit sphere, which jcaffe finds for itself."""
    return lambda: [_octree(inputs["points"], inputs["normals"]).nnum.tolist()]


def Inference(case: dict, inputs: dict) -> Callable:
    if case["device"] == "gpu":
        from ocnn.nn.kernels import config  # it needs Triton

        config.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = case["precision"] != "float32"
    tensors = {name: torch.tensor(array, device=_device(case)) for name, array in inputs.items()}
    return {"convolution": convolution, "step": step, "build": build}[case["part"]](case, tensors)
