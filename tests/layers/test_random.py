"""Tests fillers, and the layers that draw random numbers, which no recorded case can check."""

import jax
import numpy as np
import pytest

import jcaffe
from tests.nets import KEY, assert_close, compiled, conv, inputs, layer, model_of, normal


def filled(filler, shape=(40, 20, 5, 5)):
    settings = f"dummy_data_param {{ shape {{ dim: {list(shape)} }} data_filler {{ {filler} }} }}"
    return np.asarray(model_of(layer("x", "DummyData", "", settings))({}, key=KEY)["x"])


@pytest.mark.parametrize(
    ("filler", "mean", "deviation", "bound"),
    [
        ("value: 2", 2, 0, 2),
        ('type: "uniform" min: -1 max: 3', 1, 4 / 12**0.5, 3),
        ('type: "gaussian" mean: 1 std: 2', 1, 2, np.inf),
        ('type: "xavier"', 0, (1 / 500) ** 0.5, (3 / 500) ** 0.5),
        ('type: "xavier" variance_norm: FAN_OUT', 0, (1 / 1000) ** 0.5, (3 / 1000) ** 0.5),
        ('type: "msra"', 0, (2 / 500) ** 0.5, np.inf),
        ('type: "msra" variance_norm: AVERAGE', 0, (2 / 750) ** 0.5, np.inf),
    ],
)
def test_a_filler_has_caffes_distribution(filler, mean, deviation, bound):
    values = filled(filler)

    assert abs(values.mean() - mean) <= 0.03 * deviation  # four standard errors of 20,000 values
    assert abs(values.std() - deviation) <= 0.03 * deviation
    assert values.max() <= bound


def test_sparse_unit_ball_and_bilinear_fillers():
    assert np.count_nonzero(filled('type: "gaussian" sparse: 10')) == pytest.approx(20_000 * 10 / 40, rel=0.05)
    np.testing.assert_allclose(filled('type: "positive_unitball"').sum(axis=(1, 2, 3)), 1, rtol=1e-5)
    ramp = [0.25, 0.75, 0.75, 0.25]
    np.testing.assert_array_equal(filled('type: "bilinear"', (2, 1, 4, 4))[1, 0], np.outer(ramp, ramp))


def test_a_misspelt_filler_is_refused():
    with pytest.raises(jcaffe.DefinitionError, match='Did you mean "gaussian"'):
        filled('type: "gausian"')


def test_init_follows_its_key_and_gives_each_blob_its_own_numbers():
    net = compiled(inputs(x=(1, 2, 9, 9)), conv("a", "x", 2), conv("b", "a", 2))

    first, again, other = (net.init(jax.random.key(seed))[0] for seed in (0, 0, 1))

    np.testing.assert_array_equal(first["a"]["weight"], again["a"]["weight"])
    assert not np.allclose(first["a"]["weight"], other["a"]["weight"])
    assert not np.allclose(first["a"]["weight"], first["b"]["weight"])


def test_dropout_zeroes_its_share_and_scales_the_rest():
    drop = "dropout_param { dropout_ratio: 0.2 }"
    model = model_of(
        inputs(x=(100, 100)), layer("a", "Dropout", "x", drop), layer("b", "Dropout", "x", drop), phase="train"
    )

    blobs = model(np.ones((100, 100)), key=KEY)

    assert set(np.unique(blobs["a"])) == {0, 1.25}
    assert np.mean(blobs["a"] == 0) == pytest.approx(0.2, abs=0.02)
    assert not np.array_equal(blobs["a"], blobs["b"])
    with pytest.raises(jcaffe.DataError, match=r'"a".*key='):
        model(np.ones((100, 100)))


def test_a_later_stride_does_not_change_what_dropout_draws():
    drop = layer("d", "Dropout", "a", "dropout_param { sample_weights_test: true }")
    model = model_of(inputs(x=(2, 2, 8, 8)), conv("a", "x", 3), drop, conv("b", "d", 2, "kernel_size: 1 stride: 2"))
    x = normal(2, 2, 8, 8)

    expected = model.net.apply(model.params, model.state, x, key=KEY, outputs=["d", "b"])[0]["b"]

    assert_close(model(x, key=KEY)["b"], expected)


def test_stochastic_pooling_picks_in_proportion_and_averages_in_test():
    net = inputs(x=(4000, 1, 2, 2)), layer("p", "Pooling", "x", "pooling_param { pool: STOCHASTIC kernel_size: 2 }")
    x = np.tile(np.float32([[0, 1], [3, 0]]), (4000, 1, 1, 1))

    picked = model_of(*net, phase="train")(x, key=KEY)["p"]

    assert set(np.unique(picked)) == {1, 3}
    assert np.mean(picked == 3) == pytest.approx(0.75, abs=0.03)
    np.testing.assert_allclose(model_of(*net)(x)["p"], 10 / 4)


def test_spp_takes_a_plane_too_small_for_caffes_padding():
    x = normal(1, 1, 5, 5)

    y = model_of(inputs(x=x.shape), layer("s", "SPP", "x", "spp_param { pyramid_height: 3 }"))(x)["s"]

    np.testing.assert_array_equal(y[0, 5:], [x[0, 0, i : i + 2, j : j + 2].max() for i in range(4) for j in range(4)])
