"""What is fused into a kernel, or run in microbatches, gives the results of the plain path."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jcaffe
from jcaffe.compiler import microbatches, tables
from jcaffe.kernels import target
from jcaffe.kernels.cpu.processor import host
from jcaffe.layers import registry
from jcaffe.layers.activation import ReLU
from jcaffe.layers.arithmetic import Eltwise
from jcaffe.layers.convolution import Convolution
from jcaffe.layers.shape import Concat
from tests.nets import RANDOM, assert_close, compiled, conv, inner_product, inputs, layer, model_of, normal, program_of

pytestmark = pytest.mark.skipif(host() is None, reason="this processor gets XLA's own operations")

X = 5 * normal(2, 5, 7, 9)
SAME = "kernel_size: 3 pad: 1"
A, B = conv("a", "x", 5, SAME), conv("b", "x", 5, "kernel_size: 1")
RESIDUAL = A + layer("s", "Eltwise", "a x") + layer("y", "ReLU", "s")
BRANCHES = A + layer("r", "ReLU", "a") + conv("b", "x", 19, "kernel_size: 1") + layer("y", "Concat", "r b")
SLOPES = 'prelu_param { filler { type: "gaussian" } %s }'
STATISTICS = layer("n", "BatchNorm", "x", "batch_norm_param { use_global_stats: false }")


def leaky(name, bottom):
    return layer(name, "ReLU", bottom, "relu_param { negative_slope: 0.2 }")


def strided(name, bottom):
    return conv(name, bottom, 4, "kernel_size: 1 stride: 2")


# The layers, and the steps that they become in a model's call.
NETS = {
    "relu": (A + layer("y", "ReLU", "a"), "a+y"),
    "leaky": (A + leaky("y", "a"), "a+y"),
    "relu6": (A + layer("y", "ReLU6", "a"), "a+y"),
    "leaky relu6": (A + layer("y", "ReLU6", "a", "relu6_param { negative_slope: 0.3 }"), "a+y"),
    "prelu": (A + layer("y", "PReLU", "a", SLOPES % ""), "a+y"),
    "prelu with one slope": (A + layer("y", "PReLU", "a", SLOPES % "channel_shared: true"), "a+y"),
    "two activations": (A + leaky("r", "a") + layer("y", "ReLU6", "r"), "a+r y"),
    "residual": (RESIDUAL, "a+s+y"),
    "residual of a later layer": (A + layer("t", "TanH", "x") + layer("y", "Eltwise", "a t"), "t a+y"),
    "two convolutions": (A + B + layer("s", "Eltwise", "a b") + leaky("y", "s"), "a b+s+y"),
    "sum after an activation": (A + layer("r", "ReLU", "a") + layer("y", "Eltwise", "r x"), "a+r y"),
    "sum with itself": (A + layer("y", "Eltwise", "a a"), "a y"),
    "difference": (A + layer("y", "Eltwise", "a x", "eltwise_param { coeff: [1, -1] }"), "a y"),
    "scale after a sum": (
        A + layer("s", "Eltwise", "a x") + layer("y", "Power", "s", "power_param { scale: 3 }"),
        "a+s y",
    ),
    "depthwise": (
        conv("a", "x", 5, SAME + " group: 5") + layer("s", "Eltwise", "x a") + layer("y", "ReLU6", "s"),
        "a+s+y",
    ),
    "deconvolution": (
        layer("a", "Deconvolution", "x", f"convolution_param {{ num_output: 3 kernel_size: 3 stride: 2 {RANDOM} }}")
        + leaky("y", "a"),
        "a+y",
    ),
    "batch statistics": (STATISTICS + layer("s", "Eltwise", "n x") + layer("y", "ReLU", "s"), "n+s+y"),
    "batch statistics, leaky": (STATISTICS + leaky("y", "n"), "n y"),
    "concat": (BRANCHES, "a+r b+y"),
    "concat in another order": (A + B + conv("c", "x", 2, SAME) + layer("y", "Concat", "c a b"), "c a b+y"),
    "concat, then relu": (A + B + layer("c", "Concat", "a b") + layer("y", "ReLU", "c"), "a b+c y"),
    "concat of concats": (
        A + B + layer("c", "Concat", "a b") + conv("d", "x", 2, SAME) + layer("y", "Concat", "c d"),
        "a b+c d y",
    ),
    "concat of one": (A + layer("y", "Concat", "a"), "a+y"),
    "concat with an input": (A + layer("y", "Concat", "a x"), "a y"),
    "concat along rows": (A + B + layer("y", "Concat", "a b", "concat_param { axis: 2 }"), "a b y"),
    "hoisted stride": (RESIDUAL.replace('"y"', '"r"') + strided("y", "r"), "a+s+r y"),
    "hoisted stride, two convolutions": (A + B + layer("s", "Eltwise", "a b") + strided("y", "s"), "a b+s y"),
    "hoisted stride after a concat": (BRANCHES.replace('"y"', '"c"') + strided("y", "c"), "a+r b+c y"),
    "hoisted stride of one reader": (
        A + layer("r", "ReLU", "a") + conv("b", "r", 5, SAME) + layer("s", "Eltwise", "b r") + strided("y", "s"),
        "a+r b+s y",
    ),
}


def steps(model, outputs=None):
    return " ".join(
        "+".join(node.name for node in step.nodes) for step in program_of(model, X, outputs).program.plan.steps
    )


def models(*parts, shape=X.shape, **options):
    model = model_of(inputs(x=shape), *parts, platform="cpu", **options)
    plain = compiled(inputs(x=shape), *parts, kernels="plain", **options)
    return model, jcaffe.Model(plain, model.params, model.state)


@pytest.mark.parametrize(("text", "expected"), NETS.values(), ids=NETS)
def test_a_fusion_changes_no_value(text, expected):
    model, plain = models(text)

    assert_close(model(X), plain(X))
    assert steps(model) == expected


@pytest.mark.parametrize(
    "name", ["relu6", "leaky", "prelu", "residual", "two convolutions", "batch statistics", "concat"]
)
def test_a_fusion_changes_no_gradient(name):
    gradient = jax.jit(jax.grad(lambda model, x: jnp.sin(model(x)["y"]).sum(), (0, 1)))

    (found, dx), (expected, expected_dx) = (gradient(model, X) for model in models(NETS[name][0]))

    assert_close((found.params, dx), (expected.params, expected_dx), 2e-5)


@pytest.mark.parametrize(
    ("text", "outputs", "expected"),
    [
        (RESIDUAL, "a y", "a s y"),
        (RESIDUAL, "s y", "a+s y"),
        (BRANCHES, "b y", "a+r b y"),
        (BRANCHES, "a y", "a r b y"),
    ],
    ids=["before the sum", "the sum", "a part", "before a part's activation"],
)
def test_an_inner_blob_that_is_wanted_is_kept(text, outputs, expected):
    (model, plain), outputs = models(text), outputs.split()

    assert_close(model(X, outputs), plain(X, outputs))
    assert steps(model, outputs) == expected


class Squashed:
    def forward(self, call, *bottoms):
        return [jnp.tanh(top) for top in super().forward(call, *bottoms)]


@pytest.mark.parametrize(
    ("base", "text", "expected"),
    [
        (Convolution, RESIDUAL, "a s y"),
        (Eltwise, RESIDUAL, "a s y"),
        (ReLU, RESIDUAL, "a+s y"),
        (Concat, BRANCHES, "a+r b y"),
    ],
    ids=["Convolution", "Eltwise", "ReLU", "Concat"],
)
def test_a_users_subclass_is_never_fused(base, text, expected):
    model, plain = models(text, layers={base.__name__: type("Own", (Squashed, base), {})})

    assert_close(model(X), plain(X))
    assert steps(model) == expected


class TestMicrobatches:
    NET = (
        RESIDUAL.replace('"y"', '"r"')
        + conv("b", "r", 3, "kernel_size: 3 stride: 2")
        + conv("c", "r", 2, "kernel_size: 3 stride: 2")
        + layer("joined", "Concat", "b c")
        + inner_product("f", "joined", 4)
    )

    @pytest.fixture(autouse=True)
    def small(self, monkeypatch):
        """Microbatches have 2 samples at first, whatever the machine."""
        monkeypatch.setattr(microbatches, "_VALUES", 400)
        monkeypatch.setattr(target, "host", lambda: replace(host(), threads=2))

    @pytest.mark.parametrize("batch", [3, 11, 16])
    def test_any_batch_gives_the_same_blobs(self, batch):
        x, outputs = normal(batch, 5, 7, 9), ["s", "joined", "y"]
        model, plain = models(self.NET, layer("y", "Softmax", "f", "softmax_param { axis: 0 }"), shape=x.shape)

        assert_close(model(jnp.asarray(x), outputs), plain(x, outputs))
        assert program_of(model, x, outputs).program.stages

    @pytest.mark.parametrize(("batch", "size"), [(7, 3), (7, 6), (8, 4), (5, 1)])
    def test_a_ragged_last_microbatch_repeats_no_sample_in_the_result(self, batch, size):
        x = normal(batch, 2)

        np.testing.assert_array_equal(microbatches.in_microbatches(jnp.negative, x, size), -x)

    @pytest.mark.parametrize("sample", [0, 5, 10])
    def test_a_fault_after_a_stage_names_its_sample(self, sample):
        x, labels = normal(11, 5, 7, 9), np.zeros(11, np.float32)
        model, _ = models(self.NET, inputs(label=(11,)), layer("y", "SoftmaxWithLoss", "f label"), shape=x.shape)
        labels[sample] = 4

        with pytest.raises(jcaffe.DataError, match=f"sample {sample} of"):
            model({"x": x, "label": labels})
        assert program_of(model, {"x": x, "label": labels}).program.stages


@pytest.mark.parametrize("cls", tables.ACTIVATIONS, ids=lambda cls: cls.__name__)
def test_every_fused_activation_has_its_layers_values_and_gradients_at_its_kinks(cls):
    kind = next(name for name, each in registry.available().items() if each is cls)
    settings = "clip_param { min: 0 max: 1 }" * (kind == "Clip")
    text = inputs(x=(1, 1, 1, 6)), conv("c", "x", 1, "kernel_size: 1"), layer("y", kind, "c", settings)
    x, results = np.float32([-2, -1, 0, 1, 6, 7]).reshape(1, 1, 1, 6), []

    for kernels in "tuned", "plain":
        model = model_of(*text, kernels=kernels)
        model.params["c"] = {"weight": jnp.ones((1, 1, 1, 1)), "bias": jnp.zeros(1)}
        results.append((model(x), jax.grad(lambda x, model: model(x)["y"].sum())(x, model)))

    assert_close(*results)
