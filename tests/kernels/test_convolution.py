"""Inside a compiled program, and as they are tuned, the CPU's kernels agree with XLA's own convolution."""

from dataclasses import replace
from unittest import mock

import jax
import numpy as np
import pytest
from jax import lax

from jcaffe.kernels.convolution import Convolution
from jcaffe.kernels.cpu import tuning
from jcaffe.kernels.epilogue import NOTHING, Epilogue
from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Window
from tests.nets import assert_close, compiled, inputs, normal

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


# The window, groups, the input's shape, and the outputs.
SHAPES = {
    "1x1": (window((1, 1)), 1, (2, 5, 7, 6), 130),
    "1x1 strided and padded": (window((1, 1), 2, 1), 1, (2, 6, 7, 6), 4),
    "1x1 on few rows": (window((1, 1)), 1, (1, 1, 1, 512), 512),
    "small map": (window((3, 3), 2, 1), 1, (1, 7, 6, 64), 8),
    "short rows, dilated": (window((3, 3), 1, 2, 2), 1, (3, 9, 8, 3), 5),
    "short rows, many of them": (window((3, 3), 1, 1), 1, (4, 160, 170, 3), 4),
    "direct": (window((3, 2), 3, 1), 1, (2, 12, 10, 9), 5),
    "stride above the kernel": (window((2, 2), 5, 1), 1, (2, 13, 11, 9), 5),
    "three axes": (window((3, 2, 3), 2, 1), 1, (2, 5, 6, 7, 4), 3),
    "three axes, wide": (window((3, 3, 3), 1, 1), 1, (2, 4, 13, 14, 12), 32),
    "2x2": (window((2, 2), 1, 1), 1, (2, 23, 18, 64), 96),
    "dilated winograd": (window((3, 3), 1, 2, 3), 1, (2, 23, 26, 32), 48),
    "winograd": (window((3, 3), 1, 1), 1, (2, 23, 18, 32), 48),
    "winograd unpadded": (window((3, 3)), 1, (3, 21, 26, 40), 32),
    "winograd over-padded": (window((3, 3), 1, 3), 1, (2, 17, 19, 32), 48),
    "winograd 5x5": (window((5, 5), 1, 2), 1, (2, 15, 14, 32), 48),
    "3x5": (window((3, 5), 1, 1), 1, (2, 21, 22, 48), 48),
    "7x7 stem": (window((7, 7), 2, 3), 1, (2, 62, 57, 3), 64),
    "11x11 stem": (window((11, 11), 4), 1, (2, 70, 81, 3), 96),
    "depthwise": (window((3, 3), 1, 1), 6, (2, 7, 8, 6), 6),
    "depthwise strided": (window((3, 3), 2, 1), 5, (11, 8, 9, 5), 10),
    "depthwise dilated": (window((3, 2), 2, 0, 3), 4, (2, 12, 11, 4), 4),
    "groups": (window((3, 3), 2, 1), 3, (2, 9, 8, 6), 12),
    "many groups": (window((3, 3), 2, 1), 5, (2, 9, 8, 10), 15),
    "few outputs": (window((3, 3)), 1, (1, 36, 36, 3), 10),
    "few outputs, padded": (window((3, 3), 1, 1), 1, (2, 20, 27, 10), 10),
    "one axis": (window((5,), 1, 3), 1, (3, 401, 4), 10),
}


def prepared(op):
    return lambda x, weight: op(x, op.prepare(weight), NOTHING)


@pytest.mark.parametrize(("window", "groups", "shape", "outputs"), SHAPES.values(), ids=SHAPES)
def test_a_convolution_agrees_with_xla(window, groups, shape, outputs):
    x, weight = normal(*shape), normal(outputs, shape[-1] // groups, *window.size, seed=1)
    y, dx, dw = with_gradients(lambda x, weight: reference(x, weight, window, groups), x, weight)
    fast, trainable = (Convolution.of(target, window, groups, shape, outputs) for target in (INFERENCE, TRAINING))

    found = with_gradients(prepared(trainable), x, weight)

    assert_close(jax.jit(prepared(fast))(x, weight), y, 5e-6)
    assert_close(found[0], y, 5e-6)
    assert_close(found[1:], (dx, dw), 2e-5)  # the gradients may take larger tiles


@pytest.mark.parametrize("name", ["winograd", "winograd unpadded", "winograd 5x5", "dilated winograd"])
def test_winograds_method_is_chosen_where_it_pays_unless_the_kernels_are_direct(name):
    def transform(kernels):
        return Convolution.of(
            compiled(inputs(x=(1,)), kernels=kernels).options.target(True), *SHAPES[name]
        ).method.transform

    assert transform("tuned") is not None
    assert transform("direct") is None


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
    ids=["doubling", "dilated groups", "depthwise", "dilated depthwise", "wide"],
)
def test_deconvolution_is_the_transpose_of_convolution(target, window, groups, shape, outputs):
    x, weight = normal(*shape), normal(shape[-1], outputs // groups, *window.size, seed=1)
    axes = zip(shape[1:-1], window.stride, window.extent, window.padding, strict=True)
    top = np.zeros(
        (shape[0], *(s * (n - 1) + extent - 2 * pad for n, s, extent, (pad, _) in axes), outputs), np.float32
    )
    method = Convolution.of(target, window, groups, shape, outputs, transposed=True)

    def transposed(x, weight):
        return jax.vjp(lambda top: reference(top, weight, window, groups), top)[1](x)[0]

    found = with_gradients(prepared(method), x, weight)
    expected = with_gradients(transposed, x, weight)
    assert_close(found, expected, 2e-5)
    fast = Convolution.of(replace(target, inference=True), window, groups, shape, outputs, transposed=True)
    assert_close(jax.jit(prepared(fast))(x, weight), expected[0], 5e-6)


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_accelerators_get_xlas_own_convolution(platform):
    for window, groups, shape, outputs in SHAPES.values():
        op = Convolution.of(Target(platform), window, groups, shape, outputs)
        program = jax.make_jaxpr(prepared(op))(normal(*shape), normal(outputs, shape[-1] // groups, *window.size))

        assert [each.primitive.name for each in program.eqns] == ["transpose", "conv_general_dilated"]


@pytest.mark.parametrize(
    ("sliding", "spatial"),
    [
        (window((7, 7)), (9, 8)),
        (window((1, 1)), (3, 2)),
        (window((3, 2), 2, 1, 2), (6, 5)),
        (window((2, 3, 2), 3, 1), (3, 4, 2)),
        (window((4,), 2, -1), (11,)),
    ],
)
def test_large_weights_are_multiplied_as_they_lie(sliding, spatial, monkeypatch):
    monkeypatch.setattr(tuning, "LARGE_WEIGHTS", 1)
    monkeypatch.setattr(Window, "patches", mock.create_autospec(Window.patches, side_effect=Window.patches))
    x, weight, bias = normal(2, *spatial, 5), normal(200, 5, *sliding.size, seed=1), normal(200, seed=3)
    convolution, epilogue = Convolution.of(TRAINING, sliding, 1, x.shape, 200), Epilogue(bias, bounds=(0, np.inf))

    ours = with_gradients(lambda *a: convolution(*a, epilogue), x, weight)

    assert Window.patches.called
    expected = with_gradients(lambda *a: epilogue(reference(*a, sliding, 1)), x, weight)
    for actual, wanted in zip(ours, expected, strict=True):
        assert_close(actual, wanted)
