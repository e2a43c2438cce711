"""The random nets reach every layer, and their comparison can fail. Running Caffe itself is left to the check."""

import numpy as np
import pytest

from checks.differential.comparison import TOLERANCE, Expected
from checks.differential.nets import RandomNet
from tests.test_transformations import CAFFES_TYPES


def test_a_seed_always_gives_the_same_net():
    assert RandomNet.of(7).definition == RandomNet.of(7).definition != RandomNet.of(8).definition


def test_the_nets_have_every_layer_of_caffe_1_0():
    found = {spec.type for seed in range(600) for spec in RandomNet.of(seed).definition.layer}

    assert set(CAFFES_TYPES.split()) - found == {"Clip", "Permute", "Swish"}


@pytest.mark.parametrize(
    ("found", "passes"),
    [([1.0005, 10], True), ([1.002, 10], False), ([np.nan, 10], False), ([[1, 10]], False)],
    ids=["rounding", "wrong", "nan", "another shape"],
)
def test_an_error_is_measured_against_the_largest_value(found, passes):
    errors = Expected({"y": np.float32([1, 10])}, {}).errors({"y": found}, ["y"])

    assert (errors["y"] <= TOLERANCE) == passes
