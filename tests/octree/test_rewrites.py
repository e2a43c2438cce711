"""Tests the optimisation passes around poolings against the plain path."""

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe import octree
from tests.octree.nets import conv, database, layer, model_of, octrees


def block(name, bottom, depth, slope):
    filters = 'convolution_param { num_output: 4 kernel_size: 3 bias_term: false weight_filler { type: "xavier" } }'
    return (
        layer(name, "OctreeConv", bottom, depth, filters)
        + layer(f"{name}.bn", "BatchNorm", name, tops=name)
        + layer(f"{name}.scale", "Scale", name, settings="scale_param { bias_term: true }", tops=name)
        + layer(f"{name}.relu", "ReLU", name, settings=f"relu_param {{ negative_slope: {slope} }}", tops=name)
        + layer(f"{name}.pool", "OctreePooling", name, depth)
    )


NET = (
    database(4, tops="data")
    + block("a", "data", 4, 0)
    + block("b", "a.pool", 3, 0.1)
    + conv("c", "b.pool", 2, 4, "1, 1, 3")
    + layer("loss", "EuclideanLoss", "c b.pool")
)


@pytest.fixture(scope="module")
def weights():
    """Provides weights with scales of either sign, and a zero under which all siblings tie."""
    model = model_of(NET, phase="train")
    affine = {"weight": np.float32([1.5, -0.7, 0, 1]), "bias": np.float32([0.1, 0.3, 0.5, -1])}
    return model.params | {"a.scale": affine, "b.scale": affine}, model.state


def test_the_loss_the_gradients_and_the_statistics_are_those_of_the_plain_path(weights):
    def results(**options):
        net = jcaffe.compile(jcaffe.parse_net(NET), phase="train", workspace=2**16, **options)
        return jax.jit(jax.value_and_grad(net.loss, has_aux=True))(*weights, octree.batch(octrees(2, depth=4)))

    for found, wanted in zip(*map(jax.tree.leaves, (results(), results(kernels="plain"))), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def test_a_pooled_blob_whose_gradient_is_asked_for_has_it_at_empty_nodes_too():
    text = layer("p", "OctreePooling", "data", 3) + conv("c", "p", 2, 3) + layer("loss", "EuclideanLoss", "c p")
    model, batch = model_of(database(tops="data"), text), octree.batch(octrees(1))

    def diff(**options):
        net = jcaffe.compile(model.net.definition, **options)
        return jcaffe.blob_grads(net, model.params, model.state, batch, blobs=["p"])["p"]

    np.testing.assert_allclose(diff(), diff(kernels="plain"), atol=1e-5)
