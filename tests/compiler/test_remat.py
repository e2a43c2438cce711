"""Rematerialisation saves memory, and changes no result."""

import jax
import numpy as np
import pytest

from tests.compiler.test_precision import RESIDUAL, training_pass
from tests.nets import KEY, assert_close, compiled, conv, inputs, layer, normal
from tests.recorded import cases


def test_losses_gradients_statistics_and_dropout_masks_stay_the_same():
    passes = training_pass(*RESIDUAL, remat=True), training_pass(*RESIDUAL)

    for _, gradients in passes:
        for before_batch_norm in gradients["a"], gradients["b"]:  # whose bias has a gradient of 0, but for rounding
            assert abs(before_batch_norm.pop("bias")).max() < 1e-5 * abs(before_batch_norm["weight"]).max()
    assert_close(*passes, 1e-4)


@pytest.mark.parametrize("case", cases("nets/*", shared=False))
def test_recorded_nets_give_caffes_numbers(case):
    model = case.load(remat=True)

    case.check_all(
        model.net, jax.jit(case.forward_and_backward(model.net))(model.params, model.state, case.arrays("in"))
    )


def test_the_backward_pass_of_a_deep_net_keeps_far_less():
    parts = [inputs(x0=(2, 8, 32, 32))]
    for n in range(1, 25):
        parts += [conv(f"c{n}", f"x{n - 1}", 8, "kernel_size: 1"), layer(f"x{n}", "TanH", f"c{n}")]

    def kept(remat):
        net = compiled(*parts, phase="train", remat=remat)
        backward = jax.eval_shape(
            lambda: jax.vjp(lambda p: net.apply(p, {}, normal(2, 8, 32, 32))[0], net.init(KEY)[0])[1]
        )
        return sum(np.prod(x.shape) for x in jax.tree.leaves(backward))

    assert kept(True) < kept(False) / 3
