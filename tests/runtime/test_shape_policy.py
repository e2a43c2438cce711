"""A model that is called with ever new sizes rounds them up, and its results stay as they are."""

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe.runtime.packed_weights import Weights
from tests.nets import CLASSIFIER, KEY, RANDOM, assert_close, conv, inputs, layer, model_of, normal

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


@pytest.fixture
def programs_for(compilations):
    """Counts the programs that calls of these shapes compile. The results must be those of the pure function."""

    def count(model, shapes, convert=np.asarray):
        arrays, before = [convert(normal(*shape)) for shape in shapes], compilations.count("jit(_run_packed)")
        results = [model(x) for x in arrays]
        for x, blobs in list(zip(arrays, results, strict=True))[-2:]:
            assert_close(blobs, model.net.apply(model.params, model.state, x)[0])
        return compilations.count("jit(_run_packed)") - before

    return count


def test_images_of_many_sizes_share_a_few_programs(programs_for):
    shapes = [(1, 3, 9 + 17 * index, 231 - 19 * index) for index in range(12)] + [(2, 3, 201, 98), (1, 3, 9, 31)]

    assert programs_for(model_of(SLIDING), shapes) <= 2


def test_batches_of_many_sizes_share_a_few_programs(programs_for):
    assert programs_for(model_of(CLASSIFIER), [(batch, 3, 8, 8) for batch in (*range(3, 40), 5, 99)]) <= 2


def test_batches_share_programs_at_an_image_size_that_cannot_be_padded(programs_for):
    model = model_of(inputs(x=(1, 2, 4, 4)), layer("y", "MVN", "x"))

    assert programs_for(model, [(batch, 2, 5, 7) for batch in range(2, 12)]) <= 2


def test_nothing_compiles_once_each_shape_has_been_seen(programs_for):
    model, shapes = model_of(CLASSIFIER), [(batch, 3, 8, 8) for batch in range(5)]
    programs_for(model, shapes)

    assert programs_for(model, [shape for shape in shapes for _ in range(250)]) == 0


def test_a_result_does_not_depend_on_earlier_calls(fresh_programs):
    x, used = normal(1, 3, 150, 131), model_of(SLIDING)
    first = used(x)["y"]
    for shape in [(1, 3, 12, 12), (3, 3, 40, 9), *[x.shape] * 5]:
        used(normal(*shape))

    np.testing.assert_array_equal(used(x)["y"], first)


def test_a_key_and_step_get_the_same_programs_if_the_net_draws_and_keeps_nothing(compilations):
    model = model_of(CLASSIFIER)

    for batch in range(3, 9):
        model(x := normal(batch, 3, 8, 8), key=KEY)
        model.step(x)

    assert compilations.count("jit(_run_packed)") <= 2


def test_exact_shapes_compiles_each_shape_as_it_is(programs_for):
    shapes = [(1, 3, 70, 80), (1, 3, 71, 80), (3, 3, 12, 12), (4, 3, 12, 12)]

    assert programs_for(model_of(SLIDING, exact_shapes=True), shapes) == len(shapes)


@pytest.mark.parametrize("shapes", [[(n, 3, 12, 12) for n in (5, 6, 7)], [(1, 3, 300 + n, 150) for n in (5, 6, 7)]])
def test_on_an_accelerator_a_call_is_one_program_and_stays_on_the_device(programs_for, monkeypatch, shapes):
    model = model_of(SLIDING, platform="gpu")
    assert programs_for(model, shapes, jax.numpy.asarray) == 1
    runs, x, packed_for = [], jax.numpy.ones(shapes[0]), Weights.packed_for

    def counting(weights, compiled):
        run = compiled.run_packed
        monkeypatch.setattr(compiled, "run_packed", lambda *arguments: runs.append(arguments[1]) or run(*arguments))
        return packed_for(weights, compiled)

    monkeypatch.setattr(Weights, "packed_for", counting)
    blobs = model.blobs(x)

    assert [[isinstance(each, jax.Array) for each in fed] for fed in runs] == [[True]]
    assert isinstance(blobs["y"], jax.Array)


@pytest.mark.parametrize(
    ("kind", "settings", "sizes"),
    [
        ("Interp", "interp_param { height: 9 width: 9 }", lambda n: (1, 2, n, n)),
        ("MVN", "", lambda n: (1, 2, n, n)),
        ("Softmax", "softmax_param { axis: 3 }", lambda n: (1, 2, n, n)),
        ("BatchNorm", "batch_norm_param { use_global_stats: false }", lambda n: (n, 2, 3, 3)),
    ],
    ids=["interp", "mvn", "softmax along a row", "batch statistics"],
)
def test_sizes_that_a_layer_depends_on_are_not_rounded(programs_for, kind, settings, sizes):
    model = model_of(inputs(x=sizes(4)), layer("y", kind, "x", settings))

    assert programs_for(model, [sizes(n) for n in (5, 6, 7)]) == 3


@pytest.mark.parametrize("shape", [(1, 3, 2, 20), (1, 4, 20, 20), (3, 20, 20)])
def test_an_input_that_cannot_fit_gets_its_own_error_and_compiles_nothing(compilations, shape):
    model = model_of(SLIDING)
    compilations.clear()

    with pytest.raises(jcaffe.DataError) as caught:
        model(np.zeros(shape))

    assert str(shape) in str(caught.value)
    assert compilations == []


def test_a_missing_key_compiles_nothing(compilations):
    model = model_of(CLASSIFIER, layer("y", "Dropout", "fc"), phase="train")
    compilations.clear()

    with pytest.raises(jcaffe.DataError, match=r'"y".*random numbers.*key='):
        model(normal(3, 3, 8, 8))

    assert compilations == []


@pytest.mark.parametrize("shape", [(3, 3, 12, 12), (1, 3, 9, 9), (2, 3, 200, 200)])
def test_a_request_that_runs_no_layer_takes_any_shape(shape):
    model, x = model_of(SLIDING), normal(*shape)

    np.testing.assert_array_equal(model(x, outputs="x")["x"], x)
    assert model(x, outputs=[]) == {}
