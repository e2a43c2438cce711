"""Each of the CPU's methods agrees with XLA's own convolution, in values and gradients."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from jax import lax

from jcaffe.kernels import convolution, deconvolution, methods, winograd
from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Window
from tests.nets import assert_close, normal

TRAINING, INFERENCE = Target("cpu"), Target("cpu", inference=True)


def window(size, stride=1, pad=0, dilation=1):
    rank = len(size)
    return Window(size, (stride,) * rank, ((pad, pad),) * rank, (dilation,) * rank)


def reference(x, weight, window, groups):
    y = lax.conv_general_dilated(
        jax.numpy.moveaxis(x, -1, 1),
        weight,
        window.stride,
        window.padding,
        rhs_dilation=window.dilation,
        feature_group_count=groups,
        precision="highest",
    )
    return jax.numpy.moveaxis(y, 1, -1)


def with_gradients(function, x, weight):
    @jax.jit
    def run(x, weight):
        y, backward = jax.vjp(function, x, weight)
        return y, *backward(normal(*y.shape, seed=2))

    return run(x, weight)


# The method that is expected, the window, groups, the input's shape, and the outputs.
SHAPES = {
    "1x1": ("Patches", window((1, 1)), 1, (2, 5, 7, 6), 130),
    "1x1 strided and padded": ("Patches", window((1, 1), 2, 1), 1, (2, 6, 7, 6), 4),
    "1x1 on few rows": ("Patches", window((1, 1)), 1, (1, 1, 1, 512), 512),
    "small map": ("Patches", window((3, 3), 2, 1), 1, (1, 7, 6, 64), 8),
    "short rows, dilated": ("Patches", window((3, 3), 1, 2, 2), 1, (3, 9, 8, 3), 5),
    "short rows, in pieces": ("Patches", window((3, 3), 1, 1), 1, (4, 160, 170, 3), 4),
    "direct": ("Direct", window((3, 2), 3, 1), 1, (2, 12, 10, 9), 5),
    "stride above the kernel": ("Direct", window((2, 2), 5, 1), 1, (2, 13, 11, 9), 5),
    "three axes": ("Planes", window((3, 2, 3), 2, 1), 1, (2, 5, 6, 7, 4), 3),
    "three axes through winograd": ("Planes", window((3, 3, 3), 1, 1), 1, (2, 4, 13, 14, 12), 32),
    "winograd 2x2": ("Winograd", window((2, 2), 1, 1), 1, (2, 23, 18, 64), 96),
    "dilated winograd": ("Phases", window((3, 3), 1, 2, 3), 1, (2, 23, 26, 32), 48),
    "winograd": ("Winograd", window((3, 3), 1, 1), 1, (2, 23, 18, 32), 48),
    "winograd unpadded": ("Winograd", window((3, 3)), 1, (3, 21, 26, 40), 32),
    "winograd over-padded": ("Winograd", window((3, 3), 1, 3), 1, (2, 17, 19, 32), 48),
    "winograd 5x5": ("Winograd", window((5, 5), 1, 2), 1, (2, 15, 14, 32), 48),
    "winograd 3x5": ("Winograd", window((3, 5), 1, 1), 1, (2, 21, 22, 48), 48),
    "7x7 stem, in blocks for its gradient": ("Direct", window((7, 7), 2, 3), 1, (2, 62, 57, 3), 64),
    "11x11 stem": ("Blocks", window((11, 11), 4), 1, (2, 70, 81, 3), 96),
    "depthwise": ("Depthwise", window((3, 3), 1, 1), 6, (2, 7, 8, 6), 6),
    "depthwise strided": ("Depthwise", window((3, 3), 2, 1), 5, (11, 8, 9, 5), 10),
    "depthwise dilated": ("Depthwise", window((3, 2), 2, 0, 3), 4, (2, 12, 11, 4), 4),
    "groups": ("Grouped", window((3, 3), 2, 1), 3, (2, 9, 8, 6), 12),
    "many groups": ("Stacked", window((3, 3), 2, 1), 5, (2, 9, 8, 10), 15),
}


@pytest.mark.parametrize(("name", "window", "groups", "shape", "outputs"), SHAPES.values(), ids=SHAPES)
def test_a_method_agrees_with_xla(name, window, groups, shape, outputs):
    x, weight = normal(*shape), normal(outputs, shape[-1] // groups, *window.size, seed=1)
    y, dx, dw = with_gradients(lambda x, weight: reference(x, weight, window, groups), x, weight)
    fast, trainable = (convolution.choose(window, groups, target, shape, outputs) for target in (INFERENCE, TRAINING))

    found = with_gradients(lambda x, weight: trainable(x, trainable.lay_out(weight)), x, weight)

    assert type(trainable.method).__name__ == name
    assert_close(jax.jit(lambda x, weight: fast(x, fast.lay_out(weight)))(x, weight), y, 5e-6)
    assert_close(found[0], y, 5e-6)
    assert_close(found[1:], (dx, dw), 2e-5)  # the gradients may take larger tiles


@pytest.mark.parametrize(
    ("window", "shape"),
    [(window((3, 3)), (1, 36, 36, 3)), (window((3, 3), 1, 1), (2, 20, 27, 10)), (window((5,), 1, 3), (3, 401, 4))],
    ids=["even", "odd and padded", "one axis"],
)
def test_few_outputs_are_made_in_pairs(window, shape):
    x, weight = normal(*shape), normal(10, shape[-1], *window.size, seed=1)
    method = convolution.choose(window, 1, INFERENCE, shape, 10)

    found = jax.jit(lambda x, weight: method(x, method.lay_out(weight)))(x, weight)

    assert isinstance(method, methods.Paired)
    assert_close(found, reference(x, weight, window, 1), 5e-6)


def test_a_large_picture_is_transformed_in_strips(monkeypatch):
    monkeypatch.setattr(winograd, "_STRIP_VALUES", 25_000)
    x, weight, padded = normal(2, 27, 18, 32), normal(48, 32, 3, 3, seed=1), window((3, 3), 1, 1)
    method = convolution.choose(padded, 1, INFERENCE, x.shape, 48)
    convolve = jax.jit(lambda x, weight: method(x, method.lay_out(weight)))

    assert "while" in convolve.lower(x, weight).as_text()
    assert_close(convolve(x, weight), reference(x, weight, padded, 1), 5e-6)


@pytest.mark.parametrize("target", [TRAINING, Target("gpu")], ids=["cpu", "gpu"])
@pytest.mark.parametrize(
    ("window", "groups", "shape", "outputs"),
    [
        (window((4, 4), 2, 1), 1, (2, 5, 6, 3), 4),
        (window((3, 2), 3, 2, 2), 2, (2, 5, 6, 4), 6),
        (window((16, 16), 8, 4), 5, (1, 3, 4, 5), 5),
        (window((3, 2), 3, 2, 2), 4, (2, 5, 6, 4), 4),
        (window((6, 6), 2, 2), 1, (2, 24, 25, 32), 16),
    ],
    ids=["doubling", "dilated groups", "depthwise", "dilated depthwise", "through winograd"],
)
def test_deconvolution_is_the_transpose_of_convolution(target, window, groups, shape, outputs):
    x, weight = normal(*shape), normal(shape[-1], outputs // groups, *window.size, seed=1)
    axes = zip(shape[1:-1], window.stride, window.extent, window.padding, strict=True)
    top = np.zeros(
        (shape[0], *(s * (n - 1) + extent - 2 * pad for n, s, extent, (pad, _) in axes), outputs), np.float32
    )
    method = deconvolution.choose(window, groups, target, shape, outputs)

    def transposed(x, weight):
        return jax.vjp(lambda top: reference(top, weight, window, groups), top)[1](x)[0]

    found = with_gradients(lambda x, weight: method(x, method.lay_out(weight)), x, weight)
    expected = with_gradients(transposed, x, weight)
    assert_close(found, expected, 2e-5)
    fast = deconvolution.choose(window, groups, replace(target, inference=True), shape, outputs)
    assert_close(jax.jit(lambda x, weight: fast(x, fast.lay_out(weight)))(x, weight), expected[0], 5e-6)


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_accelerators_get_xlas_own_convolution(platform):
    chosen = {type(methods.fastest(w, groups, Target(platform), *sizes)) for _, w, groups, *sizes in SHAPES.values()}

    assert [method.__name__ for method in chosen] == ["Direct"]
