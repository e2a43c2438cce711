"""Every layer is right under JAX's transformations, and on the paths that GPUs and TPUs take."""

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

from tests.nets import assert_close
from tests.recorded import cases

EVERY_LAYER = cases("layers/*", "forks/permute_*", "nets/dummydata_*", "nets/inplace_chain_*", shared=False)
CAFFES_TYPES = """
    AbsVal Accuracy ArgMax BatchNorm BatchReindex Bias BNLL Clip Concat ContrastiveLoss Convolution Crop Deconvolution
    Dropout DummyData Eltwise ELU Embed EuclideanLoss Exp Filter Flatten HingeLoss Im2col InfogainLoss InnerProduct Log
    LRN LSTM LSTMUnit MultinomialLogisticLoss MVN Parameter Permute Pooling Power PReLU Reduction ReLU Reshape RNN Scale
    Sigmoid SigmoidCrossEntropyLoss Silence Slice Softmax SoftmaxWithLoss Split SPP Swish TanH Threshold Tile
"""


def test_the_cases_kept_here_cover_every_layer_of_caffe():
    covered = {node.type for case in EVERY_LAYER for node in case.values[0].load().net.graph}

    assert set(CAFFES_TYPES.split()) - covered == set()


@pytest.mark.parametrize("case", EVERY_LAYER)
def test_vmap_treats_each_set_of_inputs_alone(case):
    model, inputs = case.load(), case.arrays("in")
    others = {name: x if np.array_equal(x, x.round()) else x * 0.5 for name, x in inputs.items()}
    function = case.forward_and_backward(model.net)

    stacked = jax.tree.map(lambda *both: np.stack(both), others, inputs)
    results = jax.jit(jax.vmap(function, in_axes=(None, None, 0)))(model.params, model.state, stacked)

    case.check_all(model.net, jax.tree.map(lambda x: x[1], results))


@pytest.mark.parametrize("case", EVERY_LAYER)
def test_gradients_under_shard_map_sum_over_the_devices(case):
    model, shares = case.load(platform="cpu"), np.float32([0.25, 0.75])
    objective = case.objective(model.net)

    def on_device(params, state, inputs, share):
        def total(params, inputs):
            return jax.lax.psum(share[0] * objective(params, state, jax.tree.map(lambda x: x[0], inputs))[0], "devices")

        return jax.grad(total, argnums=(0, 1))(params, inputs)

    whole, split = PartitionSpec(), PartitionSpec("devices")
    mesh = Mesh(jax.devices("cpu")[:2], ("devices",))
    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=(whole, whole, split, split), out_specs=(whole, split))
    inputs = jax.tree.map(lambda x: np.stack([x, x]), case.arrays("in"))
    param_grads, input_grads = jax.jit(sharded)(*jax.device_get((model.params, model.state)), inputs, shares)

    case.check_gradients(model.net, param_grads, jax.tree.map(lambda x: x[1] / shares[1], input_grads), model.state)


@pytest.mark.parametrize("case", EVERY_LAYER)
@pytest.mark.parametrize(("platform", "lowering"), [("gpu", "cuda"), ("tpu", "tpu")])
def test_an_accelerators_path_lowers_for_it_and_gives_caffes_numbers(case, platform, lowering):
    model = case.load(platform=platform)
    gradient, arguments = jax.jit(case.forward_and_backward(model.net)), (model.params, model.state, case.arrays("in"))
    flat = jax.jit(lambda *arguments: jax.tree.leaves(gradient(*arguments)))

    exported = jax.export.export(flat, platforms=[lowering])(*arguments)

    assert exported.platforms == (lowering,)
    case.check_all(model.net, gradient(*arguments))


@pytest.mark.parametrize("case", EVERY_LAYER)
@pytest.mark.parametrize("kernels", ["tuned", "plain"])
def test_forward_mode_agrees_with_reverse_mode(case, kernels):
    model, inputs = case.load(kernels=kernels), case.arrays("in")
    objective = case.objective(model.net)

    def both_modes(params, inputs):
        def function(point):
            return objective(point[0], model.state, point[1])[0]

        gradient = jax.grad(function)((params, inputs))
        return gradient, jax.jvp(function, ((params, inputs),), (gradient,))[1]

    gradient, slope = jax.jit(both_modes)(model.params, inputs)

    case.check_gradients(model.net, *gradient, model.state)
    assert_close(slope, sum(np.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradient)), 1e-4)
