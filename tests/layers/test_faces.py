"""The margin layers of face nets give their forks' values and gradients, and their schedules survive a snapshot."""

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe.export import to_onnx
from tests.nets import compiled, inner_product, inputs, layer, model_of, normal
from tests.recorded import cases

SPHERE = (
    'margin_inner_product_param { num_output: 3 type: QUADRUPLE base: 12 gamma: 1 weight_filler { type: "xavier" } }'
)
BATCH = inputs(x=(2, 3), label=(2,))


@pytest.mark.parametrize("case", cases("faces/*"))
def test_values_and_gradients_are_the_forks(case):
    model = case.load()

    result = jax.jit(case.forward_and_backward(model.net))(model.params, model.state, case.arrays("in"))

    case.check_all(model.net, result)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("MarginInnerProduct", SPHERE),
        ("LabelSpecificAdd", "label_specific_add_param { bias: -0.3 }"),
        ("CosinAddm", ""),
        ("CombinedMargin", ""),
    ],
    ids=["sphere", "additive", "arc", "combined"],
)
def test_a_label_out_of_range_is_an_error_and_export_is_refused(kind, settings):
    model = model_of(BATCH, layer("y", kind, "x label", settings), phase="train")

    with pytest.raises(jcaffe.DataError, match="a label is outside the range 0 to 2"):
        model({"x": np.zeros((2, 3), "f4"), "label": np.float32([0, 3])})
    with pytest.raises(jcaffe.DefinitionError, match="cannot be exported to ONNX"):
        to_onnx(model)


def test_lambda_goes_on_falling_after_a_snapshot_even_on_more_devices(tmp_path):
    (tmp_path / "net.prototxt").write_text(
        BATCH
        + inner_product("features", "x", 4)
        + layer("scores", "MarginInnerProduct", "features label", SPHERE, tops="scores lambda")
        + layer("loss", "SoftmaxWithLoss", "scores label")
    )
    solver = tmp_path / "solver.prototxt"
    solver.write_text(
        f'net: "{tmp_path}/net.prototxt" base_lr: 0.1 momentum: 0.9 lr_policy: "fixed" max_iter: 4 snapshot: 2 '
        f'random_seed: 1 snapshot_prefix: "{tmp_path}/run"'
    )
    data, snapshot = {"x": normal(8, 3), "label": np.arange(8.0) % 3}, tmp_path / "run_iter_2.solverstate"

    whole = jcaffe.train(solver, data=data)
    resumed = jcaffe.train(solver, data=data, snapshot=snapshot)
    spread = jcaffe.train(solver, data=data, snapshot=snapshot, devices=2)

    jax.tree.map(np.testing.assert_array_equal, resumed.train_state.params, whole.train_state.params)
    np.testing.assert_array_equal(spread.train_state.state["scores"]["passes"], [4, 4])


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("InnerProduct", "inner_product_param { num_output: 2 normalize: true transpose: true }", "with transpose"),
        ("Normalize", 'normalize_param { normalize_type: "Softmax" }', 'must be "L1" or "L2"'),
        ("Normalize", "normalize_param { } norm_param { }", "takes no normalize_param"),
    ],
)
def test_settings_without_a_meaning_are_refused(kind, settings, message):
    with pytest.raises(jcaffe.DefinitionError, match=message):
        compiled(BATCH, layer("y", kind, "x", settings))
