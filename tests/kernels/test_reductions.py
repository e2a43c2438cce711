"""The CPU's pooling, normalising and pointwise kernels agree with XLA's own operations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jcaffe import Padded
from jcaffe.kernels.convolution import Convolution
from jcaffe.kernels.epilogue import Epilogue
from jcaffe.kernels.lrn import AcrossChannels
from jcaffe.kernels.pooling import window_argmax, window_max, window_sum
from jcaffe.kernels.product import linear
from jcaffe.kernels.statistics import standardize
from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Window
from tests.nets import assert_close, normal

TUNED, PLAIN = Target("cpu"), Target("cpu", plain=True)
WINDOWS = {
    "overlapping": Window((3, 3), (2, 2), ((0, 1), (1, 1)), (1, 1)),
    "sliding": Window((3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1)),
    "apart": Window((2, 1), (3, 2), ((1, 0), (0, -1)), (1, 1)),
    "large": Window((5, 6), (2, 1), ((2, 1), (3, 2)), (1, 1)),
    "whole": Window((8, 7), (1, 1), ((0, 0), (0, 0)), (1, 1)),
}


def rectify(x, bias, target):
    """Through a convolution that changes nothing."""
    op = Convolution.of(target, Window((), (), (), ()), 1, x.shape, x.shape[-1])
    return op(x, np.eye(x.shape[-1], dtype=np.float32), Epilogue(bias, bounds=(0.0, np.inf)))


def assert_agrees(function, *arguments):
    """`function(target, *arguments)` has the same value and gradients for both targets."""

    def run(target, *arguments):
        y, backward = jax.vjp(lambda *arguments: function(target, *arguments), *arguments)
        return y, backward(normal(*y.shape, seed=3))

    assert_close(*(jax.jit(run, static_argnums=0)(target, *arguments) for target in (TUNED, PLAIN)))


@pytest.mark.parametrize("pool", [window_max, window_sum])
@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_pooling_agrees_even_where_values_tie(pool, window):
    assert_agrees(lambda target, x: pool(x, window, target), normal(2, 8, 7, 3).round())


def test_the_winners_position_holds_the_maximum():
    x, window = normal(2, 8, 7, 3), WINDOWS["overlapping"]

    positions = np.asarray(window_argmax(x, window)).reshape(2, -1, 3)

    picked = np.take_along_axis(x.reshape(2, -1, 3), positions, axis=1)
    np.testing.assert_array_equal(picked, window_max(x, window, TUNED).reshape(2, -1, 3))


@pytest.mark.parametrize("target", [TUNED, PLAIN], ids=["tuned", "plain"])
def test_a_nan_is_not_hidden(target):
    x = jnp.ones((1, 8, 7, 1)).at[0, 1, 1, 0].set(jnp.nan)

    assert np.isnan(window_max(x, WINDOWS["overlapping"], target)[0, 0, 0, 0])
    assert np.isnan(rectify(x[0, 1], None, target)[1, 0])


@pytest.mark.parametrize("beta", [0.75, 0.6])
def test_normalising_across_channels_agrees(beta):
    assert_agrees(lambda target, x: AcrossChannels(target, 5, 0.7, beta, 2)(x), normal(2, 3, 4, 7))


@pytest.mark.parametrize("axis", [1, 3])
@pytest.mark.parametrize("count", [5, 3], ids=["whole", "padded"])
def test_standardizing_agrees(axis, count):
    real = (np.arange(5) < count).reshape(5, 1, 1, 1)

    def function(target, x, scale, shift):
        padding = Padded(x, jnp.int32(count), 0) if count < len(x) else None
        y, _, _ = standardize(jnp.where(real, x, 0), axis, padding, 1e-5, scale, Epilogue(shift), target)
        return jnp.where(real, y, 0)

    assert_agrees(function, normal(5, 6, 4, 6) + 3, normal(6, seed=1), normal(6, seed=2))


def test_bias_and_rectifier_agree():
    assert_agrees(lambda target, x, bias: rectify(x, bias, target), normal(6, 4).round(), normal(4).round())


@pytest.mark.parametrize("rows", [1, 3, 40])
def test_products_with_large_weights_agree(rows):
    assert_agrees(lambda target, x, weight: linear(x, weight, target), normal(rows, 600), normal(500, 600))


def test_a_long_sum_of_like_terms_does_not_drift():
    x = np.full((1, 100, 100, 3), 0.1, np.float32)

    sums = window_sum(x, Window((100, 100), (1, 1), ((0, 0), (0, 0)), (1, 1)), TUNED)

    np.testing.assert_allclose(sums, 1000, rtol=2e-5)  # one running sum would be off by 1e-4
