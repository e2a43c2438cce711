"""Tests the forks' smaller layers, spellings of settings, and losses."""

import jax
import numpy as np
import pytest

import jcaffe
from tests.nets import KEY, RANDOM, assert_close, compiled, conv, inputs, layer, model_of, normal

X = normal(2, 4, 4, 6)


def one(kind, settings="", x=X, key=None, **options):
    return model_of(inputs(x=x.shape), layer("y", kind, "x", settings), **options)(x, key=key)["y"]


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("Mish", "mish_param { engine: CAFFE }", X * np.tanh(np.log1p(np.exp(X)))),
        ("ReLUX", "relux_param { maximal_value: 1 negative_slope: 0.5 }", np.where(X > 0, np.minimum(X, 1), X / 2)),
        ("ELU", "elu_param { lambda: 2 }", 2 * np.where(X > 0, X, np.expm1(X))),
        ("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", 0.75 * X),
        ("Normalize", "", X / np.linalg.norm(X, axis=1, keepdims=True)),
        ("Upsample", "upsample_param { scale: 2 }", X.repeat(2, 2).repeat(2, 3)),
        ("Upsample", "", X),
        ("Interp", "interp_param { shrink_factor: 1 pad_beg: -1 pad_end: -2 }", X[:, :, 1:-2, 1:-2]),
        ("ReLU", 'engine: "MKLDNN" forward_type: FLOAT16 relu_param { engine: MKL2017 }', np.maximum(X, 0)),
    ],
)
def test_values(kind, settings, expected):
    assert_close(one(kind, settings), expected)


def test_dropout_can_stay_on_in_test_and_can_leave_its_scaling_to_test():
    ones = np.ones((1, 100), np.float32)

    assert set(np.unique(one("Dropout", "dropout_param { sample_weights_test: true }", ones, KEY))) == {0, 2}
    assert set(np.unique(one("Dropout", "dropout_param { scale_train: false }", ones, KEY, phase="train"))) == {0, 1}


def test_normalize_has_a_finite_gradient_where_all_is_zero():
    model = model_of(inputs(x=(1, 3)), layer("y", "Normalize", "x"))

    assert np.isfinite(jax.grad(lambda x: model(x)["y"].sum())(np.zeros((1, 3), np.float32))).all()


def test_reorg_has_darknets_order_and_its_reverse_undoes_the_same_order():
    source, expected = X.reshape(2, 1, 8, 12), np.empty_like(X)
    for k, j, i in np.ndindex(4, 4, 6):
        expected[:, k, j, i] = source[:, 0, 2 * j + k // 2, 2 * i + k % 2]

    assert_close(one("Reorg", "reorg_param { stride: 2 }"), expected.reshape(2, 16, 2, 3))
    assert_close(one("Reorg", "reorg_param { stride: 2 reverse: true }", expected), source)


def test_upsample_puts_pooled_values_back_and_has_their_gradient():
    x = normal(2, 3, 5, 6)
    model = model_of(
        inputs(x=x.shape),
        layer("pool", "Pooling", "x", "pooling_param { kernel_size: 2 stride: 2 }", tops="pool mask"),
        layer("y", "Upsample", "pool mask", "upsample_param { pad_out_h: true }"),
    )
    wins = x == np.asarray(model(x, "pool")["pool"]).repeat(2, 2).repeat(2, 3)[:, :, :5]

    assert_close(model(x)["y"], x * wins)
    assert_close(jax.grad(lambda x: model(x)["y"].sum())(x), wins.astype(np.float32))


def test_interp_takes_its_size_from_a_second_bottom():
    model = model_of(inputs(x=X.shape, like=(1, 1, 7, 3)), layer("y", "Interp", "x like"))

    assert_close(model({"x": X, "like": normal(1, 1, 7, 3)})["y"], one("Interp", "interp_param { height: 7 width: 3 }"))


@pytest.mark.parametrize(
    ("kind", "settings", "plain", "shape"),
    [
        (
            "NdConvolution",
            "kernel_shape { dim: [1, 2, 3] } pad_shape { dim: [0, 1, 0] }",
            "kernel_size: [1, 2, 3] pad: [0, 1, 0]",
            (1, 2, 3, 4, 5),
        ),
        ("DepthwiseConvolution", "kernel_size: 3 group: 2", "kernel_size: 3 group: 2", X.shape),
        ("Convolution", "kernel_size: 2 hole: 2", "kernel_size: 2 dilation: 2", X.shape),
    ],
)
def test_other_spellings_of_convolution(kind, settings, plain, shape):
    x = normal(*shape)

    found = one(kind, f"convolution_param {{ num_output: 4 {settings} {RANDOM} }}", x)

    assert_close(found, model_of(inputs(x=shape), conv("y", "x", 4, plain))(x)["y"])


@pytest.mark.parametrize(
    ("kind", "window"),
    [
        ("NdPooling", "kernel_shape { dim: [2, 2, 2] } stride_shape { dim: [2, 2, 2] } pad_shape { dim: [0, 0, 1] }"),
        ("Pooling", "kernel_size_3d: 2 stride_3d: 2 pad_3d: [0, 0, 1]"),
    ],
)
def test_pooling_in_three_dimensions_rounds_up_but_starts_no_window_in_the_padding(kind, window):
    x = normal(1, 2, 3, 4, 3)
    padded = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 0), (1, 0)], constant_values=-np.inf)

    assert_close(one(kind, f"pooling_param {{ {window} }}", x), padded.reshape(1, 2, 2, 2, 2, 2, 2, 2).max((3, 5, 7)))


def test_an_average_can_leave_the_padding_out():
    settings = "pooling_param { pool: AVE kernel_size: 3 pad: 1 avg_include_pad: false }"

    assert_close(one("Pooling", settings, np.ones_like(X)), np.ones_like(X))


def test_two_ways_of_rounding_must_agree():
    with pytest.raises(jcaffe.DefinitionError, match="disagree"):
        one("Pooling", "pooling_param { kernel_size: 2 ceil_mode: true round_mode: FLOOR }")


def test_l1_and_smooth_l1():
    values = {"a": [[0.1, 3.0], [-1.0, 0.5]], "b": [[0.0, 0.0], [0.0, 0.5]], "inner": [[1, 2], [1, 1]]}
    values["outer"] = [[1, 1], [3, 1]]
    model = model_of(
        inputs(**dict.fromkeys(values, (2, 2))),
        layer("l1", "L1Loss", "a b"),
        layer("plain", "SmoothL1Loss", "a b"),
        layer("weighted", "SmoothL1Loss", "a b inner outer", "smooth_l1_loss_param { sigma: 2 }"),
    )

    expected = {"l1": 4.1 / 2, "plain": (0.005 + 2.5 + 0.5) / 2, "weighted": (0.02 + 5.875 + 3 * 0.875) / 2}
    assert_close(model(values), expected)


def test_centres_move_by_the_forks_rule_whatever_the_loss_weight():
    net = compiled(
        inputs(x=(3, 1), label=(3,)),
        layer("loss", "CenterLoss", "x label", "loss_weight: 0.01 center_loss_param { num_output: 3 }"),
    )
    params, state = net.init(KEY)

    def loss(params, x):
        return net.loss(params, state, {"x": x, "label": [0, 0, 2]})[0]

    value, (centres, dx) = jax.value_and_grad(loss, (0, 1))(params, np.float32([[1], [2], [4]]))

    assert_close(value, np.float32(0.01 * 21 / 6))
    assert_close(centres["loss"]["centers"], np.float32([[-3 / 3], [0], [-4 / 2]]))
    assert_close(dx, np.float32([[1], [2], [4]]) * 0.01 / 3)
