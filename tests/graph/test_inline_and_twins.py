"""Weights that are written in a definition, and layers that share a name."""

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe.compiler.weights import counterparts
from jcaffe.formats.weights import read_weights
from tests.nets import KEY, assert_close, compiled, inner_product, inputs, layer, model_of, normal

X = inputs(x=(1, 3))
WEIGHT, BIAS = "blobs { shape { dim: [2, 3] } data: [1, 2, 3, 4, 5, 6] }", "blobs { shape { dim: 2 } data: [7, 8] }"
WRITTEN = {"weight": np.float32([[1, 2, 3], [4, 5, 6]]), "bias": np.float32([7, 8])}
SHARED = 'param { name: "w" } param { name: "b" }'


@pytest.mark.parametrize(
    "text",
    [
        inner_product("fc", "x", 2, WEIGHT + BIAS),
        inner_product("fc", "x", 2, "blobs { shape { dim: 6 } double_data: [1, 2, 3, 4, 5, 6] }" + BIAS),
        'layers { name: "fc" type: INNER_PRODUCT bottom: "x" top: "fc" inner_product_param { num_output: 2 }'
        f"{WEIGHT} blobs {{ num: 1 channels: 1 height: 1 width: 2 data: [7, 8] }} }}",
    ],
    ids=["plain", "flat doubles", "V1"],
)
def test_inline_weights_replace_the_fillers(text):
    params, _ = compiled('input: "x" input_shape { dim: [1, 3] }', text).init(KEY)

    assert_close(params["fc"], WRITTEN)


@pytest.mark.parametrize("name", ["w.caffemodel", "w.h5"])
def test_inline_weights_are_saved_once_and_a_file_wins_over_them(name, tmp_path):
    net = compiled(X, inner_product("fc", "x", 2, WEIGHT + BIAS))
    trained = jax.tree.map(np.negative, {"fc": WRITTEN})
    net.save_weights(tmp_path / name, trained, {})

    assert len(read_weights(tmp_path / name)["fc"]) == 2
    assert_close(net.load_weights(tmp_path / name)[0], trained)


def test_a_file_may_lack_the_layers_whose_weights_are_inline(tmp_path):
    other = compiled(X, inner_product("other", "x", 1))
    other.save_weights(tmp_path / "w", *other.init(KEY))
    net = compiled(X, inner_product("other", "x", 1), inner_product("fc", "x", 2, WEIGHT + BIAS))

    assert_close(net.load_weights(tmp_path / "w")[0]["fc"], WRITTEN)


def test_inline_weights_tell_a_layers_dialect_and_scale_may_leave_out_its_bias():
    blob = "blobs { shape { dim: 3 } data: [1, 2, 3] }"
    scale = layer("s", "Scale", "x", "scale_param { bias_term: true bias_filler { value: 5 } }" + blob)

    params, _ = compiled(X, layer("bn", "BN", "x", blob * 2), scale).init(KEY)

    assert_close([params["bn"]["bias"].ravel(), params["s"]["weight"]], [np.float32([1, 2, 3])] * 2)
    assert_close(params["s"]["bias"], np.float32([5, 5, 5]))


@pytest.mark.parametrize(
    "text",
    [
        inner_product("bad", "x", 2, WEIGHT),
        inner_product("bad", "x", 2, WEIGHT.replace("2, 3]", "3, 2]", 1) + BIAS),
        inner_product("bad", "x", 2, WEIGHT + BIAS.replace(", 8", "")),
        layer("bad", "ReLU", "x", BIAS),
        layer("bad", "Input", "", "input_param { shape { dim: 2 } }" + BIAS),
        inner_product("fc", "x", 2, SHARED + WEIGHT + BIAS)
        + inner_product("bad", "x", 2, SHARED + WEIGHT + BIAS.replace("8", "9")),
    ],
    ids=["too few", "transposed", "short", "no weights", "an input", "shared but different"],
)
def test_inline_weights_that_do_not_fit_are_refused(text):
    with pytest.raises(jcaffe.DefinitionError, match=r'layer "bad".*blobs'):
        compiled(X, text)


def twins(kind, bottoms, settings):
    return "".join(layer("twin", kind, side + bottoms, settings, tops=f"{side}_out") for side in "ab")


@pytest.mark.parametrize("name", ["w.caffemodel", "w.h5"])
def test_twins_have_one_set_of_weights(name, tmp_path):
    text = twins("InnerProduct", "", SHARED + "inner_product_param { num_output: 2 }")
    net = compiled(inputs(a=(1, 3), b=(1, 3)), text)
    net.save_weights(tmp_path / name, {"twin": WRITTEN}, {})

    blobs = jcaffe.Model(net, *net.load_weights(tmp_path / name))({"a": np.eye(3)[:1], "b": np.eye(3)[2:]})

    assert_close(dict(blobs), {"a_out": np.float32([[8, 12]]), "b_out": np.float32([[10, 14]])})


@pytest.mark.parametrize("name", ["w.caffemodel", "w.h5"])
@pytest.mark.parametrize("params", ["", 'param { name: "w" }'], ids=["none shared", "one shared"])
def test_layers_with_one_name_keep_their_own_weights(params, name, tmp_path):
    text = twins("InnerProduct", "", params + "inner_product_param { num_output: 2 }")
    net = compiled(inputs(a=(1, 3), b=(1, 3)), text)
    second = {"bias": np.float32([20, 30])} | ({} if params else {"weight": WRITTEN["weight"]})
    net.save_weights(tmp_path / name, {"twin": WRITTEN, "twin'": second}, {})

    blobs = jcaffe.Model(net, *net.load_weights(tmp_path / name))({"a": np.eye(3)[:1], "b": np.eye(3)[2:]})

    assert_close(dict(blobs), {"a_out": np.float32([[8, 12]]), "b_out": np.float32([[23, 36]])})


def test_another_net_takes_the_weights_of_the_namesake_with_its_tops():
    settings, sides = "inner_product_param { num_output: 2 }", inputs(a=(1, 3), b=(1, 3))
    both = compiled(sides, twins("InnerProduct", "", settings))
    second = compiled(sides, layer("twin", "InnerProduct", "b", settings, tops="b_out"))

    assert counterparts(both.graph, second.graph) == {second.graph["twin"]: both.graph["twin'"]}
    assert counterparts(second.graph, both.graph) == {both.graph["twin'"]: second.graph["twin"]}


@pytest.mark.parametrize("name", ["w.caffemodel", "w.h5"])
def test_a_net_with_only_one_of_the_namesakes_refuses_their_weights(name, tmp_path):
    settings = 'inner_product_param { num_output: 2 weight_filler { type: "xavier" } }'
    parts = inputs(a=(1, 3), b=(1, 3)), twins("InnerProduct", "", settings)
    both = model_of(*parts)
    both.net.save_weights(tmp_path / name, both.params, {})

    with pytest.raises(jcaffe.WeightsError, match="cannot be told apart"):
        compiled(*parts, outputs=["b_out"]).load_weights(tmp_path / name)


def test_namesakes_refuse_a_file_of_caffes_which_caffe_would_load_into_the_first(tmp_path):
    net = compiled(inputs(a=(1, 3), b=(1, 3)), twins("InnerProduct", "", "inner_product_param { num_output: 2 }"))
    stored = jcaffe.parse_net(2 * inner_product("twin", "a", 2, WEIGHT + BIAS))
    (tmp_path / "w.caffemodel").write_bytes(stored.SerializeToString())

    with pytest.raises(jcaffe.WeightsError, match="cannot be told apart"):
        net.load_weights(tmp_path / "w.caffemodel")


def test_inline_weights_serve_a_deploy_layer_that_was_not_trained():
    trained = X + inner_product("first", "x", 3, "loss_weight: 1")
    solver = jcaffe.Solver(None, net=jcaffe.parse_net(trained), base_lr=0.1)

    model = solver.model(
        solver.init(jax.random.key(0)), jcaffe.parse_net(trained + inner_product("fc", "first", 2, WEIGHT + BIAS))
    )

    assert_close(model.params["fc"], WRITTEN)


def test_recurrent_twins_each_carry_their_own_state():
    settings = SHARED + 'param { name: "h" } recurrent_param { num_output: 2 weight_filler { type: "xavier" } }'
    model = model_of(inputs(a=(1, 1, 3), b=(1, 1, 3), cont=(1, 1)), twins("LSTM", " cont", settings))

    blobs, model = model.step({"a": normal(1, 1, 3), "b": normal(1, 1, 3, seed=1), "cont": np.zeros((1, 1))})

    assert_close([model.state["twin"]["hidden"], model.state["twin"]["hidden'"]], [blobs["a_out"], blobs["b_out"]])
