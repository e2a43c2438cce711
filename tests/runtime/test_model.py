import gc
import pickle
import weakref

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe.compiler import Step
from jcaffe.runtime.packed_weights import PackedWeightsCache
from tests.nets import (
    CLASSIFIER,
    RANDOM,
    assert_close,
    compiled,
    conv,
    inner_product,
    inputs,
    layer,
    model_of,
    normal,
    program_of,
)

X = normal(2, 3, 8, 8)


def lowered(model, x, **options):
    return jax.jit(lambda model, x: model(x, **options)).lower(model, x).as_text()


def test_a_samples_result_does_not_depend_on_its_batch():
    model, x = model_of(CLASSIFIER), normal(3, 3, 8, 8)

    whole = model(x)["fc"]

    assert_close([model(x[:1])["fc"], model(x[1:])["fc"]], [whole[:1], whole[1:]])


def test_the_leaves_are_params_and_state_alone():
    model = model_of(CLASSIFIER)
    model(X)

    assert list(map(id, jax.tree.leaves(model))) == list(map(id, jax.tree.leaves((model.params, model.state))))
    assert_close(pickle.loads(pickle.dumps(model))(X), model(X))


def test_work_on_the_weights_is_done_once(monkeypatch):
    model = model_of(CLASSIFIER)
    model(X)
    monkeypatch.setattr(Step, "gather", None)
    monkeypatch.setattr(Step, "prepare", None)

    assert model(X + 1)["fc"].shape == (2, 5)


@pytest.mark.parametrize("tree", ["params", "state"])
def test_assigning_a_weight_takes_effect(tree):
    model = model_of(CLASSIFIER)
    before = model(X)["fc"]

    owner, name = ("scale", "weight") if tree == "params" else ("norm", "mean_sum")
    getattr(model, tree)[owner][name] *= -2

    assert not np.allclose(model(X)["fc"], before)
    assert_close(model(X), model.net.apply(model.params, model.state, X)[0])


def test_a_numpy_weight_may_change_in_place():
    model = model_of(CLASSIFIER)
    weight = model.params["conv"]["weight"] = np.array(model.params["conv"]["weight"])
    before = np.array(model(X)["fc"])

    weight *= 2

    assert not np.allclose(model(X)["fc"], before)


@pytest.mark.parametrize(
    "function",
    [
        lambda model: jax.jit(jax.grad(lambda x, model: model(x)["fc"][0, 1]))(X, model),
        lambda model: jax.jit(jax.grad(lambda x: model(x)["fc"][0, 1]))(X),
        lambda model: jax.jit(lambda: model(X)["fc"])(),
    ],
    ids=["model as argument", "model in closure", "all constant"],
)
def test_no_tracer_outlives_a_transformation(function):
    model = model_of(CLASSIFIER)

    with jax.checking_leaks():
        function(model)

    assert_close(model(X), model_of(CLASSIFIER)(X))


def test_weights_are_arguments_and_never_constants():
    model = model_of(inputs(x=(1, 300)), inner_product("fc", "x", 300))
    compiled = program_of(model, normal(1, 300))

    packed = PackedWeightsCache().of(model.params, model.state).packed_for(compiled)
    text = jax.jit(compiled.run_packed).lower(packed, [normal(1, 300)], None).as_text()

    assert "tensor<300x300xf32>" in text.split("@main")[1].splitlines()[0]
    assert len(text) < 10_000


def test_old_programs_are_freed_and_one_in_use_stays(monkeypatch, fresh_programs):
    model = model_of(inputs(x=(1,)), layer("t", "Softmax", "x", "softmax_param { axis: 0 }"), exact_shapes=True)
    monkeypatch.setattr("jcaffe.runtime.program_cache.BUDGET", 3 * program_of(model, normal(1)).cost)
    in_use, old = (weakref.ref(program_of(model, normal(size))) for size in (1, 2))
    model(normal(2))

    for size in (3, 1, 4, 1, 5):
        model(normal(size))
    gc.collect()

    assert (old(), in_use() is not None) == (None, True)


def test_batch_norm_and_scale_fold_into_the_convolution():
    model = model_of(CLASSIFIER)

    def steps(outputs):
        compiled = model.net.plan(X, outputs=outputs).program
        return [[node.name for node in step.nodes] for step in compiled.plan.steps][:2]

    assert steps(None) == [["conv", "norm", "scale", "relu"], ["pool"]]
    assert steps([model.net.graph["norm"].tops[0], "fc"]) == [["conv", "norm"], ["scale"]]
    assert_close(model(X), model_of(CLASSIFIER, kernels="plain")(X))


def test_values_stay_channels_last_between_layers_and_a_permute_cancels_the_way_back():
    trunk = inputs(x=(2, 3, 8, 9)), conv("a", "x", 4), layer("r", "ReLU", "a"), conv("b", "r", 5)

    def transposes_of_values(order):
        model = model_of(*trunk, layer("p", "Permute", "b", f"permute_param {{ order: {order} }}"), kernels="plain")
        return sum(
            "transpose" in line and "(tensor<2x" in line for line in lowered(model, normal(2, 3, 8, 9)).splitlines()
        )

    assert [transposes_of_values(order) for order in ([0, 2, 3, 1], [0, 1], [0, 3])] == [1, 2, 2]


def test_a_permute_in_the_identity_order_costs_nothing():
    model = model_of(inputs(x=(2, 3, 4)), layer("p", "Permute", "x", "permute_param { order: [0, 1] }"))

    assert "stablehlo." not in lowered(model, normal(2, 3, 4))


class TestLargeBatches:
    NET = (
        inputs(x=(7, 3, 200, 200))
        + conv("a", "x", 8, "kernel_size: 3 stride: 1")
        + layer("p", "Pooling", "a", "pooling_param { kernel_size: 4 stride: 4 }")
        + conv("b", "p", 40)
    )

    @pytest.mark.parametrize(
        "head",
        [
            inner_product("y", "b", 3),
            layer("y", "Softmax", "b", "softmax_param { axis: 0 }"),
            layer("y", "Reshape", "b", "reshape_param { shape { dim: [7, -1] } }"),
        ],
        ids=["per sample", "across samples", "batch size spelt out"],
    )
    def test_microbatches_change_nothing(self, head):
        model, x = model_of(self.NET, head, platform="cpu"), normal(7, 3, 200, 200)

        blobs = model(x, outputs=["p", "y"])

        assert program_of(model, x, ["p", "y"]).program.stages
        assert_close(blobs, model.net.apply(model.params, model.state, x, outputs=["p", "y"])[0])

    def test_a_fault_names_its_sample_in_the_whole_batch(self):
        embed = layer("e", "Embed", "x", f"embed_param {{ input_dim: 4 num_output: 1000 {RANDOM} }}")
        x = np.zeros((6, 500), np.float32)
        x[4, 7] = 9

        with pytest.raises(jcaffe.DataError, match="sample 4"):
            model_of(inputs(x=x.shape), embed, platform="cpu")(x)


class TestSequences:
    NET = inputs(x=(4, 2, 3), cont=(4, 2)) + layer(
        "h", "LSTM", "x cont", f"recurrent_param {{ num_output: 5 {RANDOM} }}"
    )
    X, CONT = normal(4, 2, 3), np.float32([[0, 0], [1, 1], [1, 1], [1, 1]])

    def part(self, steps, streams=slice(None)):
        return {"x": self.X[steps, streams], "cont": self.CONT[steps, streams]}

    def test_step_carries_the_state_on(self):
        model = model_of(self.NET)

        _, on_step = model.step(self.part(slice(2)))

        assert_close(on_step.step(self.part(slice(2, 4)))[0]["h"], model(self.part(slice(4)))["h"][2:])

    def test_the_plain_call_refuses_to_continue(self):
        with pytest.raises(jcaffe.DataError, match=r'"h".*model\.step'):
            model_of(self.NET)(self.part(slice(2, 4)))

    def test_other_streams_may_start_but_not_continue(self):
        _, on_step = model_of(self.NET).step(self.part(slice(2)))

        assert on_step.step(self.part(slice(2), slice(1)))[0]["h"].shape == (2, 1, 5)
        with pytest.raises(jcaffe.DataError, match="cannot continue 2 streams as 1"):
            on_step.step(self.part(slice(2, 4), slice(1)))


def test_an_unread_input_need_not_be_fed():
    source = layer(
        "m", "MemoryData", "", "memory_data_param { batch_size: 2 channels: 3 height: 8 width: 8 }", "x label"
    )
    model = model_of(source, layer("t", "TanH", "x"))

    assert (model.net.inputs, model.net.outputs, list(model(X))) == (("x", "label"), ("label", "t"), ["t"])
    assert compiled(source, shapes={"x": (5, 1, 2, 2)}).graph.edge("label").shape == (5,)


def test_a_numpy_input_may_be_refilled_as_soon_as_the_call_returns():
    model, batches = model_of(inputs(x=(8, 3, 64, 64)), conv("c", "x", 4)), normal(10, 8, 3, 64, 64)
    store = np.empty(batches[0].size + 16, np.float32)
    start = -store.ctypes.data % 64 // 4  # JAX reads an aligned array in place
    buffer, results = store[start : start + batches[0].size].reshape(batches[0].shape), []

    for batch in batches:
        buffer[:] = batch
        results.append([model(buffer), model.net.apply(model.params, model.state, buffer)[0]])

    assert_close(results, [[model(jax.numpy.asarray(batch))] * 2 for batch in batches])


def test_a_batch_may_be_sharded_over_explicit_axes():
    model = jax.device_get(model_of(CLASSIFIER, platform="cpu"))
    mesh = jax.make_mesh((2,), ("devices",), (jax.sharding.AxisType.Explicit,), devices=jax.devices("cpu")[:2])

    blobs = model(jax.device_put(X, jax.NamedSharding(mesh, jax.P("devices"))))

    assert_close(blobs, model(X))
