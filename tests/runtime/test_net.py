import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jcaffe
from tests.nets import (
    CLASSIFIER,
    KEY,
    WITH_LOSS,
    assert_close,
    compiled,
    conv,
    inner_product,
    inputs,
    layer,
    model_of,
    normal,
)


def test_nets_compare_hash_and_pickle_by_definition_and_options():
    net = compiled(CLASSIFIER)

    assert len({net, compiled("# a comment\n", CLASSIFIER), pickle.loads(pickle.dumps(net))}) == 1
    assert net not in (compiled(CLASSIFIER, phase="train"), compiled(CLASSIFIER, precision="tf32"), compiled(WITH_LOSS))


def test_params_hold_what_is_learned_and_state_the_rest():
    net = compiled(CLASSIFIER)

    params, state = net.init(KEY)

    assert jax.tree.map(jnp.shape, params) == {
        "conv": {"weight": (4, 3, 3, 3), "bias": (4,)},
        "scale": {"weight": (4,), "bias": (4,)},
        "fc": {"weight": (5, 36), "bias": (5,)},
    }
    assert [blob.shape for blob in net.layer_blobs(params, state, "norm")] == [(4,), (4,), (1,)]


def test_multipliers_are_new_trees_with_the_structure_of_params():
    net = compiled(
        CLASSIFIER,
        inner_product("first", "fc", 5, 'param { name: "tied" lr_mult: 0 } param { lr_mult: 2 decay_mult: 0 }'),
        inner_product("second", "first", 5, 'param { name: "tied" decay_mult: 0.5 }'),
    )
    net.lr_mult["first"].clear()

    assert jax.tree.structure(net.lr_mult) == jax.tree.structure(net.decay_mult) == jax.tree.structure(net.init(KEY)[0])
    assert (net.lr_mult["first"], net.lr_mult["second"]) == ({"weight": 0, "bias": 2}, {"bias": 1})
    assert net.decay_mult["first"] == {"weight": 0.5, "bias": 0}
    assert {type(each) for each in jax.tree.leaves((net.lr_mult, net.decay_mult))} == {float}


def test_a_name_means_the_last_value_and_an_edge_that_very_value():
    model, x = model_of(CLASSIFIER), normal(2, 3, 8, 8)
    before_relu = model.net.graph["scale"].tops[0]

    blobs = jax.jit(lambda model: model(x, outputs=["conv", before_relu]))(model)

    assert blobs[before_relu].min() < 0
    np.testing.assert_array_equal(blobs["conv"], np.maximum(blobs[before_relu], 0))


def test_feeding_an_inner_blob_cuts_the_graph():
    model = model_of(CLASSIFIER)
    whole = model(normal(2, 3, 8, 8), outputs=["conv", "fc"])

    blobs, _ = model.net.apply({"fc": model.params["fc"]}, {}, {"conv": whole["conv"]})

    assert_close(blobs["fc"], whole["fc"])


def test_an_early_blob_of_a_large_image_needs_no_later_layer():
    model, x = model_of(WITH_LOSS), normal(1, 3, 40, 50)

    gradient = jax.grad(lambda x: model(x, outputs="pool")["pool"].sum())(x)

    assert model(x, outputs=["pool"])["pool"].shape == (1, 4, 19, 24)
    assert np.count_nonzero(gradient) > x.size / 2


def test_compiling_for_outputs_drops_other_layers_even_unknown_ones():
    net = compiled(WITH_LOSS, layer("odd", "Unheard", "fc"), outputs=["pool"], shapes={"data": (1, 3, 20, 20)})

    assert (net.inputs, net.outputs, net.graph.nodes[-1].name) == (("data",), ("pool",), "pool")
    assert net.graph.edge("pool").shape == (1, 4, 9, 9)


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (normal(2, 4, 8, 8), ['"conv"', "(2, 4, 8, 8)", "(2, 3, 8, 8)"]),
        (normal(2, 8, 8, 3), ['"conv"', "(2, 8, 8, 3)", "(2, 3, 8, 8)", "NHWC"]),
        (normal(2, 3, 12, 12), ['"fc"', "(2, 4, 5, 5)", "(2, 4, 3, 3)", "(5, 36)"]),
        (normal(2, 3, 1, 8), ['"conv"', "(2, 3, 1, 8)", "at least 3"]),
        (normal(3, 8, 8), ['"conv"', "(3, 8, 8)", "batch"]),
        ({"dta": normal(2, 3, 8, 8)}, ['"dta"', 'Did you mean "data"']),
        ({}, ['needs the input "data"']),
        ("cat.png", ["array of numbers"]),
        ([[1, 2], [3]], ["one shape"]),
    ],
    ids=["channels", "nhwc", "size", "tiny", "no batch", "misspelt", "missing", "text", "ragged"],
)
def test_an_input_that_cannot_fit_is_explained(x, words):
    with pytest.raises(jcaffe.DataError) as caught:
        model_of(CLASSIFIER)(x)

    assert [word for word in words if word not in str(caught.value)] == []


@pytest.mark.parametrize("convert", [np.float64, np.uint8, np.asfortranarray, np.ndarray.tolist, jnp.int32])
def test_any_kind_of_numbers_is_taken(convert):
    model, x = model_of(CLASSIFIER), abs(normal(2, 3, 8, 8) * 9).round()

    np.testing.assert_array_equal(model(convert(x))["fc"], model(x)["fc"])


def test_wrong_weights_are_named():
    model, x = model_of(CLASSIFIER), normal(2, 3, 8, 8)
    params = model.params | {"fc": {"weight": normal(36, 5), "bias": normal(5)}}

    with pytest.raises(jcaffe.WeightsError, match=r'"fc".*\(5, 36\).*\(36, 5\)'):
        model.net.apply(params, model.state, x)
    with pytest.raises(jcaffe.WeightsError, match=r'params\["conv"\]\["weight"\]'):
        model.net.apply(model.state, model.params, x)


@pytest.mark.parametrize(
    "option",
    [
        {"phase": "deploy"},
        {"precision": "half"},
        {"shapes": {"fc": (1, 5)}},
        {"shapes": {"data": 3}},
        {"outputs": ["no"]},
    ],
    ids=str,
)
def test_a_bad_option_is_refused(option):
    with pytest.raises(jcaffe.DefinitionError):
        compiled(CLASSIFIER, **option)


def test_a_bad_label_gives_nan_when_traced_and_an_error_from_a_model():
    model, batch = model_of(WITH_LOSS), {"data": normal(2, 3, 8, 8), "label": np.float32([1, 5])}

    (loss, _), grads = jax.value_and_grad(model.net.loss, has_aux=True)(model.params, model.state, batch)

    assert np.isnan(loss)
    assert np.isnan(grads["fc"]["bias"]).all()
    with pytest.raises(jcaffe.DataError, match=r'"loss".*label.*0 to 4.*sample 1'):
        model(batch)


def test_a_silenced_batch_norm_still_gathers_statistics():
    net = compiled(inputs(x=(4, 3)), layer("n", "BatchNorm", "x"), layer("s", "Silence", "n", tops=""), phase="train")

    _, (_, state) = net.loss(*net.init(KEY), normal(4, 3))

    assert_close(state["n"]["mean_sum"], normal(4, 3).mean(0))


def test_bfloat16_rounds_products_and_leaves_labels_alone():
    parts = inputs(x=(1, 8), label=(1,)), inner_product("fc", "x", 1000), layer("loss", "SoftmaxWithLoss", "fc label")
    batch = {"x": normal(1, 8), "label": np.float32([999])}

    exact, rounded = (model_of(*parts, precision=p)(batch, ["fc", "loss"]) for p in ("float32", "bfloat16"))

    assert 1e-4 < np.abs(exact["fc"] - rounded["fc"]).max() < 0.05
    assert_close(rounded["loss"], -jax.nn.log_softmax(rounded["fc"])[0, 999])


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_lower_precisions_have_gradients(precision):
    batch = {"data": normal(2, 3, 8, 8), "label": np.float32([1, 4])}

    def gradient(precision):
        model = model_of(WITH_LOSS, precision=precision)
        return jax.grad(model.net.loss, has_aux=True)(model.params, model.state, batch)[0]

    assert_close(gradient(precision), gradient("float32"), 0.1)  # bfloat16 has eight bits


@pytest.mark.parametrize("kernels", ["tuned", "plain"])
def test_a_hessian_is_right(kernels):
    model = model_of(inputs(x=(1, 2, 3, 3)), conv("c", "x", 1), kernels=kernels)

    hessian = jax.hessian(lambda x: model(x)["c"].sum() ** 2)(normal(1, 2, 3, 3))

    weight = model.params["c"]["weight"].ravel()
    assert_close(hessian.reshape(18, 18), 2 * jnp.outer(weight, weight))


def test_the_platform_is_an_option_and_not_the_default_back_end():
    def lowered(platform):
        model = model_of(inputs(x=(1, 4, 5, 5)), conv("c", "x", 4, "kernel_size: 3 group: 4"), platform=platform)
        return jax.jit(lambda x: model(x)).trace(normal(1, 4, 5, 5)).lower(lowering_platforms=("cpu",)).as_text()

    assert "feature_group_count = 4" in lowered("gpu")
    assert "stablehlo.convolution" not in lowered("cpu")


def test_compiling_for_outputs_keeps_a_shared_blob_under_its_owner():
    twins = inputs(a=(1, 3), b=(1, 3)), *(inner_product(n, x, 2, 'param { name: "w" }') for n, x in ("fa", "gb"))
    model = model_of(*twins)

    blobs, _ = compiled(*twins, outputs=["g"]).apply(model.params, model.state, normal(1, 3))

    assert_close(blobs, model({"b": normal(1, 3)}, "g"))


@pytest.mark.parametrize(
    "slip",
    [
        lambda model: model(normal(2, 3, 8, 8), normal(2)),
        lambda model: jcaffe.per_sample_grads(model, model.params, model.state, {}),
        lambda model: jcaffe.Model("net.prototxt", model.params, model.state),
        lambda model: jcaffe.load("weights.caffemodel", "net.prototxt"),
        lambda model: jcaffe.parse_net(b"layer {}"),
        lambda model: compiled(CLASSIFIER, layers=[jcaffe.Layer]),
    ],
)
def test_a_slip_in_a_call_is_our_own_error(slip):
    with pytest.raises(jcaffe.Error):
        slip(model_of(WITH_LOSS))
