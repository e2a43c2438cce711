"""The segmented convolution, beside one gather and one product."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jcaffe import octree
from jcaffe.kernels.octree_convolution import convolve
from jcaffe.kernels.octree_stencils import Stencil
from jcaffe.kernels.target import Target
from tests.octree.nets import blob_points

CUBE = Stencil.of((3, 3, 3), 1)
WAYS = {
    "tiles": (3, 4, Target(), 2**28),
    "one group at a time": (3, 4, Target(), 1),
    "winograd": (32, 32, Target(), 2**21),
    "gpu": (3, 4, Target("gpu"), 2**16),
    "plain": (3, 4, Target(plain=True), 2**16),
}


@pytest.mark.parametrize(("channels", "outputs", "target", "workspace"), WAYS.values(), ids=WAYS)
def test_values_and_gradients_do_not_depend_on_the_method_or_the_workspace(channels, outputs, target, workspace):
    batch = octree.batch(octree.build(blob_points(0, 1500), depth=5), room=(1, 8, 64, 512, 4096, 8192))
    count, generator = batch.counts[5], np.random.default_rng(0)
    real = (np.arange(8192) < count)[:, None]
    x, diff = (np.float32(generator.normal(size=(8192, width)) * real) for width in (channels, outputs))
    weight = np.float32(generator.normal(size=(27, channels, outputs)))
    blocks = np.asarray(batch.neighbours(5)).reshape(-1, 4, 4, 4)
    taps = np.lib.stride_tricks.sliding_window_view(blocks, (3, 3, 3), (1, 2, 3)).reshape(-1, 27)

    def segmented(x, weight):
        return convolve(x, weight, batch.surroundings(5), jnp.int32(count // 8), CUBE, target, workspace)

    def both_ways(function):
        y, pull = jax.vjp(function, x, weight)
        return y, *pull(diff)

    expected = both_ways(lambda x, weight: jnp.einsum("nkc,kco->no", x[taps] * (taps >= 0)[..., None], weight))
    for found, wanted in zip(jax.jit(lambda: both_ways(segmented))(), expected, strict=True):
        np.testing.assert_allclose(found[:count], wanted[:count], atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize(("channels", "target"), [(16, Target()), (32, Target()), (32, Target("gpu"))])
def test_a_million_nodes_stay_under_the_workspace(channels, target):
    nodes, workspace = 2**20, 2**22
    x, weight = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((nodes, channels), (27, channels, channels)))

    def both_ways(x, weight, diff, around, groups):
        y, pull = jax.vjp(lambda *each: convolve(*each, around, groups, CUBE, target, workspace), x, weight)
        return y, pull(diff)

    around = jax.ShapeDtypeStruct((nodes // 8, 27), jnp.int32)
    memory = jax.jit(both_ways).lower(x, weight, x, around, 1).compile().memory_analysis()

    assert memory.temp_size_in_bytes < workspace


@pytest.mark.parametrize("stride", [1, 2])
def test_kernel_1_needs_no_neighbours(stride):
    x, weight = np.arange(48.0, dtype="f4").reshape(16, 3), np.ones((1, 3, 2), "f4")

    y = convolve(x, weight, None, None, Stencil.of((1, 1, 1), stride), Target(), 1)

    np.testing.assert_array_equal(y, x[:: stride**3] @ weight[0])
