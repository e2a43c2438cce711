"""A model that is called with ever new sizes rounds them up, and its results stay as they are."""

import numpy as np
import pytest

import jcaffe
from jcaffe.compiler.program import program
from tests.nets import CLASSIFIER, RANDOM, assert_close, conv, inputs, layer, model_of, normal

SLIDING = (
    inputs(x=(1, 3, 12, 12))
    + conv("a", "x", 4)
    + layer("negative", "Power", "a", "power_param { shift: -9 }")
    + layer("p", "Pooling", "negative", "pooling_param { kernel_size: 2 stride: 2 }")
    + conv("b", "p", 4, "kernel_size: 3 pad: 1")
    + layer("sum", "Eltwise", "p b")
    + layer("up", "Deconvolution", "sum", f"convolution_param {{ num_output: 2 kernel_size: 3 stride: 2 {RANDOM} }}")
    + layer("y", "Softmax", "up")
)


def programs_for(model, shapes):
    """How many programs the calls plan. Each result must be that of the plain function."""
    arrays, before = [normal(*shape) for shape in shapes], program.made
    results = [model(x) for x in arrays]
    count = program.made - before
    for x, blobs in list(zip(arrays, results, strict=True))[-2:]:
        assert_close(blobs, model.net.apply(model.params, model.state, x)[0])
    return count


def test_pictures_of_many_sizes_share_a_program():
    shapes = [(1, 3, 9 + index, 31 - index) for index in range(12)] + [(2, 3, 201, 98)]

    assert programs_for(model_of(SLIDING), shapes) == 2  # the first call's is only planned


def test_batches_of_many_sizes_share_a_program():
    assert programs_for(model_of(CLASSIFIER, level=1), [(batch, 3, 8, 8) for batch in range(17, 32)]) == 3 + 1


def test_a_size_that_keeps_coming_gets_its_own_program():
    shapes = [(batch, 3, 8, 8) for batch in (1, 2, 3, 5, 6, 6, 6, 6)]

    assert programs_for(model_of(CLASSIFIER, level=2), shapes) == 3 + 1 + 1


@pytest.mark.parametrize(
    ("kind", "settings", "sizes"),
    [
        ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 }", lambda n: (1, 2, n, n)),
        ("Pooling", "pooling_param { global_pooling: true }", lambda n: (1, 2, n, n)),
        ("MVN", "", lambda n: (1, 2, n, n)),
        ("Softmax", "softmax_param { axis: 3 }", lambda n: (1, 2, n, n)),
        ("BatchNorm", "batch_norm_param { use_global_stats: false }", lambda n: (n, 2, 3, 3)),
    ],
    ids=["average", "global", "mvn", "softmax along a row", "batch statistics"],
)
def test_sizes_that_a_layer_depends_on_are_not_rounded(kind, settings, sizes):
    model = model_of(inputs(x=sizes(4)), layer("y", kind, "x", settings))

    assert programs_for(model, [sizes(n) for n in (5, 6, 7, 10, 11)]) == 5


@pytest.mark.parametrize("shape", [(1, 3, 2, 20), (1, 4, 20, 20), (3, 20, 20)])
def test_an_input_that_cannot_fit_still_gets_its_own_error(shape):
    model = model_of(SLIDING)
    for side in (9, 10, 11):
        model(np.zeros((1, 3, side, side)))

    with pytest.raises(jcaffe.DataError) as caught:
        model(np.zeros(shape))

    assert str(shape) in str(caught.value)


def test_an_empty_first_batch_does_not_end_the_rounding():
    model = model_of(CLASSIFIER, level=3)
    model(normal(0, 3, 8, 8))

    assert programs_for(model, [(batch, 3, 8, 8) for batch in range(17, 32)]) == 3 + 1
