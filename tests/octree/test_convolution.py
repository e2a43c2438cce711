"""Tests the segmented convolution against one gather and one product."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jcaffe
from jcaffe import octree
from jcaffe.kernels.target import Target
from jcaffe.ocnn.kernels.convolution import Structure, convolve
from jcaffe.ocnn.kernels.stencils import Stencil
from tests.nets import normal
from tests.octree.nets import blob_points, conv, fed

CUBE = Stencil.of((3, 3, 3), 1)
WAYS = {
    "more outputs": (3, 4, Target(), 2**28),
    "fewer outputs": (4, 3, Target(), 2**28),
    "wide": (32, 32, Target(), 2**21),
    "one group at a time": (3, 4, Target("gpu"), 1),
    "gpu": (3, 4, Target("gpu"), 2**16),
    "gpu, siblings sharing a patch": (3, 4, Target("gpu", "tf32"), 2**18),  # a CPU multiplies these in float32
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
        return convolve(x, weight, Structure(batch.surroundings(5), jnp.int32(count // 8)), CUBE, target, workspace)

    def both_ways(function):
        y, pull = jax.vjp(function, x, weight)
        return y, *pull(diff)

    expected = both_ways(lambda x, weight: jnp.einsum("nkc,kco->no", x[taps] * (taps >= 0)[..., None], weight))
    for found, wanted in zip(jax.jit(lambda: both_ways(segmented))(), expected, strict=True):
        np.testing.assert_allclose(found[:count], wanted[:count], atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("stride", [1, 2])
def test_an_accelerator_in_bfloat16_is_exact_on_small_whole_numbers(stride):
    around = octree.batch(octree.build(blob_points(0), depth=3)).surroundings(3)
    x, weight = np.sign(normal(8 * len(around), 2).round()), np.sign(normal(27, 2, 3).round())

    def both_ways(target):
        stencil = Stencil.of((3, 3, 3), stride)
        y, pull = jax.vjp(lambda *each: convolve(*each, Structure(around), stencil, target, 2**17), x, weight)
        return y, *pull(jnp.sign(y))

    found, expected = (jax.jit(both_ways, static_argnums=0)(t) for t in (Target("gpu", "bfloat16"), Target(plain=True)))

    jax.tree.map(np.testing.assert_array_equal, found, expected)


NODES, WORKSPACE = 2**20, 2**25


@pytest.fixture(scope="module")
def million():
    return octree.batch(octree.build(blob_points(0), depth=8), room=[NODES >> 2 * (8 - depth) for depth in range(9)])


def temporary_bytes(forward, weights, batch, x):
    """Returns the temporary memory of `forward(weights, batch, x)` and its gradients."""

    def both_ways(weights, batch, x, diff):
        y, pull = jax.vjp(lambda weights, x: forward(weights, batch, x), weights, x)
        return y, pull(diff)

    return jax.jit(both_ways).lower(weights, batch, x, x).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize(("channels", "platform"), [(8, "cpu"), (32, "cpu"), (32, "gpu")])
def test_a_million_nodes_at_depth_8_and_their_neighbours_stay_under_the_workspace(million, channels, platform):
    x, weight = (jax.ShapeDtypeStruct(each, jnp.float32) for each in ((NODES, channels), (27, channels, channels)))

    def forward(weight, batch, x):
        level = Structure(batch.surroundings(8), batch.levels[8].count // 8)
        return convolve(x, weight, level, CUBE, Target(platform), WORKSPACE)

    assert temporary_bytes(forward, weight, million, x) < WORKSPACE


def test_blobs_that_are_fed_in_caffes_order_add_only_their_copies_with_channels_last(million):
    net = jcaffe.compile(jcaffe.parse_net(fed("x", 8, NODES) + conv("y", "x", 8, 8)), workspace=WORKSPACE)
    x = jax.ShapeDtypeStruct((1, 8, NODES, 1), jnp.float32)

    def forward(weights, batch, x):
        return net.apply(*weights, {"octree": batch, "x": jcaffe.Padded(x, batch.levels[8].count, 2)})[0]["y"].data

    copies = 3 * 4 * x.size  # the bottom, and the gradients of the bottom and the top
    assert temporary_bytes(forward, jax.eval_shape(net.init, jax.random.key(0)), million, x) < WORKSPACE + copies


@pytest.mark.parametrize("stride", [1, 2])
def test_kernel_1_needs_no_neighbours(stride):
    x, weight = np.arange(48.0, dtype="f4").reshape(16, 3), np.ones((1, 3, 2), "f4")

    y = convolve(x, weight, None, Stencil.of((1, 1, 1), stride), Target(), 1)

    np.testing.assert_array_equal(y, x[:: stride**3] @ weight[0])
