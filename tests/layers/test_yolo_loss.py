"""MobileNet-YOLO's training layer gives its fork's loss and gradient, and passes over no box."""

import jax
import numpy as np
import pytest

import jcaffe
from tests.nets import compiled, inputs, layer, model_of
from tests.recorded import cases

LOSS = layer("loss", "Yolov3", "grid label", "yolov3_param { num_class: 2 num: 1 mask: 0 biases: [32, 32] }")
GRID = np.zeros((2, 7, 2, 2), np.float32)


@pytest.fixture(scope="module")
def model():
    return model_of(inputs(grid=GRID.shape, label=(2, 1, 400, 5)), LOSS, phase="train")


def loss_with(model, box, row=0):
    labels = np.zeros((2, 1, 400, 5), np.float32)
    labels[1, 0, row] = box
    return model({"grid": GRID, "label": labels})["loss"]


@pytest.mark.parametrize("case", cases("detection/yolov3_*"))
def test_loss_and_gradient_are_the_forks(case):
    model = case.load()

    result = jax.jit(case.forward_and_backward(model.net))(model.params, model.state, case.arrays("in"))

    case.check_all(model.net, result)


def test_a_box_counts_after_padding_and_beyond_the_forks_300_rows(model):
    box = [1, 0.3, 0.6, 0.2, 0.4]

    assert loss_with(model, box, row=399) == loss_with(model, box) != loss_with(model, 0)


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ([2, 0.5, 0.5, 0.1, 0.1], "class is outside the range 0 to 1"),
        ([0, 30, 20, 10, 10], "centre is outside its image"),
        ([0, 0.5, 0.5, 0, 0.1], "width and height must be finite and above 0"),
        ([0, 0.5, 0.5, np.nan, 0.1], "width and height must be finite and above 0"),
    ],
)
def test_a_bad_box_is_an_error(model, box, message):
    with pytest.raises(jcaffe.DataError, match=message):
        loss_with(model, box)


@pytest.mark.parametrize(
    ("grid", "label", "message"),
    [((2, 8, 2, 2), (2, 1, 300, 5), "Set num_output: 7"), (GRID.shape, (1, 1, 32, 8), "yolo_data_type: 1")],
)
def test_a_shape_that_does_not_fit_says_what_to_change(grid, label, message):
    with pytest.raises(jcaffe.DefinitionError, match=message):
        compiled(inputs(grid=grid, label=label), LOSS)
