"""What the cases recorded from FlowNet's layers leave open. `tests/pycaffe` checks their recorded gradients."""

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe.export import to_onnx
from tests.export.running import run
from tests.nets import compiled, inputs, layer, model_of, normal


def correlation(settings):
    return inputs(a=(1, 2, 6, 8), b=(1, 2, 6, 8)) + layer(
        "y", "Correlation", "a b", f"correlation_param {{ {settings} }}"
    )


@pytest.mark.parametrize("kind", ["MULTIPLY", "SUBTRACT"])
def test_the_program_does_not_grow_with_the_displacements(kind):
    def lines(reach):
        net = compiled(correlation(f"kernel_size: 1 max_displacement: {reach} pad: {reach} correlation_type: {kind}"))
        gradient = jax.grad(lambda fed: net.apply({}, {}, fed)[0]["y"].sum())
        return jax.jit(gradient).lower(dict.fromkeys("ab", normal(1, 2, 6, 8))).as_text().count("\n")

    assert lines(10) == lines(1)


def test_an_unknown_flow_and_a_place_outside_give_the_fill_value():
    warp = layer("y", "FlowWarp", "image flow", "flow_warp_param { fill_value: NOT_A_NUMBER }")
    model = model_of(inputs(image=(1, 1, 1, 4), flow=(1, 2, 1, 4)), warp)
    fed = {"image": np.float32([[[[2, 4, 6, 8]]]]), "flow": np.float32([[[[0.5, np.nan, 1.5, 1]], [[0, 0, 0, 0]]]])}

    for found in model(fed), run(to_onnx(model, check=False), fed):
        np.testing.assert_allclose(found["y"].ravel(), [3, np.nan, 8, np.nan], equal_nan=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (correlation("kernel_size: 2 max_displacement: 1"), "must be odd"),
        (correlation("kernel_size: 1 max_displacement: 4"), "Raise its pad to 4"),
        (inputs(a=(1, 3, 4, 4)) + layer("y", "FlowWarp", "a a"), r"needs \(1, 2, 4, 4\)"),
        (inputs(a=(1, 3, 4, 4)) + layer("y", "Resample", "a a", "resample_param { type: AREA }"), "AREA"),
    ],
    ids=["even kernel", "no room", "three channels of flow", "area"],
)
def test_a_bad_definition_is_refused(text, message):
    with pytest.raises(jcaffe.DefinitionError, match=message):
        compiled(text)
