"""Octree nets train in mixed precision and with rematerialisation."""

import jax
import jax.numpy as jnp
import pytest

import jcaffe
from tests.compiler.test_precision import MIXED, distance
from tests.octree.test_recorded import inputs_of
from tests.recorded import cases


def gradients(case, **options):
    model = case.load(**options)
    inputs = inputs_of(case, model.net)

    def objective(params):
        result = model.net.run(params, model.state, inputs, with_loss=True)
        tops = [x.data if isinstance(x, jcaffe.Padded) else x for x in result.arrays.values()]
        return result.loss + sum(jnp.square(x).sum() for x in tops)

    return jax.jit(jax.grad(objective))(model.params)


@pytest.mark.parametrize("case", cases("octree/net_segmentation_train", "octree/deconv_333_stride2_bias", shared=False))
def test_gradients_stay_near_those_in_float32(case):
    exact = gradients(case)

    assert distance(gradients(case, remat=True), exact) < 1e-5
    assert 0 < distance(gradients(case, **MIXED), exact) < 0.1
