"""JAX's transformations give on the CPU's kernels what they give on XLA's operations."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding

import jcaffe
from checks.cheap_code import CHEAP_CODE
from jcaffe import octree
from jcaffe.compiler import microbatches
from tests.nets import RANDOM, assert_close, conv, inner_product, inputs, layer, model_of, normal, program_of
from tests.octree import nets as octree_nets

IMAGES = (
    inputs(x=(4, 3, 7, 6))
    + conv("a", "x", 6, "kernel_size: 3 pad: 1")
    + layer("norm", "BatchNorm", "a", tops="a")
    + layer("relu", "ReLU", "a", tops="a")
    + conv("b", "a", 6, "kernel_size: 3 pad: 1 group: 6")
    + layer("sum", "Eltwise", "a b")
    + layer("lrn", "LRN", "sum")
    + layer("max", "Pooling", "lrn", "pooling_param { kernel_size: 3 stride: 2 }")
    + layer("up", "Deconvolution", "max", f"convolution_param {{ num_output: 5 kernel_size: 2 stride: 2 {RANDOM} }}")
    + layer("mean", "Pooling", "up", "pooling_param { pool: AVE kernel_size: 3 stride: 3 }")
    + inner_product("y", "mean", 3)
)
OCTREES = (
    octree_nets.database(tops="data")
    + octree_nets.conv("a", "data", 3, 4)
    + layer("norm", "BatchNorm", "a", tops="a")
    + layer("relu", "ReLU", "a", tops="a")
    + octree_nets.layer("p", "OctreePooling", "a", 3)
    + octree_nets.conv("b", "p", 2, 3)
    + octree_nets.layer("v", "Octree2FullVoxel", "b", 2, octree_settings="batch_size: 2")
    + inner_product("y", "v", 3)
)
X = normal(4, 3, 7, 6)


def mesh():
    return jax.make_mesh((2,), ("devices",), (AxisType.Auto,), devices=jax.devices("cpu")[:2])


@functools.cache
def problem(name, kernels, platform="cpu"):
    """Returns a score as a function of the weights and of one array, and those arguments."""
    model = jax.device_get(
        model_of(IMAGES if name == "images" else OCTREES, phase="train", kernels=kernels, platform=platform)
    )
    if name == "images":
        x, feed = X, lambda x: x
    else:
        batch = octree.batch(octree_nets.octrees(2))
        data = model.net.apply(model.params, model.state, batch, outputs="data")[0]["data"]
        x = np.asarray(data.data)

        def feed(x):
            return {"octree": batch, "data": jcaffe.Padded(x, data.count, data.axis)}

    def score(params, x):
        return jnp.sin(model.net.apply(params, model.state, feed(x), outputs="y")[0]["y"]).sum()

    return score, model.params, x


def twice(tree):
    return jax.tree.map(lambda x: jnp.stack([x, x * 0.5]), tree)


def gradient(score):
    return jax.grad(score, (0, 1))


def hessian(score, params, x):
    """Along one direction of the first weights, and one of the input."""

    def of_few(few):
        first = params["a"] | {"weight": params["a"]["weight"] + few[0] * jnp.cos(params["a"]["weight"] * 50)}
        return score(params | {"a": first}, x + few[1] * x * x)

    return jax.hessian(of_few)(jnp.zeros(2))


def on_each_device(score, params, x):
    def own(params, x):
        return gradient(lambda params, x: jax.lax.psum(score(params, x[0]), "devices"))(params, x)

    specs = jax.P(), jax.P("devices")
    return jax.shard_map(own, mesh=mesh(), in_specs=specs, out_specs=specs)(params, twice(x))


TRANSFORMATIONS = {
    "jvp": lambda f, p, x: jax.jvp(f, (p, x), jax.tree.map(jnp.sin, (p, x))),
    "hessian": hessian,
    "grad of grad": lambda f, p, x: jax.grad(lambda p: jnp.square(jax.grad(f, 1)(p, x)).sum())(p),
    "vmap of grad over inputs": lambda f, p, x: jax.vmap(jax.value_and_grad(f, (0, 1)), (None, 0))(p, twice(x)),
    "vmap of grad over weights": lambda f, p, x: jax.vmap(jax.value_and_grad(f, (0, 1)), (0, None))(twice(p), x),
    "grad of vmap over inputs": lambda f, p, x: gradient(lambda *a: jax.vmap(f, (None, 0))(*a).prod())(p, twice(x)),
    "grad of vmap over both": lambda f, p, x: gradient(lambda *a: jax.vmap(f)(*a).prod())(*twice((p, x))),
    "checkpoint": lambda f, p, x: gradient(jax.checkpoint(f))(p, x),
    "shard_map": on_each_device,
}


def flat(tree):
    """As one array, since the gradient of a bias before a BatchNorm is nothing but rounding."""
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@pytest.mark.parametrize("name", ["images", "octrees"])
@pytest.mark.parametrize("transformation", TRANSFORMATIONS.values(), ids=TRANSFORMATIONS)
def test_a_transformation_agrees_with_that_of_plain_kernels(transformation, name):
    def lowered(kernels):
        score, *arguments = problem(name, kernels)
        return jax.jit(functools.partial(transformation, score)).lower(*arguments), arguments

    (ours, arguments), (plain, _) = lowered("tuned"), lowered("plain")

    assert "custom_call @jcaffe_" in ours.as_text()
    assert_close(*(flat(each.compile(CHEAP_CODE)(*arguments)) for each in (ours, plain)), 2e-5)


@pytest.mark.parametrize("name", ["hessian", "grad of grad"])
def test_second_derivatives_pass_through_the_accelerators_own_gradient_rules(name):
    def second(score, *arguments):
        lowered = jax.jit(functools.partial(TRANSFORMATIONS[name], score)).lower(*arguments)
        return flat(lowered.compile(CHEAP_CODE)(*arguments))

    assert_close(second(*problem("images", "tuned", "gpu")), second(*problem("images", "plain")), 2e-5)


@pytest.mark.parametrize("name", ["images", "octrees"])
def test_an_export_holds_none_of_our_kernels(name):
    score, *arguments = problem(name, "tuned")
    function = jax.jit(jax.value_and_grad(score, (0, 1)))
    expected = function(*arguments)  # so that no cache of the ordinary lowering may serve the export

    exported = jax.export.export(function)(*arguments)

    assert "custom_call @jcaffe" not in exported.mlir_module()
    assert_close(flat(jax.export.deserialize(exported.serialize()).call(*arguments)), flat(expected), 2e-5)


def assert_stays_sharded(compiled):
    """Each device has two of the four samples."""
    text = compiled.as_text()
    assert not re.search("all-gather|all-to-all|collective-permute", text)
    assert "f32[2,7,6,6]" in text
    assert "f32[4,7,6,6]" not in text


@pytest.mark.parametrize("is_differentiated", [False, True], ids=["score", "gradients"])
def test_a_sharded_batch_is_not_gathered_under_jit(is_differentiated):
    score, params, x = problem("images", "tuned")
    function = jax.jit(gradient(score) if is_differentiated else score)
    expected, sharded = function(params, x), jax.device_put(x, NamedSharding(mesh(), jax.P("devices")))

    compiled = function.lower(params, sharded).compile()

    assert_stays_sharded(compiled)
    assert_close(flat(compiled(params, sharded)), flat(expected), 2e-5)


@pytest.mark.parametrize("on_host", [True, False], ids=["numpy weights", "jax weights"])
def test_a_sharded_batch_is_not_gathered_by_a_model(monkeypatch, fresh_programs, on_host):
    monkeypatch.setattr(microbatches, "_VALUES", 1)  # a loop over microbatches would gather it
    model = model_of(IMAGES, platform="cpu")
    model = jax.device_get(model) if on_host else model
    expected, sharded = model(X), jax.device_put(X, NamedSharding(mesh(), jax.P("devices")))
    compiled = program_of(model, X)
    weights = model._packed.of(model.params, model.state).packed_for(compiled)

    y = model(sharded)["y"]

    assert_close(y, expected["y"])
    assert [shard.data.shape for shard in y.addressable_shards] == [(2, 3)] * 2
    assert_stays_sharded(jax.jit(compiled.run_packed).lower(weights, [sharded], None).compile())
