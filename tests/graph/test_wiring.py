import pickle

import pytest

import jcaffe
from tests.nets import CLASSIFIER, KEY, assert_close, compiled, inner_product, inputs, layer


def test_an_in_place_top_is_a_new_edge_with_the_old_name():
    graph = compiled(CLASSIFIER).graph

    first, last = graph["conv"].tops[0], graph["relu"].tops[0]

    assert (first.name, last.name, first.shape) == ("conv", "conv", (2, 4, 6, 6))
    assert first != last
    assert (graph.edge("conv"), graph.edge("conv", first=True)) == (last, first)


def test_edges_know_their_ports_and_nodes_their_neighbours():
    parts = layer("cut", "Slice", "x", tops="a b"), layer("t", "TanH", "a"), layer("sum", "Eltwise", "t b b")
    graph = compiled(inputs(x=(2, 4)), *parts).graph

    cut, tanh, total = graph

    assert graph.edge("x").producer is None
    assert graph.edge("b").producer == (cut, 1)
    assert graph.edge("b").consumers == [(total, 1), (total, 2)]
    assert (cut.next, total.previous) == ((tanh, total), (tanh, cut))
    assert "sum = Eltwise(t[2, 2], b[2, 2], b[2, 2]) -> sum[2, 2]" in repr(graph)


def test_no_name_reaches_an_unnamed_loss():
    net = compiled(inputs(a=(2, 3), b=(2, 3)), *[layer("loss", "EuclideanLoss", "a b", tops="")] * 2)

    assert [(edge.name, edge.loss_weight) for edge in net.graph.losses] == [("(automatic)", 1)] * 2
    assert net.outputs == ()
    with pytest.raises(jcaffe.DefinitionError, match="no blob"):
        net.graph.edge("(automatic)")


def test_a_second_producer_is_refused_with_both_names():
    with pytest.raises(jcaffe.DefinitionError, match=r'"second".*"y" is already produced by layer "first"'):
        compiled(inputs(x=(2,)), layer("first", "TanH", "x", tops="y"), layer("second", "TanH", "x", tops="y"))


def test_any_user_of_a_shared_blob_may_give_its_multipliers():
    first = inner_product("a", "x", 3, 'param { name: "w" decay_mult: 2 }')

    graph = compiled(inputs(x=(2, 3)), first, inner_product("b", "a", 3, 'param { name: "w" lr_mult: 5 }')).graph

    assert graph.multipliers == {"a": {"weight": (5, 2), "bias": (1, 1)}, "b": {"bias": (1, 1)}}
    with pytest.raises(jcaffe.DefinitionError, match=r"decay_mult: 3.*gives it 2"):
        compiled(inputs(x=(2, 3)), first, inner_product("b", "a", 3, 'param { name: "w" decay_mult: 3 }'))


@pytest.mark.parametrize("setting", ["loss_weight: 1 loss_weight: 2", "propagate_down: [true, true]", "param {}"])
def test_a_setting_given_for_more_than_there_is_is_refused(setting):
    with pytest.raises(jcaffe.DefinitionError, match=setting.split(":")[0].split()[0]):
        compiled(inputs(x=(2,)), layer("t", "TanH", "x", setting))


def test_an_edge_is_a_key_for_an_equal_net_too():
    net = compiled(CLASSIFIER)
    edge = net.graph["norm"].tops[0]

    copy, key = pickle.loads(pickle.dumps((net, edge)))

    assert copy.graph.edge(key).producer.node is copy.graph["norm"]


def test_pruning_a_net_leaves_the_other_layers_fillers_as_they_were():
    text = inputs(x=(1, 3)) + inner_product("a", "x", 2) + inner_product("b", "x", 2)

    assert_close(compiled(text, outputs=["b"]).init(KEY)[0]["b"], compiled(text).init(KEY)[0]["b"])
