"""A NaN, an infinity or a marker for missing data reaches only the values whose window holds it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from checks.kernels.cases import surroundings
from checks.kernels.guards import guarding
from jcaffe.kernels.convolution import Convolution
from jcaffe.kernels.cpu import tuning
from jcaffe.kernels.cpu.winograd_tiles import Transform
from jcaffe.kernels.epilogue import NOTHING
from jcaffe.kernels.lrn import AcrossChannels
from jcaffe.kernels.pooling import window_max, window_sum
from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Window
from jcaffe.ocnn.kernels import convolution as octree_convolution
from jcaffe.ocnn.kernels.stencils import Stencil
from tests.nets import normal

FINITE = [1e20, 9.97e36, -9999]
MARKERS = [np.nan, np.inf, -np.inf, *FINITE]
SHAPE, PLAIN = (2, 13, 14, 20), Target(plain=True)


def square(size, pad, stride=1, dilation=1):
    return Window((size, size), (stride, stride), ((pad, pad),) * 2, (dilation, dilation))


# The window, groups, whether it is transposed, and the side of Winograd's tiles.
CONVOLUTIONS = {
    "tiles of 4": (square(3, 1), 1, False, 4),
    "tiles of 6": (square(3, 1), 1, False, 6),
    "unpadded": (square(3, 0), 1, False, 6),
    "5x5": (square(5, 2), 1, False, 6),
    "dilated": (square(3, 2, dilation=2), 1, False, 6),
    "groups": (square(3, 1), 2, False, 6),
    "transposed": (square(3, 1), 1, True, 6),
    "strided": (square(3, 1, 2), 1, False, None),
    "enlarging": (square(4, 1, 2), 1, True, None),
    "depthwise": (square(3, 1), 20, False, None),
}


def backgrounds(shape):
    """Ordinary values, zeros, and pixels of which most are zero."""
    return normal(*shape), np.zeros(shape, np.float32), normal(*shape) * (normal(*shape[:-1], 1, seed=4) > 1)


def places(shape):
    """The corners, the edges, and each place in a tile. Each has one channel of a pixel, or all."""
    ends = [(i, j) for i in (0, 5, -1) for j in (0, 6, -1)]
    pixels = [*ends, *((2 + i, 2 + j) for i, j in np.ndindex(4, 4))]
    return [(n % 2, *pixel, (0, -1, slice(None))[n % 3]) for n, pixel in enumerate(pixels)]


def with_value(x, place, value):
    (changed := x.copy())[place] = value
    return changed


def assert_contained(found, expected, shape, where, tolerance):
    """`found` and `expected` are functions of an array of `shape`. The latter lets a NaN reach only what it should."""
    for background in backgrounds(shape):
        for place in where:
            clean = np.asarray(expected(with_value(background, place, 0)))
            reached = np.isnan(expected(with_value(background, place, np.nan)))
            assert not reached.all()
            for marker in MARKERS:
                x = with_value(background, place, marker)
                y, note = np.asarray(found(x)), f"{marker} at {place}"
                assert np.abs(y - clean)[~reached].max() <= tolerance * np.abs(clean).max(), note
                inside, exact = y[reached], np.asarray(expected(x))[reached]
                finite = np.isfinite(exact)
                assert np.array_equal(inside[~finite], exact[~finite], equal_nan=True), note
                error = np.abs(inside[finite] - exact[finite]).max(initial=0)
                assert error <= tolerance * np.abs(exact[finite]).max(initial=0), note


def force_winograd(monkeypatch, side):
    monkeypatch.setattr(tuning, "TRANSFORM_WORK", -1e9)
    monkeypatch.setattr(tuning, "WINOGRAD_GRADIENT_CHANNELS", 1)
    monkeypatch.setattr(Transform, "choices", lambda size: [Transform(side - size + 1, size)])


@pytest.fixture(params=CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def convolutions(request, monkeypatch):
    """Ours and XLA's, as functions of the input and the weights, and then some weights."""
    window, groups, transposed, side = request.param
    if side:
        force_winograd(monkeypatch, side)
    ours, plain = (Convolution.of(target, window, groups, SHAPE, 20, transposed) for target in (Target(), PLAIN))
    assert side is None or ours.method.transform.side == side
    weight = jnp.asarray(normal(20, 20 // groups, *window.size, seed=1) / 10)
    return *(lambda x, weight, op=op: op(x, weight, NOTHING) for op in (ours, plain)), weight


def test_in_the_outputs_of_a_convolution(convolutions):
    *both, weight = convolutions

    assert_contained(*(jax.jit(functools.partial(f, weight=weight)) for f in both), SHAPE, places(SHAPE), 5e-6)


def test_in_the_gradient_of_a_convolutions_input(convolutions):
    *both, weight = convolutions
    shape = jax.eval_shape(both[1], normal(*SHAPE), weight).shape

    def backward(function):
        return jax.jit(lambda dy: jax.vjp(lambda x: function(x, weight), normal(*SHAPE))[1](dy)[0])

    assert_contained(*map(backward, both), shape, places(shape), 2e-5)


def test_a_marker_whose_outputs_have_no_gradient_leaves_the_weights_gradient_alone(convolutions):
    *both, weight = convolutions
    found, expected = (jax.jit(lambda x, dy, f=f: jax.vjp(lambda w: f(x, w), weight)[1](dy)[0]) for f in both)
    forward = jax.jit(both[1])

    for background in backgrounds(SHAPE):
        for place in places(SHAPE):
            reached = np.isnan(forward(with_value(background, place, np.nan), weight))
            dy = normal(*reached.shape, seed=2) * ~reached
            clean = np.asarray(expected(with_value(background, place, 0), dy))
            for marker in FINITE:
                error = np.abs(found(with_value(background, place, marker), dy) - clean).max()
                assert error <= 2e-5 * np.abs(clean).max(), f"{marker} at {place}"


@pytest.mark.parametrize("side", [4, 6])
@pytest.mark.parametrize("size", [4, 7, 14])
def test_ordinary_values_keep_winograds_weight_gradient(monkeypatch, size, side):
    force_winograd(monkeypatch, side)
    x, dy = np.maximum(normal(2, size, size, 20), 0), normal(2, size, size, 20, seed=1)

    with guarding(at_end=True) as kernels:
        Convolution.of(Target(), square(3, 1), 1, x.shape, 20).method.weight_gradient(*jax.device_put((x, dy)))

    assert any("SumTransform" in name for name in kernels)


@pytest.mark.parametrize(
    "function",
    [
        lambda target, x: window_max(x, square(3, 1, 2), target),
        lambda target, x: window_sum(x, square(3, 1, 2), target),
        lambda target, x: AcrossChannels(target, 5, 1e-4, 0.75, 1.0)(x),
    ],
    ids=["max", "sum", "lrn"],
)
def test_in_a_pooling_or_a_normalisation(function):
    both = (jax.jit(functools.partial(function, target)) for target in (Target(), PLAIN))

    assert_contained(*both, SHAPE, places(SHAPE), 5e-6)


def test_in_an_octree():
    level = octree_convolution.Structure(jnp.asarray(surroundings(np.array(list(np.ndindex(3, 2, 2))), 12)))
    weight, cube = normal(27, 20, 9) / 20, Stencil.of((3, 3, 3), 1)

    def convolve(target):
        return jax.jit(lambda x: octree_convolution.convolve(x, weight, level, cube, target, 2**20))

    assert_contained(convolve(Target()), convolve(PLAIN), (96, 20), [(0, 0), (43, -1), (95, slice(None))], 5e-6)
