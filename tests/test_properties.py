"""What must hold for any net, tried on a few random ones. The seeds are the same in every run."""

import functools
import math
import tempfile
import zlib
from pathlib import Path

import jax
import numpy as np
from hypothesis import HealthCheck, Phase, assume, given, reject, settings
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree

import jcaffe
from checks.cheap_code import CHEAP_CODE
from checks.differential.comparison import NOISE, TOLERANCE
from checks.differential.nets import RandomNet, random_model
from jcaffe.compiler.dependencies import is_input
from tests.octree import nets as octree_nets

quick_jit = functools.partial(jax.jit, compiler_options=CHEAP_CODE)

FIXED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
# Among integers, Hypothesis also draws constants that it finds in the source, so any edit would change the nets.
SEEDS = st.binary(min_size=13, max_size=13).map(zlib.crc32)


def for_seeds(count):
    """A smaller seed is no simpler net, so a failure is not shrunk."""
    return lambda test: settings(FIXED, max_examples=count, phases=[Phase.generate])(given(SEEDS)(test))


def draw(seed, large=False, **options):
    drawn, random = RandomNet.of(seed, large), np.random.default_rng(seed)
    return drawn, random_model(drawn.compiled(**options), random), drawn.batch(random)


def distance(found, expected):
    """The largest difference between two trees, over their largest value. A NaN is infinitely far."""
    assert jax.tree.map(np.shape, found) == jax.tree.map(np.shape, expected)
    ours, theirs = (np.concatenate([[0], *map(np.ravel, jax.tree.leaves(tree))]) for tree in (found, expected))
    return np.nan_to_num(np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1e-30), nan=np.inf)


def assert_agree(found, expected):
    for name in expected:
        assert distance(found[name], expected[name]) <= TOLERANCE, name


def steadily(function, drawn, params, inputs):
    """Its results, at a point where rounding cannot change them: not at a kink, a tie, or a sum that cancels."""
    results, random = function(params, inputs), np.random.default_rng(0)
    point = jax.device_get((params, {name: inputs[name] for name in drawn.differentiable}))
    signs = jax.tree.map(lambda x: random.choice(np.float32([-1, 1]), x.shape), point)
    for noise in (NOISE, -NOISE):
        near = jax.tree.map(lambda x, sign: x * (1 + noise * sign), point, signs)  # noqa: B023
        shaken = function(near[0], inputs | near[1])
        assume(all(distance(shaken[name], results[name]) <= TOLERANCE for name in results))
    return results


def everything(loss_of, drawn):
    """From a function like `net.loss` of params and inputs, one that gives all its values and gradients by name."""

    def run(params, inputs):
        def of_own(params, own):
            return loss_of(params, inputs | own)

        own = {name: inputs[name] for name in drawn.differentiable}
        both = jax.value_and_grad(of_own, (0, 1), has_aux=True, allow_int=True)  # a Padded has an integer count
        (loss, (blobs, state)), (grads, input_grads) = both(params, own)
        input_grads = {name: x.data if isinstance(x, jcaffe.Padded) else x for name, x in input_grads.items()}
        return {"loss": loss, "state": state, "gradients": (grads, input_grads)} | blobs

    return quick_jit(run)


def layer_by_layer(net, state, outputs, params, inputs):
    """Each layer is a program of its own, so nothing is rewritten and every blob is in Caffe's order."""
    values = {edge: inputs[edge.name] for edge in net.graph.edges if is_input(edge)}
    for node in net.graph:
        if node.tops and node.tops[0] not in values:
            tops, state = net.apply(params, state, {edge: values[edge] for edge in node.bottoms}, outputs=node.tops)
            values |= tops
    loss = sum(edge.loss_weight * values[edge].sum() for edge in net.graph.losses)
    return loss, ({name: values[net.graph.edge(name)] for name in outputs}, state)


@for_seeds(8)
def test_rewrites_layout_and_fast_kernels_agree_with_the_plain_path(seed):
    drawn, model, inputs = draw(seed, large=True)
    outputs = sorted({*drawn.tips, *model.net.outputs})
    plain = functools.partial(layer_by_layer, drawn.compiled(kernels="plain"), model.state, outputs)
    expected = steadily(everything(plain, drawn), drawn, model.params, inputs)

    fast = everything(lambda params, inputs: model.net.loss(params, model.state, inputs, outputs=outputs), drawn)

    assert_agree(fast(model.params, inputs), expected)
    assert_agree(model(inputs, outputs), {name: expected[name] for name in outputs})


@for_seeds(20)
def test_saving_and_loading_changes_nothing(seed):
    drawn, model, _ = draw(seed)
    assume(model.params)

    with tempfile.TemporaryDirectory() as folder:
        binary, hdf5 = Path(folder, "net.caffemodel"), Path(folder, "net.caffemodel.h5")
        for path in (binary, hdf5):
            model.net.save_weights(path, model.params, model.state)
            assert distance(model.net.load_weights(path), (model.params, model.state)) == 0
        alone = jcaffe.load(binary, phase=drawn.phase)

    assert distance((alone.params, alone.state), (model.params, model.state)) == 0
    assert [(node.layer, node.propagate_down) for node in alone.net.graph] == [
        (node.layer, node.propagate_down) for node in model.net.graph
    ]


def rows_of(inputs):
    """The batch size, and the inputs that have as many rows."""
    batch = len(next(iter(inputs.values())))
    return batch, {name: x for name, x in inputs.items() if len(x) == batch}


@for_seeds(6)
def test_padding_that_is_full_of_nan_is_refused_or_changes_nothing(seed):
    drawn, model, inputs = draw(seed)
    batch, rows = rows_of(inputs)
    spare = [(0, 1 + seed % 3)]
    padded = {
        name: jcaffe.Padded(np.pad(x, spare + [(0, 0)] * (x.ndim - 1), constant_values=np.nan), np.int32(batch))
        for name, x in rows.items()
    }
    run = everything(lambda params, inputs: model.net.loss(params, model.state, inputs, outputs=drawn.tips), drawn)

    try:
        found = run(model.params, inputs | padded)
    except jcaffe.Error:
        reject()

    grads, input_grads = found["gradients"]
    assert not any(np.any(np.asarray(x)[batch:]) for name, x in input_grads.items() if name in rows)
    found["gradients"] = grads, {name: np.asarray(x)[: len(inputs[name])] for name, x in input_grads.items()}
    found |= {name: np.asarray(found[name]) for name in drawn.tips}
    assert_agree(found, steadily(run, drawn, model.params, inputs))


@for_seeds(5)
def test_a_model_gives_the_same_when_it_cuts_and_pads_batches_and_pictures(seed):
    drawn, model, inputs = draw(seed)
    tip, random = drawn.tips[-1], np.random.default_rng(seed)
    model = jcaffe.Model(net := drawn.compiled(outputs=[tip]), model.params, model.state)
    assume(len(net.inputs) == 1 and len(net.graph) > 1)
    batch, channels, *plane = inputs[net.inputs[0]].shape
    pure = quick_jit(lambda params, inputs: net.apply(params, model.state, inputs[net.inputs[0]])[0])

    try:
        for more in range(5):  # it rounds sizes once it has met several
            sizes = [size + 7 * more * (len(plane) == 2 and seed % 2) for size in plane]
            x = random.standard_normal((batch + more, channels, *sizes), np.float32)
            found = model(x)
    except jcaffe.Error:
        reject()

    assert_agree(found, steadily(pure, drawn, model.params, inputs | {net.inputs[0]: x}))


@for_seeds(2)
def test_an_octree_nets_workspace_and_padding_change_nothing(seed):
    shapes = [jcaffe.octree.build(octree_nets.blob_points(seed + index), depth=3) for index in range(2)]

    def results(workspace, room):
        model = octree_nets.model_of(octree_nets.classifier(), workspace=workspace, shapes={"data": (1, 3, 8, 1)})
        inputs = {"octree": jcaffe.octree.batch(shapes, room=room), "label": np.float32([0, 1])}
        (loss, _), grads = quick_jit(jax.value_and_grad(model.net.loss, has_aux=True))(model.params, {}, inputs)
        return {"loss": loss, "gradients": grads}

    assert_agree(results(2 ** (seed % 16), (2, 16, 128, 1024 + 8 * (seed % 50))), results(2**28, None))


@for_seeds(6)
def test_each_samples_gradient_is_its_own_and_they_sum_to_the_batchs(seed):
    drawn, model, inputs = draw(seed)
    batch, rows = rows_of(inputs)
    assume(model.params and batch > 1)
    shares_of = quick_jit(lambda inputs: jcaffe.per_sample_grads(model.net, model.params, model.state, inputs))
    gradient = jax.grad(model.net.loss, has_aux=True)
    whole = quick_jit(lambda params, inputs: {"sum": gradient(params, model.state, inputs)[0]})

    try:
        shares = jax.device_get(shares_of(inputs))
    except jcaffe.DefinitionError:
        reject()

    assert_agree({"sum": jax.tree.map(lambda x: x.sum(0), shares)}, steadily(whole, drawn, model.params, inputs))
    others = {name: np.concatenate([x[:1], -x[1:]]) for name, x in rows.items() if name in drawn.differentiable}
    before, after = jax.tree.map(lambda x: np.asarray(x)[0], (shares, shares_of(inputs | others)))
    assert distance(after, before) <= TOLERANCE


@for_seeds(10)
def test_a_nan_shows_in_every_result_that_its_value_could_change(seed):
    drawn, model, inputs = draw(seed)
    masks = {node.tops[1].name for node in model.net.graph if node.type == "Pooling" and len(node.tops) == 2}
    outputs = sorted({*drawn.tips, *model.net.outputs} - masks)  # a mask holds places, beside the top that shows it
    run = quick_jit(lambda model, inputs: ravel_pytree(model.step(inputs, outputs)[0])[0])

    for name in drawn.differentiable:
        for place in np.random.default_rng(seed).integers(math.prod(inputs[name].shape), size=4):
            results = []
            for value in (-3, 3, np.nan):
                changed = inputs[name].copy()
                changed.flat[place] = value
                results.append(np.asarray(run(model, inputs | {name: changed})))
            low, high, propagate_nan = results
            assert np.isnan(propagate_nan[np.abs(high - low) > TOLERANCE * np.abs(high)]).all()


@for_seeds(5)
def test_an_export_agrees_with_its_model(seed):
    drawn, model, _ = draw(seed)
    computed = [name for name in drawn.tips if not is_input(model.net.graph.edge(name))]
    assume(computed)
    net = drawn.compiled(outputs=computed[-1:])

    assert jcaffe.export.to_onnx(jcaffe.Model(net, model.params, model.state)).difference <= TOLERANCE
