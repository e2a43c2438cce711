"""Wirings in which Caffe loses a loss weight or counts one twice, or passes a gradient that it was told to stop."""

import jax
import numpy as np
import pytest

from tests.nets import compiled, inputs, layer

X = np.float32([[1, 3]])
ZERO = layer("zero", "Power", "x", "power_param { scale: 0 }")


@pytest.mark.parametrize(
    ("layers", "loss", "gradient"),
    [
        (ZERO + layer("a", "EuclideanLoss", "x zero"), 5, [1, 3]),
        (ZERO + layer("a", "EuclideanLoss", "x zero", "loss_weight: 2"), 10, [2, 6]),
        (layer("slice", "Slice", "x", "loss_weight: [1, 2]", tops="a b"), 7, [1, 2]),
        (
            layer("a", "Softmax", "x", "propagate_down: false") + layer("b", "Log", "a", "loss_weight: 1"),
            -2.2539,
            [0, 0],
        ),
    ],
    ids=["by default", "written", "two tops", "stopped"],
)
def test_another_reader_changes_no_loss_or_gradient(layers, loss, gradient):
    net = compiled(inputs(x=X.shape), layers, layer("reader", "Power", "a"), layer("other", "Power", "x"))

    found, slope = jax.value_and_grad(lambda x: net.loss({}, {}, x)[0])(X)

    np.testing.assert_allclose([found, *slope[0]], [loss, *gradient], rtol=1e-4)
