"""Blobs carry their names for `jax.checkpoint`'s policies, and layers theirs for profiles."""

import re

import jax
import pytest

from tests.nets import KEY, assert_close, compiled, conv, inner_product, inputs, layer, normal

NET = (
    inputs(data=(2, 3, 8, 8), label=(2,)),
    conv("first", "data", 4),
    layer("relu", "ReLU", "first", tops="first"),
    conv("branch", "first", 4, "kernel_size: 1"),
    layer("sum", "Eltwise", "first branch"),
    layer("pool", "Pooling", "sum", "pooling_param { kernel_size: 2 stride: 2 }"),
    inner_product("fc", "pool", 5),
    layer("loss", "SoftmaxWithLoss", "fc label"),
)
BATCH = {"data": normal(2, 3, 8, 8), "label": normal(2) * 0}
FIRST, POOL = (2, 6, 6, 4), (2, 3, 3, 4)  # channels last

both_kernels = pytest.mark.parametrize("kernels", ["tuned", "plain"])


def loss_of(net, *names, outputs=None):
    def loss(params):
        return net.loss(params, {}, BATCH, outputs=outputs)[0]

    return jax.checkpoint(loss, policy=jax.checkpoint_policies.save_only_these_names(*names)) if names else loss


def saved_blobs(loss, net):
    """The shapes of the computed images that the backward pass keeps."""
    backward = jax.eval_shape(lambda params: jax.vjp(loss, params)[1], jax.eval_shape(net.init, KEY)[0])
    return sorted(x.shape for x in jax.tree.leaves(backward) if x.shape[:1] == (2,) and x.shape[2:] not in [(), (8, 8)])


@both_kernels
def test_a_policy_saves_just_the_blobs_that_it_names(kernels):
    net = compiled(*NET, kernels=kernels)

    assert saved_blobs(loss_of(net, "no such blob"), net) == []
    assert saved_blobs(loss_of(net, "pool"), net) == [POOL]
    assert saved_blobs(loss_of(net, "first", "pool"), net) == [POOL, FIRST]


def test_a_name_means_the_value_after_the_layers_in_place():
    net = compiled(*NET, kernels="plain")
    params, _ = net.init(KEY)

    backward = jax.jit(lambda params: jax.vjp(loss_of(net, "first"), params)[1])(params)

    (saved,) = (x for x in jax.tree.leaves(backward) if x.shape == FIRST)
    assert_close(saved.transpose(0, 3, 1, 2), net.apply(params, {}, BATCH, outputs="first")[0]["first"])


def test_a_blob_that_is_fused_away_has_a_name_once_it_is_an_output():
    parts = inputs(data=(2, 3, 8, 8), label=(2,)), conv("a", "data", 4), layer("b", "ReLU", "a")
    net = compiled(*parts, inner_product("fc", "b", 5), layer("loss", "SoftmaxWithLoss", "fc label"))

    assert saved_blobs(loss_of(net, "a"), net) == []
    assert saved_blobs(loss_of(net, "a", outputs="a"), net) == [FIRST]


@pytest.mark.parametrize("options", [{}, {"kernels": "plain"}, {"remat": True}], ids=["tuned", "plain", "remat"])
def test_a_policy_changes_no_gradient(options):
    net = compiled(*NET, **options)
    params, _ = net.init(KEY)

    assert_close(*(jax.jit(jax.grad(loss_of(net, *names)))(params) for names in [("first", "pool"), ()]))


def test_a_backward_pass_outside_jit_keeps_each_blob_once():
    net = compiled(*NET)

    _, backward = jax.vjp(loss_of(net), net.init(KEY)[0])

    assert [x.shape for x in jax.tree.leaves(backward)].count(FIRST) == 2  # "first" and "sum"


@both_kernels
def test_the_compiled_program_names_each_layer_in_both_passes(kernels):
    twins = inner_product("a", "data", 3), inner_product("b", "a", 3), inner_product("c", "b", 3)
    net = compiled(inputs(data=(2, 3), label=(2,)), *twins, NET[-1].replace('"fc"', '"c"'), kernels=kernels)
    gradient = jax.jit(jax.grad(lambda params, batch: net.loss(params, {}, batch)[0]))

    text = gradient.lower(jax.eval_shape(net.init, KEY)[0], BATCH | {"data": normal(2, 3)}).compile().as_text()

    products = re.findall(r'op_name="[^"]*?/(jvp|transpose)\([^"]*/(\w+)/(?:ffi_call|dot_general)', text)
    assert set(products) == {(way, name) for way in ("jvp", "transpose") for name in "abc"}
