"""A stride taken early leaves every wanted blob as it was."""

import jax
import pytest

import jcaffe
from jcaffe import L, NetSpec
from tests.nets import assert_close, normal, program_of


def residual_stage(height, width):
    n = NetSpec()
    n.data = L.Input(shape=(1, 4, height, width))
    n.first = L.Convolution(n.data, num_output=4, kernel_size=1)
    n.wide = L.Convolution(n.first, num_output=6, kernel_size=3, pad=1)
    n.bent = L.PReLU(n.wide)
    n.last = L.Convolution(n.bent, num_output=4, kernel_size=1)
    n.sum = L.Eltwise(n.first, n.last)
    n.left = L.Convolution(n.sum, num_output=3, kernel_size=1, stride_h=2, stride_w=3)
    n.right = L.Convolution(n.sum, num_output=5, kernel_size=1, stride_h=2, stride_w=3)
    return n


@pytest.mark.parametrize(
    ("outputs", "stride"),
    [(("left", "right"), (2, 3)), (("left", "sum"), (1, 1)), (("left", "wide"), (1, 1)), (("left", "first"), (2, 3))],
    ids=["strided readers only", "the sum too", "an inner blob too", "the shortcut too"],
)
def test_pixels_that_a_stride_skips_are_not_computed(outputs, stride):
    net, x = jcaffe.compile(residual_stage(9, 8)), normal(1, 4, 9, 8)
    params, state = net.init(jax.random.key(0))
    plan = program_of(jcaffe.Model(net, params, state), x, outputs).program.plan

    found = jcaffe.Model(net, params, state)(x, outputs)

    assert next(step for step in plan.steps if step.node.name == "wide").layer.method.window.stride == stride
    assert_close(found, net.apply(params, state, x, outputs=outputs)[0], 1e-6)
