"""In mixed precision activations and their gradients are bfloat16, and all else is float32."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jcaffe
from jcaffe.compiler import tables
from tests.nets import KEY, compiled, conv, inner_product, inputs, layer, model_of, normal, program_of
from tests.recorded import cases

MIXED = {"precision": "bfloat16", "platform": "gpu"}
POOL = "pooling_param { kernel_size: 3 stride: 2 pool: %s }"
RESIDUAL = (
    inputs(data=(6, 3, 10, 10), label=(6,)),
    conv("a", "data", 8, "kernel_size: 3 pad: 1"),
    layer("norm", "BatchNorm", "a"),
    layer("scale", "Scale", "norm", "scale_param { bias_term: true }"),
    layer("relu", "ReLU", "scale"),
    conv("b", "relu", 8, "kernel_size: 1"),
    layer("norm2", "BatchNorm", "b"),
    layer("sum", "Eltwise", "norm2 relu"),
    layer("relu2", "ReLU", "sum"),
    layer("lrn", "LRN", "relu2"),
    layer("max", "Pooling", "lrn", POOL % "MAX"),
    conv("c", "relu2", 4, "kernel_size: 1 stride: 2"),
    layer("both", "Concat", "max c"),
    layer("drop", "Dropout", "both"),
    layer("mean", "Pooling", "drop", POOL % "AVE"),
    inner_product("fc", "mean", 1000),
    layer("loss", "SoftmaxWithLoss", "fc label"),
)
BATCH = {"data": normal(6, 3, 10, 10), "label": np.float32([999, 257, 0, 513, 771, 3])}


def distance(found, expected):
    found, expected = (np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)]) for tree in (found, expected))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def training_pass(*parts, **options):
    net = compiled(*parts, phase="train", **options)
    return jax.jit(jax.value_and_grad(lambda *weights: net.loss(*weights, BATCH, key=KEY), has_aux=True))(
        *net.init(KEY)
    )


@pytest.fixture
def types(fresh_programs, monkeypatch):
    """The type of each blob that the interpreter computes, by name."""
    found, put = {}, jcaffe.compiler.interpreter.Interpreter.put

    def noting(interpreter, edge, value):
        found[edge.name] = value.array.dtype.name
        put(interpreter, edge, value)

    monkeypatch.setattr(jcaffe.compiler.interpreter.Interpreter, "put", noting)
    return found


def test_training_keeps_only_activations_in_bfloat16_and_stays_near_float32(types):
    (loss, (_, state)), gradients = mixed = training_pass(*RESIDUAL, **MIXED)

    assert {name for name, kind in types.items() if kind != "bfloat16"} == {"data", "label", "loss"}
    assert {x.dtype.name for x in jax.tree.leaves(mixed)} == {"float32"}
    (exact_loss, (_, exact_state)), exact_gradients = training_pass(*RESIDUAL)
    assert 0 < distance(loss, exact_loss) < 0.005
    assert distance(state, exact_state) < 0.005
    assert distance(gradients, exact_gradients) < 0.1


def test_the_accelerators_own_gradient_rules_agree_with_those_that_jax_derives():
    assert distance(training_pass(*RESIDUAL, platform="gpu"), training_pass(*RESIDUAL, kernels="plain")) < 1e-5


def test_labels_and_indices_are_never_rounded():
    model = model_of(
        inputs(data=(1, 1, 40, 40), label=(1, 4)),
        layer("half", "Slice", "label", tops="half other"),
        layer("flat", "Flatten", "half"),
        conv("a", "data", 2, "kernel_size: 1"),
        layer("pool", "Pooling", "a", "pooling_param { global_pooling: true }", tops="pool mask"),
        layer("best", "ArgMax", "a"),
        layer("pooled", "Flatten", "pool"),
        layer("joined", "Concat", "pooled flat"),
        **MIXED,
    )
    model.params["a"]["weight"] = jnp.ones((2, 1, 1, 1))
    x = np.zeros((1, 1, 40, 40), np.float32)
    x.flat[1501] = 1

    blobs = model({"data": x, "label": np.float32([[1001, 4099, 0, 0]])})

    assert blobs["mask"].ravel().tolist() == [1501, 1501]
    assert blobs["best"].item() in (1501, 1600 + 1501)
    assert blobs["joined"][0, 2:].tolist() == [1001, 4099]


def test_a_regions_corners_are_scaled_in_float32():
    same = 'inner_product_param { num_output: 5 bias_term: false weight_filler { type: "constant" } }'
    pool = layer("y", "ROIPooling", "x regions", "roi_pooling_param { pooled_h: 1 pooled_w: 1 spatial_scale: 0.7 }")
    net = compiled(inputs(x=(1, 1, 1, 200), r=(1, 5)) + layer("regions", "InnerProduct", "r", same) + pool, **MIXED)
    fed = {"x": np.arange(200.0).reshape(1, 1, 1, 200), "r": np.array([[0, 0, 0, 162, 0]])}

    assert net.apply({"regions": {"weight": np.eye(5, dtype="f4")}}, {}, fed)[0]["y"].item() == 113


def test_a_layer_of_the_users_gets_float32_even_if_it_derives_from_one_of_ours(types):
    seen = []

    @dataclass(frozen=True)
    class Watching(jcaffe.layers.activation.ReLU):
        def forward(self, call, x):
            seen.append(x.dtype.name)
            return x

    parts = inputs(data=(1, 3, 4, 4)), conv("a", "data", 2), layer("own", "Watching", "a")
    model_of(*parts, layers={"Watching": Watching}, **MIXED)(normal(1, 3, 4, 4))

    assert (set(seen), types["a"], types["own"]) == ({"float32"}, "bfloat16", "float32")


def test_a_model_rounds_its_weights_once():
    model = model_of(*RESIDUAL, **MIXED)
    exact = jcaffe.Model(compiled(*RESIDUAL), model.params, model.state)

    prepared = [
        step.prepare(step.gather(model.params, model.state)) for step in program_of(model, BATCH).program.plan.steps
    ]

    assert {x.dtype.name for x in jax.tree.leaves(prepared) if x.ndim > 1} == {"bfloat16"}
    assert 0 < distance(model(BATCH, "fc"), exact(BATCH, "fc")) < 0.03


def test_the_gradient_of_an_inner_blob_is_float32():
    models = (model_of(*RESIDUAL, **options) for options in (MIXED, {}))
    mixed, exact = (jcaffe.blob_grads(m.net, m.params, m.state, BATCH, blobs="both")["both"] for m in models)

    assert mixed.dtype == jnp.float32
    assert distance(mixed, exact) < 0.03


@pytest.mark.parametrize("case", cases("layers/*", "forks/*", shared=False))
def test_each_layer_that_keeps_bfloat16_does_so_forward_and_backward(case):
    model = case.load(**MIXED)
    program = model.net.plan(case.arrays("in"), with_loss=True).program

    for step in program.unoptimized.steps:
        specs = [program.plan.specs[edge] for edge in step.node.bottoms]
        if type(step.layer) not in tables.BFLOAT16 or not all(spec.is_dense for spec in specs):
            continue
        with_indices = step.node.type in ("ROIPooling", "Upsample")
        bottoms = [
            jax.ShapeDtypeStruct(s.shape, "f4" if i and with_indices else "bfloat16") for i, s in enumerate(specs)
        ]

        def both_ways(*arrays, step=step):
            def forward(*arrays):
                (blobs,) = step.gather(model.params, model.state)
                return program.run_step(step, blobs, list(map(jcaffe.compiler.Value, arrays)), KEY)[0].array

            top, backward = jax.vjp(forward, *arrays)
            return top, backward(top)[0]

        assert [x.dtype.name for x in jax.eval_shape(both_ways, *bottoms)] == ["bfloat16"] * 2, step.node


@pytest.mark.parametrize("settings", ["pad: 1", "stride: 2", "dilation: 2 pad: 1 stride: [2, 1]"])
def test_an_accelerators_depthwise_convolution_agrees_with_xlas_own(settings):
    parts, x = (
        (inputs(data=(2, 5, 9, 8)), conv("a", "data", 5, f"kernel_size: 3 group: 5 {settings}")),
        normal(2, 5, 9, 8),
    )
    exact = model_of(*parts, kernels="plain")(x)

    assert distance(model_of(*parts, platform="gpu")(x), exact) < 1e-6
    assert 0 < distance(model_of(*parts, **MIXED)(x), exact) < 0.01
