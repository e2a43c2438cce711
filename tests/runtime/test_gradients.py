import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

import jcaffe
from tests.nets import CLASSIFIER, KEY, WITH_LOSS, assert_close, inner_product, inputs, layer, model_of, normal
from tests.recorded import cases

BATCH = {"data": normal(4, 3, 8, 8), "label": np.float32([1, 4, 0, 2])}


def batch_gradient(model, batch, key=None):
    return jax.grad(model.net.loss, has_aux=True)(model.params, model.state, batch, key=key)[0]


def shares(model, batch, key=None):
    return jcaffe.per_sample_grads(model.net, model.params, model.state, batch, key=key)


@pytest.mark.parametrize("case", cases("nets/inplace_[co]*", "nets/fanout_*", "nets/v1_*", "layers/filter_backward"))
def test_blob_grads_of_the_inputs_are_caffes(case):
    model, expected = case.load(), case.arrays("grad_in")

    edges = [model.net.graph.edge(name, first=True) for name in expected]

    grads = jcaffe.blob_grads(
        model.net, model.params, model.state, case.arrays("in"), blobs=edges, top_diffs=case.arrays("top_diff")
    )

    assert list(grads) == edges
    for edge in edges:
        case.check(grads[edge], expected[edge.name], edge.name)


def test_a_name_means_the_blobs_last_value_as_in_outputs():
    model = model_of(WITH_LOSS)
    first, last = model.net.graph["conv"].tops[0], model.net.graph["relu"].tops[0]
    values = model(BATCH, outputs=[first, last])

    grads = jcaffe.blob_grads(model.net, model.params, model.state, BATCH, blobs=[first, "conv", "loss"])

    def from_edge(edge):
        return jax.grad(lambda x: model({edge: x, "label": BATCH["label"]})["loss"])(values[edge])

    assert_close([grads[first], grads["conv"], grads["loss"]], [from_edge(first), from_edge(last), 1.0])


def test_a_models_statistics_get_no_gradient():
    gradient = jax.grad(lambda model: model(BATCH)["loss"])(model_of(WITH_LOSS))

    assert gradient.params["scale"]["weight"].any()
    assert [x.any() for x in gradient.state["norm"].values()] == [False] * 3


def test_blob_grads_need_something_to_differentiate():
    model = model_of(CLASSIFIER)

    with pytest.raises(jcaffe.DefinitionError, match="top_diffs"):
        jcaffe.blob_grads(model.net, model.params, model.state, BATCH["data"], blobs=["conv"])
    with pytest.raises(jcaffe.DataError, match=r"\(5,\).*\(4, 5\)"):
        jcaffe.blob_grads(
            model.net, model.params, model.state, BATCH["data"], blobs="conv", top_diffs={"fc": normal(5)}
        )


def test_each_share_is_that_samples_own_gradient_over_the_batch_size():
    model = model_of(WITH_LOSS)

    found = jax.jit(shares)(model, BATCH)

    alone = batch_gradient(model, {name: x[2:3] for name, x in BATCH.items()})
    assert_close(jax.tree.map(lambda x: x[2] * 4, found), alone)


def test_shares_sum_to_the_batch_gradient_with_dropout_sharing_and_ignored_labels():
    model = model_of(
        inputs(x=(4, 3), label=(4,)),
        inner_product("a", "x", 3, 'param { name: "w" }'),
        layer("drop", "Dropout", "a"),
        inner_product("b", "drop", 3, 'param { name: "w" }'),
        inner_product("unused", "x", 2),
        layer("loss", "SoftmaxWithLoss", "b label", "loss_param { ignore_label: 2 }"),
        layer("penalty", "Reduction", "a", "reduction_param { operation: SUMSQ } loss_weight: 0.1"),
        phase="train",
    )
    batch = {"x": normal(4, 3), "label": np.float32([0, 2, 1, 2])}

    assert_close(jax.tree.map(lambda x: x.sum(0), shares(model, batch, KEY)), batch_gradient(model, batch, KEY))


@pytest.mark.parametrize(
    "mixing",
    [
        layer("mix", "BatchNorm", "a", "batch_norm_param { use_global_stats: false }"),
        layer("mix", "Softmax", "a", "softmax_param { axis: 0 }"),
        layer("mix", "Reshape", "a", "reshape_param { shape { dim: [2, -1] } }"),
        layer("mix", "Reduction", "a", tops="total") + layer("by", "Scale", "a total", tops="mix"),
    ],
    ids=["batch norm", "softmax", "reshape", "a sum fed back"],
)
def test_a_layer_that_mixes_samples_is_refused_by_name(mixing):
    model = model_of(inputs(x=(4, 3)), inner_product("a", "x", 3), mixing, layer("l", "TanH", "mix", "loss_weight: 1"))

    with pytest.raises(jcaffe.DefinitionError, match=r'layer "mix".*mixes the samples'):
        shares(model, normal(4, 3))


def test_both_work_under_shard_map():
    model = jax.device_get(model_of(WITH_LOSS, platform="cpu"))

    def both(model, batch):
        return shares(model, batch), jcaffe.blob_grads(model.net, model.params, model.state, batch, blobs=["conv"])

    mesh, split = Mesh(jax.devices("cpu")[:2], ("devices",)), PartitionSpec("devices")
    found = jax.jit(jax.shard_map(both, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split))(model, BATCH)

    assert_close(jax.tree.map(lambda x: np.asarray(x) / 2, found), jax.jit(both)(model, BATCH))
