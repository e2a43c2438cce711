"""`jax.export` takes a net as it is."""

import jax
import numpy as np

from tests.nets import CLASSIFIER, assert_close, model_of, normal


def test_a_model_is_exported_with_its_weights():
    model, x = model_of(CLASSIFIER), normal(2, 3, 8, 8)

    data = jax.export.export(jax.jit(lambda x: model(x)["fc"]))(x).serialize()

    assert_close(jax.export.deserialize(data).call(x), model(x)["fc"])


def test_a_symbolic_batch_exports_for_any_platform():
    model = model_of(CLASSIFIER)
    images = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 3, 8, 8"), np.float32)

    exported = jax.export.export(jax.jit(model.net.apply), platforms=["cpu", "cuda"])(model.params, model.state, images)

    restored = jax.export.deserialize(exported.serialize())
    for x in normal(1, 3, 8, 8), normal(5, 3, 8, 8):
        assert_close(restored.call(model.params, model.state, x)[0], model(x))
