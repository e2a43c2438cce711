"""`Net.run`, `Net.vjp` and `Net.plan` are the supported level below `apply`."""

import jax
import numpy as np
import pytest

import jcaffe
from tests.nets import KEY, WITH_LOSS, assert_close, inputs, layer, model_of, normal

BATCH = {"data": normal(2, 3, 8, 8), "label": np.array([1, 4])}


@pytest.fixture(scope="module")
def model():
    return model_of(WITH_LOSS, phase="train")


def test_a_run_gives_what_loss_does_and_passes_through_jit(model):
    run = jax.jit(lambda params: model.net.run(params, model.state, BATCH, outputs=["pool", "fc"], with_loss=True))
    loss, (blobs, state) = model.net.loss(model.params, model.state, BATCH, outputs=["pool", "fc"])

    for result in run(model.params), model.run(BATCH, ["pool", "fc"], with_loss=True):
        assert list(result.blobs) == ["pool", "fc"]
        assert_close((result.loss, dict(result.blobs), result.state), (loss, blobs, state))
        assert [bool(check.failed) for check in result.checks.values()] == [False]


def test_a_failed_check_is_returned_and_can_be_raised(model):
    result = model.net.run(model.params, model.state, BATCH | {"label": np.array([1, 5])})

    assert np.isnan(result.blobs["loss"])
    with pytest.raises(jcaffe.DataError, match=r'"loss".*sample 1'):
        result.raise_failed_checks()


def test_the_backward_pass_is_the_gradient_of_the_weighted_loss_and_tops(model):
    net, diff = model.net, normal(2, 5, seed=1)

    def objective(params, data):
        loss, (blobs, _) = net.loss(params, model.state, BATCH | {"data": data}, outputs="fc")
        return 3 * loss + (blobs["fc"] * diff).sum()

    params, data = jax.grad(objective, (0, 1))(model.params, BATCH["data"])
    chosen = [("conv", "weight"), ("fc", "bias")]

    result, backward = net.vjp(
        model.params, model.state, BATCH, with_loss=True, tops=["fc"], blobs=["data"], parameters=chosen
    )
    gradients = backward(diff, loss_diff=3)

    assert list(result.blobs) == ["loss", "fc", "data"]
    assert_close(gradients.params, {owner: {name: params[owner][name]} for owner, name in chosen})
    assert_close(gradients.blobs, {"data": data})
    with pytest.raises(jcaffe.DataError, match="each of 1 tops, not 0"):
        backward()


def test_a_plan_answers_without_compiling(compilations):
    net = model_of(inputs(x=(1, 4)), layer("a", "ReLU", "x"), layer("b", "Dropout", "a"), phase="train").net
    compilations.clear()

    early, whole = net.plan(normal(3, 4), outputs="a"), net.plan(normal(3, 4))

    assert (early.needs_key, whole.needs_key, whole.shape("a"), compilations) == (False, True, (3, 4), [])
    assert net.run({}, {}, normal(3, 4), key=KEY).loss is None


@pytest.mark.parametrize("parameters", [[("conv", "w")], ("conv", "weight"), ["conv"]])
def test_a_parameter_that_the_net_lacks_is_named(model, parameters):
    with pytest.raises(jcaffe.WeightsError, match=r"parameters names .*\(layer, blob\) pairs"):
        model.net.vjp(model.params, model.state, BATCH, parameters=parameters)


def test_a_plan_refuses_a_blob_that_it_does_not_compute_and_a_complex_input(model):
    with pytest.raises(jcaffe.DataError, match='does not compute the blob "fc"'):
        model.net.plan(BATCH, outputs="pool").shape("fc")
    with pytest.raises(jcaffe.DataError, match="complex64"):
        model.net.plan(jax.numpy.ones((2, 3, 8, 8), "complex64"), outputs="pool")
