import jax
import numpy as np
import pytest

import jcaffe
from jcaffe import DefinitionError, L, NetSpec, WeightsError, surgery
from jcaffe.layers.activation import PReLU
from tests.nets import KEY, conv, inner_product, inputs, layer
from tests.surgery.models import CLASSIFIER, DATA, TEST, TRAIN, assert_kept, assert_same_outputs, model_of, wiring

TWO_PHASES = (
    layer("train", "Input", "", f"{TRAIN} input_param {{ shape {{ dim: [4, 3] }} }}", tops="data"),
    layer("test", "Input", "", f"{TEST} input_param {{ shape {{ dim: [2, 3] }} }}", tops="data"),
    inner_product("ip", "data", 3),
    layer("bn", "BatchNorm", "ip", TRAIN),
    layer("bn", "BatchNorm", "ip", TEST),
    layer("drop", "Dropout", "bn", TRAIN, tops="bn"),
    inner_product("score", "bn", 2),
)


@pytest.fixture(scope="module")
def model():
    return model_of(*CLASSIFIER)


def in_training(model):
    return [node.name for node in jcaffe.compile(model.net.definition, phase="train").graph]


def test_a_layer_goes_after_another_and_its_readers_follow(model):
    before = wiring(model)

    edited = surgery.insert(model, "scale", L.Scale(), after="conv")

    assert wiring(edited)[1:4] == ["scale: conv > scale", "relu: scale > scale", "ip: scale > ip"]
    assert_same_outputs(edited, model)
    assert wiring(model) == before
    assert edited.net.options == model.net.options


def test_a_layer_before_another_leaves_the_other_readers_alone():
    model = model_of(DATA, conv("a", "data", 2), conv("b", "data", 2))

    edited = surgery.insert(model, "tanh", L.TanH(), before="b")

    assert wiring(edited) == ["a: data > a", "tanh: data > tanh", "b: tanh > b"]
    with pytest.raises(DefinitionError, match='Other layers read "data" too'):
        surgery.insert(model, "tanh", L.TanH("data", in_place=True), before="b")


def test_a_layer_goes_before_one_that_works_in_place(model):
    edited = surgery.insert(model, "lrn", L.LRN(), before="relu")

    assert wiring(edited)[1:4] == ["lrn: conv > lrn", "relu: lrn > lrn", "ip: lrn > ip"]


def test_nested_layers_go_in_together_and_draw_from_the_key(model):
    pair = L.ReLU(L.Convolution(num_output=4, kernel_size=1), in_place=True)

    edited = surgery.insert(model, "extra", pair, after="relu", key=KEY)

    assert wiring(edited)[2:5] == ["extra_1: conv > extra_1", "extra: extra_1 > extra_1", "ip: extra_1 > ip"]
    assert np.all(edited.params["extra_1"]["weight"])
    assert_kept(edited, model, "conv", "ip")


def test_a_head_is_added_to_a_net_that_was_cut_at_a_blob():
    trunk = model_of(*CLASSIFIER, outputs=["conv"])

    after = surgery.insert(trunk, "head", L.InnerProduct(num_output=2), after="relu", key=KEY)
    beside = surgery.insert(trunk, "head", L.InnerProduct("conv", num_output=2), key=KEY)

    assert (after.net.outputs, beside.net.outputs) == (("head",), ("conv", "head"))


def test_a_layer_after_an_input_follows_it_in_both_phases():
    edited = surgery.insert(model_of(*TWO_PHASES), "scale", L.Scale(), after="test")

    assert in_training(edited) == ["scale", "ip", "bn", "drop", "score"]
    assert edited.net.graph["ip"].bottoms[0].name == "scale"


def test_a_layer_of_one_phase_works_in_place_or_is_refused(model):
    edited = surgery.insert(model, "drop", L.Dropout(include={"phase": "TRAIN"}), after="relu")

    assert wiring(edited)[2] == "drop: conv > conv"
    assert "drop" not in edited.net.graph
    with pytest.raises(DefinitionError, match='in the TRAIN phase, no layer produces the bottom "lrn" of layer "ip"'):
        surgery.insert(model, "lrn", L.LRN(include={"phase": "TEST"}), after="relu")


def test_a_replacement_takes_the_tops_and_the_given_weights(model):
    weight = np.ones((7, 36))

    edited = surgery.replace(model, "ip", L.InnerProduct(num_output=7, bias_term=False, name="new"), weights=[weight])

    assert wiring(edited)[2:] == ["new: conv > ip", "prob: ip > prob"]
    assert edited.params.keys() == {"conv", "new"}
    np.testing.assert_array_equal(edited.params["new"]["weight"], weight)


@pytest.mark.parametrize(
    ("new", "expected"),
    [(L.PReLU(), ["relu: conv > conv", "ip: conv > ip"]), (L.LRN(), ["relu: conv > relu", "ip: relu > ip"])],
    ids=["it can", "it cannot"],
)
def test_a_replacement_works_in_place_only_if_caffe_can_run_it_so(model, new, expected):
    assert wiring(surgery.replace(model, "relu", new))[1:3] == expected


def test_a_replacement_reaches_both_phases_and_drops_the_old_statistics():
    edited = surgery.replace(model_of(*TWO_PHASES), "bn", L.TanH())

    assert [spec.type for spec in edited.net.definition.net.layer if spec.name == "bn"] == ["TanH", "TanH"]
    assert edited.state == {}


def test_a_new_input_has_its_own_shape_whatever_the_old_one_was_given():
    model = model_of(*CLASSIFIER, shapes={"data": (9, 3, 5, 5)})

    assert surgery.replace(model, "data", L.Input(shape=(1, 3, 5, 5))).net.graph.edge("prob").shape == (1, 3)


def test_weights_that_no_longer_fit_are_refused_until_they_are_named_fresh(model):
    wider = L.Convolution(num_output=6, kernel_size=3)

    with pytest.raises(WeightsError, match=r'layer "ip".*\[\(3, 54\), \(3,\)\].*fresh=\["ip"\]'):
        surgery.replace(model, "conv", wider, key=KEY)
    assert surgery.replace(model, "conv", wider, key=KEY, fresh=["ip"]).params["ip"]["weight"].shape == (3, 54)


def test_removing_layers_rewires_their_readers(model):
    edited = surgery.remove(model, "relu", "prob")

    assert wiring(edited) == ["conv: data > conv", "ip: conv > ip"]
    assert_kept(edited, model, "conv", "ip")


def test_a_removal_never_lets_a_layer_overwrite_a_blob_that_others_read():
    branch = layer("tanh", "TanH", "data"), layer("relu", "ReLU", "tanh", tops="tanh")
    model = model_of(DATA, *branch, layer("sum", "Eltwise", "data tanh"), inner_product("ip", "sum", 2))

    assert wiring(surgery.remove(model, "tanh"))[:2] == ["relu: data > tanh", "sum: data tanh > sum"]
    assert wiring(surgery.remove(model, "sum", bottom="tanh"))[-1] == "ip: tanh > ip"
    with pytest.raises(DefinitionError, match='Say with bottom= which one "ip" read'):
        surgery.remove(model, "sum")


def test_a_removal_reaches_both_phases():
    model = model_of(*TWO_PHASES)

    assert wiring(surgery.remove(model, "bn")) == ["ip: data > ip", "drop: ip > ip", "score: ip > score"]
    with pytest.raises(DefinitionError, match='no bottom can stand for its top "data"'):
        surgery.remove(model, "train")


def test_shared_weights_outlive_their_owner():
    shared = 'param { name: "w" } param { name: "b" }'
    model = model_of(DATA, conv("a", "data", 2, more=shared), conv("b", "data", 2, more=shared))

    edited = surgery.remove(model, "a")

    assert edited.params.keys() == {"b"}
    assert_kept(edited, model, "b")


def test_a_renamed_layer_takes_its_top_and_its_statistics_along():
    model = model_of(*TWO_PHASES, shapes={"data": (5, 3)})

    edited = surgery.rename(surgery.rename(model, "bn", "norm"), "test", "test", top="x")

    assert wiring(edited)[:4] == ["ip: x > ip", "norm: ip > norm", "norm: ip > norm", "drop: norm > norm"]
    assert edited.net.graph.edge("x").shape == (5, 3)
    np.testing.assert_array_equal(edited.state["norm"]["mean_sum"], model.state["bn"]["mean_sum"])


def test_a_recurrent_layer_keeps_its_state():
    rnn = layer("rnn", "RNN", "x cont", "recurrent_param { num_output: 2 }")
    model = model_of(inputs(x=(2, 1, 3), cont=(2, 1)), rnn)

    edited = surgery.insert(model, "tanh", L.TanH(), after="rnn")

    assert jax.tree.leaves(model.state)
    jax.tree.map(np.testing.assert_array_equal, edited.state, model.state)


def test_weights_move_onto_an_edited_spec(model, caplog):
    spec = NetSpec(model)
    spec.update("conv", name="stem")
    spec.head = L.InnerProduct(spec.conv, num_output=2)

    edited = surgery.transplant(model, spec, key=KEY, renamed={"conv": "stem"}, phase="train")

    np.testing.assert_array_equal(edited.params["stem"]["weight"], model.params["conv"]["weight"])
    assert_kept(edited, model, "ip")
    assert (edited.net.options.phase, edited.net.options.kernels) == ("train", "plain")
    assert caplog.messages == ['Starting from their fillers, as the model has no such layer: "head"']


def test_layers_cannot_start_to_share_weights_that_differ():
    model = model_of(DATA, conv("a", "data", 2), conv("b", "data", 2))
    spec = NetSpec(model)
    for name in "ab":
        spec.update(name, param={"name": "w"})

    with pytest.raises(WeightsError, match='shares the "weight" of layer "a", but the two would have different'):
        surgery.transplant(model, spec)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: surgery.remove(m, "conw"), 'no layer "conw". Did you mean "conv"'),
        (lambda m: surgery.remove(m, "data"), 'no bottom can stand for its top "data"'),
        (lambda m: surgery.remove(m.net, "relu"), "takes a Model"),
        (lambda m: jax.eval_shape(lambda m: surgery.remove(m, "relu"), m), "outside jit"),
        (lambda m: surgery.rename(m, "conv", "ip"), "a name that no other layer has"),
        (lambda m: surgery.insert(m, "ip", L.TanH(), after="conv"), "a name that no layer or blob has"),
        (lambda m: surgery.insert(m, "new", L.TanH()), "needs bottoms"),
        (lambda m: surgery.insert(m, "new", "TanH", after="conv"), r"the result of L.Type\(...\)"),
        (lambda m: surgery.insert(m, "new", L.TanH("data"), after="ip"), 'reads no top of "ip"'),
        (lambda m: surgery.insert(m, "new", L.LRN("conv", in_place=True), after="conv"), "Leave out in_place"),
        (lambda m: surgery.insert(m, "new", L.InnerProduct(num_output=2), after="prob"), "needs a key"),
        (lambda m: surgery.insert(m, "new", L.TanH(), after="ip", weights=[np.ones(3)]), "holds none"),
        (lambda m: surgery.insert(m, "new", L.Scale(), after="ip", weights=[np.ones(4)]), r"\[\(3,\)\], but has"),
        (lambda m: surgery.transplant(m, NetSpec(m), renamed={"conv": "stem"}), "which the net lacks"),
    ],
)
def test_a_mistake_is_named(model, mistake, message):
    with pytest.raises(jcaffe.Error, match=message):
        mistake(model)


def test_frozen_layers_keep_their_weights_and_use_stored_statistics_in_training():
    model = model_of(*TWO_PHASES)

    frozen = surgery.freeze(model, "ip", "bn")

    training = jcaffe.compile(frozen.net.definition, phase="train")
    assert training.lr_mult == {"ip": {"weight": 0, "bias": 0}, "score": {"weight": 1, "bias": 1}}
    assert training.graph["bn"].layer.use_global_stats
    assert surgery.freeze(model, up_to="bn").net.definition == frozen.net.definition
    with pytest.raises(DefinitionError, match="at least one layer"):
        surgery.freeze(model)
    assert_same_outputs(frozen, model)


SHARING = DATA, *(conv(name, "data", 2, more='param { name: "w" }') for name in "ab")


def test_layers_that_share_weights_are_frozen_together_or_not_at_all():
    model = model_of(*SHARING)

    with pytest.raises(DefinitionError, match='"b" shares the weights "w" with layer "a"'):
        surgery.freeze(model, "b")
    assert not any(jax.tree.leaves(surgery.freeze(model, "a", "b").net.lr_mult))


def test_a_users_type_is_frozen_with_no_param_entries():
    class Gain(PReLU):
        pass

    model = model_of(DATA, layer("gain", "Gain", "data"), layers={"Gain": Gain})

    assert surgery.freeze(model, "gain").net.lr_mult == {"gain": {"weight": 0}}


def test_a_fresh_layer_starts_again_although_another_shares_its_weights():
    model = model_of(*SHARING)

    edited = surgery.insert(model, "copy", L.Power(), after="data", fresh=["a"], key=KEY)

    assert not np.array_equal(edited.params["a"]["weight"], model.params["a"]["weight"])


def test_a_fresh_layer_without_a_filler_does_not_start_at_zero():
    no_filler = layer("ip", "InnerProduct", "conv", "inner_product_param { num_output: 2 }")

    edited = surgery.remove(model_of(*CLASSIFIER[:2], no_filler), "conv", fresh=["ip"], key=KEY)

    assert np.all(edited.params["ip"]["weight"] != 0)


RESIDUAL = DATA, layer("a", "TanH", "data"), layer("relu", "ReLU", "a", tops="a"), layer("sum", "Eltwise", "a data")


def test_a_layer_goes_before_the_bottom_that_it_names():
    model = model_of(*RESIDUAL)

    assert wiring(surgery.insert(model, "b", L.TanH("data"), before="sum"))[-2:] == ["b: data > b", "sum: a b > sum"]
    with pytest.raises(DefinitionError, match='reads no bottom of "relu"'):
        surgery.insert(model, "b", L.TanH("data"), before="relu")


def test_an_edit_is_refused_if_caffe_would_overwrite_a_value_that_is_read():
    model = model_of(*RESIDUAL)

    with pytest.raises(DefinitionError, match='in place on "a" after layer "sum" has read it'):
        surgery.insert(model, "late", L.ReLU("a", in_place=True))
    with pytest.raises(DefinitionError, match=r'give layer "sum" other values.*before="relu"'):
        surgery.replace(model, "a", L.Split())
    copied = surgery.insert(model, "copy", L.Power(), before="relu")
    assert surgery.replace(copied, "a", L.Split()).net.graph["a"].type == "Split"


def test_an_argument_that_would_have_no_effect_is_refused():
    model = model_of(DATA, layer("a", "TanH", "data"), layer("shift", "Bias", "a data", "bias_param { axis: 0 }", "a"))

    with pytest.raises(DefinitionError, match='called both "b" and "c"'):
        surgery.insert(model, "b", L.ReLU(name="c"), after="a")
    with pytest.raises(DefinitionError, match='works in place, so "data" cannot'):
        surgery.remove(model, "shift", bottom="data")


def test_a_list_of_names_or_an_uncalled_type_gets_a_hint(model):
    with pytest.raises(DefinitionError, match="Unpack several names"):
        surgery.freeze(model, ["conv", "ip"])
    with pytest.raises(DefinitionError, match="Call it"):
        surgery.insert(model, "new", L.ReLU, after="conv")


def test_a_layer_of_one_phase_goes_in_once_beside_a_layer_that_each_phase_has():
    model = model_of(*TWO_PHASES)
    relu = L.ReLU(include={"phase": "TRAIN"})

    assert in_training(surgery.insert(model, "new", relu, before="bn")) == ["ip", "new", "bn", "drop", "score"]
    assert in_training(surgery.insert(model, "new", relu, after="bn")) == ["ip", "bn", "new", "drop", "score"]
    twins = model_of(DATA, *(layer("act", "TanH", "data", rule, tops="data") for rule in (TRAIN, TEST)))
    assert in_training(surgery.replace(twins, "act", relu)) == ["act"]


def test_an_edit_is_refused_if_caffe_could_not_load_the_other_phase():
    model = model_of(DATA, layer("side", "TanH", "data", TRAIN), layer("main", "TanH", "data"))

    with pytest.raises(DefinitionError, match='in place on "data" after layer "side" has read it'):
        surgery.insert(model, "drop", L.Dropout(include={"phase": "TRAIN"}), before="main")


def test_an_insertion_that_the_other_phase_would_miss_is_refused():
    in_test = layer("relu", "ReLU", "data", TEST, tops="data"), layer("out", "TanH", "data", TEST)
    model = model_of(DATA, layer("out", "TanH", "data", TRAIN), *in_test)

    with pytest.raises(DefinitionError, match='layer "out" reads "data" before layer "relu"'):
        surgery.insert(model, "new", L.Power(), after="relu")
