import copy
import pickle
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import jcaffe
from jcaffe.layers.registry import registered
from jcaffe.netspec import L, NetSpec, P

DEPLOY = """
name: "tiny"
input: "data"
input_shape { dim: [2, 1, 6, 6] }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param { num_output: 3 kernel_size: 3 } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "ip" type: "InnerProduct" bottom: "conv" top: "score" inner_product_param { num_output: 4 } }
layer { name: "prob" type: "Softmax" bottom: "score" top: "prob" }
"""


@pytest.fixture
def deploy(tmp_path):
    path = tmp_path / "my deploy.prototxt"
    path.write_text(DEPLOY)
    return path


def wiring(spec):
    return [(layer.name, list(layer.bottom), list(layer.top)) for layer in spec.to_proto().layer]


def settings_of(top):
    return top.to_proto().layer[-1]


def test_a_built_net_is_the_prototxt_that_one_would_write():
    n = NetSpec(name="net")
    n.data, n.label = L.Data(source=Path("db"), backend=P.Data.LMDB, batch_size=8, scale=0.5, ntop=2)
    n["a/b"] = L.Convolution(n.data, num_output=2, kernel_size=3, param=[{"lr_mult": 1}, {"lr_mult": 2}])
    n.relu = L.ReLU(n["a/b"], in_place=True)
    n.pool = L.Pooling(n.relu, pool="ave", global_pooling=True, include={"phase": P.Phase.TRAIN})
    n.loss = L.SoftmaxWithLoss(n.pool, n.label, ignore_label=7, loss_weight=2)
    n.quiet = L.Silence(n.data, ntop=0)

    expected = jcaffe.parse_net("""
        name: "net"
        layer { name: "data" type: "Data" top: "data" top: "label" transform_param { scale: 0.5 }
                data_param { source: "db" backend: LMDB batch_size: 8 } }
        layer { name: "a/b" type: "Convolution" bottom: "data" top: "a/b" param { lr_mult: 1 } param { lr_mult: 2 }
                convolution_param { num_output: 2 kernel_size: 3 weight_filler { type: "xavier" } } }
        layer { name: "relu" type: "ReLU" bottom: "a/b" top: "a/b" }
        layer { name: "pool" type: "Pooling" bottom: "a/b" top: "pool" include { phase: TRAIN }
                pooling_param { pool: AVE global_pooling: true } }
        layer { name: "loss" type: "SoftmaxWithLoss" bottom: "pool" bottom: "label" top: "loss" loss_weight: 2
                loss_param { ignore_label: 7 } }
        layer { name: "quiet" type: "Silence" bottom: "data" }
    """)
    assert n.to_proto() == expected
    assert jcaffe.parse_net(str(n)) == expected


@pytest.mark.parametrize("shape", [{"dim": [2, 3]}, [{"dim": (2, 3)}], (2, 3), [[2, 3]], np.array([2, 3])], ids=str)
def test_a_shape_has_several_spellings(shape):
    assert jcaffe.compile(L.Input(shape=shape)).graph.inputs[0].shape == (2, 3)


@pytest.mark.parametrize(("kind", "block"), [("Deconvolution", "convolution_param"), ("LSTM", "recurrent_param")])
def test_a_type_that_borrows_a_block_takes_its_keywords(kind, block):
    assert getattr(settings_of(getattr(L, kind)("x", num_output=5)), block).num_output == 5


def test_weights_start_from_xavier_unless_a_filler_is_given():
    n = NetSpec()
    n.data = L.Input(shape=(1, 300))
    n.default = L.InnerProduct(n.data, num_output=20)
    n.given = L.InnerProduct(n.data, inner_product_param={"num_output": 2, "weight_filler": {"value": 3}})

    params, _ = jcaffe.compile(n).init(jax.random.key(0))

    assert np.abs(params["default"]["weight"]).max() == pytest.approx(0.1, rel=0.01)
    np.testing.assert_array_equal(params["given"]["weight"], 3)


def test_unnamed_layers_get_names_that_are_free():
    n = NetSpec()
    n.ReLU1 = L.ReLU(L.ReLU(L.Input(shape=(1,))))

    assert [name for name, _, _ in wiring(n)] == ["Input1", "ReLU2", "ReLU1"]


def test_a_name_that_is_assigned_again_moves_to_the_new_layer():
    n = NetSpec()
    n.x = L.Input(shape=(1,))
    for _ in range(2000):
        n.x = L.TanH(n.x)

    assert wiring(n)[-1] == ("x", ["TanH1999"], ["x"])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: L.Convolution("x", num_ouput=1), 'no setting "num_ouput". Did you mean "num_output"?'),
        (lambda: L.Convolutoin("x", num_output=1), 'Did you mean "Convolution"?'),
        (lambda: L.ReLU("x", inplace=True), 'Did you mean "in_place"?'),
        (lambda: L.Scale("x", filler={"valeu": 1}), 'L.Scale: filler: there is no setting "valeu". Did you mean'),
        (lambda: L.Scale("x", filler="msra"), 'filler: expected a dict with some of "type"'),
        (lambda: L.Pooling("x", pool="mean"), 'pool: expected one of "MAX", "AVE", "STOCHASTIC", not \'mean\''),
        (lambda: L.Pooling("x", stride=-1), "stride: expected an integer that is not negative, not -1"),
        (lambda: L.Convolution("x", pad=1.5), "pad: expected an integer"),
        (lambda: L.Concat(L.Data(ntop=2)), "bottom 0 is a tuple"),
        (lambda: L.Slice("x", ntop=2, in_place=True), "a bottom for each top"),
        (lambda: L.Mine("x", mine_param=3), "mine_param: expected a dict, not 3"),
        (lambda: L.Mine("x", mine_param={"a b": 1}), "cannot be the name of a setting"),
        (lambda: L.Mine("x", mine_param={"a": [[1]]}), "a: expected a number, a bool, a string or a dict"),
        (lambda: L.Scale("x", scael_param={}), 'Did you mean "scale_param"?'),
        (lambda: P.Pooling.AVG, 'Did you mean "AVE"?'),
        (lambda: setattr(NetSpec(), "data", L.Data(ntop=2)), "n.data, n.label ="),
        (lambda: setattr(NetSpec(), "layers", L.Data()), 'write n["layers"]'),
        (lambda: NetSpec(jcaffe.parse_net(DEPLOY)).scoer, 'Did you mean "score"?'),
        (lambda: NetSpec(jcaffe.parse_net(DEPLOY)).update("cnov", pad=1), 'Did you mean "conv"?'),
        (lambda: jcaffe.compile(NetSpec()), "no layers"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(jcaffe.DefinitionError, match=re.escape(message)):
        mistake()


def test_a_deploy_file_takes_a_new_head_and_a_loss_and_keeps_its_weights(deploy, tmp_path):
    old = jcaffe.compile(NetSpec(deploy))
    pretrained, state = old.init(jax.random.key(0))
    old.save_weights(tmp_path / "old.caffemodel", pretrained, state)

    n = NetSpec(deploy)
    del n.ip
    n.freeze()
    n.head = L.InnerProduct(n.conv, num_output=2)
    n.label = L.Input(shape=(2,))
    n.loss = L.SoftmaxWithLoss(n.head, n.label)
    net = jcaffe.compile(n, phase="train")
    params, _ = net.load_weights(tmp_path / "old.caffemodel", key=jax.random.key(1))

    assert (net.graph.name, net.inputs, net.outputs) == ("tiny", ("data", "label"), ("loss",))
    assert net.graph["head"].previous == (net.graph["relu"],)
    assert [each.lr_mult for blobs in net.graph.multipliers.values() for each in blobs.values()] == [0, 0, 1, 1]
    np.testing.assert_array_equal(params["conv"]["weight"], pretrained["conv"]["weight"])


def test_a_replacement_takes_the_place_and_the_top_of_the_old_layer(deploy):
    n = NetSpec(deploy)
    before = wiring(n)[1:]
    n.data, n.label = L.DummyData(shape=[(2, 1, 6, 6), (2,)], ntop=2)
    n.relu = L.PReLU(n.conv, in_place=True)
    n.ip = L.InnerProduct(n.relu, num_output=9)

    assert wiring(n) == [("data", [], ["data", "label"]), *before]
    assert jcaffe.compile(n).graph["relu"].type == "PReLU"
    assert jcaffe.compile(n).graph.edge("prob").shape == (2, 9)


def test_a_layer_cannot_replace_one_that_it_reads(deploy):
    n = NetSpec(deploy)

    with pytest.raises(jcaffe.DefinitionError, match='replace layer "conv", which it reads'):
        n.conv = L.TanH(n.conv)


def test_settings_change_by_keyword_or_in_the_message(deploy):
    n = NetSpec(deploy)
    n.update("ip", name="ip_new", num_output=7, param=[{"lr_mult": 10}])
    n.layers["conv"].convolution_param.num_output = 5
    with pytest.raises(jcaffe.DefinitionError):
        n.update("conv", num_output=1, pad=-1)

    graph = jcaffe.compile(n).graph

    assert graph["ip_new"].slots["weight"].shape == (7, 5 * 4 * 4)
    assert graph.multipliers["ip_new"]["weight"].lr_mult == 10


def test_removing_a_layer_that_works_in_place_keeps_the_rest(deploy):
    n = NetSpec(deploy)
    n.drop = L.Dropout(n.prob, in_place=True)
    n.log = L.Log(n.drop)
    del n.relu, n.drop

    assert list(n.layers) == ["input", "conv", "ip", "prob", "log"]
    assert wiring(n)[-1] == ("log", ["prob"], ["log"])


def test_an_edit_reaches_the_layers_of_both_phases():
    source = NetSpec()
    source.train = L.Data(name="data", top=["data", "label"], ntop=0, include={"phase": "TRAIN"})
    source.test = L.Data(name="data", top=["data", "label"], ntop=0, include={"phase": "TEST"})
    source.loss = L.SoftmaxWithLoss("data", "label")
    n = NetSpec(source)

    n.update("data", batch_size=3)
    assert [layer.data_param.batch_size for layer in n.to_proto().layer] == [3, 3, 0]

    n.data, n.label = L.Input(shape=[(3, 5), (3,)], ntop=2)
    assert [layer.type for layer in n.to_proto().layer] == ["Input", "SoftmaxWithLoss"]


def test_freezing_reaches_every_blob():
    n = NetSpec()
    n.x, n.cont, n.static = L.Input(shape=[(2, 1, 3), (2, 1), (1, 3)], ntop=3)
    n.plain = L.InnerProduct(n.x, num_output=2, bias_term=False)
    n.norm = L.BatchNorm(n.x)
    n.scale = L.Scale(n.x, bias_term=True)
    n.product = L.Scale(n.x, n.x, axis=0)
    n.bias = L.Bias(n.x)
    n.prelu = L.PReLU(n.x)
    n.lstm = L.LSTM(n.x, n.cont, n.static, num_output=2)
    n.rnn = L.RNN(n.x, n.cont, num_output=2)
    n.boxes = L.NormalizeBBox(n.x)
    n.normals = L.OctreeDataBase(curr_depth=3, batch_size=2)
    n.octree_conv = L.OctreeConv(n.normals, num_output=2, kernel_size=3, curr_depth=3)
    n.octree_deconv = L.OctreeDeconv(n.normals, num_output=2, kernel_size=3, curr_depth=3)
    n.freeze()

    graph = jcaffe.compile(n, phase="train").graph

    assert {each.lr_mult for blobs in graph.multipliers.values() for each in blobs.values()} == {0}
    assert graph["norm"].spec.batch_norm_param.use_global_stats


@pytest.mark.parametrize("known", [True, False], ids=["registered", "given later"])
def test_a_users_layer_is_frozen_or_refused_but_never_left_to_learn(known, monkeypatch):
    class Gain(jcaffe.Layer):
        def blobs(self, shape):
            return {"gain": jcaffe.Blob(shape[1:])}

        def forward(self, call, x):
            return x * call.align(call.blobs["gain"], x)

    if known:
        monkeypatch.setitem(registered, "Gain", Gain)
    n = NetSpec()
    n.mine = L.Gain(L.Input(shape=(1, 2)))

    with pytest.raises(jcaffe.DefinitionError, match=r'layer "mine".*cannot be frozen'):
        n.freeze()
    n.update("mine", param=[{}])
    n.freeze()

    assert jcaffe.compile(n, layers={"Gain": Gain}).graph.multipliers["mine"]["gain"].lr_mult == 0


def test_octree_layers_take_their_settings_and_start_at_xavier():
    conv = settings_of(L.OctreeConv("x", num_output=2, curr_depth=3))

    assert (conv.convolution_param.num_output, conv.octree_param.curr_depth) == (2, 3)
    assert conv.convolution_param.weight_filler.type == "xavier"


def test_a_users_layer_takes_a_block_that_the_schema_lacks():
    block = {"rate": 1e-5, "on": True, "sizes": np.arange(2), "note": 'é "}\n', "inner": {"size": -3}, "old": 1}
    n = NetSpec()
    n.mine = L.Mine("x", mine_param=block)
    n.update("mine", mine_param={"rate": 2.5e-5, "old": None})

    read = jcaffe.Settings.of(jcaffe.parse_net(str(n)).layer[0]).block("mine_param")

    assert (read["rate"], read["on"], read.all("sizes"), read["note"]) == (2.5e-5, True, (0, 1), block["note"])
    assert read.block("inner")["size"] == -3
    assert "old" not in read
    n.update("mine", mine_param=None)
    assert "mine_param" not in str(n)


def test_a_block_of_a_fork_is_kept_and_its_layer_can_be_removed(deploy):
    deploy.write_text(DEPLOY + 'layer { name: "odd" type: "Odd" bottom: "prob" top: "odd" odd_param { size: 1 } }')
    n = NetSpec(deploy)

    assert "  odd_param { size: 1 }\n" in str(n)
    del n.odd
    assert jcaffe.compile(n).outputs == ("prob",)


def test_files_beside_the_definition_are_still_found(tmp_path):
    (tmp_path / "list.txt").touch()
    (tmp_path / "net.prototxt").write_text(str(L.ImageData(source="list.txt", name="data").to_proto()))

    assert NetSpec(tmp_path / "net.prototxt").layers["data"].image_data_param.source == str(tmp_path / "list.txt")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda n: pickle.loads(pickle.dumps(n))], ids=["copy", "pickle"])
def test_a_copy_is_edited_apart_from_the_original(deploy, clone):
    n = NetSpec(deploy)
    n.log = L.Log(n.prob)
    other = clone(n)
    del other.prob

    assert "log" in n
    assert not hasattr(other, "log")


def two_convolutions():
    n = NetSpec()
    n.data = L.Input(shape=(1, 2, 6, 6))
    n.c1 = L.Convolution(n.data, num_output=2, kernel_size=1)
    n.relu = L.ReLU(n.c1, in_place=True)
    n.c2 = L.Convolution(n.relu, num_output=2, kernel_size=1)
    return n


@pytest.mark.parametrize("opened", [NetSpec, lambda n: n], ids=["read", "built"])
def test_layers_in_place_go_before_the_readers_of_their_blob(opened):
    n = opened(two_convolutions())

    n.gate = L.Sigmoid(n.c1)
    n.gated = L.Scale(n.c1, n.gate, axis=0, in_place=True)
    n.norm = L.BatchNorm(n.gated, in_place=True)

    assert list(n.layers) == ["data", "c1", "relu", "gate", "gated", "norm", "c2"]


def test_a_layer_in_place_stays_after_a_branch_that_was_built_on_the_earlier_value():
    n = two_convolutions()

    n.drop = L.Dropout(n.relu, in_place=True)
    n.c3 = L.Convolution(n.drop, num_output=2, kernel_size=1)

    assert list(n.layers) == ["data", "c1", "relu", "c2", "drop", "c3"]
