"""The wording of errors: suggestions, and advice for each interface."""

import pytest

from jcaffe.errors import suggest
from jcaffe.layers.registry import registered


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("Convolutoin", "Convolution"), ("Relu", "ReLU"), ("InnerProdcut", "InnerProduct"), ("Pool", "Pooling")],
)
def test_a_typo_gets_a_suggestion(typed, meant):
    assert suggest(typed, registered) == f' Did you mean "{meant}"?'


def test_another_forks_type_is_no_typo():
    types = "MarginInnerProduct BinaryConvolution Convolution3D CReLU GELU Mish L2Loss SoftmaxWithFocalLoss ROIWarping"

    assert [name for name in types.split() if suggest(name, registered.keys() - {name})] == []
