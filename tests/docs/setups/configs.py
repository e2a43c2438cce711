"""Writes a tiny CIFAR-10 and the state dict of torchvision's ResNet-18, and shortens the training."""

from pathlib import Path

import numpy as np

from tests.docs import shrink

shrink.training("cifar10")

Path("cifar-10-batches-bin").mkdir()
for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
    records = np.random.default_rng(0).integers(0, 10, (4, 1 + 3 * 32 * 32), np.uint8)
    records.tofile(f"cifar-10-batches-bin/{name}.bin")

shapes = {"fc.weight": (1000, 512), "fc.bias": (1000,)}


def add_convolution(name, norm, outputs, inputs, kernel):
    shapes[f"{name}.weight"] = outputs, inputs, kernel, kernel
    shapes.update({f"{norm}.{blob}": (outputs,) for blob in ("weight", "bias", "running_mean", "running_var")})


add_convolution("conv1", "bn1", 64, 3, 7)
for stage, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
    for block, channels in enumerate([inputs, width]):
        name = f"layer{stage}.{block}"
        add_convolution(f"{name}.conv1", f"{name}.bn1", width, channels, 3)
        add_convolution(f"{name}.conv2", f"{name}.bn2", width, width, 3)
        if channels != width:
            add_convolution(f"{name}.downsample.0", f"{name}.downsample.1", width, channels, 1)
np.savez("resnet18.npz", **{name: np.ones(shape, np.float32) for name, shape in shapes.items()})
