"""Small models for the tests of surgery, and ways to compare them."""

import numpy as np

from checks.surgery import distance, on_jcaffe, with_random_weights
from tests.nets import compiled, conv, inner_product, inputs, layer

TRAIN, TEST = "include { phase: TRAIN }", "include { phase: TEST }"
DATA = inputs(data=(2, 3, 5, 5))
CLASSIFIER = (
    DATA,
    conv("conv", "data", 4),
    layer("relu", "ReLU", "conv", tops="conv"),
    inner_product("ip", "conv", 3),
    layer("prob", "Softmax", "ip"),
)


def model_of(*parts, **options):
    return with_random_weights(compiled(*parts, kernels="plain", **options))


def wiring(model):
    """The layers of every phase but the inputs, as in "relu: conv > conv"."""
    layers = (spec for spec in model.net.definition.net.layer if spec.type != "Input")
    return [f"{spec.name}: {' '.join(spec.bottom)} > {' '.join(spec.top)}" for spec in layers]


def assert_same_outputs(found, expected):
    assert distance(on_jcaffe(found), on_jcaffe(expected)) < 1e-5


def assert_kept(found, original, *names):
    for name in names:
        arrays = (each.net.layer_blobs(each.params, each.state, name) for each in (found, original))
        for ours, theirs in zip(*arrays, strict=True):
            np.testing.assert_array_equal(ours, theirs)
