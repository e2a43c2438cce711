"""An image that is cut into tiles gives what it gives whole."""

import numpy as np
import pytest

import jcaffe
from jcaffe.layers.base import Pointwise
from tests.nets import RANDOM, assert_close, conv, inputs, layer, model_of, normal


def pool(name, bottom, settings):
    return layer(name, "Pooling", bottom, f"pooling_param {{ {settings} }}")


def deconvolution(name, bottom, settings):
    return layer(name, "Deconvolution", bottom, f"convolution_param {{ num_output: 2 {settings} {RANDOM} }}")


NEGATIVE = layer("n", "Power", "x", "power_param { shift: -9 }")  # so that zeros would win a maximum
NETS = {
    "pooling that rounds up": conv("a", "n", 2) + pool("p", "a", "kernel_size: 3 stride: 2") + conv("y", "p", 2),
    "padded pooling": pool("p", "n", "kernel_size: 3 stride: 3 pad: 1") + conv("y", "p", 2, "kernel_size: 3 pad: 1"),
    "strides and dilation": conv("a", "n", 2, "kernel_h: 5 kernel_w: 1 stride_h: 2 stride_w: 3 pad_h: 1 pad_w: 2")
    + conv("y", "a", 2, "kernel_size: 3 dilation: 2 pad: 2"),
    "branches that join": conv("a", "n", 2, "kernel_size: 7 pad: 3")
    + conv("b", "n", 2, "kernel_size: 1")
    + layer("y", "Concat", "a b"),
    "outputs at three scales": conv("a", "n", 2, "kernel_size: 3 stride: 2 pad: 1")
    + pool("p", "a", "kernel_size: 2 stride: 2")
    + deconvolution("up", "a", "kernel_size: 5 stride: 3 pad: 2")
    + layer("same", "TanH", "x"),
}


@pytest.mark.parametrize("layers", NETS.values(), ids=NETS)
def test_tiles_give_the_whole_images_result(layers, compilations):
    net = inputs(x=(1, 2, 30, 30)), NEGATIVE, layers
    model, whole = model_of(*net, platform="cpu"), model_of(*net, kernels="plain")

    for shape in [(1, 2, 97, 271), (2, 2, 184, 95)]:
        x = normal(*shape)
        assert_close(model(x), whole.net.apply(model.params, model.state, x)[0])

    assert compilations.count("jit(_run_packed)") == 1


def test_every_length_is_covered_exactly():
    """Ceil-mode pooling of a ramp picks the last value of each window, which NumPy can tell for any length."""
    model = model_of(inputs(x=(1, 1, 3, 3)), pool("y", "x", "kernel_size: 3 stride: 2"), platform="cpu")

    for length in range(4, 300):
        ramp = np.arange(length, dtype=np.float32) - 1000

        found = model(np.tile(ramp, (1, 1, 3, 1)))["y"]

        np.testing.assert_array_equal(np.ravel(found), ramp[np.minimum(np.arange(2, length + 1, 2), length - 1)])


def test_a_net_that_reaches_too_far_for_tiles_takes_images_at_a_few_sizes(compilations):
    model = model_of(inputs(x=(1, 1, 8, 8)), conv("y", "x", 1, "kernel_size: 3 dilation: 40 pad: 40"))
    images = [normal(1, 1, 70 + n, 100 - n) for n in range(8)]

    results = [model(x) for x in images]

    assert compilations.count("jit(_run_packed)") <= 2
    assert_close(results[-1], model.net.apply(model.params, model.state, images[-1])[0])


@pytest.mark.parametrize("declared", [(1, 1, 8, 8), (1, 1, 700, 900)], ids=["another size", "the declared size"])
def test_a_huge_image_runs_in_bounded_memory_on_every_call(monkeypatch, fresh_programs, declared):
    far = conv("a", "x", 16, "kernel_size: 3 dilation: 40 pad: 40")
    model, x = model_of(inputs(x=declared), far, conv("y", "a", 1), platform="cpu"), normal(1, 1, 700, 900)
    monkeypatch.setattr("jcaffe.resources.memory", lambda: 8e7)
    needed = []
    monkeypatch.setattr("jcaffe.limits.check_memory", lambda size, *_: needed.append(size))

    results = [model(x) for _ in range(4)]

    assert len(needed) == 4
    assert max(needed) < 4 * 16 * x.size / 2  # half of the whole image's first blob
    assert_close(results[-1], model.net.apply(model.params, model.state, x)[0])


def test_a_image_that_meets_a_blob_of_fixed_size_is_not_cut():
    fixed = layer("p", "Parameter", "", "parameter_param { shape { dim: [1, 1, 3, 5] } }")
    model = model_of(inputs(x=(1, 1, 3, 3)), fixed, layer("y", "Concat", "x p", "concat_param { axis: 3 }"))

    assert [model(normal(1, 1, 3, width))["y"].shape[3] for width in (2, 4)] == [7, 9]


def test_a_layer_that_checks_its_data_sees_no_padding():
    class Positive(Pointwise):
        def forward(self, call, x):
            call.fault(x <= 0, "a value is not positive.")
            return x

    model, x = model_of(inputs(x=(1, 1, 4, 4)), layer("y", "P", "x"), layers={"P": Positive}), np.ones((1, 1, 300, 300))
    np.testing.assert_array_equal(model(x)["y"], x)
    x[0, 0, 150, 5] = -1

    assert [bool(check.failed) for check in model.run(x).checks.values()] == [True]
    with pytest.raises(jcaffe.DataError, match="not positive"):
        model(x)
