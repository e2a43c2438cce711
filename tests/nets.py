"""Small nets written inline."""

import jax
import numpy as np

import jcaffe
from jcaffe.runtime.calls import make_request

KEY = jax.random.key(0)

RANDOM = 'weight_filler { type: "xavier" } bias_filler { type: "gaussian" std: 0.1 }'


def layer(name, kind, bottoms, settings="", tops=None):
    """One layer's text. `bottoms` and `tops` are names with spaces between them; the top is `name` unless given."""
    ports = [f'bottom: "{b}"' for b in bottoms.split()] + [
        f'top: "{t}"' for t in (name if tops is None else tops).split()
    ]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ports)} {settings} }}\n'


def inputs(**shapes):
    return "".join(
        layer(name, "Input", "", f"input_param {{ shape {{ dim: {list(s)} }} }}") for name, s in shapes.items()
    )


def conv(name, bottom, outputs, settings="kernel_size: 3", more=""):
    return layer(
        name, "Convolution", bottom, f"convolution_param {{ num_output: {outputs} {settings} {RANDOM} }} {more}"
    )


def inner_product(name, bottom, outputs, more=""):
    return layer(name, "InnerProduct", bottom, f"inner_product_param {{ num_output: {outputs} {RANDOM} }} {more}")


def compiled(*parts, **options):
    return jcaffe.compile(jcaffe.parse_net("".join(parts)), **options)


def model_of(*parts, **options):
    """With random weights, and statistics that are not those of a fresh BatchNorm."""
    net = compiled(*parts, **options)
    params, state = net.init(KEY)
    for name, sums in state.items():
        if "factor" in sums:
            state[name] = {
                blob: jax.numpy.asarray(1 + abs(normal(*x.shape, seed=len(blob)))) for blob, x in sums.items()
            }
    return jcaffe.Model(net, params, state)


def program_of(model, x, outputs=None):
    """The compiled program that a model runs for exactly this input."""
    return model.net.compiled(make_request(x, outputs, keeps_state=False, inference=True)[0])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def assert_close(found, expected, tolerance=1e-5):
    """Of any two trees, relative to the largest value in each array."""

    def check(found, expected):
        assert np.shape(found) == np.shape(expected)
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))

    jax.tree.map(check, found, expected)


CLASSIFIER = (
    inputs(data=(2, 3, 8, 8))
    + conv("conv", "data", 4)
    + layer("norm", "BatchNorm", "conv", tops="conv")
    + layer("scale", "Scale", "conv", 'scale_param { bias_term: true filler { type: "uniform" } }', tops="conv")
    + layer("relu", "ReLU", "conv", tops="conv")
    + layer("pool", "Pooling", "conv", "pooling_param { kernel_size: 2 stride: 2 }")
    + inner_product("fc", "pool", 5)
)
WITH_LOSS = CLASSIFIER + inputs(label=(2,)) + layer("loss", "SoftmaxWithLoss", "fc label")
