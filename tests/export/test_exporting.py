"""Names, free sizes, refusals and the check."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import onnx
import pytest

import jcaffe
from jcaffe.export import op, to_onnx
from jcaffe.export.registry import rules
from tests.export.running import run
from tests.nets import CLASSIFIER, RANDOM, WITH_LOSS, assert_close, conv, inputs, layer, model_of, normal

CONVOLUTIONAL = inputs(data=(1, 3, 8, 8)) + conv("conv", "data", 4)


def test_blobs_and_layers_keep_their_names_and_the_batch_is_free(tmp_path):
    model, x = model_of(CLASSIFIER), normal(5, 3, 8, 8)

    exported = to_onnx(model, tmp_path / "my net.onnx")

    assert (exported.inputs, exported.outputs) == ({"data": ("batch", 3, 8, 8)}, {"fc": ("batch", 5)})
    graph = onnx.load(tmp_path / "my net.onnx").graph
    assert {node.name: node.output for node in graph.node}["relu"] == ["conv"]  # the blob's last value
    assert_close(run(exported, {"data": x}), model(x))


@pytest.mark.parametrize(
    ("free", "shape"), [("all", ("batch", 3, "height", "width")), ("batch", ("batch", 3, 8, 8)), ("none", (1, 3, 8, 8))]
)
def test_free_limits_the_sizes_that_are_left_open(free, shape):
    assert to_onnx(model_of(CONVOLUTIONAL), free=free).inputs == {"data": shape}


def test_a_size_that_a_layer_depends_on_stays_fixed():
    pyramid = model_of(CONVOLUTIONAL, layer("y", "SPP", "conv", "spp_param { pyramid_height: 2 }"))
    one_image = model_of(CONVOLUTIONAL, layer("y", "Reshape", "conv", "reshape_param { shape { dim: [1, 144] } }"))

    assert to_onnx(pyramid).inputs == {"data": ("batch", 3, 8, 8)}
    assert to_onnx(one_image).inputs == {"data": (1, 3, 8, 8)}


def test_an_input_that_is_overwritten_keeps_its_name():
    exported = to_onnx(model_of(inputs(x=(1, 2)), layer("relu", "ReLU", "x", tops="x")))

    assert run(exported, {"x": np.float32([[-1, 2]])})["x_2"].tolist() == [[0, 2]]


def test_a_net_whose_result_is_silenced_gives_that_blob():
    assert list(to_onnx(model_of(CONVOLUTIONAL, layer("quiet", "Silence", "conv", tops=""))).outputs) == ["conv"]


def test_dummy_data_is_the_input_of_a_net_that_has_no_other():
    dummy = layer("data", "DummyData", "", "dummy_data_param { shape { dim: [1, 3, 8, 8] } }")

    assert to_onnx(model_of(dummy, conv("conv", "data", 4)), free="batch").inputs == {"data": ("batch", 3, 8, 8)}


def test_a_sequence_goes_on_from_the_state_that_is_fed_back():
    lstm = layer("lstm", "LSTM", "x cont", f"recurrent_param {{ num_output: 3 {RANDOM} }}")
    model, x = model_of(inputs(x=(1, 1, 4), cont=(1, 1)), lstm), normal(5, 2, 4)
    cont = np.float32([[0, 0], [1, 1], [1, 1], [1, 0], [1, 1]])
    exported = to_onnx(model.step({"x": x, "cont": cont})[1])  # what it has carried is left behind

    first = run(exported, {"x": x[:2], "cont": cont[:2]})
    state = {f"lstm/{name}": first[f"lstm/next_{name}"] for name in ("hidden", "cell")}
    second = run(exported, {"x": x[2:], "cont": cont[2:], **state})

    assert_close(np.concatenate([first["lstm"], second["lstm"]]), model({"x": x, "cont": cont})["lstm"])


def test_a_layer_with_no_rule_is_refused_by_name_and_can_be_cut_off():
    with pytest.raises(
        jcaffe.DefinitionError, match=r'(?s)layer "loss" \(SoftmaxWithLoss\).*cannot be exported.*outputs='
    ):
        to_onnx(model_of(WITH_LOSS))

    assert list(to_onnx(model_of(WITH_LOSS, outputs=["fc"])).inputs) == ["data"]


def test_a_layer_that_draws_random_numbers_is_refused_by_name():
    with pytest.raises(jcaffe.DefinitionError, match=r'layer "drop" \(Dropout\): it draws random numbers'):
        to_onnx(model_of(CONVOLUTIONAL, layer("drop", "Dropout", "conv"), phase="train"))


@dataclass(frozen=True)
class Sine(jcaffe.Elementwise):
    def __call__(self, x):
        return jnp.sin(x)


@pytest.fixture
def with_sine():
    yield model_of(CONVOLUTIONAL, layer("wave", "Sine", "conv"), layer("y", "ArgMax", "wave"), layers={"Sine": Sine})
    del rules[Sine]


def test_a_users_layer_is_exported_by_its_own_rule(with_sine):
    jcaffe.export.rule(Sine)(lambda layer, blobs, x: op("Sin", x))

    assert to_onnx(with_sine).difference < 1e-5


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x: op("Sin", x) * 1.01, '"wave" is off by 0.01'),  # which ArgMax would hide
        (lambda x: op("Sin", x).cut(0, 0, 1), '"wave" has the shape'),  # right at the declared batch alone
        (lambda x: op("Sinus", x), "cannot run"),
    ],
)
def test_a_wrong_translation_is_caught_and_replaces_no_file(with_sine, wrong, message, tmp_path):
    jcaffe.export.rule(Sine)(lambda layer, blobs, x: wrong(x))
    (path := tmp_path / "net.onnx").write_text("old")

    with pytest.raises(jcaffe.Error, match=message):
        to_onnx(with_sine, path)

    assert path.read_text() == "old"


def test_weights_that_give_only_nan_do_not_pass_the_check():
    model = model_of(CONVOLUTIONAL)
    model.params["conv"]["bias"] *= np.nan

    with pytest.raises(jcaffe.Error, match="all NaN"):
        to_onnx(model)


def test_a_model_of_lower_precision_is_checked_in_float32():
    assert to_onnx(model_of(CLASSIFIER, precision="bfloat16")).difference < 1e-5
