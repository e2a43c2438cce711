"""Tests layers that users write."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jcaffe
from jcaffe.layers import registry
from jcaffe.layers.activation import ReLU
from jcaffe.layers.arithmetic import Scale
from jcaffe.layers.convolution import Convolution
from tests.nets import assert_close, compiled, conv, inputs, layer, model_of, normal


@dataclass(frozen=True)
class ChannelGain(jcaffe.Layer):
    """A layer that declares no layout, and relies on Caffe's order."""

    def blobs(self, shape):
        return {"weight": jcaffe.Blob(shape[1:2], jcaffe.Filler("uniform"))}

    def forward(self, call, x):
        return x * call.blobs["weight"][None, :, None, None]


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "registered", dict(registry.registered))


def test_a_registered_layer_learns_and_gets_caffes_order():
    jcaffe.layer("ChannelGain")(ChannelGain)
    model, x = model_of(inputs(x=(2, 3, 6, 6)), conv("c", "x", 4), layer("g", "ChannelGain", "c")), normal(2, 3, 6, 6)

    gradient = jax.grad(lambda model: model(x)["g"].sum())(model)

    assert_close(gradient.params["g"]["weight"], model(x, "c")["c"].sum((0, 2, 3)))


def test_a_layer_can_be_replaced_for_one_net():
    class Cube(jcaffe.Elementwise):
        def __call__(self, x):
            return x**3

    net = inputs(x=(2,)), layer("r", "ReLU", "x")

    np.testing.assert_array_equal(model_of(*net, layers={"ReLU": Cube})(jnp.array([-2.0, 1]))["r"], [-8, 1])
    np.testing.assert_array_equal(model_of(*net)(jnp.array([-2.0, 1]))["r"], [0, 1])


def test_an_unknown_type_is_not_supported_and_the_error_says_what_to_do():
    with pytest.raises(jcaffe.DefinitionError) as caught:
        compiled(inputs(x=(2,)), "\n", layer("odd", "Unheard", "x"))

    for words in (':3: layer "odd"', "Not supported", '"Unheard"', '@jcaffe.layer("Unheard")'):
        assert words in str(caught.value)


def test_a_definition_never_imports_code():
    python = layer("p", "Python", "x", 'python_param { module: "antigravity" layer: "Fly" }')

    with pytest.raises(jcaffe.DefinitionError, match=r'Not supported.*"Fly"'):
        compiled(inputs(x=(2,)), python)


def test_a_fault_in_a_layers_mathematics_names_the_layer():
    with pytest.raises(jcaffe.DefinitionError, match=r'"g".*\(2, 3\)'):
        compiled(inputs(x=(2, 3)), layer("g", "Gain", "x"), layers={"Gain": ChannelGain})


def test_nothing_is_folded_into_a_class_that_replaces_its_parents_mathematics():
    class Rectified(Convolution):
        def forward(self, call, x):
            return jnp.maximum(super().forward(call, x)[0], 0)

    scale = layer("s", "Scale", "c", "scale_param { filler { value: -2 } }")
    model = model_of(inputs(x=(1, 3, 6, 6)), conv("c", "x", 4), scale, layers={"Convolution": Rectified})

    assert_close(model(normal(1, 3, 6, 6))["s"], -2 * model(normal(1, 3, 6, 6), "c")["c"])


class SignOfWeights:
    def prepare(self, blobs):
        return super().prepare({**blobs, "weight": jnp.sign(blobs["weight"])})


class SignOfPreparedWeights:
    def prepare(self, blobs):
        return jax.tree.map(jnp.sign, super().prepare(blobs))


class SquashedForward:
    def forward(self, call, *bottoms):
        return jax.tree.map(jnp.tanh, super().forward(call, *bottoms))


class SquashedHelper:
    def slide(self, call, function, x):
        return jnp.tanh(super().slide(call, function, x))


@pytest.mark.parametrize(
    ("mixin", "base"),
    [
        (SignOfWeights, Convolution),
        (SignOfPreparedWeights, Convolution),
        (SquashedForward, Convolution),
        (SquashedHelper, Convolution),
        (SignOfWeights, Scale),
    ],
)
def test_a_class_that_replaces_any_method_gives_what_it_does_without_rewrites(mixin, base):
    parts = (
        inputs(x=(1, 32, 16, 16)),
        conv("c", "x", 32),
        layer("s", "Scale", "c", "scale_param { filler { value: -2 } }"),
    )
    own, x = {base.__name__: type("Own", (mixin, base), {})}, normal(1, 32, 16, 16)

    assert_close(model_of(*parts, layers=own)(x), model_of(*parts, layers=own, kernels="plain")(x))


def test_a_class_that_changes_only_its_weights_still_keeps_samples_apart():
    own = {"Convolution": type("Own", (SignOfWeights, Convolution), {})}
    net = compiled(inputs(x=(2, 1, 3, 3)), conv("c", "x", 1, more="loss_weight: 1"), layers=own)

    shares = jcaffe.per_sample_grads(net, *net.init(jax.random.key(0)), normal(2, 1, 3, 3))

    assert_close(shares["c"]["bias"], np.ones((2, 1)))


def test_slips_in_writing_a_layer_are_explained():
    with pytest.raises(jcaffe.DefinitionError, match=r"jcaffe\.Layer"):
        type("Gain", (jcaffe.Elementwise,), {"forward": ChannelGain.forward})
    with pytest.raises(jcaffe.DefinitionError, match='Did you mean "xavier"'):
        jcaffe.Filler("Xavier")
    for method, slip in {
        "parse": classmethod(lambda cls, spec: None),
        "blobs": lambda self, shape: {"w": (3,)},
    }.items():
        with pytest.raises(jcaffe.DefinitionError, match=f'"g".*{method}'):
            compiled(inputs(x=(2, 3)), layer("g", "G", "x"), layers={"G": type("G", (ChannelGain,), {method: slip})})


@pytest.mark.parametrize("axes", [(0,), (1,), (2, 3)], ids=["samples", "channels", "pixels"])
def test_a_class_that_replaces_its_parents_mathematics_gets_whole_blobs_in_caffes_order(axes):
    class Centred(ReLU):
        def forward(self, call, x):
            return x - x.mean(axes, keepdims=True)

    parts = inputs(x=(1, 2, 8, 8)), conv("c", "x", 3), layer("y", "ReLU", "c")
    model = model_of(*parts, layers={"ReLU": Centred})

    for shape in [(1, 2, 8, 8), (1, 2, 50, 40), *((batch, 2, 8, 8) for batch in (5, 7, 9, 11))]:
        c, y = map(model(normal(*shape), ["c", "y"]).get, "cy")
        assert_close(y + c.mean(axes, keepdims=True), c)
